//! An open result, read from SQLite only as fast as the client fetches.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::rc::Rc;

use rusqlite::{Connection, Rows, Statement};

use crate::hana::error::Result;
use crate::hana::value::{Type, Value};

pub type Row = Vec<Value<'static>>;

/// Which ends of a transaction a cursor outlives.
#[derive(Clone, Copy, Default)]
pub struct Holdability {
    pub over_commit: bool,
    pub over_rollback: bool,
}

pub struct Cursor {
    pub holdability: Holdability,
    pub types: Rc<[Type]>,
    /// Has the next row unless the result is over, which is how its end is known in time.
    ahead: VecDeque<Result<Row>>,
    running: Option<Running>,
}

/// A statement together with what it borrows. The fields drop in this order.
struct Running {
    rows: Rows<'static>,
    _statement: Pinned,
    connection: Rc<Connection>,
}

/// A box that may move while its content is borrowed.
struct Pinned(NonNull<Statement<'static>>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a leaked box, and the rows that borrowed it are gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Cursor {
    pub fn open(connection: Rc<Connection>, sql: &str, parameters: &[Value<'_>], types: Rc<[Type]>) -> Result<Cursor> {
        // SAFETY: `Running` keeps the connection at this address until after the statement is dropped.
        let mut statement = unsafe { &*Rc::as_ptr(&connection) }.prepare(sql)?;
        bind(&mut statement, parameters)?;
        let mut statement = Pinned(Box::leak(Box::new(statement)).into());
        // SAFETY: nothing else uses the statement, and `Running` drops the rows before it.
        let rows = unsafe { statement.0.as_mut() }.raw_query();
        let running = Some(Running { rows, _statement: statement, connection });
        let mut cursor = Cursor { holdability: Holdability::default(), types, ahead: VecDeque::new(), running };
        cursor.read_ahead();
        match cursor.ahead.front() {
            Some(Err(error)) => Err(error.clone()),
            _ => Ok(cursor),
        }
    }

    pub fn next_row(&mut self) -> Option<Result<Row>> {
        let row = self.ahead.pop_front();
        self.read_ahead();
        row
    }

    pub fn is_finished(&self) -> bool {
        self.ahead.is_empty()
    }

    /// Reads the remaining rows now if they come through `connection`, whose changes they must not show.
    pub fn detach_from(&mut self, connection: &Rc<Connection>) {
        while self.running.as_ref().is_some_and(|running| Rc::ptr_eq(&running.connection, connection)) {
            self.read_ahead();
        }
    }

    fn read_ahead(&mut self) {
        let Some(running) = &mut self.running else { return };
        let row = running.rows.next().transpose().map(|row| {
            let row = row?;
            Ok(self
                .types
                .iter()
                .enumerate()
                .map(|(index, of)| Value::stored(row.get_ref_unwrap(index), *of).into_owned())
                .collect())
        });
        if !matches!(row, Some(Ok(_))) {
            self.running = None;
        }
        self.ahead.extend(row);
    }
}

pub fn bind(statement: &mut Statement<'_>, parameters: &[Value<'_>]) -> Result<()> {
    for (index, value) in parameters.iter().take(statement.parameter_count()).enumerate() {
        statement.raw_bind_parameter(index + 1, value)?;
    }
    Ok(())
}
