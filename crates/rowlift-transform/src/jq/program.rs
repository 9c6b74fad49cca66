//! A compiled program, and the running of it on one value.

use jaq_core::load::lex::{Lexer, StrPart, Tok, Token};
use jaq_core::load::{Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Exn, ValT, Vars};
use jaq_std::ValT as _;
use rowlift_core::values::json::write_string;
use rowlift_core::{Error, Result, interrupt, names};

use super::direct::{Planner, Step};
use super::functions::{self, Data, Scope};
use super::mistake::Mistake;
use super::value::Value;
use super::{fields, json, yertl};

pub struct Compiled {
    /// In jq's spelling.
    code: String,
    by_jaq: jaq_core::Filter<Data>,
}

/// A value that a program knows as `$NAME`.
#[derive(Clone)]
pub struct Variable {
    name: String,
    /// Values belong to one thread, so each reads its own.
    json: Vec<u8>,
}

impl Variable {
    pub fn text(name: &str, text: &str) -> Self {
        let mut json = Vec::new();
        write_string(text.as_bytes(), &mut json);
        Self { name: format!("${name}"), json }
    }

    pub fn json(name: &str, json: &str) -> Result<Self> {
        match json::Reader::new(json.into()).collect::<Vec<_>>()[..] {
            [Ok(_)] => Ok(Self { name: format!("${name}"), json: json.into() }),
            _ => Err(Error::new(format!("the value of ${name} is not one JSON value")).fix("give a text with --arg")),
        }
    }

    fn environment() -> Self {
        let text = |text: std::ffi::OsString| Value::from(text.to_string_lossy().into_owned());
        let all = Value::from_map(std::env::vars_os().map(|(name, value)| (text(name), text(value))));
        Self { name: "$ENV".into(), json: json::to_vec(&all.unwrap_or_default()) }
    }
}

pub struct Program {
    text: String,
    variables: Vec<Variable>,
    /// The program as it runs on one document.
    pub(super) filter: Compiled,
    /// The same with Yertl's `sort` and `group_by`, which span the stream, if it has them. It takes null as its input.
    pub(super) across_stream: Option<Compiled>,
    words: Vec<String>,
    fields: Vec<String>,
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Program").field(&self.text).finish()
    }
}

/// Why a run ended before its last output.
pub(super) enum Stop {
    /// The program raised an error, with these words.
    Raised(String),
    /// It called `halt`.
    Halted,
    Failed(Error),
}

impl Program {
    /// Takes the text as jq, and only if it is not that, as a filter of Yertl's.
    pub fn compile(text: &str, mut variables: Vec<Variable>) -> Result<Self> {
        let text = if text.trim().is_empty() { "." } else { text };
        variables.extend(text.contains("$ENV").then(Variable::environment));
        let names: Vec<&str> = variables.iter().map(|variable| variable.name.as_str()).collect();
        let (filter, tokens) = match (compile(text, &names), yertl::split(text)) {
            (Ok(filter), tokens) => (filter, tokens.unwrap_or_default()),
            (Err(as_jq), None) => return Err(as_jq.into_error(text)),
            (Err(as_jq), Some(tokens)) => {
                let tokens = yertl::respell(tokens);
                let code = yertl::Code::of(&tokens);
                let filter = compile(&code.text, &names).map_err(|mut as_yertl| {
                    as_yertl.offset = code.origin(as_yertl.offset).unwrap_or(text.trim_end().len());
                    // The reading that came further is the one that the user meant.
                    if as_yertl.is_of_name || as_yertl.offset > as_jq.offset { as_yertl } else { as_jq }
                        .into_error(text)
                })?;
                (filter, tokens)
            }
        };
        let across_stream =
            yertl::across_stream(&tokens).and_then(|all| compile(&yertl::Code::of(&all).text, &names).ok());
        let mut words = Vec::new();
        collect_words(&Lexer::new(filter.code.as_str()).lex().unwrap_or_default(), &mut words);
        let fields = fields::read_by(&filter.code);
        Ok(Self { text: text.into(), filter, across_stream, words, fields, variables })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn mentions(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(&word.as_str()))
    }

    pub(super) fn reads_inputs(&self) -> bool {
        self.mentions(&["input", "inputs"])
    }

    /// Whether what it does with one document bears on the next.
    pub(super) fn is_sequential(&self) -> bool {
        self.reads_inputs() || self.mentions(&["halt", "halt_error"])
    }

    /// Whether the same input gives the same output in any later run.
    pub(super) fn is_repeatable(&self) -> bool {
        !self.mentions(&["now", "env", "$ENV", "localtime", "strflocaltime"])
    }

