//! One statement, with the memory that is bound to it.

use std::ptr::null;
use std::sync::Arc;

use rowlift_core::{Error, ErrorKind, Result, interrupt};

use super::cancel::cancellable;
use super::handle::{Handle, Kind, NO_DATA, SUCCESS, TERMINATED, WITH_INFO};
use super::library::{Functions, Pointer};
use super::link::Link;
use super::slots::{CType, Cell, NULL, Slots};

const MAX_ROWS: i32 = 1;
const PARAMETER_STATUSES: i32 = 20;
const PARAMETERS_PROCESSED: i32 = 21;
const PARAMETER_ROWS: i32 = 22;
const ROW_STATUSES: i32 = 25;
const ROWS_FETCHED: i32 = 26;
const BLOCK_ROWS: i32 = 27;

const CLOSE: u16 = 0;
const UNBIND: u16 = 2;
const FORGET_PARAMETERS: u16 = 3;

/// The status of a fetched row, or of a row of parameters, that failed.
const FAILED_ROW: u16 = 5;
const TEXT_CUT: &str = "01004";
const FRACTION_CUT: &str = "01S07";

/// A column as a driver describes it.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub name: String,
    pub sql_type: i16,
    pub type_name: String,
    /// Characters, bytes or digits; 0 if it is unknown.
    pub size: u64,
    pub scale: Option<i16>,
    pub is_unsigned: bool,
}

/// The values of one placeholder, a row each.
pub struct Parameter {
    pub slots: Slots,
    pub sql_type: i16,
    pub size: usize,
    pub scale: i16,
}

/// A question to the catalog.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    Types,
    Tables,
    Columns,
    PrimaryKey,
    Indexes,
    ForeignKeys,
    References,
}

/// The fields drop in this order, so the driver lets go of the memory before it is freed.
pub struct Statement {
    handle: Handle,
    columns: Vec<Slots>,
    parameters: Vec<Parameter>,
    /// One number, which the driver sets to the count of rows that it has fetched or taken.
    processed: Vec<usize>,
    statuses: Vec<u16>,
    link: Arc<Link>,
}

