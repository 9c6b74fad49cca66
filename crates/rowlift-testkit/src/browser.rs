//! Headless Chromium, driven over WebDriver.

use std::io::{self, BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{account, cache, command, http, install};

const PACKAGES: [&str; 2] = ["chromium", "chromium-driver"];
const PATIENCE: Duration = Duration::from_secs(60);
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
];

pub struct Browser {
    driver: Child,
    session: String,
    _profile: tempfile::TempDir,
}

/// Installs Chromium and its driver if this machine lacks them.
pub fn install() -> io::Result<()> {
    let _lock = cache::lock("install")?;
    if command::run(Command::new("chromedriver").arg("--version")).is_ok() {
        return Ok(());
    }
    install::apt_install(&PACKAGES).map_err(|error| {
        io::Error::other(format!("Chromium is missing; run `sudo apt-get install {}`: {error}", PACKAGES.join(" ")))
    })
}

impl Browser {
    pub fn start() -> Browser {
        install().unwrap_or_else(|error| panic!("{error}"));
        // The shell ends the driver and the browser when its input closes, however this process ends.
        let mut shell = Command::new("sh");
        shell.args(["-c", "chromedriver --port=0 & read _; kill -s KILL 0"]).process_group(0);
        let mut driver = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port_in = |line: String| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok();
        let lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port: u16 = lines.map_while(Result::ok).find_map(port_in).expect("chromedriver names its port");

        let profile = tempfile::tempdir().unwrap();
        let mut flags: Vec<String> = FLAGS.map(String::from).into();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(account::is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Browser { driver, session: format!("http://127.0.0.1:{port}/session"), _profile: profile };
        let opened = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        browser
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let answer = http::request("POST", &format!("{}{path}", self.session), &[], &body.to_string());
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.body);
        answer.json()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The visible text of everything that matches.
    pub fn text(&self, selector: &str) -> String {
        let all =
            format!("[...document.querySelectorAll({})].map(each => each.innerText).join('\\n')", json!(selector));
        self.evaluate(&all).as_str().unwrap().into()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) {
        let began = Instant::now();
        while !self.text(selector).contains(text) {
            assert!(began.elapsed() < PATIENCE, "{selector} never had {text:?}; the page has:\n{}", self.text("body"));
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&format!("{}/value", self.element(selector)), json!({"text": text}));
    }

    /// `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": {"features": features}}));
    }

    /// What the console has shown since the last call.
    pub fn console(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the shell's input.
        self.driver.wait().ok();
    }
}
