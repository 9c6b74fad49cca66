//! A followed flow that keeps state: its transformation, as the recipe of a log of the result's changes.

use std::path::Path;

use rowlift_core::change_log::ChangeLog;
use rowlift_core::{Delivery, Mode, Result, Source, Table};
use rowlift_files::FileKind;
use rowlift_transform::{Kept, Recipe, Settings, Shape, Sql};

use crate::keys::columns_of;
use crate::{Endpoint, Flow};

struct Steps {
    flow: Flow,
    settings: Settings,
}

/// The log of what a flow's transformation makes of `inner`'s tables: the source and then those of `--with`, or
/// several sources. The state is in `folder`, and comes described in words.
pub fn keep(inner: Box<dyn ChangeLog>, flow: &Flow, folder: &Path) -> Result<(Box<dyn ChangeLog>, Vec<String>)> {
    let (transformation, options) = (&flow.transformation, flow.sql_options());
    let delivery = match &flow.target {
        Endpoint::Database { .. } => Delivery::Typed,
        Endpoint::Files(location) => FileKind::of_path(&location.path, flow.target_files.kind)
            .map_or(Delivery::Json, |kind| kind.format.delivery()),
    };
    let settings = Settings {
        sql: transformation.sql.as_ref().map(|text| Sql::new(text, &options)).transpose()?,
        options,
        with: transformation.with.iter().map(|(name, _)| name.clone()).collect(),
        scripted: transformation.scripts.delivery(flow),
        delivery,
        engine: flow.target.connection().map(|connection| connection.engine),
        key: flow.keys.key.clone(),
        // A plug-in would be started for every transaction.
        keeps_versions: (flow.mode == Mode::History
            || (flow.mode == Mode::Append && flow.target.connection().is_none()))
            && transformation.scripts.plug_in.is_none(),
        memory: flow.memory,
        stated: [flow.reading.stated(), transformation.stated()].concat().join("\n"),
    };
    let kept = Kept::new(inner, Box::new(Steps { flow: flow.clone(), settings }), folder)?;
    let explanation = kept.explain();
    Ok((Box::new(kept), explanation))
}

impl Recipe for Steps {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn shorthands(&self, columns: &[String]) -> Result<(Option<Sql>, Shape)> {
        self.flow.transformation.shorthands(columns, &self.settings.options)
    }

    fn scripts(&self, source: Box<dyn Source>) -> Result<Box<dyn Source>> {
        self.flow.transformation.scripts.apply(source, &self.flow, &self.flow.read_options())
    }

    fn key(&self, result: &Table) -> Result<Vec<String>> {
        columns_of(result, "--key", &self.flow.keys.key)
    }
}
