//! What a flow creates in the source.
//!
//! The log table has a row for each change: an `ID`, the table's number as its `SUBJECT`, its `GROWTH` in rows, and the
//! key. A row with `REREAD` stands for changes that no trigger saw.
//!
//! The state table has a row for each table: its `WIDTH` in columns, a hash of their `SHAPE`, the `SURVEYED` types, and
//! a `TALLY` of its rows apart from the log's growth. In the row [`HEAD`] these are the count of tables, the first load's
//! number, and the last round that is deleted from the log.

use std::marker::PhantomData;
use std::sync::Arc;

use rowlift_core::{Column, Result, Table, TableName};

use super::Site;
use crate::catalog::{Described, OWN_PREFIX, cells};
use crate::dialect::Dialect;

// The 1 is the version of their layout.
pub const LOG: &str = "log1";
pub const STATE: &str = "state1";
const SEQUENCE: &str = "ids";
pub const HEAD: i64 = -1;
pub const EVENTS: [&str; 3] = ["INSERT", "UPDATE", "DELETE"];

pub struct Object {
    /// In upper case, as `DROP` takes it.
    pub kind: String,
    pub name: TableName,
    /// The table on which a trigger is in force.
    pub subject: String,
    pub definition: String,
}

fn prefix(flow: &str) -> String {
    format!("{OWN_PREFIX}{flow}_")
}

/// All of a flow's objects, with the triggers first.
pub fn found(site: &mut impl Site, flow: &str, tables: Option<&str>) -> Result<Vec<Object>> {
    let object = |[kind, schema, name, subject, definition]: [String; 5]| Object {
        kind,
        name: TableName { schema: Some(schema), name },
        subject,
        definition,
    };
    let mut found: Vec<Object> = site.objects(&prefix(flow), tables)?.into_iter().map(cells).map(object).collect();
    found.sort_by_key(|object| object.kind != "TRIGGER");
    Ok(found)
}

pub struct Objects<S> {
    pub dialect: Arc<dyn Dialect>,
    pub schema: String,
    pub tables: Vec<Described>,
    /// For each table, the position of each column of its key, and the log's column for that.
    pub keys: Vec<Vec<(usize, String)>>,
    /// The declarations of those columns of the log, which the tables share.
    slots: Vec<String>,
    flow: String,
    site: PhantomData<fn() -> S>,
}

impl<S: Site> Objects<S> {
    pub fn new(dialect: Arc<dyn Dialect>, flow: &str, tables: Vec<Described>) -> Self {
        let mut slots: Vec<String> = Vec::new();
        let key = |Described { table, .. }: &Described| {
            let mut taken = Vec::new();
            let names = if table.primary_key.is_empty() { &table.column_names() } else { &table.primary_key };
            for column in names.iter().filter_map(|name| table.position(name)) {
                let declaration = S::key_declaration(&table.columns[column]);
                let is_free =
                    |slot: &usize| slots[*slot] == declaration && taken.iter().all(|(_, other)| other != slot);
                let slot = (0..slots.len()).find(is_free).unwrap_or(slots.len());
                slots.extend((slot == slots.len()).then_some(declaration));
                taken.push((column, slot));
            }
            taken.into_iter().map(|(column, slot)| (column, format!("K{slot}"))).collect()
        };
        let keys = tables.iter().map(key).collect();
        let schema = tables.first().and_then(|found| found.table.name.schema.clone()).unwrap_or_default();
        Self { dialect, schema, tables, keys, slots, flow: flow.into(), site: PhantomData }
    }

    /// Those in the tables' schema.
    pub fn found(&self, site: &mut S, tables: Option<&str>) -> Result<Vec<Object>> {
        let mut found = found(site, &self.flow, tables)?;
        found.retain(|object| object.name.schema.as_ref() == Some(&self.schema));
        Ok(found)
    }

    pub fn table(&self, number: usize) -> &Table {
        &self.tables[number].table
    }

    pub fn literals(&self, numbers: impl IntoIterator<Item = usize>) -> String {
        self.dialect
            .literals(&numbers.into_iter().map(|number| self.table(number).name.name.clone()).collect::<Vec<_>>())
    }

    pub fn name(&self, ending: &str) -> String {
        prefix(&self.flow) + ending
    }

    pub fn trigger_name(&self, number: usize, time: &str, event: &str) -> String {
        self.name(&format!("{number}_{time}_{event}").to_lowercase())
    }

    pub fn quoted(&self, name: &str) -> String {
        self.dialect.table(&TableName { schema: S::NAMES_SCHEMAS.then(|| self.schema.clone()), name: name.into() })
    }

    pub fn subject(&self, number: usize) -> String {
        self.quoted(&self.table(number).name.name)
    }

    pub fn log(&self) -> String {
        self.quoted(&self.name(LOG))
    }

    pub fn state(&self) -> String {
        self.quoted(&self.name(STATE))
    }

