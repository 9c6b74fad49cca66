//! Splits batches by the values of some columns, into Hive's `key=value/` folders.

use std::collections::HashMap;

use arrow_array::UInt32Array;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode, utf8_percent_encode};
use rowlift_core::values::Speller;
use rowlift_core::values::time::Notation;
use rowlift_core::{Batch, Column, Error, Result, Type, names};

use crate::read::NULL_PARTITION;

/// What some file system refuses in a name, or a reader takes for syntax.
const UNSAFE: &AsciiSet = &CONTROLS
    .add(b'/')
    .add(b'\\')
    .add(b'%')
    .add(b'=')
    .add(b':')
    .add(b'*')
    .add(b'?')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'|')
    .add(b'#')
    .add(b'[')
    .add(b']');

/// A table's or column's name as one harmless step of a path.
pub fn escape(name: &str) -> String {
    let escaped: String = name
        .chars()
        .map(|c| if c.is_ascii() { utf8_percent_encode(&c.to_string(), UNSAFE).collect() } else { c.to_string() })
        .collect();
    escaped.strip_prefix('.').map_or(escaped.clone(), |rest| format!("%2E{rest}"))
}

pub fn positions(columns: &[Column], by: &[String]) -> Result<Vec<usize>> {
    let all: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
    if !by.is_empty() && by.len() >= columns.len() {
        return Err(Error::new("--partition-by leaves no column for the files").fix("partition by fewer columns"));
    }
    let position = |(name, pair): (&String, Option<usize>)| {
        pair.filter(|&position| !matches!(columns[position].ty, Type::Nested(_))).ok_or_else(|| {
            Error::new(format!("--partition-by: there is no plain column {name}"))
                .fix(format!("choose from {}", names::listed(&all)))
        })
    };
    by.iter().zip(names::pair(by, &all)).map(position).collect()
}

/// Each partition's relative folder with its rows, in the order of first appearance.
pub fn split(batch: &Batch, by: &[(usize, Column)]) -> Result<Vec<(String, Batch)>> {
    if by.is_empty() {
        return Ok(vec![(String::new(), batch.clone())]);
    }
    let speller =
        |(position, column): &(usize, Column)| Speller::new(&batch.columns[*position], &column.ty, Notation::ISO);
    let keys: Vec<_> = by.iter().map(|key| (escape(&key.1.name), speller(key))).collect();
    let (mut groups, mut known) = (Vec::<(String, Vec<u32>)>::new(), HashMap::new());
    let (mut folder, mut value) = (String::new(), Vec::new());
    for row in 0..batch.rows {
        folder.clear();
        for (name, speller) in &keys {
            folder.extend([name, "="]);
            value.clear();
            if speller.cells.is_null(row) {
                folder.push_str(NULL_PARTITION);
            } else {
                speller.write(row, &mut value);
                // Text that spells the name for NULL stays text.
                let escaped =
                    if value == NULL_PARTITION.as_bytes() { percent_encoding::NON_ALPHANUMERIC } else { UNSAFE };
                folder.extend(percent_encode(&value, escaped));
            }
            folder.push('/');
        }
        let group = known.get(&folder).copied().unwrap_or_else(|| {
            known.insert(folder.clone(), groups.len());
            groups.push((folder.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[group].1.push(row as u32);
    }
    let gather = |(folder, rows): (String, Vec<u32>)| {
        let (count, rows) = (rows.len(), UInt32Array::from(rows));
        let columns = arrow_select::take::take_arrays(&batch.columns, &rows, None)?;
        Ok((folder, Batch::new(columns, count, Default::default())))
    };
    groups.into_iter().map(gather).collect()
}
