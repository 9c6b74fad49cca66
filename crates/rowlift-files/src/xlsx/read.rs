//! A sheet is read by rewriting it as CSV, so that titles, gaps and types follow one set of rules.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use rowlift_core::values::number::{Mark, write_float, write_integer};
use rowlift_core::values::time::{SECONDS_PER_DAY, write_civil, write_clock, write_span};
use rowlift_core::{At, Error, Result, interrupt, names};

use crate::csv::write_quoted;
use crate::read::input::Input;
use crate::{FileOptions, limits};

type Workbook = Xlsx<BufReader<File>>;

const MAX_ROWS: u32 = 1 << 20;

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(format!("the workbook cannot be read ({error})"))
        .fix("save it again as .xlsx with no password, and check that the file is whole")
}

fn open(file: File) -> Result<Workbook> {
    check_unpacked_size(&file)?;
    Xlsx::new(BufReader::new(file)).map_err(damaged)
}

/// Refuses a small file that unpacks to more than memory or disk could take.
fn check_unpacked_size(file: &File) -> Result<()> {
    let too_large = |what: &str, limit: u64| {
        Err(Error::new(format!("{what} to more than the limit of {} MB", limit >> 20)).fix("save the sheet as CSV"))
    };
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let mut total = 0u64;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        total = total.saturating_add(entry.size());
        if total > limits::WORKBOOK_BYTES {
            return too_large("the workbook unpacks", limits::WORKBOOK_BYTES);
        }
        let name = String::from_utf8_lossy(entry.name_raw()).to_lowercase();
        let is_loaded = name.ends_with(".xml") && !name.contains("worksheets/") && !name.contains("pivotcache");
        // A cell is held whole before its size is known. Ordinary sheets pack far less well than this, and are spared.
        let is_dense = entry.size() > (limits::ROW_BYTES as u64).max(entry.compressed_size().saturating_mul(30));
        if !is_loaded && is_dense && name.ends_with(".xml") && has_endless_text(&mut entry).map_err(damaged)? {
            return too_large("a cell unpacks", limits::ROW_BYTES as u64);
        }
        // The stated size may lie, so what goes into memory is counted.
        let limit = limits::WORKBOOK_TABLE_BYTES;
        if is_loaded
            && (entry.size() > limit || io::copy(&mut entry.take(limit + 1), &mut io::sink()).map_err(damaged)? > limit)
        {
            return too_large("the workbook's shared strings or styles unpack", limit);
        }
    }
    Ok(())
}

/// Whether the XML goes on for more than a row's limit with no tag.
fn has_endless_text(xml: &mut impl Read) -> io::Result<bool> {
    let (mut buffer, mut run) = (vec![0; 1 << 16], 0);
    while run <= limits::ROW_BYTES {
        match xml.read(&mut buffer)? {
            0 => return Ok(false),
            count => run = memchr::memrchr(b'<', &buffer[..count]).map_or(run + count, |tag| count - tag),
        }
    }
    Ok(true)
}

fn visible(workbook: &Workbook) -> Vec<String> {
    let sheets = workbook.sheets_metadata().iter();
    let sheets = sheets.filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
    sheets.map(|sheet| sheet.name.clone()).collect()
}

fn open_path(path: &Path) -> Result<Workbook> {
    File::open(path).map_err(Error::from).and_then(open).at(path.display())
}

pub fn visible_sheets(path: &Path) -> Result<Vec<String>> {
    Ok(visible(&open_path(path)?))
}

pub fn all_sheets(path: &Path) -> Result<Vec<String>> {
    Ok(open_path(path)?.sheet_names())
}

