//! A model for one task. Its weights are loaded when the first text comes whose answer is not known.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{At, Error, Result, Version};

use crate::answers::{Answer, Answers, Key};
use crate::config::{self, Config};
use crate::hub::{CONFIG, Files};
use crate::in_groups;
use crate::network::Network;

/// The longest text. Answers hold positions in it as floats, which are exact far beyond this.
pub const MOST_BYTES: usize = 1 << 20;
/// About so much text is analysed before its answers are stored, which bounds memory and what an interruption loses.
const ROUND_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Entities,
    Categories,
    Sentiment,
}

impl Task {
    fn usual_model(self) -> &'static str {
        match self {
            Task::Entities => "dslim/bert-base-NER",
            Task::Categories => "sentence-transformers/all-MiniLM-L6-v2",
            Task::Sentiment => "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        }
    }

    fn check(self, config: &Config) -> Result<()> {
        let (ending, kind) = match self {
            Task::Entities => ("ForTokenClassification", "token classification"),
            Task::Sentiment => ("ForSequenceClassification", "text classification"),
            Task::Categories => ("", "sentence similarity"),
        };
        let suits = |name: &String| name.ends_with(ending) && name.ends_with("Classification") != ending.is_empty();
        match config.architectures.first().filter(|name| !suits(name)) {
            Some(name) => Err(Error::new(format!("it is a {name}, and not made for {kind}"))
                .fix(format!("choose one like {}", self.usual_model()))),
            None => config.family().map(drop),
        }
    }
}

pub struct Model {
    name: String,
    task: Task,
    files: Files,
    pub(crate) config: Config,
    /// Has taken in all that an answer depends on, beside its text.
    identity: blake3::Hasher,
    /// One batch runs at a time, on all threads.
    state: Mutex<(Answers, Option<Network>)>,
    threads: rayon::ThreadPool,
}

impl Model {
    /// By its name on Hugging Face or its folder. It is shared, and stays until the process ends.
    pub fn named(task: Task, name: Option<&str>, threads: usize) -> Result<Arc<Model>> {
        static OPEN: Mutex<Vec<Arc<Model>>> = Mutex::new(Vec::new());
        let (name, mut open) = (name.unwrap_or(task.usual_model()), OPEN.lock());
        if let Some(model) = open.iter().find(|model| model.task == task && model.name == name) {
            return Ok(model.clone());
        }
        let model = Self::open(task, name, threads).at(format_args!("the model {name}"))?;
        Ok(open.push_mut(Arc::new(model)).clone())
    }

    fn open(task: Task, name: &str, threads: usize) -> Result<Model> {
        let files = Files::locate(name)?;
        let config: Config = config::read(Some(files.require(CONFIG)?))?;
        task.check(&config)?;
        let paths = files.fetch_all(task == Task::Categories)?;
        let stamps = Version::of_files(&paths.iter().map(AsRef::as_ref).collect::<Vec<_>>()).tag;
        let mut identity = blake3::Hasher::new();
        identity.update(format!("{task:?}\0{}\0{stamps}\0", files.folder.display()).as_bytes());
        let threads = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let threads = threads.map_err(|error| Error::new(error.to_string()))?;
        Ok(Model {
            name: name.into(),
            task,
            files,
            config,
            identity,
            state: Mutex::new((Answers::open(), None)),
            threads,
        })
    }

    pub(crate) fn error(&self, message: &str) -> Error {
        Error::new(format!("the model {}: {message}", self.name))
    }

    /// What `interpret` makes of each text and its answer.
    pub(crate) fn analyse<'t, T>(
        &self,
        texts: &[&'t str],
        interpret: impl Fn(&'t str, &Answer) -> T,
    ) -> Result<Vec<T>> {
        let (answers, network) = &mut *self.state.lock();
        let mut results = Vec::with_capacity(texts.len());
        for round in in_groups(texts, ROUND_BYTES, |text| text.len()) {
            let key = |text: &&str| self.identity.clone().update(text.as_bytes()).finalize().into();
            let keys: Vec<Key> = round.iter().map(key).collect();
            let mut known: HashMap<Key, Answer> = answers.find(&keys);
            let new = keys.iter().copied().zip(round.iter().copied()).filter(|(key, _)| !known.contains_key(key));
            let (new_keys, new_texts): (Vec<Key>, Vec<&str>) = new.collect::<HashMap<_, _>>().into_iter().unzip();
            if !new_texts.is_empty() {
                let work = || {
                    let network = match network {
                        Some(network) => network,
                        None => network.insert(Network::load(&self.files, &self.config, self.task)?),
                    };
                    network.answer(&new_texts, &self.config)
                };
                let found = self.threads.install(work).at(format_args!("the model {}", self.name))?;
                answers.keep(&new_keys, &found);
                known.extend(new_keys.into_iter().zip(found));
            }
            results.extend(round.iter().zip(&keys).map(|(text, key)| interpret(text, &known[key])));
        }
        Ok(results)
    }
}
