//! A database of one test's own.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};

use crate::server::{Address, HOST, USER};
use crate::{Engine, Row, Server, Session, Settings, script};

/// A uniquely named database, removed on drop. Its methods panic on failure.
///
/// Each call makes its own connection, so no setting or transaction carries over: use [`Database::session`] for that.
pub struct Database {
    address: Address,
    name: String,
    /// Tells whether the server is still up: afterwards its port may be someone else's.
    server: Weak<Address>,
    own_server: Option<Box<Server>>,
}

impl Database {
    /// An empty database on a server that starts on first use and lasts as long as the process.
    ///
    /// For HANA it is a schema, on a stand-in of its own: writers to one stand-in take turns.
    pub fn new(engine: Engine) -> Database {
        if engine == Engine::Hana {
            let server = Server::start(engine, Settings::default());
            let mut database = server.database();
            database.own_server = Some(server.into());
            return database;
        }
        Server::shared(engine, false).database()
    }

    /// The same on a server whose changes can be followed.
    pub fn followable(engine: Engine) -> Database {
        if engine == Engine::Hana { Database::new(engine) } else { Server::shared(engine, true).database() }
    }

    pub(crate) fn create(address: &Arc<Address>) -> Database {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let number = CREATED.fetch_add(1, Ordering::Relaxed) + 1;
        let name = match address.engine {
            // Other processes use the same server.
            _ if address.external.is_some() => format!("ROWLIFT_TEST_{:016X}", RandomState::new().hash_one(number)),
            Engine::Hana => format!("DB{number}"),
            _ => format!("db{number}"),
        };
        let created =
            match address.engine {
                Engine::Sqlite => fs::write(address.sqlite_file(&name), "").map_err(|error| error.to_string()),
                Engine::Hana => Session::administer(address)
                    .and_then(|mut admin| admin.try_execute(&format!("create schema {name}"))),
                _ => Session::administer(address)
                    .and_then(|mut admin| admin.try_execute(&format!("create database {name}"))),
            };
        created.unwrap_or_else(|error| panic!("cannot create a {} database: {error}", address.engine));
        Database { address: Address::clone(address), name, server: Arc::downgrade(address), own_server: None }
    }

    pub fn engine(&self) -> Engine {
        self.address.engine
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's loopback port; 0 for SQLite.
    pub fn port(&self) -> u16 {
        self.address.port
    }

    /// The password of [`USER`].
    pub fn password(&self) -> &str {
        &self.address.password
    }

    /// The connection as Rowlift spells it: a URL with the superuser's password, or the SQLite file's path.
    pub fn url(&self) -> String {
        match &self.address.external {
            Some(server) => self.with_schema(server),
            None => self.url_as(USER, self.password()),
        }
    }

    /// The connection for another account. `user` and `password` go into the URL as given, without escaping.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        let scheme = match self.engine() {
            Engine::Sqlite => return self.address.sqlite_file(&self.name).display().to_string(),
            Engine::Hana => return self.with_schema(&self.address.hana_url_as(user, password)),
            Engine::Postgres => "postgres",
            Engine::MariaDb | Engine::MySql => "mysql",
        };
        format!("{scheme}://{user}:{password}@{HOST}:{}/{}", self.port(), self.name)
    }

    fn with_schema(&self, server: &str) -> String {
        format!("{server}{}schema={}", if server.contains('?') { '&' } else { '?' }, self.name)
    }

    /// The endpoint of the table `name`.
    pub fn table(&self, name: &str) -> String {
        format!("{}#{name}", self.url())
    }

    /// A connection of its own, for holding a transaction or a lock.
    #[track_caller]
    pub fn session(&self) -> Session {
        match Session::open(&self.address, &self.name) {
            Ok(session) => session,
            Err(error) => panic!("cannot connect to {}: {error}", self.url()),
        }
    }

    /// Runs one or more statements.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.session().execute(sql);
    }

    /// See [`Session::try_execute`].
    pub fn try_execute(&self, sql: &str) -> Result<(), String> {
        self.session().try_execute(sql)
    }

    /// The rows of one or more statements.
    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<Row> {
        self.session().query(sql)
    }

    /// See [`Session::value`].
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.session().value(sql)
    }

    /// See [`Session::lines`].
    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.session().lines(sql)
    }

    /// The base tables, sorted. PostgreSQL's are spelled `schema.table` outside `public`, and HANA's in lower
    /// case if they are all in upper case.
    pub fn tables(&self) -> Vec<String> {
        let mut tables = self.lines(match self.engine() {
            Engine::Sqlite => "select name from sqlite_schema where type = 'table' and name not glob 'sqlite_*'",
            Engine::Postgres => {
                "select concat_ws('.', nullif(schemaname, 'public'), tablename) from pg_tables
                 where schemaname !~ '^pg_' and schemaname <> 'information_schema'"
            }
            Engine::MariaDb | Engine::MySql => {
                "select table_name from information_schema.tables
                 where table_schema = database() and table_type = 'BASE TABLE'"
            }
            Engine::Hana => {
                "select case when table_name = upper(table_name) then lower(table_name) else table_name end
                 from sys.tables where schema_name = current_schema"
            }
        });
        tables.sort();
        tables
    }

    /// Runs a script written for the engine's command-line client, in this database whichever one it names.
    #[track_caller]
    pub fn load_script(&self, script: &str) {
        let mut session = self.session();
        if matches!(self.engine(), Engine::MariaDb | Engine::MySql) {
            // Such scripts may put strings in double quotes.
            session.execute("set sql_mode = default");
        }
        session.execute(&script::to_plain_sql(script));
    }

    /// The server's own command-line client, set to run `sql` in this database.
    pub fn client_command(&self, sql: &str) -> Command {
        let mut command = Command::new(&self.address.client);
        match self.engine() {
            Engine::Sqlite | Engine::Hana => {
                panic!("{} is built in, and comes with no command-line client", self.engine())
            }
            Engine::Postgres => command.args(["--no-psqlrc", "--command", sql, &self.url()]),
            Engine::MariaDb | Engine::MySql => command
                .args(["--no-defaults", "--local-infile", "--default-character-set=utf8mb4", "--host", HOST])
                .args(["--port", &self.port().to_string(), "--user", USER, "--execute", sql, &self.name])
                .env("MYSQL_PWD", self.password()),
        };
        command
    }
}

impl Drop for Database {
    /// Frees the space early. Failure is harmless, since everything goes with the server.
    fn drop(&mut self) {
        if self.server.strong_count() == 0 || self.own_server.is_some() && self.address.external.is_none() {
            return;
        }
        let sql = match self.engine() {
            Engine::Sqlite => return drop(fs::remove_file(self.address.sqlite_file(&self.name))),
            Engine::Postgres => format!("drop database {} with (force)", self.name),
            // A session that is still open may hold a lock.
            Engine::Hana => format!("set transaction lock wait timeout 1000; drop schema {} cascade", self.name),
            Engine::MariaDb | Engine::MySql => format!("set lock_wait_timeout = 1; drop database {}", self.name),
        };
        let _ = Session::administer(&self.address).and_then(|mut admin| admin.try_execute(&sql));
    }
}
