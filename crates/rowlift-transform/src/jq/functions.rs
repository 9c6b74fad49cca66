//! The functions that programs can call: jaq's, some of jq's that jaq lacks, and Yertl's.

use std::io::Write;
use std::sync::LazyLock;

use jaq_core::box_iter::box_once;
use jaq_core::data::{HasLut, JustLut};
use jaq_core::load::parse::Def;
use jaq_core::load::{Arena, File, Loader};
use jaq_core::native::{Fun, bome, run, v};
use jaq_core::{Compiler, Ctx, Cv, DataT, Error, Filter, Lut, Native, RunPtr, ValT, ValXs, Vars};
use jaq_json::Val;
use jaq_std::ValT as _;

use super::value::{Kind, Value, adopt};
use super::{json, patterns};

/// Tells jaq which types a program runs on.
pub struct Data;

impl DataT for Data {
    type V<'a> = Value;
    type Data<'a> = &'a Scope<'a>;
}

pub struct Scope<'a> {
    pub lut: &'a Lut<Data>,
    pub next_input: &'a dyn Fn() -> Option<Value>,
}

impl<'a> HasLut<'a, Data> for &'a Scope<'a> {
    fn lut(&self) -> &'a Lut<Data> {
        self.lut
    }
}

/// jaq defines these in jq, and they are used so often that native ones make a difference.
const MADE_NATIVE: [&str; 6] = ["empty", "null", "true", "false", "type", "test"];

pub fn definitions() -> Vec<Def> {
    let own = jaq_core::load::parse(include_str!("prelude.jq"), |parser| parser.defs()).expect("the prelude parses");
    let jaq = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
    let kept = jaq.filter(|definition| !MADE_NATIVE.contains(&definition.name));
    kept.chain(own).collect()
}

/// Of two with one name, the first counts.
pub fn natives() -> Vec<Fun<Data>> {
    let empty = Native::<Data>::new(|_| Box::new(std::iter::empty()))
        .with_paths(|_| Box::new(std::iter::empty()))
        .with_update(|(_, value), _| box_once(Ok(value)));
    let own: [(&str, usize, RunPtr<Data>); _] = [
        ("null", 0, |_| box_once(Ok(Value::default()))),
        ("true", 0, |_| box_once(Ok(true.into()))),
        ("false", 0, |_| box_once(Ok(false.into()))),
        ("type", 0, |(_, value)| box_once(Ok(Value::text(type_name(&value).as_bytes())))),
        ("inputs", 0, |(context, _)| Box::new(std::iter::from_fn(context.data().next_input).map(Ok))),
        ("input", 0, |(context, _)| bome((context.data().next_input)().ok_or_else(|| Error::str("no more inputs")))),
        ("debug_empty", 0, |(_, value)| tell(format!("[\"DEBUG:\",{value}]\n").as_bytes())),
        ("stderr_empty", 0, |(_, value)| tell(value.into_string().as_bytes().unwrap_or_default())),
        ("tojson", 0, |(_, value)| box_once(Ok(Value::text(&json::to_vec(&value))))),
        ("length", 0, |(_, value)| length(value)),
        ("has", 1, has),
        ("fromjson", 0, |(_, value)| by_jaq("fromjson", value, Value::default())),
        ("tobytes", 0, |(_, value)| by_jaq("tobytes", value, Value::default())),
        ("contains", 1, |(mut context, value)| by_jaq("contains", value, context.pop_var())),
        ("indices", 1, |(mut context, value)| by_jaq("indices", value, context.pop_var())),
        ("bsearch", 1, |(mut context, value)| by_jaq("bsearch", value, context.pop_var())),
        ("test", 2, |call| bome(patterns::test(call))),
        ("matches", 2, |call| bome(patterns::pieces(call, patterns::Wanted::Matches))),
        ("split_matches", 2, |call| bome(patterns::pieces(call, patterns::Wanted::Both))),
        ("split_", 2, |call| bome(patterns::pieces(call, patterns::Wanted::Gaps))),
    ];
    let own = own.into_iter().map(|(name, arguments, function)| run::<Data>((name, v(arguments), function)));
    own.chain([("empty", v(0), empty)]).chain(jaq_core::funs()).chain(jaq_std::funs()).collect()
}

/// Each function's name, with the number of its arguments.
pub fn signatures() -> Vec<(&'static str, usize)> {
    let defined = definitions().into_iter().map(|definition| (definition.name, definition.args.len()));
    defined.chain(natives().into_iter().map(|(name, arguments, _)| (name, arguments.len()))).collect()
}

fn type_name(value: &Value) -> &'static str {
    ["null", "boolean", "number", "string", "array", "object"][value.kind() as usize]
}

fn tell<'a>(text: &[u8]) -> ValXs<'a, Value> {
    std::io::stderr().write_all(text).ok();
    Box::new(std::iter::empty())
}

pub fn length<'a>(value: Value) -> ValXs<'a, Value> {
    match value.as_utf8_bytes().map(str::from_utf8) {
        Some(Ok(text)) => box_once(Ok(text.chars().count().into())),
        _ if value.kind() == Kind::Null => box_once(Ok(0usize.into())),
        _ => by_jaq("length", value, Value::default()),
    }
}

fn has((mut context, value): Cv<Data>) -> ValXs<Value> {
    let key = context.pop_var();
    match (&value, key.as_utf8_bytes()) {
        (Value::Record(record), Some(key)) => box_once(Ok(record.has(key).into())),
        _ => by_jaq("has", value, key),
    }
}

/// Calls one of the functions that jaq offers only for its own values, and only from within a program.
fn by_jaq<'a>(name: &str, value: Value, argument: Value) -> ValXs<'a, Value> {
    type Plain = JustLut<Val>;
    static CALLS: LazyLock<Vec<(&str, Filter<Plain>)>> = LazyLock::new(|| {
        let call = |(name, arguments, _): Fun<Plain>| {
            let (code, arena) =
                (if arguments.is_empty() { name.into() } else { format!("{name}($x)") }, Arena::default());
            let modules = Loader::new([]).load(&arena, File { code: &*code, path: () }).ok()?;
            let compiler = Compiler::default().with_funs(jaq_json::funs()).with_global_vars(["$x"]);
            Some((name, compiler.compile(modules).ok()?))
        };
        jaq_json::funs().filter_map(call).collect()
    });
    let (_, call) = CALLS.iter().find(|(offered, _)| *offered == name).expect("jaq has the function");
    let context = Ctx::<Plain>::new(&call.lut, Vars::new([argument.into_val()]));
    let outputs = call.id.run((context, value.into_val()));
    Box::new(outputs.map(|output| Ok(adopt(jaq_core::unwrap_valr(output))?)))
}
