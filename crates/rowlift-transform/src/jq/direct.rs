//! Evaluates the everyday programs, which give at most one output, without jaq's streams.
//!
//! jaq allocates an iterator for each step, and that costs more than reading the row. This is only a shortcut: what it
//! does not know, and every input on which it meets an error, goes to jaq. So it holds nothing that has side effects.

use std::rc::Rc;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::ops::{Cmp, Math};
use jaq_core::path::{Opt, Part};
use jaq_core::{Exn, ValT};
use jaq_std::ValT as _;

use super::functions;
use super::patterns::Pattern;
use super::value::Value;

/// An error only says that jaq must be asked.
type Outcome = Result<Option<Value>, Exn<'static, Value>>;

pub enum Step {
    Input,
    Empty,
    Constant(Value),
    /// A path of constant keys.
    Field(Vec<Value>),
    Text(Vec<Step>),
    Object(Vec<(Step, Step)>),
    Pipe(Box<[Step; 2]>),
    Alternative(Box<[Step; 2]>),
    /// The condition, and what each answer leads to.
    If(Box<[Step; 3]>),
    Math(Math, Box<[Step; 2]>),
    Compare(Cmp, Box<[Step; 2]>),
    /// Sets the field to what the step gives for the whole input.
    Assign(Vec<Value>, Box<Step>),
    /// Sets the field to what the step gives for the field.
    Update(Vec<Value>, Box<Step>),
    Length,
    Test(Rc<Pattern>),
}

type Code<'c> = Term<&'c str>;