impl Statement {
    pub fn new(link: &Arc<Link>) -> Result<Self> {
        let (handle, link) = (link.handle.child(Kind::Statement)?, link.clone());
        Ok(Self { handle, columns: Vec::new(), parameters: Vec::new(), processed: vec![0], statuses: Vec::new(), link })
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Makes a call that may wait for the server.
    fn wait(&self, call: impl FnOnce(&Functions, Pointer) -> i16) -> Result<i16> {
        let call = || call(self.handle.functions, self.handle.raw);
        let is_interruptible = self.link.is_interruptible();
        let code = if is_interruptible { cancellable(&self.handle, call) } else { call() };
        // A cancelled statement may also seem to succeed, with what it had so far.
        if is_interruptible {
            interrupt::check()?;
        }
        self.handle.check(code).map(|_| code)
    }

    /// # Safety
    /// A value that is an address must stay valid until it is replaced or the handle is freed.
    unsafe fn set(&self, attribute: i32, value: usize) -> i16 {
        // SAFETY: the handle is live, and the caller vouches for the value.
        unsafe { (self.handle.functions.set_statement)(self.handle.raw, attribute, value, 0) }
    }

    fn reset(&mut self, what: u16) -> Result<()> {
        // SAFETY: the handle is live.
        self.handle.check(unsafe { (self.handle.functions.reset)(self.handle.raw, what) }).map(drop)
    }

    /// Lets the driver tell how many of up to `rows` rows it has handled, and how each went.
    fn watch_rows(&mut self, count: i32, statuses: i32, rows: usize) -> Result<()> {
        let _old = std::mem::replace(&mut self.statuses, vec![0; rows]);
        let addresses =
            [(statuses, self.statuses.as_mut_ptr() as usize), (count, self.processed.as_mut_ptr() as usize)];
        for (attribute, address) in addresses {
            // SAFETY: both vectors belong to this statement, and are replaced only here.
            self.handle.check(unsafe { self.set(attribute, address) })?;
        }
        Ok(())
    }

    /// A hint, which a driver may pass over.
    pub fn limit_rows(&mut self, rows: u64) {
        // SAFETY: the value is a number.
        unsafe { self.set(MAX_ROWS, rows.min(i32::MAX as u64) as usize) };
    }

    pub fn prepare(&mut self, sql: &str) -> Result<()> {
        let sql = self.handle.functions.encode(sql);
        // SAFETY: the handle is live, and the text is terminated.
        self.wait(|api, raw| unsafe { (api.prepare)(raw, sql.as_ptr(), TERMINATED.into()) }).map(drop)
    }

    /// Starts a statement whose rows will be fetched.
    pub fn open(&mut self, sql: &str) -> Result<()> {
        self.execute_direct(sql).map(drop)
    }

    fn execute_direct(&mut self, sql: &str) -> Result<i16> {
        let sql = self.handle.functions.encode(sql);
        // SAFETY: the handle is live, and the text is terminated.
        self.wait(|api, raw| unsafe { (api.execute_direct)(raw, sql.as_ptr(), TERMINATED.into()) })
    }

    /// Runs a statement to its end, and returns how many rows it changed, if the driver tells.
    pub fn run(&mut self, sql: &str) -> Result<Option<u64>> {
        let code = self.execute_direct(sql)?;
        self.finish(code)
    }

    /// Runs the prepared statement with rows of parameters: as an array, or else `spread` over its placeholders.
    pub fn run_with(&mut self, parameters: Vec<Parameter>, spread: bool) -> Result<Option<u64>> {
        let code = self.execute(parameters, spread)?;
        let (changed, rows) = (self.finish(code)?, self.statuses.len());
        if rows > 1 && self.processed[0] != rows {
            return Err(Error::new(format!("the driver took {} of {rows} rows of parameters", self.processed[0]))
                .fix("add parameter_arrays=off"));
        }
        Ok(changed)
    }

    /// Starts the prepared query.
    pub fn open_with(&mut self, parameter: Parameter) -> Result<()> {
        self.execute(vec![parameter], true).map(drop)
    }

    fn execute(&mut self, parameters: Vec<Parameter>, spread: bool) -> Result<i16> {
        const INPUT: i16 = 1;
        self.reset(FORGET_PARAMETERS)?;
        self.parameters = parameters;
        let rows = self.parameters.iter().map(|parameter| parameter.slots.rows()).min().unwrap_or(1);
        let array_rows = if spread { 1 } else { rows };
        if array_rows != self.statuses.len().max(1) {
            self.watch_rows(PARAMETERS_PROCESSED, PARAMETER_STATUSES, array_rows)?;
            // SAFETY: the value is a number, and all parameters have that many rows.
            if unsafe { self.set(PARAMETER_ROWS, array_rows) } != SUCCESS {
                return Err(Error::new("the driver takes no arrays of parameters").fix("add parameter_arrays=off"));
            }
        }
        let mut number = 0;
        for row in 0..rows / array_rows {
            for Parameter { slots, sql_type, size, scale } in &mut self.parameters {
                let (Handle { functions, raw, .. }, (value, length)) = (&self.handle, slots.addresses(row));
                let (c_type, width) = (slots.c_type as i16, slots.width as isize);
                number += 1;
                // SAFETY: the slots belong to this statement until its parameters are next forgotten.
                self.handle.check(unsafe {
                    (functions.bind_parameter)(
                        *raw, number, INPUT, c_type, *sql_type, *size, *scale, value, width, length,
                    )
                })?;
            }
        }
        // SAFETY: the handle is live, as is all that is bound to it.
        self.wait(|api, raw| unsafe { (api.execute)(raw) })
    }

    /// Goes through all results, since an error may wait behind the first. A warning of a cut value is a refusal.
    fn finish(&mut self, mut code: i16) -> Result<Option<u64>> {
        let mut changed = (code == NO_DATA).then_some(0);
        while code != NO_DATA {
            if code == WITH_INFO {
                let refusal = self.check_warnings(&[TEXT_CUT, FRACTION_CUT]);
                refusal.map_err(|error| error.with_kind(ErrorKind::Refused { row: None }))?;
            }
            let mut count = -1;
            // SAFETY: the handle is live, and `count` outlives the call.
            unsafe { (self.handle.functions.row_count)(self.handle.raw, &mut count) };
            changed = u64::try_from(count).ok().map(|count| count + changed.unwrap_or(0)).or(changed);
            // SAFETY: the handle is live, as is all that is bound to it.
            code = self.wait(|api, raw| unsafe { (api.more_results)(raw) })?;
        }
        self.reset(CLOSE).map(|()| changed)
    }

    /// A call for many rows succeeds with a warning when only some of them fail.
    fn check_warnings(&self, grave: &[&str]) -> Result<()> {
        if self.statuses.iter().take(self.processed[0]).any(|&status| status == FAILED_ROW) {
            return Err(self.handle.failure());
        }
        let is_grave = |state: &str| grave.contains(&state) || state.starts_with("22") || state.starts_with("23");
        self.handle
            .diagnostics()
            .find(|found| is_grave(&found.state))
            .map_or(Ok(()), |found| Err(self.handle.error(&found)))
    }

    /// Starts a result of the catalog. The names are those of a catalog, a schema and a table.
    pub fn list(&mut self, listing: Listing, names: [Option<&str>; 3]) -> Result<()> {
        const ALL_INDEXES: u16 = 1;
        let texts = names.map(|name| name.map(|name| self.handle.functions.encode(name)));
        let absent = (null(), 0);
        let [(a, an), (b, bn), (c, cn)] =
            texts.each_ref().map(|text| text.as_ref().map_or(absent, |text| (text.as_ptr(), TERMINATED)));
        // SAFETY: the handle is live, and each name is null or terminated.
        let call = |api: &Functions, raw| unsafe {
            match listing {
                Listing::Types => (api.types)(raw, 0),
                Listing::Tables => (api.tables)(raw, a, an, b, bn, c, cn, null(), 0),
                Listing::Columns => (api.columns)(raw, a, an, b, bn, c, cn, null(), 0),
                Listing::PrimaryKey => (api.primary_keys)(raw, a, an, b, bn, c, cn),
                Listing::Indexes => (api.statistics)(raw, a, an, b, bn, c, cn, ALL_INDEXES, 0),
                Listing::ForeignKeys => (api.foreign_keys)(raw, null(), 0, null(), 0, null(), 0, a, an, b, bn, c, cn),
                Listing::References => (api.foreign_keys)(raw, a, an, b, bn, c, cn, null(), 0, null(), 0, null(), 0),
            }
        };
        self.wait(call).map(drop)
    }

    pub fn column_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the handle is live, and `count` outlives the call.
        self.wait(|api, raw| unsafe { (api.column_count)(raw, &mut count) })?;
        Ok(count.max(0) as usize)
    }

