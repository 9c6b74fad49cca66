//! What happens to the rows between reading and writing.

use std::sync::Arc;

use rowlift_core::{Error, ReadOptions, Result, Source};
use rowlift_transform::{Field, Input, Shape, Sql, SqlOptions, with_fields};

use crate::sources::Sources;
use crate::{Endpoint, Flow, Reading, Scripts};

/// The steps come in the order of these fields.
#[derive(Clone, Debug, Default)]
pub struct Transformation {
    pub sql: Option<String>,
    /// More tables for the SQL, each with its name.
    pub with: Vec<(String, Endpoint)>,
    pub condition: Option<String>,
    /// Names, or a list of expressions.
    pub select: Vec<String>,
    pub drop: Vec<String>,
    pub rename: Vec<(String, String)>,
    pub scripts: Scripts,
    /// What `rowlift write` takes from each document.
    pub fields: Vec<Field>,
}

impl Flow {
    pub(crate) fn sql_options(&self) -> SqlOptions {
        let reading = self.reading.clone();
        // What the engine counts is about half of what it takes, and the target needs its share.
        let (jobs, memory, set_aside) = (self.jobs, self.memory / 3, self.rejects.is_some());
        SqlOptions {
            jobs,
            memory,
            set_aside,
            is_partial: self.tracking.cursor.is_some()
                || (self.tracking.skips_loaded && self.tracking.follow.is_some()),
            stated: Arc::new(move |table| reading.stated_columns(table)),
        }
    }
}

impl Transformation {
    /// Whether the result may have fewer rows than the source, so that a limit on it is none on the source.
    pub(crate) fn may_filter(&self) -> bool {
        self.sql.is_some() || self.condition.is_some() || !self.select.is_empty() || !self.scripts.is_empty()
    }

    /// Whether each row of the result seems to come from one row of the source alone.
    pub(crate) fn is_row_wise(&self) -> bool {
        self.sql
            .as_ref()
            .is_none_or(|text| Sql::new(text, &SqlOptions::plain(1, 0)).is_ok_and(|sql| sql.looks_row_wise()))
    }

    /// Whether it does more than choose and rename these columns.
    pub(crate) fn computes(&self, columns: &[String]) -> bool {
        self.sql.is_some() || self.condition.is_some() || self.chosen_names(columns).is_none()
    }

    /// The names in `--select`, unless it has expressions.
    fn chosen_names(&self, columns: &[String]) -> Option<Vec<String>> {
        let names = self.select.iter().flat_map(|list| list.split(',')).map(|name| name.trim().to_string());
        let is_name =
            |name: &String| columns.contains(name) || name.chars().all(|c| c.is_alphanumeric() || "_*".contains(c));
        names.map(|name| Some(name).filter(is_name)).collect()
    }

    pub(crate) fn check_inputs(&self, many: bool) -> Result<()> {
        if !self.with.is_empty() && (self.sql.is_none() || many) {
            return Err(
                Error::new("--with adds a table to the --sql of one source").fix("add --sql, and name one source")
            );
        }
        Ok(())
    }

    pub(crate) fn calls_model(&self) -> bool {
        self.sql.iter().chain(&self.condition).chain(&self.select).any(|sql| rowlift_transform::calls_model(sql))
    }

    /// Each step that is set, in a spelling that stays the same in later versions.
    pub(crate) fn stated(&self) -> Vec<String> {
        let with = self.with.iter().map(|(name, endpoint)| format!("with {name}={}", endpoint.identity()));
        let renamed = self.rename.iter().map(|(old, new)| format!("rename {old}={new}"));
        let texts = [
            ("sql", self.sql.as_slice()),
            ("where", self.condition.as_slice()),
            ("select", &self.select),
            ("drop", &self.drop),
        ];
        texts
            .iter()
            .flat_map(|(flag, texts)| texts.iter().map(move |text| format!("{flag} {text}")))
            .chain(with)
            .chain(renamed)
            .chain(self.scripts.stated())
            .collect()
    }

    pub(crate) fn apply(&self, sources: &mut Sources, flow: &Flow, read: &ReadOptions) -> Result<()> {
        self.check_inputs(sources.many)?;
        let options = flow.sql_options();
        let transform = |source| self.scripts.apply(self.apply_to(source, &options, &flow.reading, read)?, flow, read);
        sources.all = std::mem::take(&mut sources.all).into_iter().map(transform).collect::<Result<_>>()?;
        Ok(())
    }

    /// Refuses SQL whose values change while the rows do not.
    pub(crate) fn check_steady(&self, columns: &[String]) -> Result<()> {
        let options = SqlOptions::plain(1, 0);
        let first = self.sql.as_ref().map(|text| Sql::new(text, &options)).transpose()?;
        first.iter().chain(&self.shorthands(columns, &options)?.0).try_for_each(Sql::check_steady)
    }

    /// The steps after `--sql`, for rows with these columns.
    pub(crate) fn shorthands(&self, columns: &[String], options: &SqlOptions) -> Result<(Option<Sql>, Shape)> {
        // A later step sees the types that the first has made.
        let later = SqlOptions { stated: Arc::new(|table| vec![None; table.columns.len()]), ..options.clone() };
        let options = if self.sql.is_some() { &later } else { options };
        let names = self.chosen_names(columns);
        let list = names.is_none().then(|| self.select.join(", "));
        let sql = Sql::of_shorthands(list.as_deref(), self.condition.as_deref(), options)?;
        let select = names.unwrap_or_default();
        Ok((sql, Shape { select, drop: self.drop.clone(), rename: self.rename.clone() }))
    }

    fn apply_to(
        &self,
        mut source: Box<dyn Source>,
        options: &SqlOptions,
        reading: &Reading,
        read: &ReadOptions,
    ) -> Result<Box<dyn Source>> {
        if let Some(text) = &self.sql {
            let sql = Sql::new(text, options)?;
            let open = |(name, endpoint): &(String, Endpoint)| {
                Ok(Input { name: name.clone(), source: reading.open_other(endpoint, read)? })
            };
            source = sql.over(source, self.with.iter().map(open).collect::<Result<_>>()?)?;
        }
        let (sql, shape) = self.shorthands(&source.table().column_names(), options)?;
        if let Some(sql) = sql {
            source = sql.over(source, Vec::new())?;
        }
        source = shape.over(source)?;
        Ok(if self.fields.is_empty() { source } else { with_fields(source, self.fields.clone()) })
    }
}
