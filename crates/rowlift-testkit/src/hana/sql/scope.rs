//! What FROM brings into a query, and looking up its columns.

use super::expression::Expression;
use super::query::Query;
use super::{Field, Translator, no_table, system_views};
use crate::hana::catalog::{Name, Oid, Table, View, stored_names};
use crate::hana::error::{Code, Result};

/// Words that are not reserved, yet start a clause where an alias could stand.
const CLAUSE_WORDS: [&str; 2] = ["OFFSET", "PARTITION"];

#[derive(Default)]
pub struct Scope {
    pub relations: Vec<Relation>,
    /// The expressions of GROUP BY.
    pub groups: Vec<String>,
    /// Columns used outside both aggregates and `groups`.
    pub ungrouped: Vec<String>,
    pub allows_aggregates: bool,
    pub has_aggregates: bool,
    /// Whether the query uses columns of one around it.
    pub is_correlated: bool,
    /// The table, if the query takes all rows of just one.
    pub whole_table: Option<Oid>,
}

pub struct Relation {
    pub name: Name,
    /// Each column with SQLite's name for it.
    pub columns: Vec<(Field, String)>,
}

impl Relation {
    /// `prefix` is what SQLite wants before a column's name.
    pub fn of_table(table: &Table, prefix: &str) -> Relation {
        let columns = table.columns.iter().map(|column| {
            let origin = Some((table.name.clone(), column.name.clone()));
            let field = Field { nullable: column.nullable, origin, ..Field::new(&column.name, column.data_type) };
            (field, format!("{prefix}c{}", column.id))
        });
        Relation { name: table.name.clone(), columns: columns.collect() }
    }

    pub fn aliased(self, alias: Option<String>) -> Relation {
        Relation { name: alias.map_or(self.name, |object| Name { schema: String::new(), object }), ..self }
    }

    /// Whether `qualifier`, which is nothing, a table, or a schema and a table, may mean this.
    pub fn answers_to(&self, qualifier: &[String]) -> bool {
        qualifier.len() <= 2 && qualifier.iter().rev().zip([&self.name.object, &self.name.schema]).all(|(a, b)| a == b)
    }
}

