//! `rowlift connection`.

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, Subcommand};
use rowlift_core::{Error, Result};
use rowlift_databases::{Connection, Entry, Saved, import_yertl};

use crate::arguments::text_or_file;
use crate::display::{self, line};

#[derive(Subcommand)]
pub enum Action {
    /// Save a connection, or change one
    Add(Add),
    /// Show the saved connections, without their passwords
    List {
        /// Print one JSON array
        #[arg(long)]
        json: bool,
    },
    /// Log in, and show what answers
    Test {
        /// A saved name, a URL or a path
        connection: String,
    },
    /// Forget a connection, or one of its queries
    Remove {
        name: String,
        /// Forget only this query
        #[arg(long, value_name = "NAME")]
        query: Option<String>,
    },
    /// Take over the connections and queries of Yertl
    Import {
        /// [default: ~/.yertl/ysql.yml]
        file: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Add {
    name: String,
    /// A URL, a path, odbc:CONNECTION-STRING, or '${VARIABLE}'; a saved connection keeps its own without it
    url: Option<String>,
    /// Ask for the password now, and save it
    #[arg(long)]
    ask_password: bool,
    /// Run this whenever the password is needed, and take the first line that it prints
    #[arg(long, value_name = "COMMAND", conflicts_with = "ask_password")]
    password_command: Option<String>,
    /// Set an option, such as ssh=ann@gate, ca=root.pem or max_connections=2; an empty value removes it
    #[arg(long, short, value_name = "NAME=VALUE")]
    option: Vec<String>,
    /// Save SQL, or the SQL in @FILE, under a name; may be repeated
    #[arg(long, value_name = "NAME=SQL")]
    query: Vec<String>,
}

/// Not left to the parser of arguments, whose message would repeat a value that may be secret.
fn pair<'t>(flag: &str, text: &'t str) -> Result<(String, &'t str)> {
    let (name, value) = text.split_once('=').ok_or_else(|| Error::new(format!("{flag} takes NAME=VALUE")))?;
    Ok((name.trim().into(), value))
}

impl Action {
    /// Returns what to print.
    pub fn run(&self) -> Result<String> {
        match self {
            Action::Add(add) => add.run(),
            Action::List { json } => list(*json),
            Action::Test { connection } => {
                let connection = Connection::require(connection)?;
                connection.prepare()?;
                let started = Instant::now();
                let version = connection.test()?;
                Ok(line(&format!("{connection}: {version}, reached in {} ms", started.elapsed().as_millis())))
            }
            Action::Remove { name, query } => Saved::change(|saved| remove(saved, name, query.as_deref())),
            Action::Import { file } => {
                import(file.clone().unwrap_or(std::env::home_dir().unwrap_or_default().join(".yertl/ysql.yml")))
            }
        }
    }
}

impl Add {
    fn run(&self) -> Result<String> {
        const PATHS: [&str; 9] =
            ["ca", "cert", "key", "sslrootcert", "sslcert", "sslkey", "ssh_config", "private_key", "socket"];
        let password = self.ask_password.then(|| Connection::prompt_for_password(&self.name)).transpose()?;
        let verb = Saved::change(|saved| {
            let is_new = !saved.connections.contains_key(&self.name);
            if is_new && self.url.is_none() {
                return Err(
                    Error::new("a new connection needs a name and a URL").fix("write rowlift connection add NAME URL")
                );
            }
            let entry = saved.connections.entry(self.name.clone()).or_default();
            if let Some(url) = &self.url {
                // The old server's password must not go to the new one.
                entry.settings.clear();
                entry.set_url(url)?;
            }
            if password.is_some() || self.password_command.is_some() {
                entry.settings.retain(|name, _| !name.starts_with("password"));
            }
            entry.settings.extend(password.map(|password| ("password".into(), password)));
            entry.settings.extend(self.password_command.clone().map(|command| ("password_command".into(), command)));
            for option in &self.option {
                match pair("--option", option)? {
                    (name, "") => entry.settings.remove(&name),
                    (name, path) if PATHS.contains(&&*name) && std::fs::exists(path)? => {
                        entry.settings.insert(name, std::path::absolute(path)?.display().to_string())
                    }
                    (name, value) => entry.settings.insert(name, value.into()),
                };
            }
            for query in &self.query {
                let (name, sql) = pair("--query", query)?;
                entry.queries.insert(name, text_or_file(sql)?);
            }
            Ok(if is_new { "Saved" } else { "Changed" })
        })?;
        Ok(line(&format!("{verb} {} in {}.", self.name, Saved::path()?.display())))
    }
}

fn list(as_json: bool) -> Result<String> {
    #[derive(serde::Serialize)]
    struct Listed {
        name: String,
        address: String,
        queries: Vec<String>,
    }
    let variables = std::env::vars_os()
        .filter_map(|(name, _)| Some(name.to_str()?.strip_prefix(Connection::VARIABLE_PREFIX)?.to_lowercase()));
    let names: std::collections::BTreeSet<String> = Saved::read()?.connections.into_keys().chain(variables).collect();
    let listed = names.into_iter().map(|name| match Connection::require(&name) {
        Ok(connection) => Listed { name, queries: connection.query_names(), address: connection.address },
        Err(error) => Listed { name, queries: Vec::new(), address: format!("({error})") },
    });
    Ok(match as_json {
        true => display::json(&listed.collect::<Vec<_>>()),
        false => display::table(
            ["name", "address", "queries"],
            listed.map(|each| [each.name, each.address, each.queries.join(", ")]),
        ),
    })
}

fn remove(saved: &mut Saved, name: &str, query: Option<&str>) -> Result<String> {
    let unknown = || Error::new("no saved connection has that name").fix("`rowlift connection list` shows them");
    let entry = saved.connections.get_mut(name).ok_or_else(unknown)?;
    let Some(query) = query else {
        saved.connections.remove(name);
        return Ok(line(&format!("Removed {name}.")));
    };
    entry.queries.remove(query).ok_or_else(|| Error::new(format!("{name} has no saved query called {query}")))?;
    Ok(line(&format!("Removed the query {query} of {name}.")))
}

fn import(file: PathBuf) -> Result<String> {
    let theirs = import_yertl(&file)?;
    Saved::change(|saved| {
        let take = |(name, entry): (String, Result<Entry>)| match (entry, saved.connections.get(&name)) {
            (Err(error), _) => line(&format!("Left out {name}: {error}.")),
            (Ok(entry), Some(ours)) if *ours != entry => {
                line(&format!("Left out {name}: another connection has that name."))
            }
            (Ok(entry), _) => {
                let said = line(&format!("Imported {name}; saved queries: {}.", entry.queries.len()));
                saved.connections.insert(name, entry);
                said
            }
        };
        Ok(theirs.into_iter().map(take).collect())
    })
}
