//! Cuts text into tokens, and tokens into windows that a model can take.

use std::ops::Range;

use rowlift_core::Result;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::{Encoding, Tokenizer};

use crate::config::{self, TokenizerConfig, damaged};
use crate::hub::{Files, TOKENIZER, TOKENIZER_CONFIG, VOCABULARY};

pub struct Tokens {
    tokenizer: Tokenizer,
    /// The marks before and after each window.
    marks: [u32; 2],
}

pub struct Window {
    /// With both marks.
    pub ids: Vec<u32>,
    /// The rows that this window answers for. The others only give context.
    pub own: Range<usize>,
}

impl Tokens {
    pub fn load(files: &Files) -> Result<Self> {
        let (tokenizer, marks) = match files.find(TOKENIZER)? {
            Some(path) => {
                let mut tokenizer = Tokenizer::from_file(path).map_err(damaged)?;
                tokenizer.with_padding(None).with_truncation(None).map_err(damaged)?;
                let marks = tokenizer.encode("", true).map_err(damaged)?.get_ids().to_vec();
                (tokenizer, marks)
            }
            None => {
                let settings: TokenizerConfig = config::read(files.find(TOKENIZER_CONFIG)?)?;
                let pieces = WordPiece::from_file(&files.require(VOCABULARY)?.to_string_lossy()).build();
                let mut tokenizer = Tokenizer::new(pieces.map_err(damaged)?);
                let [chinese, lower_case] =
                    [settings.tokenize_chinese_chars, settings.do_lower_case].map(|setting| setting.unwrap_or(true));
                let normalizer = BertNormalizer::new(true, chinese, settings.strip_accents, lower_case);
                tokenizer
                    .with_normalizer(Some(normalizer))
                    .map_err(damaged)?
                    .with_pre_tokenizer(Some(BertPreTokenizer));
                let marks = ["[CLS]", "[SEP]"].iter().filter_map(|mark| tokenizer.token_to_id(mark)).collect();
                (tokenizer, marks)
            }
        };
        let marks =
            marks.try_into().map_err(|_| damaged("its tokenizer lacks the marks for a text's start and end"))?;
        Ok(Self { tokenizer, marks })
    }

    pub fn encode(&self, text: &str) -> Result<Encoding> {
        self.tokenizer.encode(text, false).map_err(damaged)
    }

    /// Windows of at most `length` that own equal shares of the tokens, with `context` more to each side.
    pub fn windows(&self, ids: &[u32], length: usize, context: usize) -> Vec<Window> {
        let room = length - self.marks.len();
        let count = if ids.len() <= room { 1 } else { ids.len().div_ceil(room - 2 * context) };
        let window = |index: usize| {
            let own = index * ids.len() / count..(index + 1) * ids.len() / count;
            let seen = own.start.saturating_sub(context)..ids.len().min(own.end + context);
            Window {
                own: own.start - seen.start + 1..own.end - seen.start + 1,
                ids: [&self.marks[..1], &ids[seen], &self.marks[1..]].concat(),
            }
        };
        (0..count).map(window).collect()
    }
}
