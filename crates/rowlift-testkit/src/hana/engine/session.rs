//! One client's statements.

use std::collections::HashMap;
use std::net::TcpStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::cursor::{Cursor, Holdability, bind};
use super::transaction::{Stage, Transaction};
use super::{Instance, Presence};
use crate::hana::catalog::Oid;
use crate::hana::error::{Code, Error, Result};
use crate::hana::sql::{self, Action, Change, Control, Environment, Field, Isolation, Parameter, Plan, Step, Verb};
use crate::hana::value::{Value, calendar};

/// Stands in a batch's counts for a row that failed.
const FAILED_ROW: i32 = -3;

const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Session {
    // Cursors close before their transaction ends.
    cursors: HashMap<u64, Cursor>,
    transaction: Transaction,
    schema: String,
    is_read_only: bool,
    ddl_commits: bool,
}

/// The rows of parameters for one execution.
pub struct Bindings<'r, 'v> {
    pub count: usize,
    /// Appends the next row's values.
    pub read: &'r mut dyn FnMut(&mut Vec<Value<'v>>) -> Result<()>,
}

pub enum Outcome {
    Rows {
        cursor: u64,
        fields: Vec<Field>,
    },
    /// A count for each row of parameters, and an error for each count that is [`FAILED_ROW`].
    Changed {
        verb: Verb,
        counts: Vec<i32>,
        errors: Vec<Error>,
    },
    Done,
}

impl Session {
    pub fn open(instance: &Arc<Instance>, socket: TcpStream) -> Result<Session> {
        let presence = instance.admit(socket);
        let transaction =
            Transaction::new(instance.clone(), presence.clone()).inspect_err(|_| instance.dismiss(&presence))?;
        Ok(Session {
            cursors: HashMap::new(),
            transaction,
            schema: instance.user.clone(),
            is_read_only: false,
            ddl_commits: true,
        })
    }

    pub fn presence(&self) -> &Presence {
        &self.transaction.presence
    }

    /// Runs `read` on a cursor, open to cancellation like a statement.
    pub fn fetch<T>(&mut self, id: u64, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
        self.set_running(true);
        let outcome =
            self.cursors.get_mut(&id).ok_or_else(|| Code::NO_CURSOR.error("the result set is closed")).and_then(read);
        self.set_running(false);
        if outcome.as_ref().is_err_and(Error::ends_transaction) {
            self.rollback()?;
        }
        outcome
    }

    pub fn close_cursor(&mut self, id: u64) {
        self.cursors.remove(&id);
    }

    /// Translates without running, and without starting a transaction.
    pub fn describe(&mut self, sql: &str) -> Result<Plan> {
        let was_idle = self.transaction.stage == Stage::Idle;
        let plan = self.plan(sql);
        if was_idle {
            self.transaction.stop_reading()?;
        }
        plan
    }

    pub fn execute(
        &mut self,
        sql: &str,
        bindings: Bindings<'_, '_>,
        autocommit: bool,
        hold: Holdability,
    ) -> Result<Outcome> {
        self.presence().state.lock().statement_time = calendar::now();
        self.set_running(true);
        let outcome = self.run(sql, bindings, hold).and_then(|outcome| {
            if autocommit {
                self.transaction.commit()?;
            }
            Ok(outcome)
        });
        self.set_running(false);
        match &outcome {
            Err(error) if error.ends_transaction() => self.rollback()?,
            Err(_) if autocommit => self.transaction.rollback()?,
            _ if self.presence().state.lock().isolation == Isolation::ReadCommitted => {
                self.transaction.stop_reading()?
            }
            _ => {}
        }
        outcome
    }

    pub fn commit(&mut self) -> Result<()> {
        self.cursors.retain(|_, cursor| cursor.holdability.over_commit);
        self.transaction.commit()
    }

    pub fn rollback(&mut self) -> Result<()> {
        self.cursors.retain(|_, cursor| cursor.holdability.over_rollback);
        self.detach_cursors();
        self.transaction.rollback()
    }

    fn set_running(&self, is_running: bool) {
        let mut state = self.presence().state.lock();
        (state.is_running, state.is_cancelled) = (is_running, false);
    }