/// The named sheet, else the first visible one with cells, provided that the others are small. Also returns the others.
fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<(String, Vec<String>)> {
    const ENOUGH_CELLS: usize = 1000;
    let all = workbook.sheet_names();
    if let Some(wanted) = wanted {
        let missing =
            || Error::new(format!("there is no sheet {wanted:?}")).fix(format!("choose from {}", names::listed(&all)));
        return names::pair(&[wanted], &all)[0].map(|position| (all[position].clone(), Vec::new())).ok_or_else(missing);
    }
    let (mut filled, mut sizes) = (Vec::new(), Vec::new());
    for sheet in visible(workbook) {
        let (mut cells, mut size) = (workbook.worksheet_cells_reader(&sheet).map_err(damaged)?, 0);
        while size < ENOUGH_CELLS
            && let Some(cell) = cells.next_cell().map_err(damaged)?
        {
            size += (*cell.get_value() != DataRef::Empty) as usize;
        }
        if size > 0 {
            filled.push(sheet);
            sizes.push(size);
        }
    }
    if sizes.iter().skip(1).any(|&size| size >= sizes[0]) {
        return Err(Error::new(format!("several sheets hold data: {}", names::listed(&filled)))
            .fix(format!("name one, as in 'book.xlsx#{}', or all with 'book.xlsx#*'", filled[0])));
    }
    let others = filled.split_off(filled.len().min(1));
    let first = filled.pop().or(visible(workbook).into_iter().next());
    Ok((first.ok_or_else(|| damaged("it has no visible worksheet"))?, others))
}

pub fn sheet_as_csv(input: &Input, options: &FileOptions) -> Result<Input> {
    let (seekable, _temporary) = input.clone().made_seekable()?;
    let file = seekable.open_file()?;
    let mut skipped = Vec::new();
    let mut rewritten = input.rewritten(|out| {
        let mut workbook = open(file)?;
        let (sheet, others) = choose_sheet(&mut workbook, input.sheet.as_deref())?;
        skipped.extend(others.iter().map(|other| format!("sheet {other}")));
        // A sheet's stated dimensions are often wrong, and a late row may be wider than the first.
        let mut columns = Extent::default();
        let mut rows = io::BufWriter::new(tempfile::tempfile()?);
        write_ragged_rows(&mut workbook, &sheet, options.decimal_mark == Some(Mark::Comma), &mut columns, &mut rows)?;
        let mut rows = rows.into_inner().map_err(|error| error.into_error())?;
        io::Seek::rewind(&mut rows)?;
        pad_rows(BufReader::new(rows), columns, out)
    })?;
    rewritten.skipped.extend(skipped);
    Ok(rewritten)
}

/// The columns that hold any value.
#[derive(Clone, Copy, Default)]
struct Extent {
    first: Option<u32>,
    last: u32,
}

/// Writes each row as its number, its last column and the length of its text, and then the text.
fn write_ragged_rows(
    workbook: &mut Workbook,
    sheet: &str,
    decimal_comma: bool,
    extent: &mut Extent,
    out: &mut impl Write,
) -> Result<()> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let (mut row, mut column, mut text, mut written) = (0, 0, Vec::new(), 0);
    loop {
        let mut cell = cells.next_cell_with_formula().map_err(damaged)?;
        if let Some(cell) = cell
            .as_mut()
            .filter(|cell| cell.value == DataRef::Empty || cell.formula.as_deref() == Some(super::NULL_ROW))
        {
            match cell.formula.as_deref() {
                None => continue,
                Some(super::NULL_ROW) if !text.is_empty() && cell.pos.0 == row => continue,
                Some(super::NULL_ROW) => cell.value = DataRef::Empty,
                Some(super::EMPTY_TEXT) => cell.value = DataRef::SharedString(""),
                Some(_) => {
                    return Err(Error::new(format!(
                        "row {}, column {}: the formula has no stored value",
                        cell.pos.0 + 1,
                        cell.pos.1 + 1
                    ))
                    .fix("open the workbook in a spreadsheet program and save it, which calculates its formulas"));
                }
            }
        }
        if !text.is_empty() && cell.as_ref().is_none_or(|cell| cell.pos.0 != row) {
            interrupt::check()?;
            out.write_all([row, column, text.len() as u32].map(u32::to_le_bytes).as_flattened())?;
            out.write_all(&text)?;
            written += text.len() as u64;
            (column, text) = (0, Vec::new());
        }
        let Some(cell) = cell else { return Ok(()) };
        let position = cell.pos;
        if position < (row, column + !text.is_empty() as u32) || position.0 >= MAX_ROWS {
            return Err(damaged("its cells are out of order"));
        }
        limits::check_columns(position.1 as usize)?;
        text.pop_if(|last| *last == b' ');
        text.resize(text.len() + (position.1 - column) as usize, b',');
        (row, column) = position;
        *extent = Extent {
            first: Some(extent.first.map_or(column, |first| first.min(column))),
            last: extent.last.max(column),
        };
        match cell.value {
            // The user's word is about text cells, and must not change true numbers.
            DataRef::Float(number) if decimal_comma => {
                write_quoted(number.to_string().replace('.', ",").as_bytes(), &mut text)
            }
            ref value => write_cell(value, &mut text),
        }
        if text.len() > limits::ROW_BYTES || written + u64::from(row) * u64::from(extent.last) > limits::WORKBOOK_BYTES
        {
            return Err(
                Error::new(format!("row {}: the sheet's text is beyond the limits", row + 1)).fix("save it as CSV")
            );
        }
    }
}

