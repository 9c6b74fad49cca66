//! A folder to run the program in.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub struct Desk(tempfile::TempDir);

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// Where the models stay from one run of the tests to the next.
pub fn models_folder() -> PathBuf {
    rowlift_testkit::cache::folder().join("models")
}

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// An odd zone and a plain locale show any dependence on either.
    fn prepare(&self, mut command: Command) -> Command {
        command.current_dir(self.0.path()).env("TZ", "Pacific/Chatham").env("LC_ALL", "C");
        command.env("ROWLIFT_CONFIG", self.path(".home/connections.yaml")).env("XDG_STATE_HOME", self.path(".home"));
        command.env("XDG_CACHE_HOME", self.path(".home/cache")).env("HF_HUB_CACHE", models_folder());
        command.env("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.prepare(Command::new(env!("CARGO_BIN_EXE_rowlift")));
        command.args(arguments);
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        self.command(arguments).spawn().unwrap()
    }

    /// Runs a line of Bash, with the program on its path.
    pub fn shell(&self, line: &str) -> Ran {
        let folder = std::path::Path::new(env!("CARGO_BIN_EXE_rowlift")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        Ran::of(self.prepare(Command::new("bash")).env("PATH", path).args(["-c", line]).spawn().unwrap())
    }

    pub fn copy(&self, arguments: &[&str]) -> Ran {
        Ran::of(self.start(&[&["copy"], arguments].concat()))
    }

    /// Copies, and returns the JSON summary.
    #[track_caller]
    pub fn summary(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.copy(&[arguments, &["--json"]].concat()).succeeds()).unwrap()
    }

    /// An endpoint's columns as `name type`, and then its rows with `|` between the typed values.
    #[track_caller]
    pub fn look(&self, arguments: &[&str]) -> Vec<String> {
        let ran = Ran::of(self.start(&[&["inspect", "--json", "--limit", "1000"], arguments].concat()));
        let seen: Value = serde_json::from_str(&ran.succeeds()).unwrap();
        let each = |list: &Value, show: &dyn Fn(&Value) -> String| {
            list.as_array().unwrap().iter().map(show).collect::<Vec<_>>()
        };
        let columns = each(&seen["columns"], &|column| {
            format!("{} {}", column["name"].as_str().unwrap(), column["type"].as_str().unwrap())
        });
        let rows = each(&seen["rows"], &|row| each(row, &|cell| cell.as_str().unwrap_or("NULL").to_string()).join("|"));
        [vec![columns.join(", ")], rows].concat()
    }
}

impl Ran {
    pub fn of(child: Child) -> Ran {
        let output = child.wait_with_output().unwrap();
        Ran {
            status: output.status.code(),
            stdout: output.stdout,
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Returns standard output.
    #[track_caller]
    pub fn succeeds(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        String::from_utf8_lossy(&self.stdout).into()
    }

    /// Expects exit status 2 and a message with all these words, and returns the message.
    #[track_caller]
    pub fn fails_with(self, words: &[&str]) -> String {
        assert_eq!(self.status, Some(2), "{}", self.stderr);
        // Some engines have their names in upper case.
        let has = |word: &&str| self.stderr.to_lowercase().contains(&word.to_lowercase());
        assert!(words.iter().all(has), "expected {words:?} in: {}", self.stderr);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
        self.stderr
    }
}

/// `id,note` and a row for each id, of about 100 bytes.
pub fn numbered_rows(ids: std::ops::Range<u64>) -> String {
    let rows = ids.map(|id| format!("{id},{:x<90}\n", format!("row {id} ")));
    std::iter::once("id,note\n".to_string()).chain(rows).collect()
}

/// Starts a load from a pipe, and returns when it is well under way and cannot finish.
pub fn stalled_load(desk: &Desk, arguments: &[&str]) -> Child {
    let mut child = desk.start(&[&["copy", "/dev/stdin", "--from", "csv", "--jobs", "2"], arguments].concat());
    // This is far more than the program reads ahead.
    child.stdin.as_mut().unwrap().write_all(numbered_rows(1000..151_000).as_bytes()).unwrap();
    child
}
