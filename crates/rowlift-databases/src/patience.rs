//! Sockets whose waits end on Ctrl-C, or when a login takes too long.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rowlift_core::{Error, ErrorKind, Result, interrupt};
use rustls::{ClientConfig, StreamOwned};

use crate::session::CONNECT_FIX;
use crate::{Connection, tls};

pub trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

/// What may end a wait.
pub struct Patience {
    interruptible: AtomicBool,
    /// Until the login is over, only this long.
    deadline: parking_lot::Mutex<Option<Instant>>,
    /// A new timeout for reads, which the socket has yet to take.
    poll: parking_lot::Mutex<Option<Duration>>,
}

impl Patience {
    pub fn new(connection: &Connection, interruptible: bool) -> Arc<Self> {
        let deadline = Some(Instant::now() + connection.connect_timeout()).into();
        Arc::new(Self { interruptible: interruptible.into(), deadline, poll: None.into() })
    }

    /// A host that starts with `/` is a Unix socket.
    pub fn dial(self: &Arc<Self>, connection: &Connection, host: &str, port: u16) -> Result<Box<dyn Transport>> {
        let wait = Some(interrupt::POLL);
        #[cfg(unix)]
        if host.starts_with('/') {
            let socket = std::os::unix::net::UnixStream::connect(host)
                .map_err(|error| Error::new(Error::from(error).message()).fix(CONNECT_FIX))?;
            socket.set_read_timeout(wait).and(socket.set_write_timeout(wait))?;
            return Ok(Box::new(Patient(socket, self.clone(), std::os::unix::net::UnixStream::set_read_timeout)));
        }
        let socket: TcpStream = connection.dial(host, port)?;
        socket.set_read_timeout(wait).and(socket.set_write_timeout(wait))?;
        Ok(Box::new(Patient(socket, self.clone(), TcpStream::set_read_timeout)))
    }

    pub fn logged_in(&self) {
        *self.deadline.lock() = None;
    }

    /// For a connection that is mostly idle, where waking up is the whole cost.
    pub fn poll_every(&self, pause: Duration) {
        *self.poll.lock() = Some(pause);
    }

    /// Waits for the server only so long. Nothing, if that was not enough.
    pub fn within<T>(&self, wait: Duration, read: impl FnOnce() -> io::Result<T>) -> Result<Option<T>> {
        let deadline = Instant::now() + wait;
        *self.deadline.lock() = Some(deadline);
        let outcome = read().map_err(broken);
        *self.deadline.lock() = None;
        match outcome {
            Err(error) if error.kind() == ErrorKind::Failed && Instant::now() > deadline => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn ignore_interrupts(&self) {
        self.interruptible.store(false, Ordering::Relaxed);
    }
}

/// A socket with short timeouts, which it uses to look for Ctrl-C.
struct Patient<S>(S, Arc<Patience>, fn(&S, Option<Duration>) -> io::Result<()>);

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
            if let Some(poll) = self.1.poll.lock().take() {
                (self.2)(&self.0, Some(poll))?;
            }
            if self.1.interruptible.load(Ordering::Relaxed) {
                interrupt::check()?;
            }
            if self.1.deadline.lock().is_some_and(|deadline| Instant::now() > deadline) {
                return Err(Error::new("the server does not answer as its kind should").fix(CONNECT_FIX).into());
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

pub fn broken(error: io::Error) -> Error {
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

pub fn with_tls(mut transport: Box<dyn Transport>, host: &str, config: ClientConfig) -> Result<Box<dyn Transport>> {
    let mut tls = tls::client(host, config)?;
    tls.complete_io(&mut transport)
        .map_err(|error| Error::new(Error::from(error).message()).at("TLS failed").fix(tls::TLS_FIX))?;
    Ok(Box::new(StreamOwned::new(tls, transport)))
}
