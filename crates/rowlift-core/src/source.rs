use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Batch, Column, Result, Table, Type};

/// One table, query or set of files to read.
///
/// The calls come in this order: [`table`](Self::table), [`settle`](Self::settle), [`parts`](Self::parts), then
/// [`open`](Self::open) from several threads. After [`ErrorKind::Misguess`](crate::ErrorKind::Misguess) the caller
/// runs [`survey`](Self::survey) once and starts again, so a source must be readable more than once.
pub trait Source: Send + Sync {
    /// The columns, as far as they are known. Their types are final only after `settle`.
    fn table(&self) -> Table;

    /// Fixes the type of each column, leaning toward what the target wants where that saves a conversion or keeps
    /// a spelling.
    fn settle(&mut self, wishes: &Wishes) -> Result<Table>;

    /// Reads everything to replace guesses by knowledge. No `Misguess` follows it.
    fn survey(&mut self) -> Result<()> {
        Ok(())
    }

    /// Offers to take rows in an engine's own wire format, as a stage names it. A source that agrees gives
    /// [`Chunk::into_native`] from then until the next `settle`.
    fn accept_native(&mut self, _format: &str) -> bool {
        false
    }

    /// Pieces that together hold every row once, in the source's order, and that can be read independently.
    fn parts(&self) -> Result<Vec<Part>>;

    fn open(&self, part: &Part) -> Result<Chunks<'_, Box<dyn Chunk + '_>>>;

    /// What tells whether a part still holds the rows that it held in an earlier run, if anything does.
    fn version(&self, _part: &Part) -> Result<Option<Version>> {
        Ok(None)
    }

    /// How many parts may be open at once.
    fn max_open_parts(&self) -> usize {
        usize::MAX
    }

    /// Whether the order of the rows means something, so that a file must keep it.
    fn is_ordered(&self) -> bool;

    /// An estimate of the sum of all [`Chunk::weight`]s.
    fn weight(&self) -> Option<u64>;

    /// A rough count, which decides the order of a join.
    fn estimated_rows(&self) -> Option<u64> {
        self.weight()
    }

    /// Facts for `inspect`, such as a detected separator, each with its label.
    fn details(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

/// The sequential half of reading a part. It does as little as it can, since one thread at a time runs it.
pub type Chunks<'a, C> = Box<dyn Iterator<Item = Result<C>> + Send + 'a>;

/// Whole rows that are read and not yet decoded, bounded by [`ReadOptions::chunk_bytes`] unless one row is larger.
/// Any thread may decode it, so a single stream still uses every core.
pub trait Chunk: Send {
    /// This chunk's share of [`Source::weight`].
    fn weight(&self) -> u64;

    fn decode(self: Box<Self>) -> Result<Batch>;

    /// Drops all but the `wanted` rows, which rise, if that is cheaper than decoding them, and tells whether it did.
    /// `rows` is their count as an earlier reading found it. The rows that are left lose their places.
    fn narrow(&mut self, _rows: usize, _wanted: &[usize]) -> bool {
        false
    }

    fn into_native(self: Box<Self>) -> Option<NativeRows> {
        None
    }
}

/// Rows that are already decoded.
impl Chunk for Batch {
    fn weight(&self) -> u64 {
        0
    }

    fn decode(self: Box<Self>) -> Result<Batch> {
        Ok(*self)
    }
}

/// Chunks whose batches pass through `change` when they are decoded.
pub fn mapped<'s, S: Sync>(
    chunks: Chunks<'s, Box<dyn Chunk + 's>>,
    subject: &'s S,
    change: fn(&S, Batch) -> Result<Batch>,
) -> Chunks<'s, Box<dyn Chunk + 's>> {
    struct Mapped<'s, S>(Box<dyn Chunk + 's>, &'s S, fn(&S, Batch) -> Result<Batch>);

    impl<S: Sync> Chunk for Mapped<'_, S> {
        fn weight(&self) -> u64 {
            self.0.weight()
        }

        fn decode(self: Box<Self>) -> Result<Batch> {
            (self.2)(self.1, self.0.decode()?)
        }
    }

