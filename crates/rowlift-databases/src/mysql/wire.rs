//! The socket and the framing of packets.

use std::io::{self, BufRead, BufReader, IoSlice, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rowlift_core::{Error, ErrorKind, Result};
use rustls::ClientConfig;

use crate::Connection;
use crate::patience::{Patience, Transport, broken, with_tls};

const MAX_PAYLOAD: usize = 0xFF_FFFF;

pub struct Wire {
    stream: BufReader<Box<dyn Transport>>,
    sequence: u8,
    pub patience: Arc<Patience>,
}

impl Wire {
    pub fn connect(connection: &Connection, host: &str, interruptible: bool) -> Result<Wire> {
        let patience = Patience::new(connection, interruptible);
        let transport = patience.dial(connection, host, connection.port.unwrap_or(3306))?;
        Ok(Wire { stream: BufReader::with_capacity(1 << 18, transport), sequence: 0, patience })
    }

    pub fn into_tls(self, host: &str, config: ClientConfig) -> Result<Wire> {
        Ok(Wire {
            stream: BufReader::with_capacity(1 << 18, with_tls(self.stream.into_inner(), host, config)?),
            ..self
        })
    }

    pub fn has_buffered(&self) -> bool {
        !self.stream.buffer().is_empty()
    }

    /// Tells whether the start of one has come in time.
    pub fn wait_for_packet(&mut self, wait: Duration) -> Result<bool> {
        Ok(self.patience.within(wait, || self.stream.fill_buf().map(drop))?.is_some())
    }

    /// Appends the next packet's payload.
    #[inline]
    pub fn read_into(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.take_buffered(out) { Ok(()) } else { self.read_slowly(out).map_err(broken) }
    }

    /// The same from a server that must keep sending.
    pub fn read_within(&mut self, wait: Duration, out: &mut Vec<u8>) -> Result<()> {
        if self.take_buffered(out) {
            return Ok(());
        }
        let silent = || Error::of(ErrorKind::Transient, "the connection broke: the server has stopped sending");
        self.patience.clone().within(wait, || self.read_slowly(out))?.ok_or_else(silent)
    }

    #[inline]
    fn take_buffered(&mut self, out: &mut Vec<u8>) -> bool {
        if let [a, b, c, sequence, rest @ ..] = self.stream.buffer()
            && let Some(payload) = rest.get(..u32::from_le_bytes([*a, *b, *c, 0]) as usize)
        {
            out.extend_from_slice(payload);
            self.sequence = sequence.wrapping_add(1);
            let length = payload.len();
            self.stream.consume(4 + length);
            return true;
        }
        false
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