impl Translator<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        self.scopes.last_mut().expect("there is a scope")
    }

    pub(super) fn within<T>(
        &mut self,
        relations: Vec<Relation>,
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.scopes.push(Scope { relations, ..Scope::default() });
        let outcome = body(self);
        self.scopes.pop();
        outcome
    }

    pub(super) fn column(&mut self, qualifier: &[String], name: &str) -> Result<Expression> {
        for scope in self.scopes.iter_mut().rev() {
            let relations = scope.relations.iter().filter(|relation| relation.answers_to(qualifier));
            let mut found = relations.flat_map(|relation| &relation.columns).filter(|(field, _)| field.label == name);
            let Some((field, sql)) = found.next() else {
                scope.is_correlated = true;
                continue;
            };
            if found.next().is_some() {
                return Code::AMBIGUOUS_COLUMN.fail(name);
            }
            if !scope.groups.contains(sql) {
                scope.ungrouped.push(name.to_owned());
            }
            return Ok(Expression::of_field(field, sql.clone()));
        }
        Code::NO_COLUMN.fail([qualifier, &[name.to_owned()]].concat().join("."))
    }

    pub(super) fn alias(&mut self) -> Result<Option<String>> {
        let is_bare = self.tokens.peek_name(0).is_some() && !CLAUSE_WORDS.iter().any(|word| self.tokens.sees(word));
        if self.tokens.take("AS") || is_bare { self.tokens.name().map(Some) } else { Ok(None) }
    }

    /// Adds the joined tables to the scope.
    pub(super) fn joined_tables(&mut self) -> Result<String> {
        let mut sql = self.table_reference()?;
        loop {
            if self.tokens.take(",") || self.tokens.take("CROSS JOIN") {
                sql = format!("{sql}, {}", self.table_reference()?);
                continue;
            }
            let side = self.tokens.take_any(&["LEFT", "RIGHT", "FULL"]);
            if side.is_some() {
                self.tokens.take("OUTER");
                self.tokens.expect("JOIN")?;
            } else if self.tokens.take_any(&["JOIN", "INNER JOIN"]).is_none() {
                return Ok(sql);
            }
            let joined = self.table_reference()?;
            self.tokens.expect("ON")?;
            sql = format!("{sql} {} JOIN {joined} ON {}", side.unwrap_or(""), self.condition()?);
            let relations = &mut self.scope().relations;
            let last = relations.len() - 1;
            let optional = match side {
                None => 0..0,
                Some("LEFT") => last..last + 1,
                Some("RIGHT") => 0..last,
                Some(_) => 0..last + 1,
            };
            for (field, _) in relations[optional].iter_mut().flat_map(|relation| &mut relation.columns) {
                field.nullable = true;
            }
        }
    }

    /// Adds one table, view or subquery to the scope.
    pub(super) fn table_reference(&mut self) -> Result<String> {
        self.aliases_made += 1;
        let alias = format!("a{}", self.aliases_made);
        let of_query = |name: Name, query: Query| {
            let columns =
                query.fields.into_iter().enumerate().map(|(index, field)| (field, format!("{alias}.c{index}")));
            (format!("({})", query.sql), Relation { name, columns: columns.collect() }, query.whole_table)
        };
        let (sql, relation, whole_table) = if self.tokens.sees("(") {
            // A derived table cannot see its neighbours.
            let scope = self.scopes.pop();
            let query = self.enclosed(Self::query);
            self.scopes.extend(scope);
            of_query(Name::default(), query?)
        } else {
            let is_bare = !self.tokens.is_at(1, ".");
            let name = self.object_name()?;
            let catalog = self.environment.catalog;
            self.uses.push(name.clone());
            if let Some((_, query)) = self.common_tables.iter().rfind(|(known, _)| is_bare && *known == name.object) {
                of_query(name, query.clone())
            } else if let Some(table) = catalog.table(&name, self.environment.connection) {
                if table.partitioning.is_some() && self.is_trigger_on(table) {
                    return Code::NOT_SUPPORTED.fail("a trigger on a partitioned table cannot read that table");
                }
                let relation = Relation::of_table(table, &format!("{alias}."));
                match self.partition_filter(table)? {
                    Some(filter) => (format!("(SELECT * FROM t{} WHERE {filter})", table.oid), relation, None),
                    None => (format!("t{}", table.oid), relation, Some(table.oid)),
                }
            } else if let Some(view) = catalog.view(&name) {
                of_query(name, self.view_query(view)?)
            } else if is_bare || name.schema == "SYS" || name.schema == "PUBLIC" {
                let query = system_views::query(&name.object, self.environment).ok_or_else(|| no_table(&name))?;
                of_query(name, query)
            } else {
                return Err(no_table(&name));
            }
        };
        let relation = relation.aliased(self.alias()?);
        let scope = self.scope();
        scope.whole_table = whole_table.filter(|_| scope.relations.is_empty());
        scope.relations.push(relation);
        Ok(format!("{sql} AS {alias}"))
    }

    fn partition_filter(&mut self, table: &Table) -> Result<Option<String>> {
        if !self.tokens.take("PARTITION") {
            return Ok(None);
        }
        let wanted = self.enclosed_list(|this| this.tokens.unsigned())?;
        let partitioning = table.partitioning.as_ref();
        let Some(partitioning) = partitioning.filter(|by| wanted.iter().all(|id| (1..=by.count).contains(id))) else {
            return Code::INVALID_ARGUMENT.fail(format_args!("{} has no such partition", table.name));
        };
        let spread = match partitioning.columns.as_slice() {
            [] => "rowid".to_owned(),
            columns => format!("hana_hash({})", stored_names(columns)),
        };
        Ok(Some(format!(
            "{spread} % {} + 1 IN ({})",
            partitioning.count,
            super::commas(wanted.iter().map(i64::to_string))
        )))
    }

    pub(super) fn view_query(&self, view: &View) -> Result<Query> {
        let query = Translator::of_source(&view.source, self.environment).and_then(|mut inner| inner.query());
        let Some(mut query) = query.ok().filter(|query| query.fields.len() >= view.columns.len()) else {
            return Code::INVALID_VIEW.fail(&view.name);
        };
        // `*` stands for the columns that there were when the view was made.
        query.fields.truncate(view.columns.len());
        for (field, (name, _)) in query.fields.iter_mut().zip(&view.columns) {
            field.label.clone_from(name);
            field.origin = Some((view.name.clone(), name.clone()));
        }
        Ok(query)
    }
}
