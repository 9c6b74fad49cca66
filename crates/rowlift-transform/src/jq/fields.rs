//! Finds the fields of its input that a program surely reads, so that a mistyped one can be reported.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Opt, Part};

/// The fields that `code` reads without a `?` or a default, and has not set before.
pub fn read_by(code: &str) -> Vec<String> {
    let mut walk = Walk::default();
    jaq_core::load::parse(code, |parser| parser.term()).map(|term| walk.visit(&term));
    walk.read.into_iter().map(String::from).collect()
}

#[derive(Default)]
struct Walk<'c> {
    read: Vec<&'c str>,
    set: Vec<&'c str>,
}

fn constant<'c>(term: &Term<&'c str>) -> Option<&'c str> {
    match term {
        Term::Str(None, parts) if let [StrPart::Str(text)] = parts[..] => Some(text),
        _ => None,
    }
}

/// The `a` of `.a.b`.
fn first_key<'c>(term: &Term<&'c str>) -> Option<&'c str> {
    let Term::Path(root, path) = term else { return None };
    match (&**root, path.0.first()) {
        (Term::Id, Some((Part::Index(key), Opt::Essential))) => constant(key),
        _ => None,
    }
}

impl<'c> Walk<'c> {
    fn note(&mut self, key: Option<&'c str>) {
        self.read.extend(key.filter(|key| !self.set.contains(key)));
    }

    /// Visits a term whose input is the row, and tells whether its outputs still are.
    fn visit(&mut self, term: &Term<&'c str>) -> bool {
        match term {
            Term::Id => return true,
            Term::Path(..) => self.note(first_key(term)),
            Term::BinOp(left, operator, right) => return self.visit_operation(left, operator, right),
            Term::Call(name @ ("select" | "grep" | "length" | "keys" | "each" | "_eq" | "_ne"), arguments) => {
                arguments.iter().for_each(|argument| _ = self.visit(argument));
                return matches!(*name, "select" | "grep");
            }
            Term::Call("empty" | "del", _) => return true,
            Term::IfThenElse(branches, otherwise) => {
                let mut keeps_row = true;
                for (condition, outcome) in branches {
                    self.visit(condition);
                    keeps_row &= self.visit(outcome);
                }
                return otherwise.as_ref().is_none_or(|otherwise| self.visit(otherwise)) && keeps_row;
            }
            Term::Obj(entries) => {
                for (key, value) in entries {
                    match value {
                        Some(value) => _ = self.visit(value),
                        None => self.note(constant(key)),
                    }
                }
            }
            Term::Str(_, parts) => {
                for part in parts {
                    if let StrPart::Term(inner) = part {
                        self.visit(inner);
                    }
                }
            }
            Term::Arr(Some(inner)) | Term::Neg(inner) => _ = self.visit(inner),
            _ => {}
        }
        false
    }

    fn visit_operation(&mut self, left: &Term<&'c str>, operator: &BinaryOp<&str>, right: &Term<&'c str>) -> bool {
        match operator {
            BinaryOp::Pipe(None) => self.visit(left) && self.visit(right),
            BinaryOp::Pipe(Some(_)) => {
                self.visit(left);
                self.visit(right)
            }
            BinaryOp::Assign | BinaryOp::UpdateAlt | BinaryOp::UpdateMath(_) => {
                self.visit(right);
                first_key(left).inspect(|key| self.set.push(key)).is_some()
            }
            BinaryOp::Update => {
                self.visit(left);
                first_key(left).is_some()
            }
            BinaryOp::Alt => false,
            _ => {
                let both = self.visit(left) & self.visit(right);
                both && matches!(operator, BinaryOp::Comma)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_fields_of_the_row_itself_count() {
        for (code, expected) in [
            ("select(.a > 1) | {b, c: .d.e}", "a b d"),
            (".a | .b", "a"),
            (".new = .a | .new + .b", "a b"),
            (".a?, (.b // 0), map(.c)", ""),
        ] {
            assert_eq!(super::read_by(code).join(" "), expected, "{code}");
        }
    }
}
