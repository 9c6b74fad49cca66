//! Finds a model's files in a folder, or in the cache that Hugging Face's own clients use, or downloads them to that.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rowlift_core::{At, Error, ErrorKind, Result, folders, interrupt};
use rowlift_files::http::{self, Method, Reply, Request};
use rowlift_files::{Address, HttpOptions};

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const VOCABULARY: &str = "vocab.txt";
pub const SENTENCES: &str = "sentence_bert_config.json";
pub const POOLING: &str = "1_Pooling/config.json";
const MOST_BYTES: u64 = 8 << 30;

pub struct Files {
    pub folder: PathBuf,
    /// Absent for the user's own folder.
    repository: Option<Repository>,
}

struct Repository {
    name: String,
    /// A branch, tag or commit, until it is known which commit that means.
    revision: String,
    cache: PathBuf,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> Result<PathBuf> {
    variable("HF_HOME").map_or_else(|| Ok(folders::caches()?.join("huggingface")), |home| Ok(home.into()))
}

fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE").is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// It is safe as a part of a path and of a URL.
fn is_plain(word: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    word.starts_with(|c: char| c.is_ascii_alphanumeric()) && word.chars().all(is_allowed)
}

impl Files {
    /// `model` is a folder, or else `OWNER/NAME` with an optional `@REVISION`. The commit that is found first stays.
    pub fn locate(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self { folder: Path::new(model).canonicalize()?, repository: None });
        }
        let (name, revision) = model.split_once('@').unwrap_or((model, "main"));
        if !name.splitn(2, '/').chain([revision]).all(is_plain) {
            return Err(Error::new("this is neither a folder nor a model's name")
                .fix("write a name as on Hugging Face, such as dslim/bert-base-NER, or the path of a folder"));
        }
        let hub = variable("HF_HUB_CACHE").map_or_else(|| home().map(|home| home.join("hub")), |hub| Ok(hub.into()))?;
        let cache = hub.join(format!("models--{}", name.replace('/', "--")));
        let mut repository = Repository { name: name.into(), revision: revision.into(), cache };
        repository.revision = repository.commit()?;
        Ok(Self { folder: repository.cache.join("snapshots").join(&repository.revision), repository: Some(repository) })
    }

    /// Every file that the model's answers depend on.
    pub fn fetch_all(&self, is_for_embeddings: bool) -> Result<Vec<PathBuf>> {
        let mut paths = match self.find(TOKENIZER)? {
            Some(path) => vec![Some(path)],
            None => vec![Some(self.require(VOCABULARY)?), self.find(TOKENIZER_CONFIG)?],
        };
        if is_for_embeddings {
            paths.extend([self.find(SENTENCES)?, self.find(POOLING)?]);
        }
        Ok(paths.into_iter().flatten().chain([self.require(CONFIG)?, self.require(WEIGHTS)?]).collect())
    }

    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        if let Some(repository) = self.repository.as_ref().filter(|_| !path.exists() && !is_offline()) {
            repository.download(file, &path).at(file)?;
        }
        Ok(path.exists().then_some(path))
    }

    pub fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.ok_or_else(|| {
            let error = Error::new(format!("it has no {file}"));
            if self.repository.is_some() && is_offline() { error.fix(OFFLINE_FIX) } else { error.fix(FILES_FIX) }
        })
    }
}

const OFFLINE_FIX: &str = "unset HF_HUB_OFFLINE for one run, or name a folder that holds the model";
const FILES_FIX: &str = "a model needs config.json, model.safetensors, and tokenizer.json or vocab.txt";

impl Repository {
    fn commit(&self) -> Result<String> {
        let is_commit = |text: &str| text.len() == 40 && text.chars().all(|c| c.is_ascii_hexdigit());
        let reference = self.cache.join("refs").join(&self.revision);
        let known = fs::read_to_string(&reference).unwrap_or(self.revision.clone());
        if is_commit(known.trim()) {
            return Ok(known.trim().into());
        }
        if is_offline() {
            return Err(Error::new("it has not been downloaded, and HF_HUB_OFFLINE is set").fix(OFFLINE_FIX));
        }
        let reply = self.request(Method::HEAD, CONFIG)?;
        check(&reply)?;
        let commit = reply.first_header("x-repo-commit").filter(|commit| is_commit(commit));
        let commit = commit.ok_or_else(|| Error::new("the hub's reply names no commit").fix("check HF_ENDPOINT"))?;
        // A reference that is cut short is no commit, so it is asked for again.
        write(&reference, commit)?;
        Ok(commit.into())
    }

    fn request(&self, method: Method, file: &str) -> Result<Reply> {
        let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let url = format!("{}/{}/resolve/{}/{file}", hub.trim_end_matches('/'), self.name, self.revision);
        let (address, mut options) = (Address::parse(&url).at("HF_ENDPOINT")?, HttpOptions::default());
        let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        options.timeout = seconds.map(|seconds| std::time::Duration::from_secs(seconds.into()));
        if let Some(token) = variable("HF_TOKEN").or_else(|| fs::read_to_string(home().ok()?.join("token")).ok()) {
            options.headers.add(&format!("Authorization: Bearer {}", token.trim())).at("HF_TOKEN")?;
        }
        http::send(&address, &options, &Request { method, ..Request::default() }).at(&address)
    }

    /// Does nothing if the model has no such file, which is noted so that later runs need no network.
    fn download(&self, file: &str, path: &Path) -> Result<()> {
        let absence = self.cache.join(".no_exist").join(&self.revision).join(file);
        if absence.exists() {
            return Ok(());
        }
        let (draft, lock) = (self.cache.join("rowlift.incomplete"), self.cache.join("rowlift.lock"));
        write(&lock, "")?;
        let lock = File::open(&lock).at(lock.display())?;
        while matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            interrupt::check()?;
            std::thread::sleep(interrupt::POLL);
        }
        if path.exists() {
            return Ok(());
        }
        let reply = self.request(Method::GET, file)?;
        if reply.status() == 404 && file != CONFIG {
            return write(&absence, "");
        }
        check(&reply)?;
        let mut out = File::create(&draft).at(draft.display())?;
        let saved = reply.save(&self.name, &mut out, MOST_BYTES).and_then(|_| Ok(out.sync_data()?));
        saved.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        make_parent(path)?;
        fs::rename(&draft, path).at(path.display())
    }
}

fn check(reply: &Reply) -> Result<()> {
    reply.check_status().map_err(|error| match error.kind() {
        ErrorKind::BadReply => {
            Error::new(error.message()).fix("check the name; a private or gated model needs HF_TOKEN")
        }
        _ => error,
    })
}

fn make_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).at(path.display())
}

fn write(path: &Path, text: &str) -> Result<()> {
    make_parent(path)?;
    fs::write(path, text).at(path.display())
}
