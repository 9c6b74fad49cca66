//! BERT and its close relatives, which differ mainly in what they call their weights.

use candle_core::{Device, Result, Tensor};
use candle_nn::VarBuilder;
use rayon::prelude::*;

use crate::config::{Config, Family};
use crate::layers::{Attention, Dense, Norm};
use crate::tokens::Window;

struct Names {
    layers: &'static str,
    query_key_value: [&'static str; 3],
    /// Each layer's dense parts that follow its attention, and then its two norms.
    rest: [&'static str; 5],
}

const BERT: Names = Names {
    layers: "encoder.layer",
    query_key_value: ["attention.self.query", "attention.self.key", "attention.self.value"],
    rest: [
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
        "attention.output.LayerNorm",
        "output.LayerNorm",
    ],
};

const DISTILBERT: Names = Names {
    layers: "transformer.layer",
    query_key_value: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    rest: ["attention.out_lin", "ffn.lin1", "ffn.lin2", "sa_layer_norm", "output_layer_norm"],
};

struct Layer {
    query_key_value: Dense,
    mix: Dense,
    widen: Dense,
    narrow: Dense,
    norms: [Norm; 2],
}

pub struct Encoder {
    words: Tensor,
    /// With the embedding of the first segment added, where the model has segments.
    positions: Tensor,
    first_position: u32,
    norm: Norm,
    layers: Vec<Layer>,
    heads: usize,
}

/// A model with a head keeps its other weights under its family's name.
pub fn body<'w>(weights: &VarBuilder<'w>) -> VarBuilder<'w> {
    let mut places = ["bert", "distilbert", "roberta"].into_iter().map(|family| weights.pp(family));
    places.find(|place| place.contains_tensor("embeddings.word_embeddings.weight")).unwrap_or(weights.clone())
}

impl Encoder {
    pub fn load(weights: &VarBuilder, config: &Config, family: Family) -> Result<Self> {
        let (weights, epsilon) = (body(weights), config.layer_norm_eps.unwrap_or(1e-12));
        let names = if family == Family::DistilBert { DISTILBERT } else { BERT };
        let layer = |index: usize| {
            let (weights, [mix, widen, narrow, first, second]) = (weights.pp(names.layers).pp(index), names.rest);
            Ok(Layer {
                query_key_value: Dense::load(&weights, &names.query_key_value)?,
                mix: Dense::load(&weights, &[mix])?,
                widen: Dense::load(&weights, &[widen])?.with_gelu(),
                narrow: Dense::load(&weights, &[narrow])?,
                norms: [Norm::load(weights.pp(first), epsilon)?, Norm::load(weights.pp(second), epsilon)?],
            })
        };
        let table = |name: &str| weights.get_unchecked(&format!("embeddings.{name}_embeddings.weight"));
        let mut positions = table("position")?;
        if family != Family::DistilBert {
            positions = positions.broadcast_add(&table("token_type")?.narrow(0, 0, 1)?)?;
        }
        Ok(Self {
            words: table("word")?,
            positions,
            first_position: config.first_position(),
            norm: Norm::load(weights.pp("embeddings.LayerNorm"), epsilon)?,
            layers: (0..config.num_hidden_layers).into_par_iter().map(layer).collect::<Result<_>>()?,
            heads: config.num_attention_heads,
        })
    }

    /// A row for each token of the windows, or with `only_first` for the first of each.
    pub fn forward(&self, windows: &[&Window], only_first: bool) -> Result<Tensor> {
        let lengths: Vec<usize> = windows.iter().map(|window| window.ids.len()).collect();
        let ids = Tensor::from_iter(windows.iter().flat_map(|window| window.ids.iter().copied()), &Device::Cpu)?;
        let positions = lengths.iter().flat_map(|&length| (self.first_position..).take(length));
        let positions = Tensor::from_iter(positions, &Device::Cpu)?;
        let starts = lengths.iter().scan(0, |next, &length| Some(std::mem::replace(next, *next + length as u32)));
        let starts = Tensor::from_iter(starts, &Device::Cpu)?;
        let attention = Attention { heads: self.heads, lengths: &lengths };

        let mut state = self.norm.forward(&(self.words.embedding(&ids)? + self.positions.embedding(&positions)?)?)?;
        for (layer, number) in self.layers.iter().zip(1..) {
            let mut attended = layer.query_key_value.forward(&state)?.apply_op1_no_bwd(&attention)?;
            if only_first && number == self.layers.len() {
                (attended, state) = (attended.embedding(&starts)?, state.embedding(&starts)?);
            }
            state = layer.norms[0].forward(&(layer.mix.forward(&attended)? + state)?)?;
            state = layer.norms[1].forward(&(layer.narrow.forward(&layer.widen.forward(&state)?)? + state)?)?;
        }
        Ok(state)
    }
}
