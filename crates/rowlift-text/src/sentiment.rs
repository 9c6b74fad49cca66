//! Whether a text is positive or negative.

use rowlift_core::Result;

use crate::{Model, position_of_max, rounded};

impl Model {
    /// The likeliest of the model's labels, in lower case.
    pub fn sentiments(&self, texts: &[&str]) -> Result<Vec<String>> {
        self.analyse(texts, |_, chances| self.config.label(position_of_max(chances)).to_lowercase())
    }

    /// The chance of the positive labels less that of the negative ones, from -1 to 1.
    pub fn sentiment_scores(&self, texts: &[&str]) -> Result<Vec<f64>> {
        let chance_of = |word: &str, chances: &[f32]| {
            let has_word = |(index, _): &(usize, _)| self.config.label(*index).to_lowercase().contains(word);
            chances
                .iter()
                .copied()
                .enumerate()
                .filter(has_word)
                .map(|(_, chance)| chance)
                .reduce(|sum, next| sum + next)
        };
        let scores =
            self.analyse(texts, |_, chances| Some(rounded(chance_of("pos", chances)? - chance_of("neg", chances)?)))?;
        let unsuited =
            || self.error("it has no positive and negative labels").fix("use sentiment(), which gives its own");
        scores.into_iter().collect::<Option<_>>().ok_or_else(unsuited)
    }
}
