//! jq programs, run by jaq: over streams of documents for `filter`, and over a source's rows for `--jq`.

mod direct;
mod fields;
mod functions;
mod json;
mod mistake;
mod patterns;
mod program;
mod record;
pub(crate) mod rows;
mod skim;
mod source;
mod stream;
#[cfg(test)]
mod tests;
mod value;
mod yertl;

pub use program::{Program, Variable};
pub use rows::Setting;
pub use source::apply;
pub use stream::{Filter, Form, Intake};