    fn plan(&mut self, sql: &str) -> Result<Plan> {
        self.transaction.read()?;
        let Transaction { instance, catalog, presence, discarded, .. } = &self.transaction;
        sql::translate(sql, Environment { instance, catalog, schema: &self.schema, connection: presence.id, discarded })
    }

    fn run(&mut self, sql: &str, mut bindings: Bindings<'_, '_>, holdability: Holdability) -> Result<Outcome> {
        let was_idle = self.transaction.stage == Stage::Idle;
        let mut plan = self.plan(sql)?;
        if plan.parameters.is_empty() {
            bindings.count = 1;
        } else if bindings.count == 0 {
            return Code::UNBOUND.fail("the statement has parameters");
        }
        let writes = match &plan.action {
            Action::Change(Change { appends_to: Some(table), .. })
                if self.transaction.instance.discards && bindings.count > 1 =>
            {
                return self.discard(*table, &plan.parameters, bindings);
            }
            Action::Query { locks, .. } => *locks,
            Action::Change(_) | Action::Define { .. } => true,
            Action::Control(_) => false,
        };
        if writes {
            self.start_writing(self.transaction.lock_wait)?;
            // Others may have changed the catalog during the wait.
            plan = self.plan(sql)?;
        }
        match plan.action {
            Action::Query { .. } if bindings.count > 1 => Code::NOT_SUPPORTED.fail("a query cannot take a batch"),
            Action::Query { sql, fields, .. } => {
                let mut row = Vec::new();
                (bindings.read)(&mut row)?;
                conform(&mut row, &plan.parameters)?;
                let types = fields.iter().map(|field| field.data_type).collect();
                let mut cursor = Cursor::open(self.transaction.connection.clone(), &sql, &row, types)?;
                cursor.holdability = holdability;
                let id = self.transaction.instance.new_id() as u64;
                self.cursors.insert(id, cursor);
                Ok(Outcome::Rows { cursor: id, fields })
            }
            Action::Change(change) => self.change(&change, &plan.parameters, bindings),
            Action::Define { catalog, steps } => {
                let defined = self.transaction.define(catalog, &steps);
                if self.ddl_commits && !defined.as_ref().is_err_and(Error::ends_transaction) {
                    self.transaction.commit()?;
                }
                defined.map(|()| Outcome::Done)
            }
            Action::Control(control) => {
                if was_idle && !matches!(control, Control::RollbackTo(_)) {
                    self.transaction.stop_reading()?;
                }
                self.control(control).map(|()| Outcome::Done)
            }
        }
    }

    fn require_write_access(&self) -> Result<()> {
        if self.is_read_only {
            return Code::NOT_SUPPORTED
                .fail("cannot change this transaction's access mode from read-only to update directly");
        }
        Ok(())
    }

    fn start_writing(&mut self, wait: Duration) -> Result<()> {
        self.require_write_access()?;
        self.detach_cursors();
        self.transaction.write(wait)
    }

    fn detach_cursors(&mut self) {
        if self.transaction.stage == Stage::Writing {
            self.cursors.values_mut().for_each(|cursor| cursor.detach_from(&self.transaction.connection));
        }
    }

    fn change(&self, change: &Change, parameters: &[Parameter], bindings: Bindings<'_, '_>) -> Result<Outcome> {
        let transaction = &self.transaction;
        // The common case needs no savepoint, and only one preparation for the whole batch.
        let mut sole_statement = match change.steps.as_slice() {
            [Step::Counted(sql)] => Some(transaction.connection.prepare(sql)?),
            _ => None,
        };
        run_batch(change.verb, parameters, bindings, |row| {
            let count = match &mut sole_statement {
                Some(statement) => bind(statement, row).and_then(|()| Ok(statement.raw_execute()?)),
                None => transaction
                    .atomically(|| change.steps.iter().map(|step| run_step(&transaction.connection, step, row)).sum()),
            };
            count.map_err(|error| match error.is(Code::NO_PARENT) && change.orphans_children {
                true => Code::HAS_CHILDREN.error("other rows refer to the row"),
                false => transaction.catalog.explain(error),
            })
        })
    }

