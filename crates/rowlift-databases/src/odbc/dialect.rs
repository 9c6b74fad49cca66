//! The plainest standard SQL, for a database that has no connector of its own.

use rowlift_core::values::time::Notation;
use rowlift_core::{Column, Result, Table, TableName, Type};

use super::api::Info;
use super::client::Client;
use super::dbms::{Dbms, RowLimit};
use super::types::{ENGINE, Offers, has_zone};
use crate::catalog::Question;
use crate::dialect::{Dialect, Savepoint, Traits, Transaction, Update, differs_or_one_is_null};
use crate::session::Purpose;
use crate::statement::Lexicon;

pub struct Standard {
    dbms: &'static Dbms,
    traits: Traits,
    /// Empty if names cannot be quoted.
    quote: String,
    /// A table's name can have a schema or a catalog before it.
    qualifies: bool,
    offers: Offers,
    savepoint: Option<Savepoint>,
    exact_text: &'static str,
}

/// The standard's savepoints, if the database turns out to have them.
fn try_savepoints(client: &Client) -> Result<Option<Savepoint>> {
    const RELEASE: &str = "RELEASE SAVEPOINT rowlift";
    let (set, undo) = ("SAVEPOINT rowlift", "ROLLBACK TO SAVEPOINT rowlift");
    client.begin(&[])?;
    let works = client.execute(set).is_ok() && client.execute(undo).is_ok();
    let release = Some(RELEASE).filter(|release| works && client.execute(release).is_ok());
    client.end(false).map(|()| works.then_some(Savepoint { set, undo, release }))
}

/// A function that tells apart texts that a collation may call equal, if the database turns out to have one.
fn try_exact_text(client: &Client) -> Option<&'static str> {
    ["HEX({})", "MD5({})"]
        .into_iter()
        .find(|function| client.value(&format!("SELECT {}", function.replace("{}", "'a'"))).is_ok())
}

impl Standard {
    pub fn new(client: &Client, purpose: Purpose) -> Result<Self> {
        const DDL_TOO: u16 = 2;
        const UPPER_CASE: u16 = 1;
        let (Client { link, dbms, .. }, writes) = (client, purpose == Purpose::Write);
        let offers = if purpose == Purpose::Read { Offers::none(dbms) } else { Offers::list(client)? };
        let limit = |info, usual| Some(usize::from(link.number(info))).filter(|&limit| limit > 0).unwrap_or(usual);
        let traits = Traits {
            engine: ENGINE,
            parallel_loads: dbms.parallel_loads,
            transactional_ddl: link.number(Info::Transactions) == DDL_TOO,
            // Not every database can add one later.
            primary_key_at_creation: true,
            case_blind_columns: dbms.is_sql_server(),
            max_name_bytes: limit(Info::MaxColumnName, 128),
            max_columns: limit(Info::MaxColumns, 1600),
            decimal_digits: offers.decimal_digits(),
            lacks_nanoseconds: true,
            short_length: dbms.short_length,
            upper_case: link.number(Info::IdentifierCase) == UPPER_CASE,
            aliases_targets: false,
            ..Traits::USUAL
        };
        let savepoint = match dbms.savepoint {
            None if writes && client.has_transactions() => try_savepoints(client)?,
            known => known,
        };
        let exact_text = dbms.exact_text.or_else(|| writes.then(|| try_exact_text(client))?).unwrap_or("{}");
        let qualifies = link.number(Info::SchemaUsage) != 0 || link.number(Info::CatalogUsage) != 0;
        Ok(Self {
            dbms,
            traits,
            quote: link.text(Info::IdentifierQuote).trim().into(),
            qualifies,
            offers,
            savepoint,
            exact_text,
        })
    }
}

fn is_key(table: &Table, column: &Column) -> bool {
    let indexed = table.indexes.iter().flat_map(|index| &index.columns).map(|(name, _)| name);
    let referring = table.foreign_keys.iter().flat_map(|key| &key.columns);
    table.primary_key.iter().chain(indexed).chain(referring).any(|name| *name == column.name)
}

impl Dialect for Standard {
    fn traits(&self) -> Traits {
        self.traits
    }

