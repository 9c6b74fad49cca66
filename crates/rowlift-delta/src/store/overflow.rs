use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rowlift_core::{Error, Result};

/// An allowance of memory, and a file for what exceeds it. The file has no name, so a killed run leaves nothing.
pub struct Overflow {
    room: AtomicUsize,
    file: Mutex<Option<File>>,
}

impl Overflow {
    pub fn new(room: usize) -> Self {
        Self { room: room.into(), file: Mutex::default() }
    }

    /// Takes these bytes from the allowance, if it has them.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.room.try_update(Relaxed, Relaxed, |room| room.checked_sub(bytes)).is_ok()
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Range<u64>> {
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(bytes).map(|()| start..start + bytes.len() as u64)
        })
    }

    pub fn read(&self, extent: &Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (extent.end - extent.start) as usize];
        self.with_file(|file| file.seek(SeekFrom::Start(extent.start)).and_then(|_| file.read_exact(&mut bytes)))?;
        Ok(bytes)
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut File) -> std::io::Result<T>) -> Result<T> {
        let outcome = match &mut *self.file.lock() {
            Some(file) => action(file),
            none => tempfile::tempfile().and_then(|file| action(none.insert(file))),
        };
        outcome.map_err(|error| {
            Error::new(Error::from(error).message())
                .at(format_args!("cannot use a temporary file in {}", std::env::temp_dir().display()))
                .fix("set TMPDIR to a folder with more room, or raise --memory")
        })
    }
}
