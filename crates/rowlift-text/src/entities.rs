//! The people, companies and places that a text names.

use rowlift_core::Result;
use tokenizers::Encoding;

use crate::answers::Answer;
use crate::config::Config;
use crate::{Model, position_of_max, rounded};

pub struct Entity<'t> {
    /// As the text spells it.
    pub text: &'t str,
    /// The model's own label, such as `ORG`.
    pub kind: String,
    pub score: f64,
}

/// Whether a label starts a new entity, and its kind.
fn parts(label: &str) -> (bool, &str) {
    match label.split_once('-') {
        Some(("B" | "S" | "U", kind)) => (true, kind),
        Some(("I" | "E" | "L", kind)) => (false, kind),
        _ => (false, label),
    }
}

/// The start, end, label and score of each entity. A word has the label of its first token, and an entity the mean
/// score of its words, as with `aggregation_strategy="first"` in Python's `transformers`.
pub fn spans(encoding: &Encoding, chances: &[Vec<f32>], config: &Config) -> Answer {
    struct Word {
        bytes: (usize, usize),
        index: usize,
        label: String,
        score: f32,
    }
    let (offsets, mut next) = (encoding.get_offsets(), 0);
    let word = |tokens: &[Option<u32>]| {
        let first = next;
        next += tokens.len();
        let (bytes, index) = ((offsets[first].0, offsets[next - 1].1), position_of_max(&chances[first]));
        Word { bytes, index, label: config.label(index), score: chances[first][index] }
    };
    let words: Vec<Word> = encoding.get_word_ids().chunk_by(PartialEq::eq).map(word).collect();
    let runs = words.chunk_by(|one, next| parts(&next.label) == (false, parts(&one.label).1));
    let span = |run: &[Word]| {
        let score = run.iter().map(|word| word.score).sum::<f32>() / run.len() as f32;
        [run[0].bytes.0 as f32, run[run.len() - 1].bytes.1 as f32, run[0].index as f32, score]
    };
    runs.filter(|run| run[0].label != "O").flat_map(span).collect()
}

impl Model {
    pub fn entities<'t>(&self, texts: &[&'t str]) -> Result<Vec<Vec<Entity<'t>>>> {
        self.analyse(texts, |text, spans| {
            let entity = |&[start, end, label, score]: &[f32; 4]| {
                let name = text.get(start as usize..end as usize).map(str::trim).filter(|name| !name.is_empty())?;
                Some(Entity {
                    text: name,
                    kind: parts(&self.config.label(label as usize)).1.into(),
                    score: rounded(score),
                })
            };
            spans.as_chunks().0.iter().filter_map(entity).collect()
        })
    }
}
