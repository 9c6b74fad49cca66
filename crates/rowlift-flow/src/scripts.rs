//! The user's jq program and plug-in, in that order.

use std::ffi::OsString;
use std::sync::Arc;

use rowlift_core::{Delivery, ReadOptions, Result, Source};
use rowlift_databases::{Connection, Saved};
use rowlift_files::{FileKind, Format};
use rowlift_transform::exec::{self, PlugIn};
use rowlift_transform::jq::{self, Program, Setting};

use crate::{Endpoint, Flow};

#[derive(Clone, Debug, Default)]
pub struct Scripts {
    pub jq: Option<Arc<Program>>,
    pub plug_in: Option<PlugIn>,
}

impl Scripts {
    pub(crate) fn is_empty(&self) -> bool {
        self.jq.is_none() && self.plug_in.is_none()
    }

    pub(crate) fn stated(&self) -> impl Iterator<Item = String> {
        let jq = self.jq.iter().map(|program| format!("jq {}", program.text()));
        jq.chain(self.plug_in.iter().map(|plug_in| format!("exec {}", plug_in.command)))
    }

    /// The form in which the first of them takes its rows.
    pub(crate) fn delivery(&self, flow: &Flow) -> Option<Delivery> {
        match (&self.jq, self.needs_types()) {
            _ if self.is_empty() => None,
            (None, true) => Some(Delivery::Nested),
            (_, false) if is_for_text_file(flow) => Some(Delivery::Json),
            _ => Some(Delivery::Typed),
        }
    }

    fn needs_types(&self) -> bool {
        self.plug_in.as_ref().is_some_and(|plug_in| plug_in.format == exec::Format::Arrow)
    }

    /// A plug-in has run to its end when this returns.
    pub(crate) fn apply(
        &self,
        mut source: Box<dyn Source>,
        flow: &Flow,
        read: &ReadOptions,
    ) -> Result<Box<dyn Source>> {
        let setting = |source: &dyn Source, limit| Setting {
            read: ReadOptions { limit, ..read.clone() },
            is_for_text_file: is_for_text_file(flow) && !self.needs_types(),
            stated: flow.reading.stated_columns(&source.table()),
        };
        if let Some(program) = &self.jq {
            // The limit counts the rows that leave the last script.
            let setting = setting(&*source, flow.limit.filter(|_| self.plug_in.is_none()));
            source = jq::apply(program.clone(), source, setting)?;
        }
        if let Some(plug_in) = &self.plug_in {
            let setting = setting(&*source, flow.limit);
            source = exec::run(plug_in, &secret_variables()?, source, setting)?;
        }
        Ok(source)
    }
}

fn is_for_text_file(flow: &Flow) -> bool {
    let Endpoint::Files(location) = &flow.target else { return false };
    let is_text = |kind: FileKind| !matches!(kind.format, Format::Parquet | Format::Arrow | Format::Xlsx);
    FileKind::of_path(&location.path, flow.target_files.kind).map_or(location.is_standard_stream(), is_text)
}

/// The variables that a password may be in.
fn secret_variables() -> Result<Vec<OsString>> {
    let is_connection = |name: &OsString| name.to_string_lossy().starts_with(Connection::VARIABLE_PREFIX);
    let connections = std::env::vars_os().map(|(name, _)| name).filter(is_connection);
    let saved = Saved::read()?;
    let named = saved.connections.values().flat_map(|entry| entry.variables());
    Ok(named.chain(["PGPASSWORD", "MYSQL_PWD"]).map(OsString::from).chain(connections).collect())
}
