//! Cuts a source into pieces that a later run can recognise, and passes over those that are already staged.
//!
//! A piece is a whole part, or for one large file a run of its chunks. Its name is a hash of all that decides its
//! rows, so a change in the source, the options or the columns gives it another name.

use rowlift_core::{Checkpoint, Chunk, Chunks, Part, Result, Source};

/// How many chunks of one large file make a piece.
const CHUNKS: usize = 16;
/// With this many parts or more, whole parts are fine enough.
const MANY_PARTS: usize = 4;

/// FNV-1a, since the names are stored and so must not depend on the compiler's version.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

pub struct Pieces {
    pub parts: Vec<Part>,
    /// For each part, what its pieces' names start with, and whether it has several.
    stems: Vec<(String, bool)>,
    pub done: Vec<Checkpoint>,
}

/// Rows that one worker writes and then checkpoints.
pub struct Piece<'s> {
    pub name: String,
    content: Content<'s>,
}

enum Content<'s> {
    Whole(&'s Part),
    Read(Vec<Box<dyn Chunk + 's>>),
}

impl<'s> Piece<'s> {
    pub fn chunks(self, source: &'s dyn Source) -> Result<Chunks<'s, Box<dyn Chunk + 's>>> {
        match self.content {
            Content::Whole(part) => source.open(part),
            Content::Read(chunks) => Ok(Box::new(chunks.into_iter().map(Ok))),
        }
    }
}

impl Pieces {
    /// `setting` spells whatever else decides the rows. A part without a version gets a name that never comes again.
    pub fn of(source: &dyn Source, setting: &str) -> Result<Self> {
        let parts = source.parts()?;
        let stem = |part: &Part| {
            let version = source.version(part)?;
            let splits = parts.len() < MANY_PARTS && version.as_ref().is_some_and(|version| version.repeats_chunks);
            let tag = version.map_or_else(|| format!("{:?}", std::time::SystemTime::now()), |version| version.tag);
            Ok((format!("{:016x}/", stable_hash(&format!("{setting} {part:?} {tag} {splits}"))), splits))
        };
        Ok(Self { stems: parts.iter().map(stem).collect::<Result<_>>()?, parts, done: Vec::new() })
    }

    /// Whether every checkpoint is of a piece that the source still has.
    pub fn include(&self, checkpoints: &[Checkpoint]) -> bool {
        let stems: std::collections::HashSet<&str> = self.stems.iter().map(|(stem, _)| stem.as_str()).collect();
        checkpoints
            .iter()
            .all(|checkpoint| checkpoint.piece.split_inclusive('/').next().is_some_and(|stem| stems.contains(stem)))
    }

    /// The pieces of one part that are still to do.
    pub fn open<'s>(&'s self, source: &'s dyn Source, part: usize) -> Result<Chunks<'s, Piece<'s>>> {
        let ((stem, splits), part) = (&self.stems[part], &self.parts[part]);
        let mut contents: Chunks<Content> = Box::new(std::iter::once(Ok(Content::Whole(part))));
        if *splits {
            let mut chunks = source.open(part)?.fuse();
            contents = Box::new(std::iter::from_fn(move || {
                let run = chunks.by_ref().take(CHUNKS).collect::<Result<Vec<_>>>();
                run.map(|run| (!run.is_empty()).then_some(Content::Read(run))).transpose()
            }));
        }
        let pieces = contents
            .enumerate()
            .map(move |(number, content)| Ok(Piece { name: format!("{stem}{number}"), content: content? }));
        let is_done = |piece: &Piece| self.done.iter().any(|checkpoint| checkpoint.piece == piece.name);
        Ok(Box::new(pieces.filter(move |piece| !piece.as_ref().is_ok_and(is_done))))
    }
}