    /// Refuses a field that is none of the columns and is nearly one of them. jq would take it for null.
    pub(super) fn check_fields(&self, columns: &[String]) -> Result<()> {
        let mut unknown = self.fields.iter().filter(|field| !columns.contains(field));
        let Some((field, near)) = unknown.find_map(|field| Some((field, names::nearest(field, columns)?))) else {
            return Ok(());
        };
        let offset = self.text.find(&format!(".{field}")).or_else(|| self.text.find(field.as_str()));
        Err(Error::new(format!("the source has no column {field}"))
            .at("the jq program")
            .pointing_at(&self.text, offset.unwrap_or_default())
            .fix(format!("did you mean {near}? To get null for a column that may be missing, write .{field}?")))
    }

    /// Prepares `filter`, which is one of this program's, to run on this thread.
    pub(super) fn runner<'p>(&self, filter: &'p Compiled, next_input: &'p dyn Fn() -> Option<Value>) -> Runner<'p> {
        let value = |variable: &Variable| json::Reader::new(variable.json.clone()).flatten().next().unwrap_or_default();
        let variables: Vec<_> = self.variables.iter().map(|variable| (&*variable.name, value(variable))).collect();
        Runner {
            direct: Planner(&variables).plan(&filter.code),
            filter: &filter.by_jaq,
            scope: Scope { lut: &filter.by_jaq.lut, next_input },
            variables: Vars::new(variables.into_iter().map(|(_, value)| value)),
        }
    }
}

fn compile(code: &str, variables: &[&str]) -> Result<Compiled, Mistake> {
    let arena = Arena::default();
    let modules = Loader::new(functions::definitions())
        .load(&arena, File { code, path: () })
        .map_err(|errors| Mistake::of_syntax(code, errors))?;
    let compiler = Compiler::default().with_funs(functions::natives()).with_global_vars(variables.iter().copied());
    let by_jaq = compiler.compile(modules).map_err(|errors| Mistake::of_name(code, errors, variables))?;
    Ok(Compiled { code: code.into(), by_jaq })
}

/// The names of functions and variables, without the keys of objects.
fn collect_words(tokens: &[Token<&str>], words: &mut Vec<String>) {
    for (index, Token(text, kind)) in tokens.iter().enumerate() {
        match kind {
            Tok::Word if tokens.get(index + 1).is_some_and(|next| next.0 == ":") => {}
            Tok::Word | Tok::Var => words.push(text.to_string()),
            Tok::Block(inner) if text.starts_with('{') => {
                let entries = inner[..inner.len() - 1].split(|token| token.0 == ",");
                entries
                    .filter(|entry| !matches!(entry, [Token(_, Tok::Word)]))
                    .for_each(|entry| collect_words(entry, words));
            }
            Tok::Block(inner) => collect_words(inner, words),
            Tok::Str(parts) => {
                for part in parts {
                    if let StrPart::Term(inner) = part {
                        collect_words(std::slice::from_ref(inner), words);
                    }
                }
            }
            _ => {}
        }
    }
}

pub(super) struct Runner<'p> {
    direct: Option<Step>,
    filter: &'p jaq_core::Filter<Data>,
    scope: Scope<'p>,
    variables: Vars<Value>,
}

impl Runner<'_> {
    pub fn run(&self, input: Value, mut emit: impl FnMut(Value) -> Result<(), Stop>) -> Result<(), Stop> {
        if let Some(Ok(output)) = self.direct.as_ref().map(|direct| direct.run(&input)) {
            return output.map_or(Ok(()), emit);
        }
        let context = Ctx::<Data>::new(&self.scope, self.variables.clone());
        self.filter.id.run((context, input)).try_for_each(|output| {
            interrupt::check().map_err(Stop::Failed)?;
            emit(output.map_err(stop_for)?)
        })
    }
}

fn stop_for(exception: Exn<Value>) -> Stop {
    match exception.get_err().map_err(Exn::get_halt) {
        Ok(error) => Stop::Raised(abridged(error.into_val())),
        Err(Ok(0)) => Stop::Halted,
        Err(Ok(status)) => Stop::Raised(format!("it halted with status {status}")),
        Err(Err(_)) => Stop::Raised("it broke out of a label that has ended".into()),
    }
}

/// A value for a message. jaq's messages quote whole rows, and end with what went wrong.
pub(super) fn abridged(value: Value) -> String {
    const EACH_END: usize = 100;
    let text = String::from_utf8_lossy(value.into_string().as_bytes().unwrap_or_default()).into_owned();
    match (text.char_indices().nth(EACH_END), text.char_indices().nth_back(EACH_END)) {
        (Some((head, _)), Some((tail, _))) if head < tail => format!("{} ... {}", &text[..head], &text[tail..]),
        _ => text,
    }
}
