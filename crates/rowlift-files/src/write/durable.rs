//! Writes a file that must be on the disk before it is published.
//!
//! Since it will be synced anyway, a large file skips the page cache where the system allows: that spares a copy and an
//! allocation for every page, and leaves the cache to the database. A thread of its own waits for the disk.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

const BLOCK_BYTES: usize = 4 << 20;
/// Direct writes need memory at a multiple of the disk's sector size.
const ALIGNMENT: usize = 4096;

/// Bytes that start at an aligned address.
struct Block {
    memory: Vec<u8>,
    start: usize,
}

impl Block {
    fn new() -> Self {
        let mut memory = Vec::<u8>::with_capacity(BLOCK_BYTES + ALIGNMENT);
        let start = memory.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        memory.resize(start, 0);
        Self { memory, start }
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..]
    }
}

pub struct DurableWriter {
    file: File,
    block: Block,
    /// It starts with the first full block.
    disk: Option<Disk>,
}

struct Disk {
    full: SyncSender<Block>,
    emptied: Receiver<Block>,
    thread: JoinHandle<io::Result<()>>,
}

fn set_direct(_file: &File, _on: bool) {
    #[cfg(target_os = "linux")]
    if let Ok(mut flags) = rustix::fs::fcntl_getfl(_file) {
        flags.set(rustix::fs::OFlags::DIRECT, _on);
        // A file system that refuses is written in the ordinary way.
        rustix::fs::fcntl_setfl(_file, flags).ok();
    }
}

fn write_block(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    match file.write(bytes) {
        Ok(count) if count == bytes.len() => return Ok(()),
        Ok(count) => bytes = &bytes[count..],
        // Some refuse only now. Any real fault shows again below.
        Err(_) => {}
    }
    set_direct(file, false);
    file.write_all(bytes)
}

impl Disk {
    fn start(file: File) -> Self {
        let ((full, to_write), (written, emptied)) = (sync_channel::<Block>(2), channel());
        let thread = std::thread::spawn(move || {
            set_direct(&file, true);
            for mut block in to_write {
                write_block(&file, block.bytes())?;
                block.memory.truncate(block.start);
                written.send(block).ok();
            }
            set_direct(&file, false);
            Ok(())
        });
        Self { full, emptied, thread }
    }

    fn finish(self) -> io::Result<()> {
        drop(self.full);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writing thread crashed")))
    }
}

impl DurableWriter {
    pub fn new(file: File) -> Self {
        Self { file, block: Block::new(), disk: None }
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (fitting, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - self.block.bytes().len()));
            self.block.memory.extend_from_slice(fitting);
            bytes = rest;
            if self.block.bytes().len() == BLOCK_BYTES {
                let disk = self.disk.take().map_or_else(|| self.file.try_clone().map(Disk::start), Ok)?;
                let next = disk.emptied.try_recv().unwrap_or_else(|_| Block::new());
                if disk.full.send(std::mem::replace(&mut self.block, next)).is_err() {
                    return disk.finish();
                }
                self.disk = Some(disk);
            }
        }
        Ok(())
    }

    /// Writes the rest, and waits until all of it is on the disk.
    pub fn sync(mut self) -> io::Result<()> {
        self.disk.take().map(Disk::finish).transpose()?;
        self.file.write_all(self.block.bytes())?;
        self.file.sync_data()
    }
}

impl Drop for DurableWriter {
    /// The thread's descriptor shares the file's lock, so it must not outlive the run.
    fn drop(&mut self) {
        self.disk.take().map(Disk::finish);
    }
}
