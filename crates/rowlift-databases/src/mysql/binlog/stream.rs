//! The events of the binary log, as the server sends them to a replica.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::time::{Duration, Instant};

use mysql_common::io::ParseBuf;
use rowlift_core::change_log::lost_position;
use rowlift_core::{Error, ErrorKind, Result, stable_hash};

use super::position::Place;
use crate::catalog::cells;
use crate::mysql::client::Client;

pub const FORMAT_DESCRIPTION: u8 = 15;
const ROTATE: u8 = 4;
const HEARTBEATS: [u8; 2] = [27, 41];
const COMPRESSED_TRANSACTION: u8 = 40;
const START_ENCRYPTION: u8 = 164;

const DUMP: u8 = 0x12;
const HEADER: usize = 19;
const HEARTBEAT: Duration = Duration::from_secs(3);
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Event<'s> {
    pub kind: u8,
    pub flags: u16,
    /// Since 1970.
    pub seconds: u32,
    pub body: &'s [u8],
}

type Unpacking = BufReader<zstd::Decoder<'static, Cursor<Vec<u8>>>>;

pub struct Stream {
    client: Client,
    /// A status byte, and then the latest event without its checksum.
    packet: Vec<u8>,
    has_checksums: bool,
    /// The events that are left of a compressed transaction.
    unpacking: Option<Unpacking>,
    /// The file that the next format description begins.
    next_file: String,
    server: String,
    silence: Duration,
    /// After the latest event.
    pub place: Place,
}

pub fn malformed() -> Error {
    Error::new("the binary log holds an event that cannot be read").fix("add --rebuild to go on from its present end")
}

impl Stream {
    /// Reads from a place, after making sure that the log is the one in which the place was noted.
    pub fn open(mut client: Client, place: &Place, waits_for_more: bool) -> Result<Stream> {
        let period = HEARTBEAT.as_nanos();
        client.execute(&format!(
            "SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32', @mariadb_slave_capability = 4,
                 @master_heartbeat_period = {period}, @source_heartbeat_period = {period}"
        ))?;
        let uuid = client.query("SHOW GLOBAL VARIABLES LIKE 'server_uuid'")?;
        let [_, server] = cells(uuid.into_iter().next().unwrap_or_default());
        let from = place.offset.saturating_sub(place.last.map_or(0, |(length, _)| length.into())) as u32;
        // The server drops a reader when another comes with the same id, and replicas have small ones.
        let (flags, id) = (u16::from(!waits_for_more), fastrand::u32(1 << 31..));
        let request = [&from.to_le_bytes()[..], &flags.to_le_bytes(), &id.to_le_bytes(), place.file.as_bytes()];
        client.wire.patience.poll_every(Duration::from_millis(250));
        client.wire.start(DUMP, &request.concat())?;
        let mut stream = Stream {
            client,
            packet: Vec::new(),
            has_checksums: true,
            unpacking: None,
            next_file: String::new(),
            server,
            silence: Duration::ZERO,
            place: Place::default(),
        };
        while stream.receive()? != FORMAT_DESCRIPTION {}
        let origin = stream.place.origin;
        if place.last.is_some() {
            while stream.receive()? == START_ENCRYPTION {}
        }
        if (place.origin != 0 && place.origin != origin) || (place.last.is_some() && place.last != stream.place.last) {
            return Err(lost_position(format_args!(
                "{} is not the file that was being read, so the binary log was reset or this is another server",
                place.file
            )));
        }
        stream.place = Place { origin, ..place.clone() };
        Ok(stream)
    }

    /// Whether the start of another event is here already.
    pub fn has_arrived(&self) -> bool {
        self.unpacking.is_some() || self.client.wire.has_buffered()
    }

    /// Tells whether an event has come in time.
    pub fn wait(&mut self, wait: Duration) -> Result<bool> {
        let started = Instant::now();
        let has_come = self.client.wire.wait_for_packet(wait)?;
        self.silence = if has_come { Duration::ZERO } else { self.silence + started.elapsed() };
        if self.silence > LONGEST_SILENCE {
            return Err(Error::of(ErrorKind::Transient, "the connection broke: the server sends no heartbeats"));
        }
        Ok(has_come)
    }

