//! The command line, and its translation into a flow.

use std::num::NonZero;

use clap::{Args, Parser, Subcommand, ValueEnum};
use rowlift_core::values::number::Mark;
use rowlift_core::{At, Error, Mode, Result, Type};
use rowlift_databases::SourceOptions;
use rowlift_files::{FileKind, FileOptions, Location};
use rowlift_flow::{Endpoint, Flow, KeyFlags, Reading};

const EXAMPLES: &str = "\
Examples:
  rowlift copy trips.csv taxi.db#trips
  rowlift copy 'nyc/*.csv.gz' postgres://ann@db/taxi#trips --mode append
  rowlift copy 'mysql://ann@db/shop#*' 'postgres://ann@db/shop#*'
  rowlift copy postgres://ann@db/shop#orders copy.db#orders --follow
  rowlift copy taxi.db --query 'select * from trips where tip > 5' tips.parquet
  rowlift inspect taxi.db#trips";

const ENDPOINTS: &str = "\
Endpoints:
  trips.csv  '2014/*.csv.gz'  book.xlsx#Sheet1  out/   files, globs and folders
  -                                                    standard input or output
  https://example.org/trips.csv                        a file on the web, as a source
  feed:https://example.org/news.rss  feed:PATH         an RSS, Atom or JSON feed, as a source
  CONNECTION#[SCHEMA.]TABLE                            a table; * in its name means many
A CONNECTION is a path that ends in .db or .sqlite, a postgres://, mysql://, hana:// or
snowflake:// URL, odbc:CONNECTION-STRING, or the name of a saved connection.";

/// Moves rows between databases and files: fast, exact, all or nothing.
#[derive(Parser)]
#[command(name = "rowlift", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy rows from files or tables to a file or table
    #[command(after_help = format!("{ENDPOINTS}\n\n{EXAMPLES}"))]
    Copy(Box<CopyArguments>),
    /// Find the inserts, updates and deletes between two files or tables
    Diff(Box<crate::diff::DiffArguments>),
    /// Run a query, and print its rows
    Query(crate::pipes::Query),
    /// Run a statement for each document on standard input, all in one transaction
    Write(crate::pipes::Write),
    /// List a database's tables, or show the columns, types and first rows of a table or file
    #[command(after_help = format!("{ENDPOINTS}\n\n{EXAMPLES}"))]
    Inspect(Box<InspectArguments>),
    /// Run a workflow file's steps
    Run(crate::workflows::Run),
    /// Run a folder's workflows on their schedules, keep its live flows going, and serve a status page
    Serve(crate::workflows::Serve),
    /// Print the JSON Schema of workflow files, for editors
    Schema,
    #[command(hide = true)]
    Step(crate::step::Step),
    /// Show workflows' runs, and how far flows with --follow, --cursor or --skip-loaded have come
    Status(crate::flows::Status),
    /// Forget a flow's position, and remove its slot or triggers from the source
    Reset(crate::flows::Reset),
    /// Run a jq program on each document of a stream or file
    #[command(after_help = crate::filter::EXAMPLES)]
    Filter(crate::filter::FilterArguments),
    /// Save, list and test connections and their queries
    #[command(subcommand)]
    Connection(crate::connections::Action),
}

#[derive(Args)]
pub struct InspectArguments {
    /// A file, table or database
    pub endpoint: String,
    /// How many rows to show
    #[arg(long, value_name = "N", default_value_t = 10)]
    pub limit: usize,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub source: SourceArguments,
}

#[derive(Args)]
pub struct CopyArguments {
    /// Where the rows come from, and last, where they go
    #[arg(value_name = "SOURCE... TARGET", required = true)]
    pub endpoints: Vec<String>,
    #[command(flatten)]
    source: SourceArguments,

    /// Take at most this many rows of each table
    #[arg(long, value_name = "N", help_heading = "Reading")]
    limit: Option<u64>,
    /// Tables that a * leaves out: names or patterns, with commas between them
    #[arg(long, value_name = "TABLES", value_delimiter = ',', help_heading = "Reading")]
    exclude: Vec<String>,
    /// Replace the target even though a row policy may hide rows of the source
    #[arg(long, help_heading = "Reading")]
    visible_rows: bool,

