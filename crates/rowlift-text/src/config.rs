//! What a model's JSON files say.

use std::collections::BTreeMap;
use std::path::Path;

use rowlift_core::{At, Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Bert,
    DistilBert,
    Roberta,
}

/// `config.json`. The second names are DistilBERT's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Config {
    model_type: String,
    pub architectures: Vec<String>,
    #[serde(alias = "activation")]
    hidden_act: Option<String>,
    position_embedding_type: Option<String>,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    pub max_position_embeddings: usize,
    pub layer_norm_eps: Option<f32>,
    pad_token_id: Option<u32>,
    id2label: BTreeMap<usize, String>,
}

/// `tokenizer_config.json`, for a model that has only a vocabulary.
#[derive(Default, Deserialize)]
pub struct TokenizerConfig {
    pub do_lower_case: Option<bool>,
    pub strip_accents: Option<bool>,
    pub tokenize_chinese_chars: Option<bool>,
}

/// `sentence_bert_config.json`.
#[derive(Default, Deserialize)]
pub struct SentenceConfig {
    pub max_seq_length: Option<usize>,
}

/// `1_Pooling/config.json`.
#[derive(Default, Deserialize)]
pub struct PoolingConfig {
    #[serde(default)]
    pub pooling_mode_cls_token: bool,
}

/// A file that is absent says nothing.
pub fn read<T: DeserializeOwned + Default>(path: Option<impl AsRef<Path>>) -> Result<T> {
    let Some(path) = path.as_ref().map(AsRef::as_ref) else { return Ok(T::default()) };
    serde_json::from_slice(&std::fs::read(path).at(path.display())?).map_err(damaged).at(path.display())
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(cause.to_string().lines().next().unwrap_or_default())
        .fix("the model's files are damaged or of another kind; remove its folder and get it again")
}

impl Config {
    pub fn family(&self) -> Result<Family> {
        let refuse = |what: String| {
            Err(Error::new(format!("{what} is not supported")).fix("choose a BERT, DistilBERT or RoBERTa model"))
        };
        let unusual = |value: &Option<String>, usual: &str| value.clone().filter(|value| value != usual);
        if let Some(activation) = unusual(&self.hidden_act, "gelu") {
            return refuse(format!("the activation {activation}"));
        }
        if let Some(kind) = unusual(&self.position_embedding_type, "absolute") {
            return refuse(format!("the position embedding {kind}"));
        }
        match self.model_type.as_str() {
            "bert" => Ok(Family::Bert),
            "distilbert" => Ok(Family::DistilBert),
            "roberta" | "xlm-roberta" => Ok(Family::Roberta),
            other => refuse(format!("the model type {other:?}")),
        }
    }

    /// RoBERTa counts its positions from past its padding token.
    pub fn first_position(&self) -> u32 {
        if self.model_type.ends_with("roberta") { self.pad_token_id.unwrap_or(1).saturating_add(1) } else { 0 }
    }

    pub fn label(&self, index: usize) -> String {
        self.id2label.get(&index).cloned().unwrap_or_else(|| format!("LABEL_{index}"))
    }
}
