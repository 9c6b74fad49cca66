//! What the commands say, as text.

use std::io::Write;

use indicatif::HumanCount;
use rowlift_core::{Changes, Error};
use rowlift_files::{draw_table, printable};
use rowlift_flow::{Inspection, Summary};

/// Writes to standard error. If nobody reads that, there is nobody to tell.
pub fn tell(text: &str) {
    std::io::stderr().write_all(text.as_bytes()).ok();
}

/// Names and values come from data, which must not be able to steer the terminal.
pub fn line(text: &str) -> String {
    printable(text) + "\n"
}

pub fn error(error: &Error) -> String {
    line(&format!("error: {error}"))
        + &error.excerpt().into_iter().flatten().map(|shown| line(&format!("  {shown}"))).collect::<String>()
        + &error.suggested_fix().map(|fix| line(&format!("  fix: {fix}"))).unwrap_or_default()
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default() + "\n"
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    draw_table(&header.map(String::from), &rows.map(|row| row.map(Some).into()).collect::<Vec<_>>())
}

pub fn changes(Changes { inserted, updated, deleted, unchanged }: Changes) -> String {
    let [inserted, updated, deleted, unchanged] = [inserted, updated, deleted, unchanged].map(HumanCount);
    format!("{inserted} inserted, {updated} updated, {deleted} deleted, {unchanged} unchanged")
}

pub fn written(summary: &Summary, connection: &str) -> String {
    let left_out: String = summary.left_out.iter().map(|what| line(&format!("Left out: {what}"))).collect();
    let Changes { inserted, updated, deleted, .. } = summary.changes;
    let documents =
        if summary.tables.is_empty() { String::new() } else { format!(" for {}", counted(summary.read, "document")) };
    let changed = counted(inserted + updated + deleted, "row");
    left_out + &line(&format!("Changed {changed} in {connection}{documents} in {:.2} s.", summary.seconds))
}

pub fn summary(summary: &Summary) -> String {
    let mut text = String::new();
    let target = match &summary.tables[..] {
        [only] => only.target.clone(),
        many => {
            text += &table(["table", "rows"], many.iter().map(|each| [each.target.clone(), each.rows.to_string()]));
            counted(many.len() as u64, "table")
        }
    };
    text.extend(summary.left_out.iter().map(|what| line(&format!("Left out: {what}"))));
    let Changes { inserted, deleted, .. } = summary.changes;
    let mut sentence = match (summary.is_keyed, summary.dry_run) {
        (false, false) => format!("Copied {} to {target}", counted(inserted, "row")),
        (false, true) => format!("Would copy {} to {target}", counted(inserted, "row")),
        (true, false) => format!("{target}: {}", changes(summary.changes)),
        (true, true) => format!("{target} would have {}", changes(summary.changes)),
    };
    if !summary.dry_run {
        sentence += &format!(" in {:.2} s", summary.seconds);
    }
    if !summary.dry_run && summary.read >= 10_000 {
        sentence += &format!(" ({} rows/s)", HumanCount((summary.read as f64 / summary.seconds) as u64));
    }
    for (count, verb, noun) in [
        (summary.resumed, "resumed after", "row"),
        (if summary.is_keyed { 0 } else { deleted }, "replaced", "old row"),
        (summary.rejected, "rejected", "row"),
        (summary.repeated_headers, "skipped", "repeated header"),
        (summary.empty_rows, "skipped", "empty row"),
    ] {
        sentence.extend((count > 0).then(|| format!("; {verb} {}", counted(count, noun))));
    }
    text + &line(&(sentence + if summary.dry_run { ". Nothing was written." } else { "." }))
}

pub fn plan(summary: &Summary) -> String {
    let describe = |each: &rowlift_flow::TableSummary| {
        let columns = each
            .columns
            .iter()
            .map(|column| [&column.source, &column.source_type, &column.name, &column.ty].map(String::clone));
        let heading = format!("{} -> {} ({})", each.source, each.target, if each.created { "new" } else { "existing" });
        line(&heading) + &table(["column", "type", "becomes", "type"], columns) + "\n"
    };
    summary.tables.iter().map(describe).collect()
}

pub fn inspection(inspection: &Inspection) -> String {
    match inspection {
        Inspection::Tables { tables } => table(
            ["name", "kind", "columns"],
            tables.iter().map(|each| [each.name.clone(), each.kind.into(), each.columns.to_string()]),
        ),
        Inspection::Table { name, details, columns, rows } => {
            let details: String = details.iter().map(|(label, value)| line(&format!("  {label}: {value}"))).collect();
            let described = columns.iter().map(|column| {
                let notes =
                    [column.declared.as_deref(), (!column.nullable).then_some("not null"), column.key.then_some("key")];
                [column.name.clone(), column.ty.clone(), notes.into_iter().flatten().collect::<Vec<_>>().join(", ")]
            });
            let declared = if columns.iter().any(|column| column.declared.is_some()) { "declared" } else { "" };
            let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
            format!(
                "{}{details}\n{}\n{}",
                line(name),
                table(["column", "type", declared], described),
                draw_table(&names, rows)
            )
        }
    }
}
