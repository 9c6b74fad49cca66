//! A replication connection, which the usual client cannot open.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use rowlift_core::{Error, ErrorKind, Result, interrupt};

use super::reader::Reader;
use crate::postgres::link::{classified, settings};
use crate::postgres::login::Login;
use crate::session::{Purpose, TextRow};
use crate::{Connection, tls};

trait Socket: Read + Write + Send {
    /// No time at all means that reading does not wait.
    fn set_wait(&self, wait: Duration) -> io::Result<()>;
}

macro_rules! plain_socket {
    ($socket:ty) => {
        impl Socket for $socket {
            fn set_wait(&self, wait: Duration) -> io::Result<()> {
                self.set_nonblocking(wait.is_zero())?;
                self.set_read_timeout(Some(wait).filter(|wait| !wait.is_zero()))
            }
        }
    };
}
plain_socket!(std::net::TcpStream);
#[cfg(unix)]
plain_socket!(std::os::unix::net::UnixStream);

impl Socket for rustls::StreamOwned<rustls::ClientConnection, std::net::TcpStream> {
    fn set_wait(&self, wait: Duration) -> io::Result<()> {
        self.sock.set_wait(wait)
    }
}

const READ_BYTES: usize = 256 << 10;

pub struct Wire {
    socket: Box<dyn Socket>,
    wait: Option<Duration>,
    buffer: Vec<u8>,
    /// The part of the buffer that has arrived and is not yet taken.
    unread: std::ops::Range<usize>,
}

fn broken(error: io::Error) -> Error {
    Error::from(error).with_kind(ErrorKind::Transient)
}

fn dial(connection: &Connection, login: &mut Login) -> Result<Box<dyn Socket>> {
    #[cfg(unix)]
    if login.host.starts_with('/') {
        return Ok(Box::new(std::os::unix::net::UnixStream::connect(format!(
            "{}/.s.PGSQL.{}",
            login.host, login.port
        ))?));
    }
    let mut socket = connection.dial(&login.host, login.port)?;
    let Some(tls) = login.tls.take() else { return Ok(Box::new(socket)) };
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.set_wait(connection.connect_timeout())?;
    socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(broken)?;
    match &answer {
        b"S" => Ok(Box::new(rustls::StreamOwned::new(tls::client(&login.host, tls.config)?, socket))),
        _ if tls.optional => Ok(Box::new(socket)),
        _ => Err(Error::new("the server has no TLS").fix(tls::TLS_FIX)),
    }
}

impl Wire {
    pub fn open(connection: &Connection) -> Result<Wire> {
        let mut login = Login::of(connection)?;
        let mut wire = Wire { socket: dial(connection, &mut login)?, wait: None, buffer: Vec::new(), unread: 0..0 };
        let config = &login.config;
        let parameters = [
            ("user", config.get_user()),
            ("database", config.get_dbname()),
            ("application_name", config.get_application_name()),
            ("options", config.get_options()),
            ("client_encoding", Some("UTF8")),
            ("replication", Some("database")),
        ];
        let parameters = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
        wire.send(|out| frontend::startup_message(parameters, out))?;
        wire.log_in(config.get_user().unwrap_or_default(), config.get_password().unwrap_or_default())?;
        // A slow target holds up the reading, and with it the answers that the server waits for.
        wire.query(&format!("{}; SET wal_sender_timeout = '1h'", settings(Purpose::Read)))?;
        // Making a slot waits for the transactions that are open, and holds up none of them.
        wire.query("SET lock_timeout = 0")?;
        Ok(wire)
    }

