//! Picks the label whose meaning is nearest to a text's.

use rowlift_core::Result;

use crate::{Model, position_of_max};

/// Each label's name, and the words that stand for it.
pub struct Labels<'l>(Vec<(&'l str, &'l str)>);

impl<'l> Labels<'l> {
    /// A label is a name, or `name = description`. The result is absent if there is none.
    pub fn new(labels: impl Iterator<Item = &'l str>) -> Option<Self> {
        let parts = labels.map(|label| label.split_once(" = ").unwrap_or((label, label)));
        let parts = parts.map(|(name, description)| (name.trim(), description.trim()));
        Some(Self(parts.filter(|(name, _)| !name.is_empty()).collect())).filter(|labels| !labels.0.is_empty())
    }
}

fn dot(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}

pub fn of_unit_length(vector: Vec<f32>) -> Vec<f32> {
    let length = dot(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
    vector.into_iter().map(|value| value / length).collect()
}

impl Model {
    pub fn categorize<'l>(&self, texts: &[&str], labels: &Labels<'l>) -> Result<Vec<&'l str>> {
        let descriptions: Vec<&str> = labels.0.iter().map(|(_, description)| *description).collect();
        let meanings = self.analyse(&descriptions, |_, meaning| meaning.clone())?;
        self.analyse(texts, |_, meaning| {
            let nearness: Vec<f32> = meanings.iter().map(|label| dot(label, meaning)).collect();
            labels.0[position_of_max(&nearness)].0
        })
    }
}
