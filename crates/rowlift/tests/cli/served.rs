//! A running `rowlift serve`, for the tests that need one.

use std::process::Child;
use std::time::{Duration, Instant};

use rowlift_testkit::http::{self, Answer};
use serde_json::Value;

use crate::harness::Desk;

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < Duration::from_secs(90), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// It serves the desk's folder, and is killed when dropped.
pub struct Served<'d> {
    desk: &'d Desk,
    child: Child,
    pub url: String,
}

impl<'d> Served<'d> {
    pub fn start(desk: &'d Desk, variables: &[(&str, &str)]) -> Self {
        let mut command = desk.command(&["serve", ".", "--listen", "127.0.0.1:0", "--grace", "2s"]);
        command.envs(variables.iter().copied());
        let child = command.stderr(std::fs::File::create(desk.path("serve.log")).unwrap()).spawn().unwrap();
        let mut served = Self { desk, child, url: String::new() };
        eventually("the server", || !served.logged("listening").is_empty());
        served.url = served.logged("listening")[0]["message"].as_str().unwrap().into();
        served
    }

    pub fn logged(&self, event: &str) -> Vec<Value> {
        let log = self.desk.text("serve.log");
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let entries = whole.map(|line| serde_json::from_str::<Value>(line).expect(line));
        entries.filter(|entry| entry["event"] == event).collect()
    }

    pub fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Answer {
        http::request(method, &format!("{}{path}", self.url), headers, "")
    }

    pub fn workflow(&self, name: &str) -> Value {
        self.ask("GET", &format!("/api/workflows/{name}"), &[]).json()
    }

    /// The oldest first.
    pub fn runs(&self, name: &str) -> Vec<Value> {
        let runs = self.ask("GET", &format!("/api/workflows/{name}/runs"), &[]).json();
        runs.as_array().into_iter().flatten().rev().cloned().collect()
    }

    #[track_caller]
    pub fn act(&self, name: &str, action: &str) {
        let answer = self.ask("POST", &format!("/api/workflows/{name}/{action}"), &[]);
        assert!(answer.status < 300, "{}", answer.body);
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, state: &str) {
        eventually(&format!("{name} to be {state}"), || self.workflow(name)["state"] == state);
    }

    #[track_caller]
    pub fn metric(&self, name_and_labels: &str) -> f64 {
        let all = self.ask("GET", "/metrics", &[]).body;
        all.lines().find_map(|line| line.strip_prefix(name_and_labels)?.trim().parse().ok()).expect(&all)
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.desk.shell(&format!("kill {}", self.child.id())).succeeds();
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("{}", self.desk.text("serve.log"));
        }
    }
}
