//! Where a password comes from when the connection does not hold it.

use std::io::IsTerminal;
use std::process::Stdio;

use rowlift_core::{Error, ErrorKind, Result, shell};

use super::Connection;
use crate::session::Purpose;

pub fn can_ask() -> bool {
    std::io::stderr().is_terminal()
}

impl Connection {
    pub(crate) fn password(&self) -> Result<Option<String>> {
        let mut obtained = self.obtained_password.lock();
        if let (None, Some(command)) = (&*obtained, self.option("password_command")) {
            *obtained = Some(first_line_of(command).map_err(|error| error.at("password_command"))?);
        }
        Ok(obtained.clone().or(self.option("password").map(String::from)))
    }

    /// Does what must precede all work. It may start the process again, so nothing may have been read or written.
    pub fn prepare(&self) -> Result<()> {
        if self.address.to_lowercase().starts_with("snowflake:") {
            crate::snowflake::restart_with_driver_settings();
        }
        self.ask_for_password()
    }

    /// At a terminal, asks for the password if none is known and the server wants one.
    fn ask_for_password(&self) -> Result<()> {
        if self.is_embedded || !can_ask() || self.password()?.is_some() {
            return Ok(());
        }
        if self.open(Purpose::Read).is_err_and(|error| error.kind() == ErrorKind::Denied) {
            *self.obtained_password.lock() = Some(Self::prompt_for_password(&self.to_string())?);
        }
        Ok(())
    }

    pub fn prompt_for_password(name: &str) -> Result<String> {
        rpassword::prompt_password(format!("Password for {name}: "))
            .map_err(|_| Error::new("the password cannot be read from a terminal").fix("use password_command"))
    }
}

/// Neither the command nor its output goes into a message.
fn first_line_of(command: &str) -> Result<String> {
    let output = shell::command(command).stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let line = String::from_utf8_lossy(&output.stdout).lines().next().map(String::from);
    line.filter(|_| output.status.success()).ok_or_else(|| {
        let cause = if output.status.success() {
            "it printed nothing".into()
        } else {
            format!("it ended with {}", output.status)
        };
        Error::new(cause).fix("it must print the password as its first line")
    })
}
