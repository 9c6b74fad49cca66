//! `_rowlift_progress`, the table in a target's schema where flows keep their positions.
//!
//! A flow has one row whose `item` is `-`, and one for each thing that it has finished.

use rowlift_core::values::Builder;
use rowlift_core::{At, Batch, Column, Error, ErrorKind, Places, Position, Result, Table, TableName, Type, names};

use crate::Connection;
use crate::catalog::{self, cells};
use crate::dialect::Dialect;
use crate::session::{Purpose, Session};
use crate::sink::{create_own_table, has_rows, take_flow_lease};

pub const NAME: &str = "_rowlift_progress";
const HEAD: &str = "-";

pub struct ProgressTable(TableName);

fn layout(name: TableName) -> Table {
    let short = |name: &str| {
        let mut column = Column::new(name, Type::Text);
        column.limits.max_chars = Some(64);
        column
    };
    let columns =
        vec![short("flow"), short("item"), Column::new("epoch", Type::INT64), Column::new("state", Type::Text)];
    Table { primary_key: vec!["flow".into(), "item".into()], ..Table::new(name, columns) }
}

impl ProgressTable {
    pub(crate) fn of(schema: &str) -> Self {
        Self(TableName { schema: Some(schema.into()), name: NAME.into() })
    }

    fn exists(&self, session: &mut dyn Session) -> Result<bool> {
        Ok(catalog::relations(session, self.0.schema.as_deref().unwrap_or_default())?
            .iter()
            .any(|(name, _)| name == NAME))
    }

    /// Another run may be doing the same.
    pub(crate) fn create(&self, session: &mut dyn Session, relations: &[String]) -> Result<()> {
        if relations.iter().any(|name| name == NAME) {
            return Ok(());
        }
        create_own_table(session, layout(self.0.clone()))
            .or_else(|error| if self.exists(session)? { Ok(()) } else { Err(error.at(NAME)) })
    }

    /// The table is created if it is missing.
    pub(crate) fn in_default_schema(session: &mut dyn Session) -> Result<Self> {
        let table = Self::of(&catalog::schema_of(session, None)?);
        if !table.exists(session)? {
            table.create(session, &[])?;
        }
        Ok(table)
    }

    fn rows_of(&self, dialect: &dyn Dialect, flow: &str) -> String {
        format!("{} WHERE {} = {}", dialect.table(&self.0), dialect.quote("flow"), dialect.literal(flow))
    }

    /// It runs in the transaction of the rows.
    pub(crate) fn store(&self, session: &mut dyn Session, position: &Position) -> Result<()> {
        let dialect = session.dialect();
        let (rows, [item, epoch]) =
            (self.rows_of(&*dialect, &position.flow), ["item", "epoch"].map(|name| dialect.quote(name)));
        let raced = || Error::of(ErrorKind::Raced, "another run of this flow has stored its position meanwhile");
        if position.epoch > 1
            && session
                .execute(&format!("DELETE FROM {rows} AND {item} = '{HEAD}' AND {epoch} = {}", position.epoch - 1))?
                != 1
        {
            return Err(raced());
        }
        for some in position.items.chunks(500).filter(|_| position.epoch > 1) {
            let names: Vec<String> = some.iter().map(|(name, _)| name.clone()).collect();
            session.execute(&format!("DELETE FROM {rows} AND {item} IN ({})", dialect.literals(&names)))?;
        }
        let table = layout(self.0.clone());
        let mut builders: Vec<Builder> = table.columns.iter().map(|column| Builder::new(&column.ty, 1)).collect();
        for (name, state) in [(HEAD.into(), position.state.clone())].iter().chain(&position.items) {
            builders[2].push_i64(position.epoch as i64);
            [(0, &position.flow), (1, name), (3, state)]
                .into_iter()
                .for_each(|(column, text)| builders[column].push_bytes(text.as_bytes()));
        }
        let batch = Batch::new(
            builders.into_iter().map(Builder::finish).collect::<Result<_>>()?,
            position.items.len() + 1,
            Places::default(),
        );
        let marks: Vec<String> = (1..=4).map(|number| session.placeholder(number)).collect();
        let insert = format!("INSERT INTO {} VALUES ({})", dialect.table(&self.0), marks.join(", "));
        let inserted = session.execute_each(&insert, &table.columns, &batch);
        inserted
            .map(drop)
            .map_err(|error| if matches!(error.kind(), ErrorKind::Refused { .. }) { raced() } else { error })
    }
}

/// What a target's schema holds of its flows.
pub struct StoredProgress {
    session: Box<dyn Session>,
    schema: String,
    /// Absent if no flow has stored anything there.
    table: Option<ProgressTable>,
}

impl StoredProgress {
    pub fn open(connection: &Connection, target: Option<&TableName>, to_change: bool) -> Result<Self> {
        let mut session = connection.open(if to_change { Purpose::Write } else { Purpose::Plan })?;
        let schema = catalog::schema_of(&mut *session, target).at(connection)?;
        let table = ProgressTable::of(&schema);
        let table = table.exists(&mut *session).at(connection)?.then_some(table);
        Ok(Self { session, schema, table })
    }

    /// Every flow's position without its items, or one flow's with them.
    pub fn read(&mut self, flow: Option<&str>) -> Result<Vec<Position>> {
        let (Some(table), dialect) = (&self.table, self.session.dialect()) else { return Ok(Vec::new()) };
        let heads = || format!("{} WHERE {} = '{HEAD}'", dialect.table(&table.0), dialect.quote("item"));
        let rows = self
            .session
            .query(&format!("SELECT * FROM {}", flow.map_or_else(heads, |flow| table.rows_of(&*dialect, flow))))
            .at(NAME)?;
        let (heads, items): (Vec<[String; 4]>, Vec<_>) =
            rows.into_iter().map(cells::<4>).partition(|[_, item, ..]| item == HEAD);
        let items: Vec<(String, String)> = items.into_iter().map(|[_, item, _, state]| (item, state)).collect();
        Ok(heads
            .into_iter()
            .map(|[flow, _, epoch, state]| Position {
                flow,
                epoch: epoch.parse().unwrap_or(0),
                state,
                items: items.clone(),
            })
            .collect())
    }

    /// For each name, whether there is such a table with rows.
    pub fn hold_rows(&mut self, tables: &[String]) -> Result<Vec<bool>> {
        let all: Vec<String> =
            catalog::relations(&mut *self.session, &self.schema)?.into_iter().map(|(name, _)| name).collect();
        let holds = |pair: Option<usize>| {
            pair.map_or(Ok(false), |position| {
                has_rows(
                    &mut *self.session,
                    &TableName { schema: Some(self.schema.clone()), name: all[position].clone() },
                )
            })
        };
        names::pair(tables, &all).into_iter().map(holds).collect()
    }

    /// Holds a followed flow's lease until this is dropped.
    pub fn lease(&mut self, flow: u64) -> Result<()> {
        take_flow_lease(&mut *self.session, flow)
    }

    pub fn forget(&mut self, flow: &str) -> Result<()> {
        let (Some(table), dialect) = (&self.table, self.session.dialect()) else { return Ok(()) };
        self.session.act_for_user()?;
        self.session.execute(&format!("DELETE FROM {}", table.rows_of(&*dialect, flow))).map(drop).at(NAME)
    }
}
