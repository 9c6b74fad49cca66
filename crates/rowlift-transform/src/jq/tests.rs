//! The shortcuts against jaq itself, on random documents and programs.

use jaq_core::data::JustLut;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};
use jaq_json::Val;

use super::json::{self, Reader};
use super::program::Program;
use super::value::Value;

fn pick(random: &mut fastrand::Rng, choices: &[&str]) -> String {
    random.choice(choices).unwrap().to_string()
}

fn document(random: &mut fastrand::Rng, depth: u8) -> String {
    let space = pick(random, &["", "", "", " "]);
    match random.u8(..6) {
        kind if depth == 0 || (kind == 0 && depth < 3) => {
            let mut keys = ["a", "b", "c", "é", "long key of many letters", "\\u0064"];
            random.shuffle(&mut keys);
            let field = |key| format!("{space}\"{key}\":{space}{}", document(random, depth + 1));
            format!("{{{}{space}}}", keys[..usize::from(5 - 2 * depth)].iter().map(field).collect::<Vec<_>>().join(","))
        }
        1 if depth < 3 => format!("[{},{space}{}]", document(random, depth + 1), document(random, depth + 1)),
        2 => pick(
            random,
            &[r#""""#, r#""x""#, r#""a\"b\\""#, r#""\ud83c\udf32 é""#, r#""more than twenty-two letters""#],
        ),
        3 => pick(random, &["null", "true", "false"]),
        _ => pick(random, &["0", "1", "2", "-3", "0.50", "2.5e1", "55500000000000000000123"]),
    }
}

fn program(random: &mut fastrand::Rng, depth: u8) -> String {
    if depth == 0 {
        return pick(
            random,
            &[".", ".a", ".b", ".d", ".a.b", ".c[0]", "1", "-2", "\"x\"", "null", "empty", "length", "not"],
        );
    }
    let shape = pick(
        random,
        &[
            "A | B",
            "A // B",
            "A and B",
            "A or B",
            "A + B",
            "A - B",
            "A < B",
            "A == B",
            "select(A)",
            "{a, x: A, b: B}",
            "if A then B end",
            "if A then 1 else B end",
            ".a = A",
            ".z = A",
            ".b += A",
            ".c |= A",
            "A, B",
            "[A]",
            "del(.a, .c)",
            "try A",
            "map_values(A)",
            "A | test(\"x|^$\")",
            "A | keys",
            "A | has(\"a\")",
            ".. | type",
        ],
    );
    let mut operand = || format!("({})", program(random, depth - 1));
    shape.replace('A', &operand()).replace('B', &operand())
}

/// Nothing stands for an error.
fn by_jaq(code: &str, json: &str) -> Option<Vec<Val>> {
    let (arena, definitions) = (Arena::default(), jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()));
    let modules = Loader::new(definitions).load(&arena, File { code, path: () }).unwrap();
    let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
    let filter = Compiler::default().with_funs(functions).compile(modules).unwrap();
    let input = jaq_json::read::parse_single(json.as_bytes()).unwrap();
    filter.id.run((Ctx::<JustLut<Val>>::new(&filter.lut, Vars::new([])), input)).map(Result::ok).collect()
}

#[test]
fn what_jaq_answers_is_what_we_answer() {
    let (mut random, mut compared) = (fastrand::Rng::with_seed(5), 0);
    for round in 0..1500 {
        let (code, json) = (program(&mut random, 1 + (round % 3) as u8), document(&mut random, 0));
        // jaq refuses to set a field of null, and jq does not.
        let Some(expected) = by_jaq(&code, &json).filter(|_| !code.contains("try") || !code.contains(['=', 'd']))
        else {
            continue;
        };
        let (program, mut outputs) = (Program::compile(&code, Vec::new()).unwrap(), Vec::new());
        let input = Reader::new(json.clone().into()).next().unwrap().unwrap();
        let keep = |output: Value| {
            outputs.push(jaq_json::read::parse_single(&json::to_vec(&output)).unwrap());
            Ok(())
        };
        assert!(program.runner(&program.filter, &|| None).run(input, keep).is_ok(), "{code} on {json}");
        assert_eq!(outputs, expected, "{code} on {json}");
        compared += 1;
    }
    assert!(compared > 700);
}

#[test]
fn skimming_accepts_only_what_the_parser_accepts() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..20_000 {
        let mut text = document(&mut random, 0).into_bytes();
        let position = random.usize(1..text.len());
        text[position] = *random.choice(b"\"\\,:{}[]0-.e \n\x01\x7f\xff").unwrap();
        let is_valid = serde_json::from_slice::<serde_json::Value>(&text).is_ok();
        // The other parser refuses a number beyond a double's range, and we keep it.
        if text[position] == b'e' && text[position - 1].is_ascii_digit() {
            continue;
        }
        let read: Vec<_> = Reader::new(text.clone()).collect();
        if let [Ok(value)] = &read[..] {
            assert!(is_valid, "{}", text.escape_ascii());
            assert_eq!(value.clone().into_val(), jaq_json::read::parse_single(&json::to_vec(value)).unwrap());
        } else {
            assert!(!is_valid, "{}", text.escape_ascii());
        }
    }
}
