//! Finds the files of an endpoint and opens them as one source.

pub mod blocks;
mod constants;
pub mod documents;
pub mod guessed;
pub mod input;
pub mod listing;
pub mod pipe;
pub mod spool;
pub mod transcode;
pub mod written;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowlift_core::{Error, ReadOptions, Result, Source, TableName};

use self::guessed::GuessedSource;
use self::input::{Input, Inputs};
use crate::columnar::ColumnarSource;
use crate::csv::CsvReading;
use crate::json::JsonReading;
use crate::{FileOptions, Format, Location, feed, xlsx, yaml};
pub use constants::NULL_PARTITION;

/// Every file of the locations as one table.
pub fn open_source(locations: &[Location], options: &FileOptions, read: &ReadOptions) -> Result<Box<dyn Source>> {
    open_table(locations, options, read, Arc::default())
}

/// Each file, each folder within a folder, and each sheet that a `*` names, as a table of its own.
pub fn open_each(locations: &[Location], options: &FileOptions, read: &ReadOptions) -> Result<Vec<Box<dyn Source>>> {
    let tables = listing::tables(locations, options)?;
    let date_format_fits = Arc::<AtomicBool>::default();
    tables.into_iter().map(|location| open_table(&[location], options, read, date_format_fits.clone())).collect()
}

fn open_table(
    locations: &[Location],
    options: &FileOptions,
    read: &ReadOptions,
    date_format_fits: Arc<AtomicBool>,
) -> Result<Box<dyn Source>> {
    if locations.iter().any(|location| location.is_feed != locations[0].is_feed) {
        return Err(Error::new("feeds and other files do not make one table").fix("copy them one after the other"));
    }
    if locations[0].is_feed {
        return feed::open_source(locations, options, read);
    }
    open_listing(listing::list(locations, options)?, options, read, date_format_fits)
}

pub fn open_listing(
    listing::Listing { name, inputs, partitions, .. }: listing::Listing,
    options: &FileOptions,
    read: &ReadOptions,
    date_format_fits: Arc<AtomicBool>,
) -> Result<Box<dyn Source>> {
    let constants = constants::Constants::of(&inputs, &partitions, options)?;
    let as_text = |input: Input| match input.kind.format {
        Format::Xlsx => xlsx::sheet_as_csv(&input, options),
        Format::Yaml => yaml::documents_as_json(&input, options),
        _ => Ok(input),
    };
    let family = |input: &Input| match input.kind.format {
        Format::Csv | Format::Tsv | Format::Xlsx => Format::Csv,
        Format::Json | Format::JsonLines | Format::Yaml => Format::Json,
        Format::Parquet | Format::Arrow => Format::Parquet,
        Format::Table => Format::Table,
    };
    let first = family(&inputs[0]);
    if let Some(other) = inputs.iter().find(|input| family(input) != first) {
        return Err(Error::new(format!("{} and {} have different formats", inputs[0].label, other.label))
            .fix("name files of one format, with a pattern such as 'folder/*.csv'"));
    }
    let inputs = Inputs::new(inputs.into_iter().map(as_text).collect::<Result<_>>()?);
    let name = TableName::new(name);
    let source: Box<dyn Source> = match first {
        Format::Csv => {
            Box::new(GuessedSource::open(CsvReading::new(options, read), name, inputs, read, date_format_fits)?)
        }
        Format::Json => {
            Box::new(GuessedSource::open(JsonReading::new(options, read), name, inputs, read, date_format_fits)?)
        }
        Format::Parquet if options.date_format.is_some() => {
            return Err(Error::new(format!(
                "{} states its own types, so --date-format has no effect",
                inputs.all[0].label
            ))
            .fix("leave the flag out"));
        }
        Format::Parquet => Box::new(ColumnarSource::open(name, inputs, read)?),
        _ => return Err(Error::new("the table format is only for writing")),
    };
    Ok(constants.attach_to(source))
}
