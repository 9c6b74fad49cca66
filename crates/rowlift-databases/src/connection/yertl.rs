//! Reads the connections and queries of Yertl's `ysql.yml`.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowlift_core::{At, Error, Result};

use super::saved::{Entry, read_yaml};

/// Each name with its entry, or with the reason why it has none.
pub fn import_yertl(path: &Path) -> Result<Vec<(String, Result<Entry>)>> {
    let text = std::fs::read_to_string(path).at(path.display())?;
    let all: BTreeMap<String, Entry> = read_yaml(path, &text, "each name has a `driver:` and its settings")?;
    let usable = |name: String| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    Ok(all.into_iter().map(|(name, theirs)| (usable(name), translate(theirs))).collect())
}

fn translate(theirs: Entry) -> Result<Entry> {
    let get = |name: &str| {
        let found = theirs.settings.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty());
        found.map(|(_, value)| value.as_str())
    };
    let database = get("database").unwrap_or_default();
    let server = |scheme: &str| {
        let port = get("port").map(|port| format!(":{port}")).unwrap_or_default();
        format!(
            "{scheme}://{}{port}/{}",
            get("host").unwrap_or("localhost"),
            utf8_percent_encode(database, NON_ALPHANUMERIC)
        )
    };
    let url = match get("driver").unwrap_or_default().to_lowercase().as_str() {
        "mysql" | "mariadb" => server("mysql"),
        "pg" => server("postgres"),
        "sqlite" => format!("sqlite:{database}"),
        "odbc" => format!("odbc:{}", get("dsn").unwrap_or(database)),
        other => return Err(Error::new(format!("the driver {other:?} has no counterpart; add it as odbc:DSN=NAME"))),
    };
    let login = ["user", "password"].into_iter().filter(|_| !url.starts_with("sqlite:"));
    let settings = login.filter_map(|name| Some((name.into(), get(name)?.into()))).collect();
    let mut entry = Entry { settings, queries: theirs.queries.clone() };
    entry.set_url(&url).map(|()| entry)
}