    #[command(flatten)]
    transformation: crate::transform_arguments::TransformArguments,
    #[command(flatten)]
    scripts: crate::script_arguments::ScriptArguments,

    /// What happens to rows that the target already holds [default: refuse such a target]
    #[arg(long, help_heading = "Writing")]
    mode: Option<ModeName>,
    /// The target's format, where its name does not tell: csv, tsv, json, jsonl, yaml, parquet, arrow, xlsx or table
    #[arg(long, value_name = "FORMAT", help_heading = "Writing")]
    to: Option<FileKind>,
    /// The character between the target's fields
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "Writing")]
    out_delimiter: Option<u8>,
    /// Match columns to an existing target's by position, not by name
    #[arg(long, help_heading = "Writing")]
    by_position: bool,
    /// Add the source's columns that an existing target lacks
    #[arg(long, help_heading = "Writing")]
    add_columns: bool,
    /// Create tables without primary keys, indexes and foreign keys
    #[arg(long, help_heading = "Writing")]
    no_indexes: bool,
    /// Let a source without rows empty the target
    #[arg(long, help_heading = "Writing")]
    allow_empty: bool,
    /// Put rows that cannot arrive unchanged in this file, and load the rest
    #[arg(long, value_name = "FILE", help_heading = "Writing")]
    rejects: Option<String>,
    /// Fail beyond this many rejects [default: when over 1000 and over half of the rows]
    #[arg(long, value_name = "N", requires = "rejects", help_heading = "Writing")]
    max_rejects: Option<u64>,
    /// Write a key=value folder for each value of these columns
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = "Writing")]
    partition_by: Vec<String>,
    /// Start a new file in the target folder before one exceeds this size, such as 100MB
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Writing")]
    max_file_size: Option<u64>,

    /// The columns that identify a row [default: the primary key]
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = "By key")]
    key: Vec<String>,
    /// The source is a delta: its column _op says insert, update or delete [default mode: upsert]
    #[arg(long, help_heading = "By key")]
    changes: bool,
    /// Columns whose differences do not count
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = "By key")]
    ignore: Vec<String>,
    /// Delete absent keys only among the target's rows that match this SQL, such as "region = 'north'"
    #[arg(long, value_name = "PREDICATE", help_heading = "By key")]
    scope: Option<String>,
    /// History: only these columns make a new version, and the others are overwritten [default: all do]
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = "By key")]
    track: Vec<String>,
    /// History: these columns are changed in the current version
    #[arg(long, value_name = "COLS", value_delimiter = ',', conflicts_with = "track", help_heading = "By key")]
    overwrite: Vec<String>,
    /// History: this column tells when a version began [default: the time of the run]
    #[arg(long, value_name = "COL", help_heading = "By key")]
    valid_from: Option<String>,

    #[command(flatten)]
    tracking: crate::flows::TrackingArguments,

    /// How many threads work [default: one for each core]
    #[arg(long, short, value_name = "N", help_heading = "Running")]
    jobs: Option<NonZero<u16>>,
    /// About how much memory to use, such as 1GB [default: 256MB, or 64MB for each job if that is more]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Running")]
    memory: Option<u64>,
    /// Stage in pieces, and go on from those that a killed or failed run with this flag has finished
    #[arg(long, help_heading = "Running")]
    resume: bool,
    /// Read and check every row, show the plan, and write nothing
    #[arg(long, help_heading = "Running")]
    dry_run: bool,
    /// Print the summary as one JSON object
    #[arg(long, help_heading = "Running")]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    /// Add the rows
    Append,
    /// Swap the contents, and keep the table with its indexes, grants and views
    Replace,
    /// Insert the keys that the target lacks
    New,
    /// Also update the rows that differ
    Upsert,
    /// Also delete the keys that the source lacks
    Mirror,
    /// Keep each key's versions, with valid_from, valid_to and is_current
    History,
}

