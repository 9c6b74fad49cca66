//! Tells a file of rows from what else a server may send with the status of a success.

use std::io::Read;

use rowlift_core::{Delivery, Error, ErrorKind, Fault, ReadOptions, Result, Source, Wishes, names};

use super::{Fetched, Polling};
use crate::FileOptions;
use crate::read::input::Input;
use crate::read::listing::Listing;
use crate::read::open_listing;

/// A page for logging in or about an error would pass for CSV.
pub fn refuse_markup(fetched: &Fetched) -> Result<()> {
    let mut head = Vec::new();
    fetched.spool.reader().take(1024).read_to_end(&mut head)?;
    let head = encoding_rs::UTF_8.decode(&head).0.trim_start().to_ascii_lowercase();
    let starts = |starts: &[&str]| starts.iter().any(|start| head.starts_with(start));
    if starts(&["<!doctype html", "<html", "<head", "<!--"]) {
        Err(Error::of(ErrorKind::BadReply, "the reply is a web page, and not a file of rows")
            .fix("use the address of the file itself; if it needs a login, add --header"))
    } else if starts(&["<?xml", "<rss", "<feed"]) {
        Err(Error::of(ErrorKind::BadReply, "the reply is XML").fix("if it is a feed, write feed: before its address"))
    } else {
        Ok(())
    }
}

fn open(input: Input, options: &FileOptions) -> Result<Box<dyn Source>> {
    let read = ReadOptions { jobs: 1, chunk_bytes: 1 << 20, limit: None, keep_raw: false };
    let listing = Listing { name: input.label.to_string(), inputs: vec![input], partitions: Vec::new() };
    open_listing(listing, &FileOptions { filename_column: None, ..options.clone() }, &read, Default::default())
}

/// Reads a followed file's new content through, so that a damaged one counts as a bad reply and does not end the flow.
pub fn check_successor(new: Input, old: Input, options: &FileOptions, polling: &Polling) -> Result<()> {
    let (label, mut source) = (new.label.clone(), open(new, options)?);
    source.survey()?;
    let (table, mut rows) = (source.settle(&Wishes { delivery: Delivery::Text, ..Wishes::default() })?, 0);
    let known = open(old, options)?.table().column_names();
    if !known.is_empty()
        && !table.columns.is_empty()
        && names::pair(&known, &table.column_names()).iter().all(Option::is_none)
    {
        return Err(Error::new("the reply has none of the columns that it had before").at(label));
    }
    for part in source.parts()? {
        for chunk in source.open(&part)? {
            let batch = chunk?.decode()?;
            if let Some(misfit) = batch.misfits.first().filter(|_| !polling.sets_aside) {
                let column = misfit.cell.as_ref().map(|(position, _)| &table.columns[*position]);
                return Err(Fault::new(&table, &batch, misfit, column).into_error());
            }
            rows += batch.rows;
        }
    }
    match rows == 0 && !polling.allows_empty {
        true => Err(Error::new("the reply has no rows, which needs --allow-empty").at(label)),
        false => Ok(()),
    }
}
