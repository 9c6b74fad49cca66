//! jq programs, run by jaq: over streams of documents for `filter`, and over a source's rows for `--jq`.

mod fields;
mod functions;
mod json;
mod mistake;
mod patterns;
mod program;
mod record;
pub(crate) mod rows;
mod source;
mod stream;
mod value;
mod yertl;

pub use program::{Program, Variable};
pub use rows::Setting;
pub use source::apply;
pub use stream::{Filter, Form, Intake};