    /// Nothing, for an event that concerns only the stream.
    pub fn next(&mut self) -> Result<Option<Event<'_>>> {
        if self.unpacking.is_none() {
            match self.receive()? {
                COMPRESSED_TRANSACTION => self.unpacking = Some(unpack(std::mem::take(&mut self.packet))?),
                kind if kind == ROTATE || kind == START_ENCRYPTION || HEARTBEATS.contains(&kind) => return Ok(None),
                _ => {}
            }
        }
        if let Some(events) = &mut self.unpacking {
            let has_more = read_event(events, &mut self.packet).map_err(|_| malformed())?;
            self.unpacking.take_if(|_| !has_more);
        }
        let (header, body) = self.packet[1..].split_at(HEADER);
        let flags = u16::from_le_bytes([header[17], header[18]]);
        Ok(Some(Event { kind: header[4], flags, seconds: word(header, 0), body }))
    }

    /// Reads an event, moves the place past it, and tells its kind.
    fn receive(&mut self) -> Result<u8> {
        self.packet.clear();
        self.packet.shrink_to(1 << 20);
        self.client.next_event(&mut self.packet)?;
        let event = self.packet.get(1..).filter(|event| event.len() >= HEADER).ok_or_else(malformed)?;
        let (kind, length, end) = (event[4], event.len(), word(event, 13));
        if kind == FORMAT_DESCRIPTION {
            self.has_checksums = event[length - 5] == 1;
            let origin = stable_hash([&event[..9], self.server.as_bytes()].concat()) as u32 | 1;
            self.place = Place { file: self.next_file.clone(), offset: end.into(), origin, last: None };
            return Ok(kind);
        }
        if HEARTBEATS.contains(&kind) || kind == START_ENCRYPTION {
            return Ok(kind);
        }
        let content = &event[..(length - 4 * usize::from(self.has_checksums)).max(HEADER)];
        let mut checksum = flate2::Crc::new();
        checksum.update(content);
        if self.has_checksums && checksum.sum() != word(event, length - 4) {
            return Err(malformed());
        }
        if kind == ROTATE {
            self.next_file = String::from_utf8_lossy(content.get(HEADER + 8..).ok_or_else(malformed)?).into();
        } else if end > 0 {
            (self.place.offset, self.place.last) = (end.into(), Some((length as u32, checksum.sum())));
        }
        self.packet.truncate(1 + content.len());
        Ok(kind)
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// The events follow a list of fields, each with its kind and length.
fn unpack(packet: Vec<u8>) -> Result<Unpacking> {
    const METHOD: u64 = 2;
    const ZSTD: &[u8] = &[0];
    let mut fields = ParseBuf(&packet[1 + HEADER..]);
    while let kind @ 1.. = fields.checked_eat_lenenc_int().ok_or_else(malformed)? {
        if fields.checked_eat_lenenc_str().ok_or_else(malformed)? != ZSTD && kind == METHOD {
            return Err(Error::new("a transaction in the binary log is compressed by an unknown method")
                .fix("set binlog_transaction_compression = OFF in the server, and add --rebuild"));
        }
    }
    let start = packet.len() - fields.len();
    let mut compressed = Cursor::new(packet);
    compressed.set_position(start as u64);
    Ok(BufReader::with_capacity(1 << 16, zstd::Decoder::with_buffer(compressed)?))
}

/// Tells whether another follows.
fn read_event(events: &mut Unpacking, packet: &mut Vec<u8>) -> std::io::Result<bool> {
    packet.resize(1 + HEADER, 0);
    events.read_exact(&mut packet[1..])?;
    packet.resize(1 + HEADER.max(word(packet, 10) as usize), 0);
    events.read_exact(&mut packet[1 + HEADER..])?;
    Ok(!events.fill_buf()?.is_empty())
}

/// Appends what MariaDB has compressed within an event. Its first byte tells how many hold the length.
pub fn inflate(packed: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let data = packed.first().and_then(|first| packed.get(1 + usize::from(first & 7)..)).ok_or_else(malformed)?;
    flate2::bufread::ZlibDecoder::new(data).read_to_end(out).map(drop).map_err(|_| malformed())
}
