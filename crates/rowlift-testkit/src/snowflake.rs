//! fakesnow, an imitation of Snowflake on DuckDB, and the real ADBC driver to reach it with.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::server::HOST;
use crate::{Scratch, USER, cache, command};

const PACKAGES: [&str; 6] = [
    "adbc-driver-snowflake==1.11.0",
    "duckdb==2.0.1",
    "fakesnow[server]==0.12.1",
    "snowflake-connector-python==4.8.1",
    "sqlglot==30.22.0",
    "starlette==1.11.2",
];

const START_TIMEOUT: Duration = Duration::from_secs(180);

/// The user's password, and the passphrase of [`Snowflake::key_file`].
pub const PASSWORD: &str = "secret-of-the-stand-in";

struct StandIn {
    /// It ends when its stdin closes, which the kernel sees to even after `kill -9`.
    _process: Child,
    home: Scratch,
    port: u16,
    /// Where it answers SQL without Snowflake's protocol.
    side_port: u16,
    driver: String,
}

/// A new, empty database on the stand-in that the whole process shares.
pub struct Snowflake {
    server: &'static StandIn,
    name: String,
}

impl Snowflake {
    pub fn database() -> Snowflake {
        static SERVER: OnceLock<io::Result<StandIn>> = OnceLock::new();
        static DATABASES: AtomicU32 = AtomicU32::new(0);
        let server = SERVER.get_or_init(StandIn::start).as_ref();
        let server = server.unwrap_or_else(|error| panic!("cannot start fakesnow, which needs Python 3.11: {error}"));
        let database = Snowflake { server, name: format!("DB{}", DATABASES.fetch_add(1, Ordering::Relaxed)) };
        database.execute("select 1");
        database
    }

    /// A URL with no password and no driver.
    pub fn bare_url(&self) -> String {
        format!("snowflake://{USER}@{HOST}:{}/{}/PUBLIC?account=test&warehouse=small", self.server.port, self.name)
    }

    pub fn driver(&self) -> &str {
        &self.server.driver
    }

    pub fn url(&self) -> String {
        format!("{}&driver={}&password={PASSWORD}", self.bare_url(), self.driver())
    }

    pub fn table(&self, name: &str) -> String {
        format!("{}#{name}", self.url())
    }

    /// A private key: `plain` and `encrypted` are the user's, and `stranger` is not.
    pub fn key_file(&self, name: &str) -> PathBuf {
        self.server.home.path().join(format!("{name}.p8"))
    }

    /// Runs statements with `;` between them. One that starts with `duckdb` is in that dialect, which has nanoseconds.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.lines(sql);
    }

    /// The last statement's rows, with `|` between the cells. They do not pass through the driver.
    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        let mut socket = TcpStream::connect((HOST, self.server.side_port)).unwrap();
        writeln!(socket, "{} {}", self.name, sql.replace('\n', " ")).unwrap();
        let mut lines: Vec<String> = BufReader::new(socket).lines().map(Result::unwrap).collect();
        assert_eq!(lines.pop().as_deref(), Some("ok"), "{sql}: {lines:?}");
        lines
    }
}

impl StandIn {
    fn start() -> io::Result<StandIn> {
        let environment =
            cache::entry("fakesnow", &PACKAGES.join(" "), |folder| command::create_venv(folder, &PACKAGES))?;
        let home = Scratch::new()?;
        let log = home.path().join("log");
        // It runs as the caller, since the servers' account may not reach a Python that is in root's home.
        let mut process = Command::new(environment.join("bin/python"))
            .args(["-c", include_str!("serve_fakesnow.py"), PASSWORD])
            .current_dir(home.path())
            .env("HOME", home.path())
            .stdin(Stdio::piped())
            .stdout(home.lease()?)
            .stderr(File::create(&log)?)
            .spawn()?;
        let started = Instant::now();
        loop {
            let ready = fs::read_to_string(home.path().join("ready")).unwrap_or_default();
            if let [port, side_port, driver] = ready.lines().collect::<Vec<_>>()[..] {
                let (port, side_port) =
                    (port.parse().map_err(io::Error::other)?, side_port.parse().map_err(io::Error::other)?);
                return Ok(StandIn { _process: process, home, port, side_port, driver: driver.into() });
            }
            if process.try_wait()?.is_some() || started.elapsed() > START_TIMEOUT {
                return Err(io::Error::other(format!(
                    "it did not come up; its log says:\n{}",
                    fs::read_to_string(log)?
                )));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
