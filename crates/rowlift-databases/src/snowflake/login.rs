//! Turns a connection's URL into the driver's options.

use rowlift_core::{At, Error, ErrorKind, Result};

use crate::{Connection, tls};

const OPTIONS: &[&str] =
    &["account", "warehouse", "role", "schema", "private_key", "token", "authenticator", "tls", "driver"];

const WITH_OFFSET: &str = "YYYY-MM-DD HH24:MI:SS.FF9TZH:TZM";

/// An account or a user may have other defaults for these, which would change values or the meaning of statements.
const SESSION_PARAMETERS: &[(&str, &str)] = &[
    ("TIMEZONE", "UTC"),
    ("TIMESTAMP_TYPE_MAPPING", "TIMESTAMP_NTZ"),
    ("TIMESTAMP_NTZ_OUTPUT_FORMAT", "YYYY-MM-DD HH24:MI:SS.FF9"),
    ("TIMESTAMP_LTZ_OUTPUT_FORMAT", WITH_OFFSET),
    ("TIMESTAMP_TZ_OUTPUT_FORMAT", WITH_OFFSET),
    ("TIME_OUTPUT_FORMAT", "HH24:MI:SS.FF9"),
    ("TIMESTAMP_INPUT_FORMAT", "AUTO"),
    ("DATE_INPUT_FORMAT", "AUTO"),
    ("TIME_INPUT_FORMAT", "AUTO"),
    ("BINARY_INPUT_FORMAT", "HEX"),
    ("QUOTED_IDENTIFIERS_IGNORE_CASE", "false"),
    ("AUTOCOMMIT", "true"),
    ("ROWS_PER_RESULTSET", "0"),
    ("MULTI_STATEMENT_COUNT", "1"),
    ("ABORT_DETACHED_QUERY", "true"),
    // The publishing session may sit idle for hours while others load.
    ("CLIENT_SESSION_KEEP_ALIVE", "true"),
    ("CLIENT_TELEMETRY_ENABLED", "false"),
];

#[derive(Default)]
pub struct Login {
    pub options: Vec<(String, String)>,
    pub secrets: Vec<String>,
}

impl Login {
    pub fn of(connection: &Connection) -> Result<Login> {
        connection.check_options(&[OPTIONS])?;
        let mut login = Login::default();
        login.set_address(connection)?;
        login.set_identity(connection)?;
        login.set_client("disable_telemetry", "true");
        // At `off` it still prints the server's errors.
        login.set_client("tracing", "fatal");
        login.set_client("login_timeout", &format!("{}s", connection.connect_timeout().as_secs()));
        login.set_client("use_high_precision", "true");
        // For the times in messages. In nanoseconds the year 9999 would wrap.
        login.set_client("max_timestamp_precision", "microseconds");
        SESSION_PARAMETERS.iter().for_each(|(name, value)| login.set(name, value));
        Ok(login)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.options.push((name.into(), value.into()));
    }

    fn set_sql(&mut self, name: &str, value: &str) {
        self.set(&format!("adbc.snowflake.sql.{name}"), value);
    }

    fn set_client(&mut self, name: &str, value: &str) {
        self.set_sql(&format!("client_option.{name}"), value);
    }

    fn set_address(&mut self, connection: &Connection) -> Result<()> {
        let (Some(named), Some(user)) = (&connection.host, &connection.user) else {
            return Err(Error::new("the URL lacks the user or the account")
                .fix("write snowflake://USER:PASSWORD@ACCOUNT/DATABASE/SCHEMA?warehouse=NAME"));
        };
        let (host, account) = host_and_account(named, connection.port, connection.option("account"))?;
        let is_encrypted = match connection.option("tls") {
            None => !tls::is_local(&host),
            Some("verify") => true,
            Some("off") => false,
            Some(other) => {
                return Err(Error::new(format!("the Snowflake driver has no tls={other}"))
                    .fix("use verify or off; add a private authority to the system's certificates"));
            }
        };
        self.set("username", user);
        self.set_sql("account", account);
        self.set_sql("uri.host", &if host.contains(':') { format!("[{host}]") } else { host });
        self.set_sql("uri.protocol", if is_encrypted { "https" } else { "http" });
        self.set_sql("uri.port", &connection.port.unwrap_or(if is_encrypted { 443 } else { 80 }).to_string());
        let mut path = connection.database.iter().flat_map(|path| path.splitn(2, '/')).filter(|name| !name.is_empty());
        let places = [
            ("db", path.next()),
            ("schema", connection.option("schema").or(path.next())),
            ("warehouse", connection.option("warehouse")),
            ("role", connection.option("role")),
        ];
        for (name, value) in places {
            value.inspect(|value| self.set_sql(name, value));
        }
        Ok(())
    }

