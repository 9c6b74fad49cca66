//! SQLite's part in following by triggers.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rowlift_core::change_log::needs_reload;
use rowlift_core::values::Unfit;
use rowlift_core::{Batch, Column, Error, ErrorKind, Misfit, Places, Result, Table, Type, Wishes};
use rusqlite::ffi;
use rusqlite::types::ValueRef;
use tempfile::SpooledTempFile;

use super::dialect::Sqlite;
use super::source::{Candidates, decode_rows, rule_out, scan};
use super::{ENGINE, SqliteSession, replacing, tagged, translate};
use crate::Connection;
use crate::capture::LogOptions;
use crate::capture::triggers::Site;
use crate::catalog::Described;
use crate::dialect::Dialect;
use crate::session::{Purpose, Session, TextRow};

const SPOOL_IN_MEMORY: usize = 4 << 20;

/// Tells when the data version is worth asking for, since that takes a lock and ten system calls.
struct Watch {
    /// The write-ahead log, and the file itself.
    paths: [PathBuf; 2],
    stamp: Option<(SystemTime, u64)>,
    changed: Instant,
    asked: Instant,
    version: Option<i64>,
}

impl Watch {
    /// A commit shows some time after its writes, and the file's time may be coarse.
    const AFTER_A_CHANGE: Duration = Duration::from_secs(2);
    const IN_ANY_CASE: Duration = Duration::from_secs(5);

    fn of(path: &str) -> Self {
        let (paths, now) = ([format!("{path}-wal").into(), path.into()], Instant::now());
        Self { paths, stamp: None, changed: now, asked: now, version: None }
    }

    fn is_due(&mut self) -> bool {
        let file = self.paths.iter().find_map(|path| path.metadata().ok());
        let (stamp, now) = (file.and_then(|file| Some((file.modified().ok()?, file.len()))), Instant::now());
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            self.changed = now;
        }
        self.asked < self.changed + Self::AFTER_A_CHANGE || now > self.asked + Self::IN_ANY_CASE
    }
}

pub struct SqliteSite {
    session: SqliteSession,
    watch: Watch,
    tables: Vec<Settled>,
    /// A round's rows wait here, since a transaction that waited for the target would keep the owner from writing.
    spool: SpooledTempFile,
    /// The query, table, rows and bytes of each chunk in it.
    chunks: std::vec::IntoIter<[usize; 4]>,
}

#[derive(Default)]
struct Settled {
    label: Arc<str>,
    columns: Vec<Column>,
    candidates: Vec<Candidates>,
    /// The columns whose target would keep the storage class that their type gives, and so lose a value's own.
    keeps_class: Vec<usize>,
}

impl Settled {
    fn decode(&self, data: &[u8], rows: usize) -> Result<Batch> {
        let Settled { label, columns, candidates, keeps_class } = self;
        // A first load would find another type for the column, and so the next one will.
        let widen =
            |column: &Column| needs_reload(format!("{label} has a new kind of value in the column {}", column.name));
        let mut batch = decode_rows((columns, candidates), data, rows, Places::unordered(label.clone()), widen)?;
        for (cell, value) in tagged::values(data).enumerate().take_while(|_| !keeps_class.is_empty()) {
            let (row, column) = (cell / columns.len(), cell % columns.len());
            let (class, text) = match (value, &columns[column].ty) {
                _ if !keeps_class.contains(&column) => continue,
                (ValueRef::Null, _) | (ValueRef::Integer(_), &Type::INT64) | (ValueRef::Real(_), Type::Float64) => {
                    continue;
                }
                (ValueRef::Text(_), Type::Text) | (ValueRef::Blob(_), Type::Binary) => continue,
                (ValueRef::Integer(number), _) => ("an integer", number.to_string().into_bytes()),
                (ValueRef::Real(number), _) => ("a real number", number.to_string().into_bytes()),
                (ValueRef::Text(text) | ValueRef::Blob(text), _) => ("text", text.into()),
            };
            let reason = format!("is {class} among values of other kinds, and would arrive as one of those");
            batch.misfits.push(Misfit::cell(
                row,
                column,
                &text,
                Unfit::other(reason, "poll with --every, which keeps it"),
            ));
        }
        Ok(batch)
    }
}

