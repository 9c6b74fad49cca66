//! Answers the catalog's questions with the driver's catalog functions.

use rowlift_core::{Column, Result};

use super::api::{Description, Info, Listing};
use super::client::Client;
use super::types;
use crate::catalog::{Question, cells, parse_default};
use crate::session::TextRow;

pub struct Catalog<'c> {
    client: &'c Client,
    schema: &'c str,
    /// Where a database has no schemas, its catalogs take their place.
    has_schemas: bool,
}

fn row<const N: usize>(cells: [&str; N]) -> TextRow {
    cells.map(|cell| Some(cell.into())).into()
}

fn truth(is_true: bool) -> &'static str {
    if is_true { "1" } else { "0" }
}

/// Where a table with no stated schema is, if no query tells. With empty text that is left to the database.
pub fn usual_schema(client: &Client) -> String {
    if client.link.number(Info::SchemaUsage) == 0 {
        let has_catalogs = client.link.number(Info::CatalogUsage) != 0;
        return if has_catalogs { client.link.text(Info::DatabaseName) } else { String::new() };
    }
    let asked = ["SELECT current_schema()", "SELECT CURRENT_SCHEMA", "VALUES CURRENT_SCHEMA"];
    let answer = asked.iter().find_map(|sql| client.value(sql).ok().flatten());
    answer.unwrap_or_else(|| client.link.text(Info::UserName))
}

impl<'c> Catalog<'c> {
    pub fn new(client: &'c Client, schema: &'c str) -> Self {
        Self { client, schema, has_schemas: client.link.number(Info::SchemaUsage) != 0 }
    }

    /// A pattern that only this name fits, where the driver has an escape.
    fn pattern(&self, name: &str) -> String {
        let escape = self.client.link.text(Info::PatternEscape);
        let is_special = |c: char| !escape.is_empty() && (c == '_' || c == '%' || escape.contains(c));
        name.chars().map(|c| if is_special(c) { format!("{escape}{c}") } else { c.into() }).collect()
    }

    /// Each row begins with a catalog, a schema and a table.
    fn list<const N: usize>(&self, listing: Listing, table: Option<&str>) -> Result<Vec<[String; N]>> {
        let takes_patterns = matches!(listing, Listing::Tables | Listing::Columns);
        let spelled = |name: &str| if takes_patterns { self.pattern(name) } else { name.into() };
        let (pattern, named) = (table.map(spelled), Some(self.schema).filter(|schema| !schema.is_empty()));
        let schema = named.filter(|_| self.has_schemas).map(spelled);
        let names = [named.filter(|_| !self.has_schemas), schema.as_deref(), pattern.as_deref()];
        let mut rows: Vec<[String; N]> = match self.client.list(listing, names) {
            // These say that the driver lacks the function.
            Err(error) if !takes_patterns && ["IM001", "HYC00"].iter().any(|state| error.message().contains(state)) => {
                Vec::new()
            }
            rows => rows?.into_iter().map(cells).collect(),
        };
        if takes_patterns {
            rows.retain(|row| table.is_none_or(|table| row[2] == table) && (schema.is_none() || row[1] == self.schema));
        }
        Ok(rows)
    }

    pub fn columns(&self, tables: &[String]) -> Result<Vec<(String, Column)>> {
        let mut all = Vec::new();
        for table in tables {
            for [_, _, _, name, sql_type, type_name, size, _, scale, _, nullable, _, default] in
                self.list(Listing::Columns, Some(table))?
            {
                let is_counted = type_name.ends_with(" identity");
                let is_unsigned = type_name == "tinyint" && self.client.dbms.is_sql_server();
                let (sql_type, size) =
                    (sql_type.parse().unwrap_or(0), size.parse::<i32>().map_or(0, |size| size.max(0) as u64));
                let found = Description { name, sql_type, type_name, size, scale: scale.parse().ok(), is_unsigned };
                let mut column = types::column(&found, self.client.dbms);
                (column.nullable, column.default) = (nullable != "0", parse_default(&default));
                column.next_id = is_counted.then_some(1);
                all.push((table.clone(), column));
            }
        }
        Ok(all)
    }