    fn quote(&self, name: &str) -> String {
        // Where the driver names no quote, the standard's fails loudly or works.
        let quote = if self.quote.is_empty() { "\"" } else { &self.quote };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn table(&self, name: &TableName) -> String {
        let schema = name.schema.iter().filter(|schema| self.qualifies && !schema.is_empty());
        schema.chain([&name.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    fn notation(&self) -> Notation {
        Notation::BARE
    }

    fn literal(&self, text: &str) -> String {
        // The databases that quote names with backticks all take a backslash for an escape.
        let text = if self.lexicon().backslash_escapes { text.replace('\\', "\\\\") } else { text.into() };
        format!("{}'{}'", if self.dbms.is_sql_server() { "N" } else { "" }, text.replace('\'', "''"))
    }

    fn lexicon(&self) -> Lexicon {
        Lexicon { bracket_names: self.dbms.is_sql_server(), backslash_escapes: self.quote == "`", ..Lexicon::default() }
    }

    fn constant(&self, column: &Column, text: &str) -> String {
        match column.ty {
            Type::Boolean if column.type_name().to_lowercase().starts_with("bool") => text.into(),
            Type::Boolean => u8::from(text == "true").to_string(),
            Type::Instant(_) if has_zone(&column.type_name()) && !self.dbms.works_in_utc => {
                self.literal(&format!("{text}+00:00"))
            }
            _ if column.ty.is_number() => text.into(),
            _ => self.literal(text),
        }
    }

    /// The driver's catalog functions answer instead.
    fn catalog_query(&self, _: Question, _: &str, _: &str) -> String {
        String::new()
    }

    fn declare(&self, table: &Table) -> Vec<Column> {
        table.columns.iter().map(|column| self.offers.declare(column, is_key(table, column))).collect()
    }

    fn column_options(&self, column: &Column, table: &Table) -> String {
        if column.ty == Type::Text && is_key(table, column) { self.dbms.key_collation } else { "" }.into()
    }

    fn can_count(&self, _: &Column, _: &Table) -> bool {
        false
    }

    fn now(&self, column: &Column) -> Option<String> {
        matches!(column.ty, Type::Timestamp(_)).then(|| "CURRENT_TIMESTAMP".into())
    }

    fn create_table(&self, name: &TableName, definitions: &str, _: &Table, _: bool) -> String {
        format!("CREATE TABLE {} ({definitions})", self.table(name))
    }

    fn rename(&self, renames: &[(TableName, TableName)]) -> Vec<String> {
        let rename = |(from, to): &(TableName, TableName)| (self.dbms.rename)(self, from, to);
        renames.iter().map(rename).collect()
    }

    fn begin(&self, _: &Transaction) -> Vec<String> {
        Vec::new()
    }

    fn savepoint(&self) -> Option<Savepoint> {
        self.savepoint
    }

    fn limited(&self, select: &str, rows: u64) -> String {
        match self.dbms.row_limit {
            Some(RowLimit::Top) => select.replacen("SELECT", &format!("SELECT TOP {rows}"), 1),
            Some(RowLimit::FetchFirst) => format!("{select} FETCH FIRST {rows} ROWS ONLY"),
            None => select.into(),
        }
    }

    fn differs(&self, column: &Column, left: &str, right: &str) -> String {
        let exact = |side: &str| match column.ty {
            Type::Text | Type::Json => self.exact_text.replace("{}", side),
            _ => side.into(),
        };
        differs_or_one_is_null(left, right, &format!("{} <> {}", exact(left), exact(right)))
    }

    /// The catalog functions do not tell a collation.
    fn compares_loosely(&self, column: &Column) -> bool {
        column.ty == Type::Text && self.exact_text != "{}"
    }

    fn update_from(&self, update: &Update) -> String {
        let Update { target, source, matched, condition, values } = update;
        // A literal in a subquery would lose its freedom to take the column's type.
        let assignment = |(column, value): &(String, String)| match value.contains("s.") {
            true => format!("{column} = (SELECT {value} FROM {source} s WHERE {matched})"),
            false => format!("{column} = {value}"),
        };
        let assignments = values.iter().map(assignment).collect::<Vec<_>>().join(", ");
        format!(
            "UPDATE {target} SET {assignments} WHERE EXISTS (SELECT 1 FROM {source} s WHERE {matched} AND {condition})"
        )
    }

    fn add_column(&self, table: &TableName, definition: &str) -> String {
        format!("ALTER TABLE {} ADD {definition}", self.table(table))
    }

    fn joins_need_indexes(&self) -> bool {
        true
    }
}
