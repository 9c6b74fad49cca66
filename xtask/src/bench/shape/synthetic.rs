//! Seeded random data.

use std::io::{self, Write};

use fastrand::Rng;

use super::{Column, Kind};

const SEED: u64 = 2013;
const WIDE_COLUMNS: usize = 500;
const NULL_ONE_IN: u8 = 20;

pub fn text_columns() -> Vec<Column> {
    vec![Column::new("author", Kind::Integer), Column::new("posted", Kind::Instant), Column::new("body", Kind::Text)]
}

pub fn wide_columns() -> Vec<Column> {
    let kinds = [Kind::Integer, Kind::Real, Kind::Text, Kind::Integer, Kind::Date].into_iter().cycle();
    let column = |(index, kind)| Column { name: format!("c{index}"), kind, nullable: index % 7 == 6 };
    kinds.take(WIDE_COLUMNS).enumerate().map(column).collect()
}

pub fn tiny_columns() -> Vec<Column> {
    vec![Column::new("amount", Kind::Integer), Column::new("label", Kind::Text)]
}

/// Writes random rows, with `text` making the text fields.
pub fn write(columns: &[Column], rows: u64, text: fn(&mut Rng) -> String, out: &mut dyn Write) -> io::Result<()> {
    let random = &mut Rng::with_seed(SEED);
    for _ in 0..rows {
        let fields = columns.iter().map(|column| match column.kind {
            _ if column.nullable && random.u8(..NULL_ONE_IN) == 0 => String::new(),
            Kind::Integer => random.i32(-1000..100_000).to_string(),
            Kind::Real => format!("{}.{:02}", random.u32(..1000), random.u8(..100)),
            Kind::Text => text(random),
            Kind::Date => date(random),
            Kind::Instant => {
                format!("{}T{:02}:{:02}:{:02}Z", date(random), random.u8(..24), random.u8(..60), random.u8(..60))
            }
        });
        writeln!(out, "{}", fields.collect::<Vec<_>>().join(","))?;
    }
    Ok(())
}

pub fn word(random: &mut Rng) -> String {
    let syllables = ["ka", "lo", "mi", "ren", "tus", "vo", "sha", "del", "pri", "gon", "é", "zu", "bar", "ti", "qua"];
    (0..random.usize(1..=4)).map(|_| syllables[random.usize(..syllables.len())]).collect()
}

/// About a kilobyte in quotes, holding everything that makes a CSV file hard to split.
pub fn paragraph(random: &mut Rng) -> String {
    let mut text = format!("\"{}", word(random));
    for _ in 0..random.usize(20..280) {
        text += match random.u8(..40) {
            0 => ".\n",
            1 => " \"\"",
            2..6 => ", ",
            _ => " ",
        };
        text += &word(random);
    }
    text + "\""
}

fn date(random: &mut Rng) -> String {
    format!("{}-{:02}-{:02}", random.u16(1990..2030), random.u8(1..=12), random.u8(1..=28))
}