#[derive(Args)]
pub struct SourceArguments {
    /// Read the result of this SQL, of a saved query or of the SQL in @FILE, which the source runs read-only
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, help_heading = "Reading")]
    query: Option<String>,
    /// The value of the query's next ?; may be repeated
    #[arg(long, value_name = "VALUE", requires = "query", allow_hyphen_values = true, help_heading = "Reading")]
    param: Vec<String>,
    /// Give a column this type, such as zip=text or 'price=decimal(12,2)'; may be repeated
    #[arg(long = "type", value_name = "COL=TYPE", value_parser = column_type, help_heading = "Reading")]
    types: Vec<(String, Type)>,
    /// Read every column as text
    #[arg(long, help_heading = "Reading")]
    text: bool,
    /// Read MySQL's 0000-00-00 and other impossible dates, and HANA's empty date, as NULL
    #[arg(long, help_heading = "Reading")]
    zero_dates_as_null: bool,

    /// The source's format, where its name does not tell, such as csv or jsonl.gz
    #[arg(long, value_name = "FORMAT", help_heading = "Files")]
    from: Option<FileKind>,
    /// The character between fields; tab and \t mean a tab [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = "Files")]
    delimiter: Option<u8>,
    /// The source's encoding, such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME", help_heading = "Files")]
    encoding: Option<String>,
    /// There is no header: the first line is data
    #[arg(long, help_heading = "Files")]
    no_header: bool,
    /// Quotes in the source are ordinary characters
    #[arg(long, help_heading = "Files")]
    no_quotes: bool,
    /// Pass over this many lines before the header [default: detected]
    #[arg(long, value_name = "N", help_heading = "Files")]
    skip: Option<usize>,
    /// This text, unless quoted, means NULL in every column
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Files")]
    null: Option<String>,
    /// How the source spells dates, such as '%d/%m/%Y' or '%m/%d/%y %H:%M'
    #[arg(long, value_name = "PATTERN", help_heading = "Files")]
    date_format: Option<String>,
    /// The source's numbers are like 1.234,5
    #[arg(long, help_heading = "Files")]
    decimal_comma: bool,
    /// The source's numbers are like 1,234.5
    #[arg(long, conflicts_with = "decimal_comma", help_heading = "Files")]
    decimal_point: bool,
    /// A line of bare separators is a row of NULLs, in the source and the target
    #[arg(long, help_heading = "Files")]
    keep_empty_rows: bool,
    /// What to do with a row of units below the header [default: stop]
    #[arg(long, value_name = "skip|keep", help_heading = "Files")]
    units_row: Option<rowlift_files::Verdict>,
    /// What to do with a last row that sums the others [default: stop]
    #[arg(long, value_name = "skip|keep", help_heading = "Files")]
    totals_row: Option<rowlift_files::Verdict>,
    /// Add a column with each row's file
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "filename", help_heading = "Files")]
    filename_column: Option<String>,

    #[command(flatten)]
    http: crate::http_arguments::HttpArguments,
}

pub fn all_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The text, or for `@FILE` what that holds.
pub fn text_or_file(text: &str) -> Result<String> {
    let Some(path) = text.strip_prefix('@') else { return Ok(text.into()) };
    Ok(std::fs::read_to_string(path).at(format_args!("cannot read {path}"))?.trim_start_matches('\u{feff}').into())
}

pub fn endpoint(text: &str) -> Result<Endpoint> {
    let mut endpoint = Endpoint::parse(text)?;
    if let Endpoint::Database { connection, .. } = &mut endpoint {
        crate::step::keep_to_share(connection);
        connection.prepare()?;
    }
    Ok(endpoint)
}

pub fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text).ok().filter(|&bytes| bytes > 0).ok_or("write a size such as 500MB or 2GiB".into())
}

fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote or a line end".into()),
    }
}

fn column_type(text: &str) -> Result<(String, Type), String> {
    let (name, ty) = text.rsplit_once('=').ok_or("write COLUMN=TYPE, as in zip=text")?;
    Ok((
        name.into(),
        ty.parse().map_err(|error: Error| format!("{error}; {}", error.suggested_fix().unwrap_or_default()))?,
    ))
}

