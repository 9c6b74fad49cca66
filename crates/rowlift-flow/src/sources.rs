use rowlift_core::{Column, Error, ReadOptions, Result, Source, Table, TableName, Type, names};
use rowlift_databases::{Selection, SourceOptions};
use rowlift_files::FileOptions;

use crate::Endpoint;
use crate::tracking::Tracker;

/// What to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub sources: Vec<Endpoint>,
    /// SQL, or the name of a saved query.
    pub query: Option<String>,
    /// A value for each `?` in the query.
    pub values: Vec<String>,
    pub files: FileOptions,
    pub database: SourceOptions,
    /// Types that the user states for columns, by name.
    pub types: Vec<(String, Type)>,
    pub all_text: bool,
}

pub struct Sources {
    pub all: Vec<Box<dyn Source>>,
    /// The user asked for a set of tables, though it may have one member.
    pub many: bool,
    pub passed_over: Vec<String>,
    /// The columns that were read, before any transformation.
    pub own_columns: Vec<String>,
    pub tracker: Option<Tracker>,
}

impl Sources {
    pub(crate) fn new(all: Vec<Box<dyn Source>>, many: bool, passed_over: Vec<String>) -> Self {
        let own_columns = all.iter().flat_map(|source| source.table().column_names()).collect();
        Self { all, many, passed_over, own_columns, tracker: None }
    }

    /// In bytes for files, and in rows for tables.
    pub fn weight(&self) -> u64 {
        self.all.iter().filter_map(|source| source.weight()).sum()
    }
}

impl Reading {
    /// With `apart`, each file is a table of its own.
    pub(crate) fn open(&self, apart: bool, read: &ReadOptions) -> Result<Sources> {
        let mixed = || {
            Error::new("the sources of one run must be all files, or all tables of one schema")
                .fix("copy them one after the other")
        };
        let Some(Endpoint::Database { connection, table: first, .. }) = self.sources.first() else {
            let location = |source: &Endpoint| {
                if let Endpoint::Files(location) = source { Ok(location.clone()) } else { Err(mixed()) }
            };
            let locations = self.sources.iter().map(location).collect::<Result<Vec<_>>>()?;
            if self.query.is_some() || !self.database.exclude.is_empty() {
                return Err(Error::new("--query and --exclude need a database as the source")
                    .fix("give a URL, or a path that ends in .db"));
            }
            let many = apart
                || locations.iter().any(|location| location.sheet.as_ref().is_some_and(|sheet| sheet.contains('*')));
            let all = if many {
                rowlift_files::open_each(&locations, &self.files, read)?
            } else {
                vec![rowlift_files::open_source(&locations, &self.files, read)?]
            };
            return Ok(Sources::new(all, many, Vec::new()));
        };
        let schema = |table: &Option<TableName>| table.as_ref().and_then(|table| table.schema.clone());
        let name = |source: &Endpoint| match source {
            Endpoint::Database { connection: other, table, .. }
                if other.to_string() == connection.to_string() && schema(table) == schema(first) =>
            {
                Ok(table.clone().unwrap_or(TableName::new("*")))
            }
            _ => Err(mixed()),
        };
        let tables = self.sources.iter().map(name).collect::<Result<Vec<_>>>()?;
        let selection = match &self.query {
            Some(_) if first.is_some() || tables.len() > 1 => {
                return Err(
                    Error::new("--query takes the place of a table").fix("give the connection alone, without #TABLE")
                );
            }
            Some(sql) => Selection::Query(connection.sql_for(sql)?, self.values.clone()),
            None => Selection::Tables(tables),
        };
        let (all, passed_over) = rowlift_databases::open_sources(connection, &selection, &self.database, read)?;
        Ok(Sources::new(all, self.is_many_tables(), passed_over))
    }

    /// How a further table or file is read. Of this one's options only those hold that are not about one file's layout.
    pub(crate) fn of_other(&self, endpoint: &Endpoint) -> Reading {
        // The headers are for the source's server, unless it has none.
        let mut servers = self.sources.iter().filter_map(Endpoint::address).peekable();
        let shares_headers = servers.peek().is_none()
            || endpoint.address().is_some_and(|other| servers.any(|server| server.trusts(other)));
        let mut http = self.files.http.clone();
        if !shares_headers {
            http.headers = Default::default();
        }
        let files = FileOptions {
            http,
            encoding: self.files.encoding.clone(),
            target: self.files.target.clone(),
            ..FileOptions::default()
        };
        let database = SourceOptions { exclude: Vec::new(), ..self.database.clone() };
        Reading { sources: vec![endpoint.clone()], files, database, ..Reading::default() }
    }

    /// Whether it asks for a set of a database's tables.
    pub(crate) fn is_many_tables(&self) -> bool {
        let is_set = |source: &Endpoint| match source {
            Endpoint::Database { table, .. } => self.sources.len() > 1 || table.is_none() || source.has_wildcard(),
            _ => false,
        };
        self.query.is_none() && self.sources.iter().any(is_set)
    }

    pub(crate) fn open_other(&self, endpoint: &Endpoint, read: &ReadOptions) -> Result<Box<dyn Source>> {
        let mut sources = self.of_other(endpoint).open(false, read)?;
        sources
            .all
            .pop()
            .filter(|_| !sources.many)
            .ok_or_else(|| Error::new("a single table is needed here").fix("name it, as in shop#orders"))
    }

    /// Each option that is set and changes what is read, in a spelling that stays the same in later versions.
    pub(crate) fn stated(&self) -> Vec<String> {
        let types = self.types.iter().map(|(name, ty)| format!("type {name}={ty}"));
        let query = self.query.iter().chain(&self.values).map(|query| format!("query {query}"));
        let flags = [("text", self.all_text), ("zero-dates-as-null", self.database.zero_dates_as_null)];
        let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_string());
        self.files.stated().into_iter().chain(types).chain(query).chain(flags).collect()
    }

    /// For each of the table's columns, what the user said it is.
    pub(crate) fn stated_columns(&self, table: &Table) -> Vec<Option<Column>> {
        let stated_names: Vec<&String> = self.types.iter().map(|(name, _)| name).collect();
        let stated = |(column, pair): (&Column, Option<usize>)| {
            let ty = pair.map(|position| self.types[position].1.clone()).or(self.all_text.then_some(Type::Text))?;
            Some(Column { nullable: column.nullable, ..Column::new(&column.name, ty) })
        };
        table.columns.iter().zip(names::pair(&table.column_names(), &stated_names)).map(stated).collect()
    }

    /// Refuses a `--type` that names no column, which is a typing mistake.
    pub(crate) fn check_stated_names(&self, tables: &[Table], others: &[String]) -> Result<()> {
        let all: Vec<String> = tables
            .iter()
            .flat_map(Table::column_names)
            .chain(others.iter().filter(|name| tables.iter().all(|table| table.position(name).is_none())).cloned())
            .collect();
        match self.types.iter().find(|(name, _)| all.iter().all(|column| names::loose(column) != names::loose(name))) {
            Some((name, _)) => Err(Error::new(format!("--type: there is no column {name}"))
                .fix(format!("the columns are {}", names::listed(&all)))),
            None => Ok(()),
        }
    }
}
