//! Cuts a source into pieces that a later run can recognise, and passes over those that are already staged.
//!
//! A piece is a whole part, or for one large file a run of its chunks. Its name is a hash of all that decides its
//! rows, so a change in the source, the options or the columns gives it another name.

use rowlift_core::{Checkpoint, Chunk, Chunks, Part, PlannedLoad, Result, Source, stable_hash};

use crate::Flow;

/// How many chunks of one large file make a piece.
const CHUNKS: usize = 16;
/// With this many parts or more, whole parts are fine enough.
const MANY_PARTS: usize = 4;

/// All that decides the staged rows besides the source itself. The spelling is stored, so a new option appears only
/// when it is set.
fn setting(flow: &Flow, planned: &PlannedLoad) -> String {
    let flags = [
        ("by-position", flow.by_position),
        ("no-indexes", flow.no_indexes),
        ("rejects", flow.rejects.is_some()),
        ("changes", flow.changes),
        ("creates", planned.creates),
    ];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_string());
    let key = planned.key.iter().map(|position| format!("key {position}"));
    let columns =
        planned.columns.iter().map(|column| format!("{} {} {}", column.name, column.type_name(), column.nullable));
    let chunks = format!("chunks {}", flow.chunk_bytes());
    flow.reading
        .stated()
        .into_iter()
        .chain(flags)
        .chain(key)
        .chain(columns)
        .chain([chunks])
        .collect::<Vec<_>>()
        .join("\n")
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
    /// An earlier run staged it and set this many rows aside. It is read again only to list those.
    pub staged_rejects: Option<u64>,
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
    /// A part without a version gets a name that never comes again.
    pub fn of(source: &dyn Source, flow: &Flow, planned: &PlannedLoad) -> Result<Self> {
        let (parts, setting) = (source.parts()?, setting(flow, planned));
        let stem = |part: &Part| {
            let version = source.version(part)?;
            let splits = parts.len() < MANY_PARTS && version.as_ref().is_some_and(|version| version.repeats_chunks);
            let tag = version.map_or_else(|| format!("{:?}", std::time::SystemTime::now()), |version| version.tag);
            let range = part.range.as_ref().map(|range| format!("{}..{}", range.start, range.end)).unwrap_or_default();
            Ok((format!("{:016x}/", stable_hash(format!("{setting} {} {range} {tag} {splits}", part.object))), splits))
        };
        Ok(Self { stems: parts.iter().map(stem).collect::<Result<_>>()?, parts, done: Vec::new() })
    }

    /// Whether every checkpoint is of a piece that the source still has.
    pub fn include(&self, checkpoints: &[Checkpoint]) -> bool {
        let rank = self.rank();
        checkpoints.iter().all(|checkpoint| rank(checkpoint).is_some())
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
        let pieces = contents.enumerate().map(move |(number, content)| {
            let name = format!("{stem}{number}");
            let staged_rejects =
                self.done.iter().find(|checkpoint| checkpoint.piece == name).map(|checkpoint| checkpoint.rejected);
            Ok(Piece { name, staged_rejects, content: content? })
        });
        Ok(Box::new(pieces.filter(|piece| !piece.as_ref().is_ok_and(|piece| piece.staged_rejects == Some(0)))))
    }

    /// Where a piece stands in the source.
    pub fn rank(&self) -> impl Fn(&Checkpoint) -> Option<(usize, u64)> {
        let parts: std::collections::HashMap<&str, usize> =
            self.stems.iter().map(|(stem, _)| stem.as_str()).zip(0..).collect();
        move |checkpoint| {
            let (stem, number) = checkpoint.piece.split_at(checkpoint.piece.find('/')? + 1);
            Some((*parts.get(stem)?, number.parse().ok()?))
        }
    }
}
