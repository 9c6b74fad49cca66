//! The tests' own connection to HANA or its stand-in.

use std::io;

use hdbconnect::{Connection, HdbError, HdbResult, HdbReturnValue, HdbValue};

use super::sql::split_statements;
use crate::Row;

pub(crate) struct Client {
    connection: Connection,
}

impl Client {
    /// `url` starts with `hana://`. Its options are those of hdbconnect, and `tls` asks for TLS.
    pub fn connect(url: &str, schema: &str) -> io::Result<Client> {
        let (address, options) =
            url.trim_start_matches("hana://").split_once('?').unwrap_or((url.trim_start_matches("hana://"), ""));
        let (tls, options): (Vec<&str>, Vec<&str>) =
            options.split('&').partition(|option| option.split('=').next() == Some("tls"));
        let mut options: Vec<&str> = options.into_iter().filter(|option| !option.is_empty()).collect();
        if !tls.is_empty() {
            let _ = super::ring_provider().install_default();
            options.push("use_mozillas_root_certificates");
        }
        let url = format!("{}://{address}?{}", if tls.is_empty() { "hdbsql" } else { "hdbsqls" }, options.join("&"));
        let connection =
            Connection::new(url.trim_end_matches('?')).map_err(|error| io::Error::other(describe(&error)))?;
        let client = Client { connection };
        client.query(&format!("SET SCHEMA \"{schema}\"")).map_err(io::Error::other)?;
        Ok(client)
    }

    pub fn query(&self, script: &str) -> Result<Vec<Row>, String> {
        let mut rows = Vec::new();
        // What cannot be split is for the server to refuse.
        for statement in split_statements(script).unwrap_or_else(|_| vec![script.to_owned()]) {
            self.run(&statement, &mut rows).map_err(|error| describe(&error))?;
        }
        Ok(rows)
    }

    fn run(&self, statement: &str, rows: &mut Vec<Row>) -> HdbResult<()> {
        // HANA has no statement that starts a transaction.
        if statement.eq_ignore_ascii_case("begin") {
            return self.connection.set_auto_commit(false);
        }
        for outcome in self.connection.statement(statement)? {
            if let HdbReturnValue::ResultSet(result) = outcome {
                for row in result {
                    rows.push(row?.map(spell).collect::<HdbResult<_>>()?);
                }
            }
        }
        if statement.eq_ignore_ascii_case("commit") || statement.eq_ignore_ascii_case("rollback") {
            self.connection.set_auto_commit(true)?;
        }
        Ok(())
    }
}

fn describe(error: &HdbError) -> String {
    match error.server_error() {
        Some(refusal) => format!("error {}: {}", refusal.code(), refusal.text()),
        None => format!("{error:?}"),
    }
}

fn spell(value: HdbValue<'static>) -> HdbResult<Option<String>> {
    let moment = |text: String| match text.replace('T', " ") {
        text if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        text => text,
    };
    Ok(Some(match value {
        HdbValue::NULL => return Ok(None),
        HdbValue::BOOLEAN(flag) => flag.to_string(),
        HdbValue::TINYINT(integer) => integer.to_string(),
        HdbValue::SMALLINT(integer) => integer.to_string(),
        HdbValue::INT(integer) => integer.to_string(),
        HdbValue::BIGINT(integer) => integer.to_string(),
        HdbValue::DECIMAL(number) => number.to_plain_string(),
        HdbValue::REAL(real) => format!("{real:?}").trim_end_matches(".0").to_owned(),
        HdbValue::DOUBLE(real) => format!("{real:?}").trim_end_matches(".0").to_owned(),
        HdbValue::STRING(text) => text,
        HdbValue::DBSTRING(bytes) => super::value::text::decode(&bytes),
        HdbValue::BINARY(bytes) => hex::encode(bytes),
        HdbValue::SYNC_BLOB(lob) => hex::encode(lob.into_bytes()?),
        HdbValue::SYNC_CLOB(lob) => lob.into_string()?,
        HdbValue::SYNC_NCLOB(lob) => lob.into_string()?,
        HdbValue::LONGDATE(timestamp) => moment(timestamp.to_string()),
        HdbValue::SECONDDATE(timestamp) => moment(timestamp.to_string()),
        HdbValue::DAYDATE(date) => date.to_string(),
        HdbValue::SECONDTIME(time) => time.to_string(),
        other => other.to_string(),
    }))
}
