//! The value rules: how each type is read from text, spelled, guessed and converted, always exactly or not at all.

mod builder;
mod cells;
mod convert;
mod guess;
pub mod json;
mod limits;
pub mod number;
mod rule;
mod spell;
pub mod time;
mod unfit;

pub use builder::{Builder, uuid};
pub use cells::{Cells, Texts, Values, any_byte, append_escaped, append_start};
pub use convert::Conversion;
pub use guess::{Conventions, Guess, Style, is_null_word};
pub use limits::text_length;
pub use rule::{CellReader, CellRule};
pub use spell::Speller;
pub use unfit::Unfit;
