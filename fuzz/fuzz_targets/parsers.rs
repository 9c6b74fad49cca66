//! The first byte of an input chooses a parser, the second its flags, and the rest is what it reads.

#![no_main]

use std::io::{Cursor, Write};

use rowlift_core::values::number::Mark;
use rowlift_core::values::time::Notation;
use rowlift_core::values::{Builder, CellRule, Conventions, Guess, Speller, Style};
use rowlift_core::{Delivery, ErrorKind, ReadOptions, Result, Type, Wishes};
use rowlift_files::{FileOptions, Location, Verdict, open_source};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let &[parser, flags, ref text @ ..] = data else { return };
    let outcome = match parser % 8 {
        0 => read("csv", flags, text),
        1 => read("tsv", flags, text),
        2 => read("json", flags, text),
        3 => read("jsonl", flags, text),
        4 => read("yaml", flags, text),
        5 => read("xlsx", flags, &workbook(text)),
        _ => return read_cell(flags, text),
    };
    if let Err(error) = outcome {
        assert_ne!(error.kind(), ErrorKind::Misguess, "a guess failed after a survey");
    }
});

fn read(extension: &str, flags: u8, content: &[u8]) -> Result<()> {
    let mut file = tempfile::Builder::new().suffix(&format!(".{extension}")).tempfile()?;
    file.write_all(content)?;
    let has = |bit: u8| flags >> bit & 1 == 1;
    let options = FileOptions {
        no_header: has(0),
        no_quotes: has(1),
        keep_empty_rows: has(2),
        skip: has(3).then_some(1),
        date_format: has(4).then(|| "%Y%m%d".into()),
        units_row: has(5).then_some(Verdict::Skip),
        totals_row: has(5).then_some(Verdict::Skip),
        ..FileOptions::default()
    };
    // Tiny chunks put boundaries everywhere.
    let read = ReadOptions { jobs: 1, chunk_bytes: if has(6) { 16 } else { 1 << 16 }, limit: None, keep_raw: true };
    let mut source = open_source(&[Location { path: file.path().into(), sheet: None }], &options, &read)?;
    source.survey()?;
    let delivery = if has(7) { Delivery::Json } else { Delivery::Typed };
    let table = source.settle(&Wishes { delivery, ..Wishes::default() })?;
    for part in source.parts()? {
        for chunk in source.open(&part)? {
            let batch = chunk?.decode()?;
            assert!(batch.columns.iter().all(|column| column.len() == batch.rows));
            batch.to_text(&table.columns);
        }
    }
    Ok(())
}

/// A workbook whose one sheet has these rows, so that the fuzzer's time does not go on the archive.
fn workbook(rows: &[u8]) -> Vec<u8> {
    let link = |kind: &str, target: &str| {
        let ty = format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(r#"<Relationships><Relationship Id="a" Type="{ty}" Target="{target}"/></Relationships>"#).into_bytes()
    };
    let styles =
        r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="46"/></cellXfs></styleSheet>"#;
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [
        ("_rels/.rels", link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", link("worksheet", "worksheets/s.xml")),
        ("xl/workbook.xml", r#"<workbook><sheets><sheet name="s" r:id="a"/></sheets></workbook>"#.into()),
        ("xl/styles.xml", styles.into()),
        ("xl/worksheets/s.xml", [b"<worksheet><sheetData>", rows, b"</sheetData></worksheet>"].concat()),
    ] {
        let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, stored).unwrap();
        archive.write_all(&content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Reads one cell as its guessed type and as a stated one. What is read must be spelled so that it reads back.
fn read_cell(flags: u8, text: &[u8]) {
    const TYPES: [&str; 12] = [
        "int8",
        "uint64",
        "float",
        "double",
        "decimal(12,3)",
        "decimal(60,20)",
        "numeric",
        "date",
        "time",
        "timestamp",
        "timestamptz(9)",
        "boolean",
    ];
    if str::from_utf8(text).is_err() {
        return;
    }
    let mark = [None, Some(Mark::Point), Some(Mark::Comma)][flags as usize / TYPES.len() % 3];
    let (conventions, mut guess) = (Conventions { mark, ..Conventions::default() }, Guess::default());
    guess.observe(text, &conventions);
    for stated in [None, Some(TYPES[flags as usize % TYPES.len()].parse::<Type>().unwrap())] {
        let Ok(rule) = CellRule::new(&guess, &conventions, Style::default(), stated, true) else { continue };
        let mut reader = rule.reader(1);
        if reader.push(text).is_ok()
            && let Some(spelled) = Speller::new(&reader.finish().unwrap(), &rule.ty, Notation::ISO).to_text(0)
        {
            assert!(Builder::new(&rule.ty, 1).push_text(spelled.as_bytes()).is_ok(), "{spelled} as {}", rule.ty);
        }
    }
}
