use std::io::Write;

use rowlift_core::values::number::Number;
use rowlift_core::values::time::{Notation, SECONDS_PER_DAY};
use rowlift_core::values::{Speller, Values};
use rowlift_core::{Batch, Column, Error, Result, Type};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use crate::write::encoder::{Encoder, Output};

/// Writes one sheet. A value that Excel's numbers cannot hold exactly becomes a text cell, and text is never a formula.
pub struct XlsxEncoder {
    columns: Vec<Column>,
    sheet: Option<String>,
    date: Format,
    moment: Format,
    fine_moment: Format,
}

pub struct XlsxFile {
    workbook: Workbook,
    writer: Box<dyn Write + Send>,
    rows: u32,
}

fn failed(error: XlsxError) -> Error {
    match error {
        XlsxError::IoError(cause) => cause.into(),
        XlsxError::RowColumnLimitError => Error::new("a sheet holds at most 1,048,576 rows and 16,384 columns")
            .fix("write CSV or Parquet, or take fewer rows with --limit"),
        XlsxError::MaxStringLengthExceeded => {
            Error::new("a cell holds at most 32,767 characters").fix("write CSV or Parquet")
        }
        other => Error::new(other.to_string()),
    }
}

/// Excel's number for a day since 1970. Before March 1900 its calendar is wrong.
fn serial(days: i64) -> Option<f64> {
    const DAYS_TO_1970: i64 = 25_569;
    Some(days + DAYS_TO_1970).filter(|serial| (61..2_958_466).contains(serial)).map(|serial| serial as f64)
}

impl XlsxEncoder {
    pub fn new(columns: &[Column], sheet: Option<String>) -> Self {
        let format = |pattern| Format::new().set_num_format(pattern);
        let (date, moment, fine_moment) =
            (format("yyyy-mm-dd"), format("yyyy-mm-dd hh:mm:ss"), format("yyyy-mm-dd hh:mm:ss.000"));
        Self { columns: columns.to_vec(), sheet, date, moment, fine_moment }
    }

    fn write_cell(
        &self,
        sheet: &mut Worksheet,
        (row, column): (u32, u16),
        speller: &Speller,
        index: usize,
    ) -> Result<(), XlsxError> {
        const MICROS_PER_DAY: i64 = SECONDS_PER_DAY * 1_000_000;
        let Some(text) = speller.to_text(index) else { return Ok(()) };
        let ty = &self.columns[column as usize].ty;
        let dated = match speller.cells.values {
            Values::Boolean(values) => return sheet.write_boolean(row, column, values.value(index)).map(drop),
            Values::Int32(days) => serial(days[index].into()).map(|serial| (serial, &self.date)),
            Values::Int64(micros) if matches!(ty, Type::Timestamp(..=6)) && micros[index] % 1000 == 0 => {
                let (days, rest) = (micros[index].div_euclid(MICROS_PER_DAY), micros[index].rem_euclid(MICROS_PER_DAY));
                let format = if rest % 1_000_000 == 0 { &self.moment } else { &self.fine_moment };
                serial(days).map(|serial| (serial + rest as f64 / MICROS_PER_DAY as f64, format))
            }
            _ => None,
        };
        let is_short = |number: Number| {
            number.significant().1 <= 15 && number.whole_digits() <= 15 && number.written_scale() < 300
        };
        let is_number = ty.is_number()
            && Number::scan(text.as_bytes()).is_some_and(|number| *ty == Type::Float64 || is_short(number));
        match (dated, text.parse::<f64>()) {
            (Some((serial, format)), _) => sheet.write_number_with_format(row, column, serial, format),
            (None, Ok(number)) if is_number => sheet.write_number(row, column, number),

            _ if text.is_empty() => sheet.write_formula(row, column, super::EMPTY_TEXT),
            _ => sheet.write_string(row, column, text),
        }
        .map(drop)
    }
}

impl Encoder for XlsxEncoder {
    type Piece = Vec<Batch>;
    type File = XlsxFile;

    fn encode(&self, batches: &[Batch]) -> Result<Vec<Batch>> {
        Ok(batches.to_vec())
    }

    fn size(&self, piece: &Vec<Batch>) -> usize {
        piece.iter().map(|batch| batch.bytes() + batch.rows * batch.columns.len() * 8).sum()
    }

    fn overhead(&self) -> usize {
        8192 + self.columns.iter().map(|column| column.name.len()).sum::<usize>()
    }

    fn start(&self, output: Output) -> Result<XlsxFile> {
        let mut workbook = Workbook::new();
        let mut write_header = || -> Result<(), XlsxError> {
            let sheet = workbook.add_worksheet_with_constant_memory()?;
            self.sheet.as_ref().map(|name| sheet.set_name(name)).transpose()?;
            sheet.set_formula_result_default("").set_freeze_panes(1, 0)?;
            for (position, column) in (0..).zip(&self.columns) {
                let width = if column.ty.has_date() { 20 } else { 10 };
                sheet.set_column_width(position, column.name.len().clamp(width, 40) as f64 + 1.0)?;
                sheet.write_string_with_format(0, position, &column.name, &Format::new().set_bold())?;
            }
            Ok(())
        };
        write_header().map_err(failed)?;
        Ok(XlsxFile { workbook, writer: output.writer, rows: 1 })
    }

    fn append(&self, file: &mut XlsxFile, piece: Vec<Batch>) -> Result<()> {
        let sheet = file.workbook.worksheet_from_index(0).map_err(failed)?;
        for batch in piece {
            let spellers = batch
                .columns
                .iter()
                .zip(&self.columns)
                .map(|(array, column)| Speller::new(array, &column.ty, Notation::ISO));
            let spellers: Vec<_> = spellers.collect();
            for index in 0..batch.rows {
                for (position, speller) in (0..).zip(&spellers) {
                    self.write_cell(sheet, (file.rows, position), speller, index).map_err(|error| {
                        failed(error).at(format_args!(
                            "{}, column {}",
                            batch.places.describe(index),
                            self.columns[position as usize].name
                        ))
                    })?;
                }
                if spellers.iter().all(|speller| speller.cells.is_null(index)) {
                    sheet.write_formula(file.rows, 0, super::NULL_ROW).map_err(failed)?;
                }
                file.rows += 1;
            }
        }
        Ok(())
    }

    fn finish(&self, mut file: XlsxFile) -> Result<()> {
        let mut writer = std::io::BufWriter::with_capacity(1 << 16, file.writer);
        file.workbook.save_to_writer(&mut writer).map_err(failed)?;
        Ok(writer.flush()?)
    }
}