    /// The log has no constraint that a write of the owner's could break.
    pub fn create_tables(&self) -> Vec<String> {
        let create = |ending: &str, definitions: &str| {
            let name = TableName { schema: Some(self.schema.clone()), name: self.name(ending) };
            self.dialect.create_table(&name, definitions, &Table::default(), false)
        };
        let id = if S::COUNTS_ROWS { "INTEGER PRIMARY KEY" } else { "BIGINT" };
        let slots: String =
            self.slots.iter().enumerate().map(|(slot, declared)| format!(", K{slot} {declared}")).collect();
        let mut statements = vec![
            create(
                STATE,
                "SUBJECT INTEGER PRIMARY KEY, WIDTH INTEGER, SHAPE BIGINT, TALLY BIGINT, SURVEYED NVARCHAR(5000)",
            ),
            create(LOG, &format!("ID {id}, SUBJECT INTEGER, GROWTH BIGINT, REREAD INTEGER{slots}")),
        ];
        statements.extend(
            (!S::COUNTS_ROWS).then(|| format!("CREATE SEQUENCE {} CACHE 1000", self.quoted(&self.name(SEQUENCE)))),
        );
        statements
    }

    /// Adds a row to the log for each row of a `FROM` clause, or else one.
    fn note(&self, number: usize, growth: &str, cells: impl Iterator<Item = (String, String)>, from: &str) -> String {
        let id = if S::COUNTS_ROWS { "NULL".into() } else { format!("{}.NEXTVAL", self.quoted(&self.name(SEQUENCE))) };
        let (names, values): (String, String) =
            cells.map(|(name, value)| (format!(", {name}"), format!(", {value}"))).unzip();
        let values = format!("{id}, {number}, {growth}{values}");
        let rows = if from.is_empty() { format!("VALUES ({values})") } else { format!("SELECT {values} {from}") };
        format!("INSERT INTO {} (ID, SUBJECT, GROWTH{names}) {rows}", self.log())
    }

    pub fn ask_to_reread(&self, number: usize, growth: i64) -> String {
        self.note(number, &growth.to_string(), [("REREAD".into(), "1".into())].into_iter(), "")
    }

    /// The columns of a table's key, each with its quoted name and the log's column.
    pub fn key(&self, number: usize) -> impl Iterator<Item = (&Column, String, &String)> {
        let columns = &self.table(number).columns;
        self.keys[number]
            .iter()
            .map(|(column, slot)| (&columns[*column], self.dialect.quote(&columns[*column].name), slot))
    }

    fn trigger(&self, number: usize, (time, event): (&str, &str), body: &[String]) -> String {
        let (name, clause) = (self.quoted(&self.trigger_name(number, time, event)), S::trigger_clause(event));
        format!(
            "CREATE TRIGGER {name} {time} {event} ON {} {clause} BEGIN {}; END",
            self.subject(number),
            body.join("; ")
        )
    }

    /// A condition that holds if the key of `OLD` is not in the cells that `other` names.
    fn has_moved(&self, number: usize, other: impl Fn(&str) -> String) -> String {
        let differs =
            |(column, name, _): (_, String, _)| self.dialect.differs(column, &S::cell("OLD", &name), &other(&name));
        self.key(number).map(differs).collect::<Vec<_>>().join(" OR ")
    }

    pub fn create_triggers(&self, number: usize) -> [String; 3] {
        let note = |row: &str, growth: &str, from: &str| {
            self.note(number, growth, self.key(number).map(|(_, name, slot)| (slot.clone(), S::cell(row, &name))), from)
        };
        let has_moved = self.has_moved(number, |name| S::cell("NEW", name));
        let update = vec![
            note("OLD", &format!("CASE WHEN {has_moved} THEN -1 ELSE 0 END"), ""),
            note("NEW", "1", &format!("{} WHERE {has_moved}", S::FROM_NOTHING)),
        ];
        let bodies = [vec![note("NEW", "1", "")], update, vec![note("OLD", "-1", "")]];
        std::array::from_fn(|event| self.trigger(number, ("AFTER", EVENTS[event]), &bodies[event]))
    }

    /// A trigger that notes the rows that an insert or update is about to push out, if it can push out any.
    pub fn create_guard(&self, number: usize, event: &str, displaced: &[String]) -> Option<String> {
        let note = |condition: &String| {
            let others =
                if event == "UPDATE" { format!(" AND ({})", self.has_moved(number, str::to_owned)) } else { "".into() };
            let from = format!("FROM {} WHERE {condition}{others}", self.subject(number));
            self.note(number, "NULL", self.key(number).map(|(_, name, slot)| (slot.clone(), name)), &from)
        };
        let body: Vec<String> = displaced.iter().map(note).collect();
        (!body.is_empty()).then(|| self.trigger(number, ("BEFORE", event), &body))
    }
}