/// The variables by name. Of two equal names the later one counts.
pub struct Planner<'v>(pub &'v [(&'v str, Value)]);

fn pipe(first: Step, second: Step) -> Step {
    Step::Pipe(Box::new([first, second]))
}

fn choice(condition: Step, yes: Step, no: Step) -> Step {
    Step::If(Box::new([condition, yes, no]))
}

fn truth(value: bool) -> Step {
    Step::Constant(value.into())
}

impl Planner<'_> {
    pub fn plan(&self, code: &str) -> Option<Step> {
        self.step(&jaq_core::load::parse(code, |parser| parser.term())?)
    }

    fn step(&self, term: &Code) -> Option<Step> {
        Some(match term {
            Term::Id => Step::Input,
            Term::Num(digits) => Step::Constant(Value::from_num(digits).ok()?),
            Term::Neg(number) => Step::Constant((-self.constant(number)?).ok()?),
            Term::Var(name) => Step::Constant(self.0.iter().rfind(|(known, _)| known == name)?.1.clone()),
            Term::Str(None, parts) => self.text(parts)?,
            Term::Path(..) => Step::Field(self.keys(term)?),
            Term::Obj(entries) => Step::Object(entries.iter().map(|entry| self.entry(entry)).collect::<Option<_>>()?),
            Term::BinOp(left, operator, right) => self.operation(left, operator, self.step(right)?)?,
            Term::IfThenElse(branches, otherwise) => {
                let last = otherwise.as_ref().map_or(Some(Step::Input), |otherwise| self.step(otherwise))?;
                let branch =
                    |no, (condition, yes): &(Code, Code)| Some(choice(self.step(condition)?, self.step(yes)?, no));
                branches.iter().try_rfold(last, branch)?
            }
            Term::Call(name, arguments) => self.call(name, arguments)?,
            _ => return None,
        })
    }

    fn constant(&self, term: &Code) -> Option<Value> {
        if let Step::Constant(value) = self.step(term)? { Some(value) } else { None }
    }

    fn keys(&self, term: &Code) -> Option<Vec<Value>> {
        let Term::Path(root, path) = term else { return None };
        let key = |part: &(Part<Code>, Opt)| match part {
            (Part::Index(key), Opt::Essential) => self.constant(key),
            _ => None,
        };
        matches!(**root, Term::Id).then(|| path.0.iter().map(key).collect())?
    }

    fn text(&self, parts: &[StrPart<&str, Code>]) -> Option<Step> {
        let part = |part: &StrPart<&str, Code>| match part {
            StrPart::Str(text) => Some(Step::Constant(text.to_string().into())),
            StrPart::Char(character) => Some(Step::Constant(character.to_string().into())),
            StrPart::Term(term) => self.step(term),
        };
        let text = Step::Text(parts.iter().map(part).collect::<Option<_>>()?);
        let is_constant = !parts.iter().any(|part| matches!(part, StrPart::Term(_)));
        if is_constant { text.one(&Value::default()).ok().map(Step::Constant) } else { Some(text) }
    }

    fn entry(&self, (key, value): &(Code, Option<Code>)) -> Option<(Step, Step)> {
        Some(match (key, value) {
            (_, Some(value)) => (self.step(key)?, self.step(value)?),
            (Term::Var(name), None) => (Step::Constant(name[1..].to_string().into()), self.step(key)?),
            (_, None) => (self.step(key)?, Step::Field(vec![self.constant(key)?])),
        })
    }

    fn operation(&self, left: &Code, operator: &BinaryOp<&str>, right: Step) -> Option<Step> {
        Some(match operator {
            BinaryOp::Pipe(None) => pipe(self.step(left)?, right),
            BinaryOp::Alt => Step::Alternative(Box::new([self.step(left)?, right])),
            BinaryOp::And => choice(self.step(left)?, choice(right, truth(true), truth(false)), truth(false)),
            BinaryOp::Or => choice(self.step(left)?, truth(true), choice(right, truth(true), truth(false))),
            BinaryOp::Math(math) => Step::Math(*math, Box::new([self.step(left)?, right])),
            BinaryOp::Cmp(comparison) => Step::Compare(*comparison, Box::new([self.step(left)?, right])),
            BinaryOp::Assign => Step::Assign(self.keys(left)?, Box::new(right)),
            BinaryOp::Update => Step::Update(self.keys(left)?, Box::new(right)),
            BinaryOp::UpdateMath(math) => {
                Step::Assign(self.keys(left)?, Box::new(Step::Math(*math, Box::new([self.step(left)?, right]))))
            }
            _ => return None,
        })
    }

    fn call(&self, name: &str, arguments: &[Code]) -> Option<Step> {
        Some(match (name, arguments) {
            ("empty", []) => Step::Empty,
            ("null", []) => Step::Constant(Value::default()),
            ("true" | "false", []) => truth(name == "true"),
            ("not", []) => choice(Step::Input, truth(false), truth(true)),
            ("length", []) => Step::Length,
            ("tostring", []) => Step::Text(vec![Step::Input]),
            ("select", [condition]) => choice(self.step(condition)?, Step::Input, Step::Empty),
            ("del", [fields]) => self.deletion(fields)?,
            ("test", [source, flags @ ..]) => {
                let flags = flags.first().map_or(Some(Value::default()), |flags| self.constant(flags))?;
                Step::Test(Pattern::of(&self.constant(source)?, &flags).ok()?)
            }
            _ => return None,
        })
    }

    fn deletion(&self, fields: &Code) -> Option<Step> {
        Some(match fields {
            Term::BinOp(first, BinaryOp::Comma, rest) => pipe(self.deletion(first)?, self.deletion(rest)?),
            field => Step::Update(self.keys(field)?, Box::new(Step::Empty)),
        })
    }
}

impl Step {
    pub fn run(&self, input: &Value) -> Outcome {
        Ok(Some(match self {
            Step::Input => input.clone(),
            Step::Empty => return Ok(None),
            Step::Constant(value) => value.clone(),
            Step::Field(keys) => keys.iter().try_fold(input.clone(), |value, key| value.index(key))?,
            Step::Text(parts) => {
                let mut text = Vec::new();
                for part in parts {
                    text.extend_from_slice(part.one(input)?.into_string().as_bytes().unwrap_or_default());
                }
                Value::text(&text)
            }
            Step::Object(entries) => {
                let mut pairs = Vec::with_capacity(entries.len());
                for (key, value) in entries {
                    pairs.push((key.one(input)?, value.one(input)?));
                }
                Value::from_map(pairs)?
            }
            Step::Pipe(steps) => return steps[0].run(input)?.map_or(Ok(None), |value| steps[1].run(&value)),
            Step::Alternative(steps) => match steps[0].run(input)? {
                Some(value) if value.as_bool() => value,
                _ => return steps[1].run(input),
            },
            Step::If(steps) => return steps[if steps[0].one(input)?.as_bool() { 1 } else { 2 }].run(input),
            Step::Math(math, steps) => math.run(steps[0].one(input)?, steps[1].one(input)?)?,
            Step::Compare(comparison, steps) => comparison.run(&steps[0].one(input)?, &steps[1].one(input)?).into(),
            Step::Assign(keys, step) => {
                let new = step.one(input)?;
                return update(input.clone(), keys, &|_| Ok(Some(new.clone())));
            }
            Step::Update(keys, step) => return update(input.clone(), keys, &|old| step.run(&old)),
            Step::Length => return functions::length(input.clone()).next().transpose(),
            Step::Test(pattern) => pattern.test(input)?,
        }))
    }

    fn one(&self, input: &Value) -> Result<Value, Exn<'static, Value>> {
        self.run(input)?.ok_or_else(|| Exn::halt(0))
    }
}

fn update(value: Value, keys: &[Value], change: &dyn Fn(Value) -> Outcome) -> Outcome {
    let Some((key, deeper)) = keys.split_first() else { return change(value) };
    value.map_index(key, Opt::Essential, |old| update(old, deeper, change).transpose().into_iter()).map(Some)
}
