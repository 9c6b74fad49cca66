//! Keeps what a pipe delivers in a temporary file, so that a load can start again after a wrong guess.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{At, Error, Result};

use super::pipe::{Flow, Pipe, Unspoiled, forward};

pub struct Spool(Mutex<State>);

struct State {
    file: File,
    length: u64,
    /// The rest of the stream.
    incoming: Option<Pipe>,
    failure: Option<Error>,
}

impl Spool {
    pub fn place() -> String {
        format!("a temporary file in {} (TMPDIR names another folder)", std::env::temp_dir().display())
    }

    pub fn temporary_file() -> Result<File> {
        tempfile::tempfile().at(Self::place())
    }

    pub fn of_file(file: File, length: u64) -> Arc<Spool> {
        Arc::new(Spool(Mutex::new(State { file, length, incoming: None, failure: None })))
    }

    pub fn of_stream<R: Read>(open: impl FnOnce() -> io::Result<R> + Send + 'static) -> Result<Arc<Spool>> {
        let pipe = Pipe::from_thread(move |out| forward(Unspoiled::new(open()?), out));
        let spool = Self::of_file(Self::temporary_file()?, 0);
        spool.0.lock().incoming = Some(pipe);
        Ok(spool)
    }

    pub fn reader(self: &Arc<Self>) -> impl Read + Send + use<> {
        SpoolReader { spool: self.clone(), offset: 0 }
    }
}

impl State {
    /// Waits for more of the stream, or for its end.
    fn receive(&mut self) -> Result<()> {
        let Some(incoming) = &self.incoming else { return Ok(()) };
        let mut bytes = Vec::new();
        while bytes.is_empty() {
            if incoming.take(&mut bytes)? == Flow::Ended {
                self.incoming = None;
                return Ok(());
            }
        }
        self.file.seek(SeekFrom::End(0)).and_then(|_| self.file.write_all(&bytes)).at(Spool::place())?;
        self.length += bytes.len() as u64;
        Ok(())
    }
}

struct SpoolReader {
    spool: Arc<Spool>,
    offset: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.spool.0.lock();
        if self.offset == state.length && state.failure.is_none() {
            state.failure = state.receive().err();
        }
        if let Some(failure) = &state.failure {
            return Err(failure.clone().into());
        }
        state.file.seek(SeekFrom::Start(self.offset))?;
        let count = (&state.file).take(state.length - self.offset).read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}