impl SourceArguments {
    pub fn reading(&self, endpoints: &[String]) -> Result<Reading> {
        let query = self.query.as_deref().map(text_or_file).transpose()?;
        let files = FileOptions {
            kind: self.from,
            delimiter: self.delimiter,
            no_quotes: self.no_quotes,
            encoding: self.encoding.clone(),
            no_header: self.no_header,
            skip: self.skip,
            null: self.null.clone(),
            date_format: self.date_format.clone(),
            decimal_mark: self.decimal_comma.then_some(Mark::Comma).or(self.decimal_point.then_some(Mark::Point)),
            keep_empty_rows: self.keep_empty_rows,
            units_row: self.units_row,
            totals_row: self.totals_row,
            filename_column: self.filename_column.clone(),
            http: self.http.resolve()?,
            ..FileOptions::default()
        };
        Ok(Reading {
            sources: endpoints.iter().map(|text| endpoint(text)).collect::<Result<_>>()?,
            query,
            values: self.param.clone(),

            files,
            database: SourceOptions { zero_dates_as_null: self.zero_dates_as_null, ..SourceOptions::default() },
            types: self.types.clone(),
            all_text: self.text,
        })
    }
}

impl CopyArguments {
    pub fn flow(&self) -> Result<Flow> {
        let Some((target, sources @ [_, ..])) = self.endpoints.split_last() else {
            return Err(Error::new("the target is missing")
                .fix("write rowlift copy SOURCE TARGET; the target - prints the rows"));
        };
        let tracking = self.tracking.resolve();
        let mode = match self.mode {
            None if self.changes || tracking.cursor.is_some() => Mode::Upsert,
            None if tracking.skips_loaded => Mode::Append,
            None => Mode::Create,
            // The rows that are read again must not be added again.
            Some(ModeName::Append) if tracking.cursor.is_some() => Mode::New,
            Some(ModeName::Append) => Mode::Append,
            Some(ModeName::Replace) => Mode::Replace,
            Some(ModeName::New) => Mode::New,
            Some(ModeName::Upsert) => Mode::Upsert,
            Some(ModeName::Mirror) => Mode::Mirror,
            Some(ModeName::History) => Mode::History,
        };
        let mut reading = self.source.reading(sources)?;
        reading.database.exclude = self.exclude.clone();
        let deletes = matches!(mode, Mode::Replace | Mode::Mirror | Mode::History);
        let mirrors_by_default = mode == Mode::Create && tracking.follow.is_some();
        reading.database.needs_every_row = (deletes || mirrors_by_default) && !self.visible_rows;

        let target = endpoint(target)?;
        if let Endpoint::Files(location) = &target {
            reading.files.target = Some(location.path.clone());
        }
        let mut target_files = FileOptions {
            kind: self.to,
            partition_by: self.partition_by.clone(),
            max_file_size: self.max_file_size,
            keep_empty_rows: self.source.keep_empty_rows,
            ..FileOptions::default()
        };
        // These three describe the source if it is delimited text, and otherwise the target.
        if !reading
            .sources
            .iter()
            .any(|source| matches!(source, Endpoint::Files(location) if location.may_be_delimited(self.source.from)))
        {
            let FileOptions { delimiter, no_header, null, .. } = reading.files.clone();
            target_files = FileOptions { delimiter, no_header, null, ..target_files };
        }
        target_files.delimiter = self.out_delimiter.or(target_files.delimiter);
        let jobs = self.jobs.map_or_else(all_cores, |jobs| jobs.get().into());
        Ok(Flow {
            transformation: self.transformation.resolve(self.scripts.scripts()?)?,
            target_files,
            mode,
            keys: KeyFlags {
                key: self.key.clone(),
                ignore: self.ignore.clone(),
                track: self.track.clone(),
                overwrite: self.overwrite.clone(),
                valid_from: self.valid_from.clone(),
            },

            scope: self.scope.clone(),
            changes: self.changes,
            tracking,
            limit: self.limit,
            by_position: self.by_position,
            add_columns: self.add_columns,
            no_indexes: self.no_indexes,
            allow_empty: self.allow_empty,
            rejects: self.rejects.as_deref().map(Location::parse),
            max_rejects: self.max_rejects,
            jobs,
            memory: self.memory.map_or(Flow::usual_memory(jobs), |bytes| bytes as usize),
            dry_run: self.dry_run,
            resume: self.resume,
            ..Flow::new(reading, target)
        })
    }
}
