//! Carries one connection's messages between the driver and the server.
//!
//! The driver opens its own socket: it has no timeout and no way to be interrupted, refuses PEM certificates, follows
//! redirects past a tunnel, and may log in again and repeat a request as if its transaction still stood. So it is given
//! a loopback port that takes one connection, and the real one is made here.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use rowlift_core::{Error, Result};

use crate::patience::{Patience, Transport, broken, with_tls};
use crate::session::CONNECT_FIX;
use crate::{Connection, tls};

pub const HOST: &str = "127.0.0.1";

const GREETING_BYTES: usize = 14;
const WELCOME_BYTES: usize = 8;
const HEADER_BYTES: usize = 32;
const SEGMENT_HEADER_BYTES: usize = 24;
const PART_HEADER_BYTES: usize = 16;
const AUTHENTICATE: u8 = 65;
const DB_CONNECT_INFO: u8 = 82;
const CONNECT_INFO_PART: u8 = 67;

pub struct Relay {
    pub port: u16,
    pub patience: Arc<Patience>,
    /// Why the server's side ended. The driver sees only that its socket has closed.
    failure: Arc<Mutex<Option<Error>>>,
}

struct Upstream {
    connection: Connection,
    patience: Arc<Patience>,
    tls: Option<rustls::ClientConfig>,
}

impl Relay {
    pub fn open(connection: &Connection, host: &str, port: u16, interruptible: bool) -> Result<Relay> {
        let tls = tls::for_connection(connection, host, &|_| None)?.map(|tls| tls.config);
        let upstream =
            Upstream { connection: connection.clone(), patience: Patience::new(connection, interruptible), tls };
        let (server, listener) = (upstream.dial(host, port)?, TcpListener::bind((HOST, 0))?);
        let relay =
            Relay { port: listener.local_addr()?.port(), patience: upstream.patience.clone(), failure: Arc::default() };
        let failure = relay.failure.clone();
        std::thread::spawn(move || {
            let Ok((driver, _)) = listener.accept() else { return };
            drop(listener);
            *failure.lock() = upstream.carry(&driver, server).err().map(broken);
        });
        Ok(relay)
    }

    pub fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }
}

impl Upstream {
    fn dial(&self, host: &str, port: u16) -> Result<BufReader<Box<dyn Transport>>> {
        let mut transport = self.patience.dial(&self.connection, host, port)?;
        if let Some(config) = self.tls.clone() {
            transport = with_tls(transport, host, config)?;
        }
        Ok(BufReader::with_capacity(1 << 16, transport))
    }

    /// The protocol strictly alternates between a request and its reply.
    fn carry(&self, mut driver: &TcpStream, mut server: BufReader<Box<dyn Transport>>) -> io::Result<()> {
        driver.set_nodelay(true)?;
        let (mut greeting, mut welcome) = ([0; GREETING_BYTES], [0; WELCOME_BYTES]);
        driver.read_exact(&mut greeting)?;
        server.get_mut().write_all(&greeting)?;
        server.read_exact(&mut welcome)?;
        driver.write_all(&welcome)?;
        let (mut request, mut reply, mut redirects) = (Vec::new(), Vec::new(), 0..5);
        while read_message(&mut driver, &mut request).is_ok() {
            loop {
                server.get_mut().write_all(&request).and_then(|()| server.get_mut().flush())?;
                read_message(&mut server, &mut reply)?;
                let is_login = matches!(request.get(HEADER_BYTES + 13), Some(&(AUTHENTICATE | DB_CONNECT_INFO)));
                let Some((host, port)) = is_login.then(|| redirect(&reply)).flatten() else { break };
                redirects.next().ok_or_else(|| Error::new("the server redirects in a circle").fix(CONNECT_FIX))?;
                server = self
                    .dial(&host, port)
                    .map_err(|error| error.at(format_args!("the server redirects to {host}:{port}")))?;
                server.get_mut().write_all(&greeting)?;
                server.read_exact(&mut welcome)?;
            }
            driver.write_all(&reply)?;
        }
        Ok(())
    }
}

fn number(bytes: &[u8], start: usize, length: usize) -> Option<usize> {
    Some(bytes.get(start..start + length)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}

fn read_message(from: &mut impl Read, message: &mut Vec<u8>) -> io::Result<()> {
    message.resize(HEADER_BYTES, 0);
    from.read_exact(message)?;
    let length = number(message, 12, 4).unwrap_or(0);
    if from.take(length as u64).read_to_end(message)? < length {
        Err(io::ErrorKind::UnexpectedEof.into())
    } else {
        Ok(())
    }
}

/// The host and port that a reply sends the client to.
fn redirect(reply: &[u8]) -> Option<(String, u16)> {
    const HOST_OPTION: u8 = 2;
    const PORT_OPTION: u8 = 3;
    let mut part = reply.get(HEADER_BYTES + SEGMENT_HEADER_BYTES..)?;
    while *part.first()? != CONNECT_INFO_PART {
        part = part.get(PART_HEADER_BYTES + number(part, 8, 4)?.next_multiple_of(8)..)?;
    }
    let (mut options, mut host, mut port) = (part.get(PART_HEADER_BYTES..)?, None, None);
    for _ in 0..number(part, 2, 2)? {
        let (&[name, type_code], rest) = options.split_first_chunk()?;
        let (skipped, length) = match type_code {
            28 => (0, 1),
            3 => (0, 4),
            _ => (2, number(rest, 0, 2)?),
        };
        let value;
        (value, options) = rest.get(skipped..)?.split_at_checked(length)?;
        match name {
            HOST_OPTION => host = Some(String::from_utf8_lossy(value).into_owned()),
            PORT_OPTION => port = u16::try_from(number(value, 0, length)?).ok(),
            _ => {}
        }
    }
    host.filter(|host| !host.is_empty()).zip(port)
}
