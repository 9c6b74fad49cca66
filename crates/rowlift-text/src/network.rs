//! A loaded model: from texts to numbers.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use rayon::prelude::*;
use rowlift_core::{Result, interrupt};

use crate::answers::Answer;
use crate::categories::of_unit_length;
use crate::config::{self, Config, Family, PoolingConfig, SentenceConfig, damaged};
use crate::encoder::{self, Encoder};
use crate::hub::{Files, POOLING, SENTENCES, WEIGHTS};
use crate::layers::{Dense, softmax};
use crate::model::Task;
use crate::tokens::{Tokens, Window};
use crate::{entities, in_groups};

/// About so many tokens go through the layers together: enough to be worth reading the weights for, and few enough to
/// stay in the processor's cache.
const PACK_TOKENS: usize = 256;

type Activation = fn(&Tensor) -> candle_core::Result<Tensor>;

enum Head {
    /// The chances of each label for each token.
    Tokens(Dense),
    /// The chances of each label for the window.
    Window(Dense, Activation, Dense),
    /// An embedding: the first token's state, or the mean of all.
    First,
    Mean,
}

pub struct Network {
    tokens: Tokens,
    encoder: Encoder,
    head: Head,
    window_length: usize,
}

impl Network {
    pub fn load(files: &Files, config: &Config, task: Task) -> Result<Self> {
        let (family, tokens, path) = (config.family()?, Tokens::load(files)?, files.require(WEIGHTS)?);
        let mut window_length = config.max_position_embeddings.saturating_sub(config.first_position() as usize);
        // SAFETY: the map ends with this function, and a model's file is replaced whole, never written to.
        let weights = unsafe { VarBuilder::from_mmaped_safetensors(&[path], DType::F32, &Device::Cpu) };
        let weights = weights.map_err(damaged)?;
        let dense = |weights: &VarBuilder, name| Dense::load(weights, &[name]).map_err(damaged);
        let head = match (task, family) {
            (Task::Entities, _) => Head::Tokens(dense(&weights, "classifier")?),
            (Task::Sentiment, Family::Bert) => {
                let pooler = dense(&encoder::body(&weights), "pooler.dense")?;
                Head::Window(pooler, Tensor::tanh, dense(&weights, "classifier")?)
            }
            (Task::Sentiment, Family::DistilBert) => {
                Head::Window(dense(&weights, "pre_classifier")?, Tensor::relu, dense(&weights, "classifier")?)
            }
            (Task::Sentiment, Family::Roberta) => Head::Window(
                dense(&weights, "classifier.dense")?,
                Tensor::tanh,
                dense(&weights, "classifier.out_proj")?,
            ),
            (Task::Categories, _) => {
                let sentence: SentenceConfig = config::read(files.find(SENTENCES)?)?;
                window_length = window_length.min(sentence.max_seq_length.unwrap_or(usize::MAX));
                let pooling: PoolingConfig = config::read(files.find(POOLING)?)?;
                if pooling.pooling_mode_cls_token { Head::First } else { Head::Mean }
            }
        };
        if window_length < 8 || config.num_hidden_layers == 0 {
            return Err(damaged("its config.json lacks its sizes"));
        }
        Ok(Self { tokens, encoder: Encoder::load(&weights, config, family).map_err(damaged)?, head, window_length })
    }

    pub fn answer(&self, texts: &[&str], config: &Config) -> Result<Vec<Answer>> {
        // A name at the edge of a window needs the words beyond it.
        let context = if matches!(self.head, Head::Tokens(_)) { self.window_length / 8 } else { 0 };
        let encodings = texts.par_iter().map(|text| self.tokens.encode(text)).collect::<Result<Vec<_>>>()?;
        let windows: Vec<Vec<Window>> =
            encodings.iter().map(|tokens| self.tokens.windows(tokens.get_ids(), self.window_length, context)).collect();

        let all: Vec<&Window> = windows.iter().flatten().collect();
        let tokens: usize = all.iter().map(|window| window.ids.len()).sum();
        let share = tokens.div_ceil(tokens.div_ceil(PACK_TOKENS).next_multiple_of(rayon::current_num_threads()).max(1));
        let packs: Vec<&[&Window]> = in_groups(&all, share, |window| window.ids.len()).collect();
        let run = |pack: &&[&Window]| interrupt::check().and_then(|()| self.run(pack).map_err(damaged));
        let mut results = packs.par_iter().with_max_len(1).map(run).collect::<Result<Vec<_>>>()?.into_iter().flatten();

        let answer = |(encoding, windows): (_, &Vec<Window>)| {
            let rows: Vec<Vec<f32>> = results.by_ref().take(windows.len()).flatten().collect();
            match self.head {
                Head::Tokens(_) => entities::spans(encoding, &rows, config),
                Head::Window(..) => mean(&rows),
                Head::First | Head::Mean => {
                    of_unit_length(mean(&rows.into_iter().map(of_unit_length).collect::<Vec<_>>()))
                }
            }
        };
        Ok(encodings.iter().zip(&windows).map(answer).collect())
    }

    /// For each window, a row for each of its own tokens, or one for all of it.
    fn run(&self, windows: &[&Window]) -> candle_core::Result<Vec<Vec<Vec<f32>>>> {
        let only_first = matches!(self.head, Head::Window(..) | Head::First);
        let state = self.encoder.forward(windows, only_first)?;
        let chances = |scores: Tensor| {
            let mut rows = scores.to_vec2::<f32>()?;
            rows.iter_mut().for_each(|row| softmax(row));
            Ok::<_, candle_core::Error>(rows)
        };
        let rows = match &self.head {
            Head::Tokens(classifier) => chances(classifier.forward(&state)?)?,
            Head::Window(pooler, activate, classifier) => {
                chances(classifier.forward(&activate(&pooler.forward(&state)?)?)?)?
            }
            Head::First | Head::Mean => state.to_vec2()?,
        };
        let mut rows = rows.into_iter();
        let of_window = |window: &&Window| {
            let rows: Vec<Vec<f32>> = rows.by_ref().take(if only_first { 1 } else { window.ids.len() }).collect();
            if matches!(self.head, Head::Tokens(_)) { rows[window.own.clone()].into() } else { vec![mean(&rows)] }
        };
        Ok(windows.iter().map(of_window).collect())
    }
}

fn mean(rows: &[Vec<f32>]) -> Vec<f32> {
    (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column]).sum::<f32>() / rows.len() as f32).collect()
}
