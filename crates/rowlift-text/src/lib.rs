//! Pretrained models that analyse text, in this process.
//!
//! A text's answer depends on nothing but the text and the model, and is kept on disk, so it is worked out once.

mod answers;
mod categories;
mod config;
mod encoder;
mod entities;
mod hub;
mod kernel;
mod layers;
mod model;
mod network;
mod sentiment;
mod tokens;

pub use categories::Labels;
pub use entities::Entity;
pub use model::{MOST_BYTES, Model, Task};

/// Further digits would only be noise.
fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e4).round() / 1e4
}

/// Neighbouring items in groups of about this size.
fn in_groups<T>(items: &[T], group_size: usize, size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut total = 0;
    items.chunk_by(move |item, _| {
        total += size(item);
        (total - size(item)) / group_size == total / group_size
    })
}

/// The position of the greatest value, or of the first among equals.
fn position_of_max(values: &[f32]) -> usize {
    (0..values.len()).fold(0, |best, position| if values[position] > values[best] { position } else { best })
}