    pub fn describe(&self) -> Result<Vec<Description>> {
        const IS_UNSIGNED: u16 = 8;
        const TYPE_NAME: u16 = 14;
        let Handle { functions, raw, .. } = self.handle;
        let describe = |number: u16| {
            let (mut name, mut type_name) = ([0; 1025], [0; 257]);
            let (mut sql_type, mut size, mut scale, mut is_unsigned) = (0, 0, 0, 0);
            // SAFETY: the handle is live, and the texts have the stated room.
            unsafe {
                let (name, type_name) = (name.as_mut_ptr(), type_name.as_mut_ptr());
                let code =
                    (functions.describe)(raw, number, name, 1024, &mut 0, &mut sql_type, &mut size, &mut scale, &mut 0);
                self.handle.check(code)?;
                (functions.column_attribute)(raw, number, IS_UNSIGNED, type_name, 0, &mut 0, &mut is_unsigned);
                (functions.column_attribute)(raw, number, TYPE_NAME, type_name, 512, &mut 0, &mut 0);
            }
            Ok(Description {
                name: functions.decode(&name),
                sql_type,
                type_name: functions.decode(&type_name),
                size: i32::try_from(size).map_or(0, |size| size as u64),
                scale: Some(scale),
                is_unsigned: is_unsigned == 1,
            })
        };
        (1..=self.column_count()? as u16).map(describe).collect()
    }

