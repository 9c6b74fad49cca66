//! What a connection leaves unsaid comes from where psql takes it: the `PG*` variables and the password file.

use std::path::PathBuf;
use std::time::Duration;

use rowlift_core::Result;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::{Connection, tls};

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("PG{}", name.to_uppercase())).ok().filter(|value| !value.is_empty())
}

pub struct Login {
    pub config: Config,
    pub tls: Option<tls::Tls>,
    /// The server's own, though a tunnel may lead there.
    pub host: String,
    pub port: u16,
}

impl Login {
    pub fn of(connection: &Connection) -> Result<Login> {
        connection.check_options(&[Connection::NETWORK_OPTIONS, &["options", "application_name"]])?;
        let host = connection.host.clone().or_else(|| variable("host")).unwrap_or("localhost".into());
        let port = connection.port.or_else(|| variable("port")?.parse().ok()).unwrap_or(5432);
        let user = connection.user.clone().or_else(|| variable("user")).or_else(|| std::env::var("USER").ok());
        let database = connection.database.clone().or_else(|| variable("database")).or(user.clone());
        let name = connection.option("application_name").map(String::from).or_else(|| variable("appname"));

        let mut config = Config::new();
        let (near_host, near_port) = connection.route(&host, port)?;
        // The certificate is checked against the host, wherever the socket goes.
        config.host(&host).port(near_port).application_name(name.as_deref().unwrap_or("rowlift"));
        near_host.parse().ok().filter(|_| near_host != host).map(|address| config.hostaddr(address));
        config.connect_timeout(connection.connect_timeout()).keepalives_idle(Duration::from_secs(60));
        let listed = || {
            let host = if host.starts_with('/') { "localhost" } else { &host };
            from_password_file([host, &port.to_string(), database.as_ref()?, user.as_ref()?])
        };
        connection
            .password()?
            .or_else(|| variable("password"))
            .or_else(listed)
            .map(|password| config.password(password));
        user.map(|user| config.user(user));
        database.map(|database| config.dbname(database));
        connection
            .option("options")
            .map(String::from)
            .or_else(|| variable("options"))
            .map(|options| config.options(options));
        let tls = tls::for_connection(connection, &host, &variable)?.filter(|_| !host.starts_with('/'));
        config.ssl_mode(
            tls.as_ref().map_or(SslMode::Disable, |tls| if tls.optional { SslMode::Prefer } else { SslMode::Require }),
        );
        Ok(Login { config, tls, host, port })
    }
}

/// Like psql, this passes over a file that others may read.
fn from_password_file(login: [&str; 4]) -> Option<String> {
    let usual = if cfg!(windows) { "AppData/Roaming/postgresql/pgpass.conf" } else { ".pgpass" };
    let path = variable("passfile").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)))?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        return None;
    }
    std::fs::read_to_string(path).ok()?.lines().find_map(|line| password_in(line, login))
}

fn password_in(line: &str, login: [&str; 4]) -> Option<String> {
    let (mut fields, mut chars) = (vec![String::new()], line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => fields.push(String::new()),
            '\\' => fields.last_mut()?.push(chars.next().unwrap_or(c)),
            _ => fields.last_mut()?.push(c),
        }
    }
    let fits = fields.iter().zip(login).all(|(field, wanted)| field == "*" || field == wanted);
    fields.into_iter().nth(4).filter(|_| fits)
}