    fn log_in(&mut self, user: &str, password: &[u8]) -> Result<()> {
        let mut scram = ScramSha256::new(password, ChannelBinding::unsupported());
        loop {
            let (tag, body) = self.await_message()?;
            let mut reader = Reader(&body);
            match (tag, if tag == b'R' { reader.u32()? } else { 0 }) {
                (b'Z', _) => return Ok(()),
                (_, 0) => {}
                (_, 3) => self.send(|out| frontend::password_message(password, out))?,
                (_, 5) => {
                    let hash = md5_hash(user.as_bytes(), password, reader.u32()?.to_be_bytes());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (_, 10) => self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?,
                (_, 11) => {
                    scram.update(reader.0)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (_, 12) => scram.finish(reader.0)?,
                _ => {
                    return Err(Error::new("the server asks for a kind of login that Rowlift lacks")
                        .fix("allow scram-sha-256 or a certificate for this user in pg_hba.conf"));
                }
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out)?;
        self.set_wait(interrupt::POLL)?;
        self.socket.write_all(&out).and_then(|()| self.socket.flush()).map_err(broken)
    }

    pub fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    /// Runs a command until it has ended, or has begun to stream.
    pub fn query(&mut self, command: &str) -> Result<Vec<TextRow>> {
        self.send(|out| frontend::query(command, out))?;
        let mut rows = Vec::new();
        loop {
            match self.await_message()? {
                (b'Z' | b'W', _) => return Ok(rows),
                (b'D', body) => {
                    let mut reader = Reader(&body);
                    let cells = (0..reader.u16()?).map(|_| match reader.u32()? {
                        u32::MAX => Ok(None),
                        length => Ok(Some(String::from_utf8_lossy(reader.bytes(length as usize)?).into_owned())),
                    });
                    rows.push(cells.collect::<Result<_>>()?);
                }
                _ => {}
            }
        }
    }

    /// Ends the stream, and gives the server a moment to take in the last acknowledgement.
    pub fn close(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::terminate(out);
            Ok(())
        })?;
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(2) {
            self.unread = 0..0;
            self.receive(interrupt::POLL)?;
        }
        Ok(())
    }

    fn await_message(&mut self) -> Result<(u8, Vec<u8>)> {
        loop {
            if let Some((tag, body)) = self.message()? {
                return Ok((tag, body.into()));
            }
            interrupt::check()?;
            self.receive(interrupt::POLL)?;
        }
    }

    /// The next message, if all of it has arrived.
    pub fn message(&mut self) -> Result<Option<(u8, &[u8])>> {
        let unread = &self.buffer[self.unread.clone()];
        let Some(&[tag, length @ ..]) = unread.first_chunk::<5>() else { return Ok(None) };
        let Some(body) = unread.get(5..1 + (u32::from_be_bytes(length) as usize).max(4)) else { return Ok(None) };
        self.unread.start += 5 + body.len();
        if tag == b'E' { Err(server_error(body)) } else { Ok(Some((tag, body))) }
    }

    /// Reads what has arrived, and tells how many bytes that was.
    pub fn receive(&mut self, wait: Duration) -> Result<usize> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        self.buffer.resize(self.buffer.len().max(self.unread.end + READ_BYTES), 0);
        self.set_wait(wait)?;
        match self.socket.read(&mut self.buffer[self.unread.end..]) {
            Ok(0) => Err(Error::of(ErrorKind::Transient, "the server has closed the connection")),
            Ok(count) => {
                self.unread.end += count;
                Ok(count)
            }
            Err(error) => match error.kind() {
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut | io::ErrorKind::Interrupted => Ok(0),
                _ => Err(broken(error)),
            },
        }
    }

    fn set_wait(&mut self, wait: Duration) -> Result<()> {
        if self.wait.replace(wait) != Some(wait) {
            self.socket.set_wait(wait).map_err(broken)?;
        }
        Ok(())
    }
}

fn server_error(body: &[u8]) -> Error {
    let field = |kind: u8| {
        let text = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[kind]))?;
        Some(String::from_utf8_lossy(text).into_owned())
    };
    let (code, error) = (field(b'C').unwrap_or_default(), Error::new(field(b'M').unwrap_or_default()));
    match code.as_str() {
        // The slot is in use until the server has noticed that our last connection is gone.
        "55006" => error.with_kind(ErrorKind::Transient),
        "53300" => error.fix("raise max_wal_senders, and restart the server"),
        _ => classified(field(b'H').into_iter().fold(error, Error::fix), &code, None),
    }
}