    Box::new(chunks.map(move |chunk| Ok(Box::new(Mapped(chunk?, subject, change)) as _)))
}

/// Rows in the format that [`Source::accept_native`] agreed to.
pub struct NativeRows {
    pub bytes: Bytes,
    pub rows: usize,
}

/// A small description of a piece of a source, which another process could read from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// A file, or nothing for the source's one table or query.
    pub object: String,
    /// Row groups, pages or keys; all of them when absent.
    pub range: Option<Range<i128>>,
}

#[derive(Clone, Debug)]
pub struct Version {
    /// It changes whenever the part's rows do.
    pub tag: String,
    /// While the tag stays, every reading gives the same chunks in the same order.
    pub repeats_chunks: bool,
}

/// FNV-1a, for hashes that are stored and so must not depend on the compiler's version.
pub fn stable_hash(text: impl AsRef<[u8]>) -> u64 {
    text.as_ref()
        .iter()
        .fold(0xCBF2_9CE4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

impl Version {
    /// For what is read from these files, some of which may be absent.
    pub fn of_files(paths: &[&std::path::Path]) -> Self {
        let stamp = |path: &&std::path::Path| {
            let file = path.metadata().ok()?;
            Some(format!(
                "{} {}",
                file.len(),
                file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos()
            ))
        };
        let stamps: Vec<String> = paths.iter().map(|path| stamp(path).unwrap_or_default()).collect();
        Self { tag: stamps.join(","), repeats_chunks: true }
    }
}

#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub jobs: usize,
    pub chunk_bytes: usize,
    /// No more rows than this will be used. A source may stop there, and need not.
    pub limit: Option<u64>,
    /// Keep each row's text for the rejects file.
    pub keep_raw: bool,
}

/// The form in which a target takes its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// Typed columns, with nested values as JSON.
    #[default]
    Typed,
    /// Typed columns, nested ones too.
    Nested,
    /// Text alone, as in CSV: a cell that was text keeps its spelling.
    Text,
    /// Numbers, booleans and text, as in JSON: a cell that was text keeps its spelling where JSON allows it.
    Json,
}

/// What the target would like from a source. A source may ignore it: the rest is converted on the way.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub delivery: Delivery,
    /// The target's engine, if it is a database.
    pub engine: Option<&'static str>,
    /// For each source column, the column that it must become, where that is already decided.
    pub columns: Vec<Option<Column>>,
    /// For each source column, what it is needed for. Without any, all are.
    pub uses: Vec<Use>,
    /// Rows that fail one of these, each given with its column's position, will be thrown away.
    pub tests: Vec<(usize, Test)>,
}

#[derive(Clone, Debug, Default)]
pub enum Use {
    #[default]
    AsWished,
    /// Nobody looks at it, so it may be all NULL, and of any type.
    Nothing,
    /// Where it is delivered in its own spelling, a typed copy is wanted too: of this column's type, or else of the
    /// type that it has when nothing is wished.
    AlsoTyped(Option<Box<Column>>),
}

/// A test of one column against values that are spelled as in a CSV file.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// With one of SQL's operators `<`, `<=`, `>`, `>=` and `<>`.
    Compare(&'static str, String),
    OneOf(Vec<String>),
    IsNull(bool),
    NullOrAtLeast(String),
}

impl Wishes {
    pub fn column(&self, index: usize) -> Option<&Column> {
        self.columns.get(index)?.as_ref()
    }

    pub fn needs(&self, index: usize) -> bool {
        !matches!(self.uses.get(index), Some(Use::Nothing))
    }

    /// Whether a list, struct or map is wanted as it is, and not as JSON.
    pub fn keeps_nested(&self, index: usize, ty: &Type) -> bool {
        self.column(index).map_or(self.delivery == Delivery::Nested, |wish| wish.ty == *ty)
    }

    pub fn is_for_text_file(&self) -> bool {
        matches!(self.delivery, Delivery::Text | Delivery::Json)
    }
}