    fn set_identity(&mut self, connection: &Connection) -> Result<()> {
        let (password, token) = (connection.password()?, connection.option("token"));
        self.secrets.extend(password.iter().cloned().chain(token.map(String::from)));
        let implied = match (connection.option("private_key"), token) {
            (Some(_), _) => "snowflake_jwt",
            (None, Some(_)) => "oauth",
            (None, None) => "snowflake",
        };
        let stated = connection.option("authenticator").unwrap_or(implied);
        let method = match &*stated.to_lowercase() {
            "snowflake" => "auth_snowflake",
            "snowflake_jwt" => "auth_jwt",
            "oauth" => "auth_oauth",
            "programmatic_access_token" => "auth_pat",
            "username_password_mfa" => "auth_mfa",
            "externalbrowser" => "auth_ext_browser",
            url if url.starts_with("https://") => "auth_okta",
            _ => {
                return Err(Error::new(format!("the authenticator {stated} is unknown")).fix(
                    "use snowflake, snowflake_jwt, oauth, programmatic_access_token, username_password_mfa, \
                     externalbrowser or an Okta URL",
                ));
            }
        };
        self.set_sql("auth_type", method);
        // The kind leads to a prompt at a terminal.
        let lacking = |what| Error::of(ErrorKind::Denied, what).fix("give it in the URL, or with password_command");
        match method {
            "auth_ext_browser" => {}
            "auth_jwt" => self.set_key(connection.option("private_key"), password)?,
            "auth_oauth" | "auth_pat" => self
                .set_client("auth_token", token.or(password.as_deref()).ok_or_else(|| lacking("there is no token"))?),
            _ => self.set("password", &password.ok_or_else(|| lacking("there is no password"))?),
        }
        if method == "auth_okta" {
            self.set_client("okta_url", stated);
        }
        Ok(())
    }

    fn set_key(&mut self, path: Option<&str>, passphrase: Option<String>) -> Result<()> {
        let path = path.ok_or_else(|| Error::new("there is no key").fix("add private_key=FILE"))?;
        // The message must not repeat a key that was given in place of its path.
        let key = std::fs::read_to_string(path).at("private_key")?;
        if key.contains("BEGIN RSA PRIVATE KEY") || !key.contains("PRIVATE KEY-----") {
            return Err(Error::new(format!("{path} is not a PKCS #8 key in PEM form"))
                .fix("convert it with `openssl pkcs8 -topk8`"));
        }
        if key.contains("BEGIN ENCRYPTED") {
            let passphrase = passphrase.ok_or_else(|| {
                Error::of(ErrorKind::Denied, format!("{path} is encrypted"))
                    .fix("give its passphrase as the password, or with password_command")
            })?;
            self.set_client("jwt_private_key_pkcs8_password", &passphrase);
        }
        self.set_client("jwt_private_key_pkcs8_value", &key);
        self.secrets.insert(0, key);
        Ok(())
    }
}

/// A URL names an account, unless it has a port, an `account` or Snowflake's own domain.
fn host_and_account<'a>(named: &'a str, port: Option<u16>, account: Option<&'a str>) -> Result<(String, &'a str)> {
    let first_label = named.split('.').next().unwrap_or(named);
    match account {
        Some(account) => Ok((named.into(), account)),
        None if named.to_lowercase().contains(".snowflakecomputing.") => Ok((named.into(), first_label)),
        None if port.is_some() || tls::is_local(named) => {
            Err(Error::new("the URL names a host, and no account").fix("add account=NAME"))
        }
        None => Ok((format!("{named}.snowflakecomputing.com"), first_label)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(url: &str, names: [&str; 4]) -> [String; 4] {
        let login = Login::of(&Connection::require(url).unwrap()).unwrap();
        names.map(|wanted| login.options.iter().find(|(name, _)| name.ends_with(wanted)).unwrap().1.clone())
    }

    #[test]
    fn only_this_machine_is_reached_without_tls() {
        for (place, expected) in [
            ("org-acme/db", ["https", "org-acme.snowflakecomputing.com", "443", "org-acme"]),
            ("xy123.eu-west-1/db", ["https", "xy123.eu-west-1.snowflakecomputing.com", "443", "xy123"]),
            ("a.privatelink.snowflakecomputing.com", ["https", "a.privatelink.snowflakecomputing.com", "443", "a"]),
            ("gate.example:8443/db?account=a", ["https", "gate.example", "8443", "a"]),
            ("127.0.0.1:8000/db?account=a", ["http", "127.0.0.1", "8000", "a"]),
        ] {
            let url = format!("snowflake://ann:pw@{place}");
            assert_eq!(options(&url, [".protocol", ".host", ".port", ".account"]), expected);
        }
    }

    #[test]
    fn a_token_may_come_as_the_password() {
        let url = "snowflake://ann:abc@acme/db/sales?authenticator=PROGRAMMATIC_ACCESS_TOKEN";
        assert_eq!(options(url, ["auth_type", "auth_token", ".db", ".schema"]), ["auth_pat", "abc", "db", "sales"]);
    }
}