    pub fn ask(&self, question: Question, tables: &[String]) -> Result<Vec<TextRow>> {
        let each = |answer: &dyn Fn(&str) -> Result<Vec<TextRow>>| {
            tables.iter().map(|table| answer(table)).collect::<Result<Vec<_>>>().map(|answers| answers.concat())
        };
        match question {
            Question::Relations => self.relations(),
            Question::TakenNames => self.taken_names(),
            Question::Indexes => each(&|table| self.indexes(table)),
            Question::ForeignKeys => each(&|table| self.foreign_keys(Listing::ForeignKeys, table)),
            Question::References => each(&|table| self.foreign_keys(Listing::References, table)),
            Question::Extras => Ok(Vec::new()),
        }
    }

    fn relations(&self) -> Result<Vec<TextRow>> {
        let table = if self.client.has_transactions() { "table" } else { "untransacted" };
        let relation = |[_, _, name, kind]: [String; 4]| match kind.to_uppercase().as_str() {
            "TABLE" | "BASE TABLE" => Some(row([&name, table])),
            kind if kind.contains("INDEX") || kind.contains("SEQUENCE") => None,
            _ => Some(row([&name, "view"])),
        };
        Ok(self.list(Listing::Tables, None)?.into_iter().filter_map(relation).collect())
    }

    fn taken_names(&self) -> Result<Vec<TextRow>> {
        let mut names = Vec::new();
        for [table, kind] in self.relations()?.into_iter().map(cells) {
            let indexes = if kind == "view" { Vec::new() } else { self.list::<6>(Listing::Indexes, Some(&table))? };
            names.extend(indexes.into_iter().map(|[.., name]| name).chain([table]).map(|name| vec![Some(name)]));
        }
        Ok(names)
    }

    fn indexes(&self, table: &str) -> Result<Vec<TextRow>> {
        const STATISTIC: &str = "0";
        let mut key = self.list::<5>(Listing::PrimaryKey, Some(table))?;
        key.sort_by_key(|[.., position]| position.parse::<u32>().ok());
        let key: Vec<String> = key.into_iter().map(|[.., column, _]| column).collect();
        let mut rows: Vec<_> = key.iter().map(|column| row([table, "", "1", "1", column, "0", "1"])).collect();
        let columns = self.list::<4>(Listing::Columns, Some(table))?;
        let mut parts = self.list::<13>(Listing::Indexes, Some(table))?;
        parts.retain(|part| part[6] != STATISTIC);
        parts.sort_by_key(|part| (part[5].clone(), part[7].parse::<u32>().ok()));
        // The primary key is listed again, as its index.
        let is_key = |index: &[[String; 13]]| index[0][3] == "0" && index.iter().map(|part| &part[8]).eq(&key);
        for part in parts.chunk_by(|a, b| a[5] == b[5]).filter(|index| !is_key(index)).flatten() {
            let [_, _, _, repeats, _, name, _, _, column, order, _, _, filter] = part;
            let is_plain = filter.is_empty() && columns.iter().any(|[.., name]| name == column);
            rows.push(row([table, name, "0", truth(repeats == "0"), column, truth(order == "D"), truth(is_plain)]));
        }
        Ok(rows)
    }

    fn foreign_keys(&self, listing: Listing, table: &str) -> Result<Vec<TextRow>> {
        const ACTIONS: [&str; 5] = ["CASCADE", "RESTRICT", "SET NULL", "NO ACTION", "SET DEFAULT"];
        let action =
            |code: &str| code.parse().ok().and_then(|code: usize| ACTIONS.get(code).copied()).unwrap_or("NO ACTION");
        let mut parts = self.list::<12>(listing, Some(table))?;
        parts.sort_by_key(|part| (part[4..7].to_vec(), part[11].clone(), part[2].clone(), part[8].parse::<u32>().ok()));
        let schema = |names: &[String]| match &names[usize::from(self.has_schemas)] {
            name if name.is_empty() || self.schema.is_empty() => self.schema.to_string(),
            name => name.clone(),
        };
        let answer = |part: &[String; 12]| {
            let [_, _, parent, parent_column, _, _, child, column, _, on_update, on_delete, name] = part;
            let name = if name.is_empty() { parent } else { name };
            let (own, parents) = (schema(&part[4..]), schema(part));
            row([&own, child, name, column, &parents, parent, parent_column, action(on_delete), action(on_update)])
        };
        Ok(parts.iter().map(answer).collect())
    }
}
