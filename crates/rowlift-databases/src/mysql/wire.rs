//! The socket and the framing of packets.

use std::io::{self, BufReader, IoSlice, Read, Write};

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rowlift_core::{Error, ErrorKind, Result, interrupt};
use rustls::{ClientConfig, StreamOwned};

use crate::session::CONNECT_FIX;
use crate::{Connection, tls};

const MAX_PAYLOAD: usize = 0xFF_FFFF;

trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

pub struct Wire {
    stream: BufReader<Box<dyn Transport>>,
    sequence: u8,
    patience: Arc<Patience>,
}

/// What may end a wait.
struct Patience {
    interruptible: AtomicBool,
    /// Until the login is over, only this long.
    deadline: parking_lot::Mutex<Option<Instant>>,
}

/// A socket with short timeouts, which it uses to look for Ctrl-C.
struct Patient<S>(S, Arc<Patience>);

impl<S> Patient<S> {
    fn retry<T>(&mut self, mut call: impl FnMut(&mut S) -> io::Result<T>) -> io::Result<T> {
        use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
        loop {
            match call(&mut self.0) {
                // Windows reports an expired timeout as TimedOut, which elsewhere means a dead peer.
                Err(error)
                    if matches!(error.kind(), WouldBlock | Interrupted)
                        || (cfg!(windows) && error.kind() == TimedOut) => {}
                outcome => return outcome,
            }
            if self.1.interruptible.load(Ordering::Relaxed) {
                interrupt::check()?;
            }
            if self.1.deadline.lock().is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Error::new("the server does not answer as MySQL does").fix(CONNECT_FIX).into());
            }
        }
    }
}

impl<S: Read> Read for Patient<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(|socket| socket.read(buffer))
    }
}

impl<S: Write> Write for Patient<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|socket| socket.write(bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.retry(|socket| socket.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn broken(error: io::Error) -> Error {
    if error.get_ref().is_some_and(|inner| inner.is::<Error>()) {
        return error.into();
    }
    let cause = if error.kind() == io::ErrorKind::UnexpectedEof {
        "the server closed it".into()
    } else {
        Error::from(error).to_string()
    };
    Error::of(ErrorKind::Transient, format!("the connection broke: {cause}"))
}

fn dial(connection: &Connection, host: &str, patience: Arc<Patience>) -> Result<Box<dyn Transport>> {
    #[cfg(unix)]
    if host.starts_with('/') {
        let socket = std::os::unix::net::UnixStream::connect(host)?;
        socket.set_read_timeout(Some(interrupt::POLL)).and(socket.set_write_timeout(Some(interrupt::POLL)))?;
        return Ok(Box::new(Patient(socket, patience)));
    }
    let socket = connection.dial(host, connection.port.unwrap_or(3306))?;
    socket.set_read_timeout(Some(interrupt::POLL)).and(socket.set_write_timeout(Some(interrupt::POLL)))?;
    Ok(Box::new(Patient(socket, patience)))
}

impl Wire {
    /// A host that starts with `/` is a Unix socket.
    pub fn connect(connection: &Connection, host: &str, interruptible: bool) -> Result<Wire> {
        let timeout = connection.connect_timeout();
        let patience =
            Arc::new(Patience { interruptible: interruptible.into(), deadline: Some(Instant::now() + timeout).into() });
        let transport =
            dial(connection, host, patience.clone()).map_err(|error| Error::new(error.message()).fix(CONNECT_FIX))?;
        Ok(Wire { stream: BufReader::with_capacity(1 << 18, transport), sequence: 0, patience })
    }

    pub fn into_tls(self, host: &str, config: ClientConfig) -> Result<Wire> {
        let mut tls = tls::client(host, config)?;
        let mut transport = self.stream.into_inner();
        tls.complete_io(&mut transport).map_err(|error| Error::from(error).at("TLS failed").fix(tls::TLS_FIX))?;
        Ok(Wire { stream: BufReader::with_capacity(1 << 18, Box::new(StreamOwned::new(tls, transport))), ..self })
    }

    pub fn logged_in(&self) {
        *self.patience.deadline.lock() = None;
    }

    pub fn ignore_interrupts(&self) {
        self.patience.interruptible.store(false, Ordering::Relaxed);
    }

    /// Appends the next packet's payload.
    #[inline]
    pub fn read_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if let [a, b, c, sequence, rest @ ..] = self.stream.buffer()
            && let Some(payload) = rest.get(..u32::from_le_bytes([*a, *b, *c, 0]) as usize)
        {
            out.extend_from_slice(payload);
            self.sequence = sequence.wrapping_add(1);
            let length = payload.len();
            io::BufRead::consume(&mut self.stream, 4 + length);
            return Ok(());
        }
        self.read_slowly(out).map_err(broken)
    }

    fn read_slowly(&mut self, out: &mut Vec<u8>) -> io::Result<()> {
        loop {
            let mut header = [0; 4];
            self.stream.read_exact(&mut header)?;
            self.sequence = std::mem::take(&mut header[3]).wrapping_add(1);
            let (start, length) = (out.len(), u32::from_le_bytes(header) as usize);
            out.resize(start + length, 0);
            self.stream.read_exact(&mut out[start..])?;
            if length < MAX_PAYLOAD {
                return Ok(());
            }
        }
    }

    pub fn read(&mut self) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        self.read_into(&mut payload).map(|()| payload)
    }

    /// Sends the first packet of an exchange.
    pub fn start(&mut self, command: u8, argument: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.write(&[&[command], argument].concat())
    }

    pub fn write(&mut self, mut payload: &[u8]) -> Result<()> {
        loop {
            let (piece, rest) = payload.split_at(payload.len().min(MAX_PAYLOAD));
            let mut header = (piece.len() as u32).to_le_bytes();
            header[3] = self.sequence;
            self.sequence = self.sequence.wrapping_add(1);
            let mut slices = &mut [IoSlice::new(&header), IoSlice::new(piece)][..];
            while !slices.is_empty() {
                let count = self.stream.get_mut().write_vectored(slices).map_err(broken)?;
                IoSlice::advance_slices(&mut slices, count);
            }
            if piece.len() < MAX_PAYLOAD {
                return self.stream.get_mut().flush().map_err(broken);
            }
            payload = rest;
        }
    }
}