/// Gives every row the same width, without the empty columns at the left. Rows end in CR, which cells seldom hold,
/// so that counting them gives the sheet's row numbers.
fn pad_rows(mut rows: impl Read, extent: Extent, out: &mut dyn Write) -> Result<()> {
    let (mut prefix, mut next_row, mut text) = ([[0; 4]; 3], 0, Vec::new());
    let empty_row = [&b",".repeat((extent.last - extent.first.unwrap_or(0)) as usize)[..], b"\r"].concat();
    while rows.read(&mut prefix.as_flattened_mut()[..1])? == 1 {
        rows.read_exact(&mut prefix.as_flattened_mut()[1..])?;
        let [row, last, length] = prefix.map(u32::from_le_bytes);
        text.resize(length as usize, 0);
        rows.read_exact(&mut text)?;
        text.resize(text.len() + (extent.last - last) as usize, b',');
        text.push(b'\r');
        // Empty rows have the full width too, so that they are counted, or kept if the user asks.
        for _ in next_row..row {
            out.write_all(&empty_row)?;
        }
        out.write_all(&text[extent.first.unwrap_or(0) as usize..])?;
        next_row = row + 1;
    }
    Ok(())
}

fn write_cell(value: &DataRef, out: &mut Vec<u8>) {
    match value {
        DataRef::Int(number) => write_integer(*number, out),
        DataRef::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => write_integer(*number as i64, out),
        DataRef::Float(number) => write_float(*number, out),
        DataRef::Bool(value) => out.extend(value.to_string().bytes()),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            write_quoted(text.as_bytes(), out)
        }
        DataRef::SharedString(text) => write_quoted(text.as_bytes(), out),
        DataRef::DateTime(serial) => write_serial(serial, out),
        DataRef::Error(error) => write_quoted(error.to_string().as_bytes(), out),
        // Text is always quoted, which leaves a bare space to tell a row of NULLs from a gap.
        DataRef::Empty => out.push(b' '),
    }
}

/// Excel keeps times as fractions of a day and shows milliseconds at most, so that is their precision.
fn write_serial(serial: &ExcelDateTime, out: &mut Vec<u8>) {
    const DAYS_TO_YEAR_10000: f64 = 2_958_466.0;
    let days = serial.as_f64();
    if !(0.0..DAYS_TO_YEAR_10000).contains(&days.abs()) || (days < 0.0 && !serial.is_duration()) {
        return write_float(days, out);
    }
    if serial.is_duration() || days < 1.0 {
        return write_span((days * SECONDS_PER_DAY as f64 * 1000.0).round() as i64 * 1000, false, out);
    }
    let (year, month, day, hour, minute, second, milli) = serial.to_ymd_hms_milli();
    write_civil(year.into(), month.into(), day.into(), out);
    if days.fract() != 0.0 {
        out.push(b' ');
        write_clock(hour as u64 * 3600 + minute as u64 * 60 + second as u64, milli as u32 * 1_000_000, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_workbook_with_a_huge_cell_is_refused_before_the_cell_is_read() {
        let mut archive = zip::ZipWriter::new(tempfile::tempfile().unwrap());
        archive.start_file("xl/worksheets/sheet1.xml", zip::write::SimpleFileOptions::default()).unwrap();
        io::copy(&mut io::repeat(b'x').take(65 << 20), &mut archive).unwrap();
        let error = check_unpacked_size(&archive.finish().unwrap()).unwrap_err();
        assert_eq!(error.message(), "a cell unpacks to more than the limit of 64 MB");
    }
}