impl SqliteSite {
    fn number(&self, pragma: &str) -> Result<Option<i64>> {
        self.session.database.query_row(pragma, [], |row| row.get(0)).map(Some).map_err(translate)
    }

    /// Whether the path now names another file, or none.
    fn has_moved(&self) -> bool {
        let mut has_moved: std::ffi::c_int = 0;
        // SAFETY: the connection is open, and this request writes one integer.
        unsafe {
            let (database, answer) = (self.session.database.handle(), (&raw mut has_moved).cast());
            ffi::sqlite3_file_control(database, c"main".as_ptr(), ffi::SQLITE_FCNTL_HAS_MOVED, answer);
        }
        has_moved != 0
    }
}

impl Site for SqliteSite {
    const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(150)];
    const COUNTS_ROWS: bool = true;
    const MISSES_TRUNCATE: bool = false;
    const NAMES_SCHEMAS: bool = false;
    const FROM_NOTHING: &str = "";

    fn open(connection: &Connection, _: Option<&LogOptions>) -> Result<Self> {
        // Opening to write would create a file that is missing.
        let mut session =
            SqliteSession::open(connection, Purpose::Read).map_err(|error| connection.unreachable(error))?;
        session.execute("PRAGMA query_only = OFF")?;
        let watch = Watch::of(session.database.path().unwrap_or_default());
        Ok(Self { session, watch, tables: Vec::new(), spool: SpooledTempFile::new(0), chunks: Vec::new().into_iter() })
    }

    fn session(&mut self) -> &mut dyn Session {
        &mut self.session
    }

    fn begin(&mut self, writes: bool) -> Result<()> {
        self.session.execute(if writes { "BEGIN IMMEDIATE" } else { "BEGIN" }).map(drop)
    }

    fn hurry(&mut self) -> Result<()> {
        self.session.database.busy_timeout(Duration::from_millis(50)).map_err(translate)
    }

    fn is_lock_timeout(error: &Error) -> bool {
        error.message().ends_with("database is locked")
    }

    fn data_version(&mut self) -> Result<Option<i64>> {
        if !self.watch.is_due() {
            return Ok(self.watch.version);
        }
        if self.has_moved() {
            return Err(Error::of(ErrorKind::Transient, "the file was moved or replaced"));
        }
        (self.watch.asked, self.watch.version) = (Instant::now(), self.number("PRAGMA data_version")?);
        Ok(self.watch.version)
    }

    fn schema_version(&mut self) -> Result<Option<i64>> {
        self.number("PRAGMA schema_version")
    }

    fn objects(&mut self, prefix: &str, _: Option<&str>) -> Result<Vec<TextRow>> {
        let pattern = Sqlite.literal(&format!("{prefix}*"));
        self.session.query(&format!(
            "SELECT upper(type), 'main', name, tbl_name, sql FROM sqlite_schema WHERE name GLOB {pattern}"
        ))
    }

    fn signatures(&mut self, _: &str, tables: &str) -> Result<Vec<TextRow>> {
        self.session.query(&format!(
            "SELECT t.name, c.name, c.hidden = 0 AND upper(coalesce(c.dflt_value, 'NULL')) = 'NULL', c.type, c.pk, c.hidden
             FROM sqlite_schema t, pragma_table_xinfo(t.name) c WHERE t.type = 'table' AND t.name IN ({tables}) ORDER BY t.name, c.cid"
        ))
    }

    fn check(&mut self, tables: &[Described]) -> Result<()> {
        let tables = Sqlite.literals(&tables.iter().map(|found| found.table.name.name.clone()).collect::<Vec<_>>());
        match self.session.value(&format!(
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage = 0 AND name IN ({tables})"
        ))? {
            Some(name) => Err(Error::new(format!("{name} is a virtual table, which can have no triggers"))
                .fix("leave it out with --exclude, or poll with --every")),
            None => Ok(()),
        }
    }

    /// A column without a declaration converts nothing.
    fn key_declaration(_: &Column) -> String {
        String::new()
    }

    fn cell(row: &str, quoted_column: &str) -> String {
        format!("{row}.{quoted_column}")
    }

    fn trigger_clause(_: &str) -> &'static str {
        "FOR EACH ROW"
    }

    fn displaced(&mut self, table: &Table) -> Result<Vec<String>> {
        replacing::conflicts(&mut self.session, table)
    }

    /// The first test finds the index, whatever its collation.
    fn same(left: &str, right: &str) -> String {
        format!("{left} IS {right} AND {left} IS {right} COLLATE BINARY")
    }

    fn survey(&mut self, table: &Table) -> Result<String> {
        let mut all: Vec<Candidates> = table.columns.iter().map(Candidates::of).collect();
        let sql = format!("SELECT {} FROM {}", Sqlite.column_list(&table.columns), Sqlite.table(&table.name));
        scan(&self.session.database, &sql, (None, 1 << 20), |data, _| {
            rule_out(&mut all, &data);
            true
        })?;
        Ok(all.iter().zip(&table.columns).map(|(candidates, column)| candidates.letter(column)).collect())
    }

    fn settle(&mut self, number: usize, label: Arc<str>, table: &Table, surveyed: &str, wishes: &Wishes) -> Table {
        let (mut table, mut letters) = (table.clone(), surveyed.chars());
        let mut settled = Settled { label, ..Settled::default() };
        for (position, column) in table.columns.iter_mut().enumerate() {
            let (mut candidates, declared) = (Candidates::recalled(column, letters.next()), column.clone());
            // Between like columns a first load passes the values on untouched.
            let is_alike = |wish: &Column| wish.is_declared_like(column);
            let stays_home =
                wishes.column(position).map_or(declared.untyped && wishes.engine == Some(ENGINE), is_alike);
            if stays_home {
                candidates.keep_spelling();
            }
            candidates.settle(column);
            let has_no_affinity = !declared.limits.double_digits && (declared.untyped || declared.ty == Type::Binary);
            settled
                .keeps_class
                .extend((stays_home && (has_no_affinity || column.ty == Type::Binary)).then_some(position));
            settled.candidates.push(candidates);
        }
        settled.columns.clone_from(&table.columns);
        self.tables.resize_with(self.tables.len().max(number + 1), Settled::default);
        self.tables[number] = settled;
        table
    }

    fn read(&mut self, queries: Vec<(usize, String)>, bytes: usize) -> Result<()> {
        let (mut spool, mut chunks, mut written) = (SpooledTempFile::new(SPOOL_IN_MEMORY), Vec::new(), Ok(()));
        for (query, (table, sql)) in queries.into_iter().enumerate() {
            scan(&self.session.database, &sql, (None, bytes), |data, rows| {
                chunks.push([query, table, rows, data.len()]);
                written = spool.write_all(&data);
                written.is_ok()
            })?;
            std::mem::replace(&mut written, Ok(()))?;
        }
        spool.rewind()?;
        (self.spool, self.chunks) = (spool, chunks.into_iter());
        self.session.rollback()
    }

    fn next_rows(&mut self) -> Result<Option<(usize, Batch)>> {
        let Some([query, table, rows, bytes]) = self.chunks.next() else {
            self.spool = SpooledTempFile::new(0);
            return Ok(None);
        };
        let mut data = vec![0; bytes];
        self.spool.read_exact(&mut data)?;
        Ok(Some((query, self.tables[table].decode(&data, rows)?)))
    }
}