    fn discard(&mut self, table: Oid, parameters: &[Parameter], bindings: Bindings<'_, '_>) -> Result<Outcome> {
        self.require_write_access()?;
        let count = self.transaction.discarded.entry(table).or_default();
        run_batch(Verb::Insert, parameters, bindings, |row| {
            if let Some((_, parameter)) =
                row.iter().zip(parameters).find(|(value, parameter)| !parameter.nullable && value.is_null())
            {
                return Code::NULL_VALUE.fail(parameter.column.as_deref().unwrap_or_default());
            }
            *count += 1;
            Ok(1)
        })
    }

    fn control(&mut self, control: Control) -> Result<()> {
        match control {
            Control::Commit => self.commit()?,
            Control::Rollback => self.rollback()?,
            Control::Savepoint(name) => self.transaction.save(name)?,
            Control::Release(name) => self.transaction.release(&name)?,
            Control::RollbackTo(name) => {
                self.detach_cursors();
                self.transaction.return_to(&name)?;
            }
            Control::Isolation(level) => self.presence().state.lock().isolation = level,
            Control::ReadOnly(is_read_only) => self.is_read_only = is_read_only,
            Control::LockWait(wait) => self.transaction.lock_wait = wait,
            Control::DdlCommits(commits) => {
                if std::mem::replace(&mut self.ddl_commits, commits) != commits {
                    self.transaction.commit()?;
                }
            }
            Control::Schema(schema) => self.schema = schema,
            Control::Variable { key, value: Some(value) } => {
                drop(self.presence().state.lock().variables.insert(key, value))
            }
            Control::Variable { key, value: None } => drop(self.presence().state.lock().variables.remove(&key)),
            Control::Lock { wait } => match self.start_writing(wait.unwrap_or(self.transaction.lock_wait)) {
                Err(error) if error.is(Code::LOCK_TIMEOUT) && wait == Some(Duration::ZERO) => {
                    return Code::BUSY.fail("another transaction is writing");
                }
                outcome => outcome?,
            },
            Control::Cancel(id) => self.other_session(id)?.state.lock().is_cancelled = true,
            Control::Disconnect(id) => {
                self.other_session(id)?.disconnect();
                let started = Instant::now();
                while id != self.presence().id
                    && self.other_session(id).is_ok()
                    && started.elapsed() < DISCONNECT_TIMEOUT
                {
                    thread::sleep(Duration::from_millis(1));
                }
            }
        }
        Ok(())
    }

    fn other_session(&self, id: i32) -> Result<Arc<Presence>> {
        self.transaction
            .instance
            .presence(id)
            .ok_or_else(|| Code::INVALID_ARGUMENT.error(format_args!("there is no session {id}")))
    }
}

/// Converts a row of values as they were sent to the types of the parameters.
fn conform(row: &mut [Value<'_>], parameters: &[Parameter]) -> Result<()> {
    for (value, parameter) in row.iter_mut().zip(parameters) {
        *value = std::mem::replace(value, Value::Null)
            .convert(parameter.data_type)
            .map_err(|error| error.at(parameter.column.as_deref()))?;
    }
    Ok(())
}

/// A row that fails does not stop those after it.
fn run_batch<'v>(
    verb: Verb,
    parameters: &[Parameter],
    bindings: Bindings<'_, 'v>,
    mut run: impl FnMut(&[Value<'v>]) -> Result<usize>,
) -> Result<Outcome> {
    let (mut counts, mut errors, mut row) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..bindings.count {
        row.clear();
        (bindings.read)(&mut row)?;
        match conform(&mut row, parameters).and_then(|()| run(&row)) {
            Ok(count) => counts.push(count.try_into().unwrap_or(i32::MAX)),
            Err(error) if bindings.count == 1 || error.ends_transaction() => return Err(error),
            Err(error) => {
                counts.push(FAILED_ROW);
                errors.push(error);
            }
        }
    }
    Ok(Outcome::Changed { verb, counts, errors })
}

fn run_step(connection: &Connection, step: &Step, parameters: &[Value<'_>]) -> Result<usize> {
    let (Step::Counted(sql) | Step::Tally(sql) | Step::Silent(sql)) = step;
    let mut statement = connection.prepare(sql)?;
    bind(&mut statement, parameters)?;
    let selected = statement.raw_query().next()?.map(|row| row.get::<_, i64>(0)).transpose()?;
    Ok(match step {
        Step::Counted(_) => connection.changes() as usize,
        Step::Tally(_) => selected.unwrap_or(0) as usize,
        Step::Silent(_) => 0,
    })
}
