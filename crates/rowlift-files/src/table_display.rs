//! Aligned columns for people to read.

use std::io::Write;

use rowlift_core::values::number::Number;
use rowlift_core::{Batch, Column, Result};
use unicode_width::UnicodeWidthStr;

use crate::write::encoder::{Encoder, Output};

type Row = Vec<Option<String>>;

/// A whole small table.
pub fn draw_table(header: &[String], rows: &[Row]) -> String {
    let mut text = String::new();
    let layout = Layout::fitting(header, rows, &mut text);
    rows.iter().for_each(|row| layout.draw(row, &mut text));
    text
}

/// Each column's width, and whether it is aligned to the right.
struct Layout(Vec<(usize, bool)>);

/// Spells out control characters, since data must not be able to move the cursor or recolour the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().collect() } else { c.to_string() }).collect()
}

fn shown(cell: Option<&str>) -> String {
    cell.map_or("NULL".into(), printable)
}

impl Layout {
    /// Longer cells push the rest of their own line to the right. Nothing is cut.
    const MAX_WIDTH: usize = 60;

    /// Measures the rows and draws the header.
    fn fitting(header: &[String], rows: &[Row], out: &mut String) -> Layout {
        let column = |(position, name): (usize, &String)| {
            let cells = rows.iter().map(|row| row[position].as_deref());
            let widest = cells.clone().map(|cell| shown(cell).width()).max().unwrap_or(0).min(Self::MAX_WIDTH);
            let mut values = cells.flatten().peekable();
            let numeric = values.peek().is_some() && values.all(|cell| Number::scan(cell.as_bytes()).is_some());
            (widest.max(shown(Some(name)).width()), numeric)
        };
        let layout = Layout(header.iter().enumerate().map(column).collect());
        layout.draw(&header.iter().cloned().map(Some).collect(), out);
        layout.draw(&layout.0.iter().map(|&(width, _)| Some("-".repeat(width))).collect(), out);
        layout
    }

    fn draw(&self, row: &Row, out: &mut String) {
        for (position, (cell, &(width, to_the_right))) in row.iter().zip(&self.0).enumerate() {
            let text = shown(cell.as_deref());
            let padding = " ".repeat(width.saturating_sub(text.width()));
            out.push_str(if position > 0 { "  " } else { "" });
            out.extend(if to_the_right { [padding, text] } else { [text, padding] });
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
}

pub struct TableEncoder {
    columns: Vec<Column>,
}

pub struct TableFile {
    writer: Box<dyn Write + Send>,
    /// Taken from the first rows.
    layout: Option<Layout>,
}

impl TableEncoder {
    pub fn new(columns: &[Column]) -> Self {
        Self { columns: columns.to_vec() }
    }
}

impl Encoder for TableEncoder {
    type Piece = Vec<Row>;
    type File = TableFile;

    const GROUP_ROWS: Option<usize> = Some(1000);

    fn encode(&self, batches: &[Batch]) -> Result<Vec<Row>> {
        Ok(batches.iter().flat_map(|batch| batch.to_text(&self.columns)).collect())
    }

    fn size(&self, piece: &Vec<Row>) -> usize {
        piece.iter().flatten().map(|cell| cell.as_ref().map_or(0, String::len) + Layout::MAX_WIDTH).sum()
    }

    fn overhead(&self) -> usize {
        self.columns.iter().map(|column| 2 * (column.name.len() + Layout::MAX_WIDTH)).sum()
    }

    fn start(&self, output: Output) -> Result<TableFile> {
        Ok(TableFile { writer: output.writer, layout: None })
    }

    fn append(&self, file: &mut TableFile, rows: Vec<Row>) -> Result<()> {
        let header: Vec<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let mut text = String::new();
        let layout = file.layout.get_or_insert_with(|| Layout::fitting(&header, &rows, &mut text));
        rows.iter().for_each(|row| layout.draw(row, &mut text));
        Ok(file.writer.write_all(text.as_bytes())?)
    }

    fn finish(&self, mut file: TableFile) -> Result<()> {
        self.append(&mut file, Vec::new())?;
        Ok(file.writer.flush()?)
    }
}
