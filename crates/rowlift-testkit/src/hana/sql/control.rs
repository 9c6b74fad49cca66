//! Statements about the transaction and the session.

use std::time::Duration;

use super::Translator;
use crate::hana::error::{Code, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    const ALL: [Isolation; 3] = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];

    pub fn name(self) -> &'static str {
        ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub enum Control {
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    Release(String),
    Isolation(Isolation),
    ReadOnly(bool),
    LockWait(Duration),
    DdlCommits(bool),
    Schema(String),
    Variable { key: String, value: Option<String> },
    Lock { wait: Option<Duration> },
    Cancel(i32),
    Disconnect(i32),
}

impl Translator<'_> {
    pub(super) fn control(&mut self) -> Result<Option<Control>> {
        let tokens = &mut self.tokens;
        Ok(Some(if tokens.take("COMMIT") {
            Control::Commit
        } else if tokens.take("ROLLBACK TO SAVEPOINT") {
            Control::RollbackTo(tokens.name()?.to_uppercase())
        } else if tokens.take("ROLLBACK") {
            Control::Rollback
        } else if tokens.take("SAVEPOINT") {
            Control::Savepoint(tokens.name()?.to_uppercase())
        } else if tokens.take("RELEASE SAVEPOINT") {
            Control::Release(tokens.name()?.to_uppercase())
        } else if tokens.take("SET TRANSACTION") {
            self.transaction_setting()?
        } else if tokens.take("SET SCHEMA") {
            let schema = tokens.name()?;
            if schema != "SYS" && !self.environment.catalog.schemas.contains(&schema) {
                return Code::NO_SCHEMA.fail(schema);
            }
            Control::Schema(schema)
        } else if tokens.take_any(&["SET SESSION", "SET"]).is_some() {
            let key = tokens.string()?;
            tokens.expect("=")?;
            Control::Variable { key, value: Some(tokens.string()?) }
        } else if tokens.take_any(&["UNSET SESSION", "UNSET"]).is_some() {
            Control::Variable { key: tokens.string()?, value: None }
        } else if tokens.take("LOCK TABLE") {
            self.lock_table()?
        } else if tokens.take_any(&["ALTER SYSTEM CANCEL SESSION", "ALTER SYSTEM CANCEL WORK IN SESSION"]).is_some() {
            Control::Cancel(self.connection_id()?)
        } else if tokens.take("ALTER SYSTEM DISCONNECT SESSION") {
            Control::Disconnect(self.connection_id()?)
        } else {
            return Ok(None);
        }))
    }

    fn transaction_setting(&mut self) -> Result<Control> {
        let tokens = &mut self.tokens;
        Ok(if tokens.take("ISOLATION LEVEL") {
            let level = Isolation::ALL.into_iter().find(|level| tokens.take(level.name()));
            Control::Isolation(level.ok_or_else(|| tokens.unexpected())?)
        } else if tokens.take("LOCK WAIT TIMEOUT") {
            let milliseconds =
                i32::try_from(tokens.unsigned()?).map_err(|error| Code::INVALID_ARGUMENT.error(error))?;
            Control::LockWait(Duration::from_millis(milliseconds as u64))
        } else if tokens.take("AUTOCOMMIT DDL") {
            Control::DdlCommits(tokens.expect_any(&["ON", "OFF"])? == "ON")
        } else {
            Control::ReadOnly(tokens.expect_any(&["READ ONLY", "READ WRITE"])? == "READ ONLY")
        })
    }

    fn lock_table(&mut self) -> Result<Control> {
        self.existing_table()?;
        self.tokens.expect_any(&["IN EXCLUSIVE MODE", "IN INTENTIONAL EXCLUSIVE MODE"])?;
        let wait = match self.tokens.take_any(&["NOWAIT", "WAIT"]) {
            Some("WAIT") => Some(Duration::from_secs(self.tokens.unsigned()? as u64)),
            Some(_) => Some(Duration::ZERO),
            None => None,
        };
        Ok(Control::Lock { wait })
    }

    fn connection_id(&mut self) -> Result<i32> {
        self.tokens.string()?.parse().map_err(|error| Code::INVALID_ARGUMENT.error(error))
    }
}