    /// Makes each fetch fill these slots of the first columns.
    pub fn bind(&mut self, columns: Vec<Slots>) -> Result<()> {
        self.reset(UNBIND)?;
        self.columns = columns;
        let rows = self.columns.iter().map(Slots::rows).min().unwrap_or(1);
        if rows != self.statuses.len().max(1) {
            self.watch_rows(ROWS_FETCHED, ROW_STATUSES, rows)?;
            // SAFETY: the value is a number, and all slots have that many rows. A driver can only choose fewer.
            self.handle.check(unsafe { self.set(BLOCK_ROWS, rows) })?;
        }
        for (number, slots) in (1..).zip(&mut self.columns) {
            let (Handle { functions, raw, .. }, (value, length)) = (&self.handle, slots.addresses(0));
            // SAFETY: the slots belong to this statement until it is next unbound.
            let code = unsafe {
                (functions.bind_column)(*raw, number, slots.c_type as i16, value, slots.width as isize, length)
            };
            self.handle.check(code)?;
        }
        Ok(())
    }

    pub fn bound(&self) -> &[Slots] {
        &self.columns
    }

    /// Returns how many rows came, which is 0 only at the end.
    pub fn fetch(&mut self) -> Result<usize> {
        // SAFETY: the handle is live, as is all that is bound to it.
        let code = self.wait(|api, raw| unsafe { (api.fetch)(raw) })?;
        let rows = if self.statuses.len() > 1 { self.processed[0].min(self.statuses.len()) } else { 1 };
        if code == WITH_INFO {
            // A warning of a cut value is expected only where the lengths show which one that is.
            let shows_cut = |slots: &Slots| (0..rows).any(|row| matches!(slots.get(row), Cell::Cut(_)));
            let is_expected = self.columns.iter().any(shows_cut);
            self.check_warnings(if is_expected { &[FRACTION_CUT] } else { &[FRACTION_CUT, TEXT_CUT] })?;
        }
        Ok(if code == NO_DATA { 0 } else { rows })
    }

    /// Picks the row of a block that [`Self::read`] reads from.
    pub fn position(&mut self, row: usize) -> Result<()> {
        // SAFETY: the handle is live, and the operation only moves the cursor.
        self.handle.check(unsafe { (self.handle.functions.set_position)(self.handle.raw, row + 1, 0, 0) }).map(drop)
    }

    /// Appends a whole cell of the current row, however long it is, and tells whether it is other than NULL.
    pub fn read(&mut self, column: usize, c_type: CType, expected: usize, out: &mut Vec<u8>) -> Result<bool> {
        let (start, mut room) = (out.len(), expected.max(254));
        loop {
            let mut slots = Slots::new(c_type, room, 1);
            let (Handle { functions, raw, .. }, (value, _)) = (&self.handle, slots.addresses(0));
            let (width, mut length) = (slots.width, 0);
            // SAFETY: the handle is live, and the slot has the stated width.
            let code = unsafe {
                (functions.get_data)(*raw, column as u16 + 1, c_type as i16, value, width as isize, &mut length)
            };
            if !self.handle.check(code)? || length == NULL {
                return Ok(out.len() > start || (code == NO_DATA && length != NULL));
            }
            let held = width - c_type.terminator();
            let left = c_type.fixed_width().or(usize::try_from(length).ok());
            // SAFETY: the slot is initialised, and no more than its width is looked at.
            let piece = unsafe { std::slice::from_raw_parts(value.cast::<u8>(), left.unwrap_or(held).min(held)) };
            if left.is_some_and(|left| left <= held) {
                out.extend_from_slice(piece);
                return if code == WITH_INFO { self.check_warnings(&[FRACTION_CUT]).map(|()| true) } else { Ok(true) };
            }
            if code != WITH_INFO {
                return Err(Error::new("the driver reports a length that the value does not have")
                    .fix("use a build of the driver whose SQLLEN has 64 bits"));
            }
            out.extend_from_slice(piece);
            room = left.map_or(room * 2, |left| left - held).min(1 << 30);
        }
    }
}
