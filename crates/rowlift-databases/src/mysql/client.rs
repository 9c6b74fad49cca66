//! The few exchanges of the client protocol that Rowlift needs, on `mysql_common`'s packets and login plugins.
//!
//! The ready-made clients allocate every row and cell and keep the raw packets private, which costs several times the
//! rest of a copy. This one also never opens a file, whatever the server asks for.

use std::time::Duration;

use mysql_common::auth::plugins::{ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Capability;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, Column, HandshakePacket, HandshakeResponse, SslRequest, StmtPacket,
};
use mysql_common::proto::{MyDeserialize, MySerialize};
use rowlift_core::change_log::lost_position;
use rowlift_core::{Error, ErrorKind, Result};

use super::wire::Wire;
use crate::session::{CONNECT_FIX, SPACE_FIX, TextRow, denied, of_row};
use crate::{Connection, tls};

const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const CLOSE: u8 = 0x19;
const MAX_PACKET: u32 = 1 << 30;
const UTF8MB4: u8 = 45;
const NO_CURSOR_ONE_RUN: [u8; 5] = [0, 1, 0, 0, 0];

pub struct Client {
    pub wire: Wire,
    pub connection: Connection,
    pub is_mariadb: bool,
    id: u32,
    /// The statement whose rows are still coming.
    streaming: Option<u32>,
    /// The server waits for more of a file, so it would take any command for data.
    sending_file: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub rows: u64,
    pub warnings: u16,
}

pub enum Reply {
    Done(Outcome),
    Rows(Vec<Column>),
    WantsFile,
}

fn malformed() -> Error {
    Error::new("the server does not answer as MySQL does").fix(CONNECT_FIX)
}

fn parse<'a, T: MyDeserialize<'a, Ctx = ()>>(payload: &'a [u8]) -> Result<T> {
    ParseBuf(payload).parse(()).map_err(|_| malformed())
}

fn serialized(packet: impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}

fn is_end(payload: &[u8]) -> bool {
    payload.first() == Some(&0xFE) && payload.len() < 9
}

struct Login<'a> {
    password: &'a [u8],
    nonce: &'a [u8],
    is_private: bool,
}

impl Context for &Login<'_> {
    fn pass(&self) -> &[u8] {
        self.password
    }

    fn is_ipc_transport(&self) -> bool {
        self.is_private
    }

    fn is_tls_transport(&self) -> bool {
        self.is_private
    }

    fn scramble(&self) -> &[u8] {
        self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

impl Client {
    pub fn open(connection: &Connection, interruptible: bool) -> Result<Client> {
        Self::log_in(connection, interruptible).map_err(|error| match error.kind() {
            ErrorKind::Transient => error.with_kind(ErrorKind::Failed).fix(CONNECT_FIX),
            _ => error,
        })
    }

    fn log_in(connection: &Connection, interruptible: bool) -> Result<Client> {
        connection.check_options(&[Connection::NETWORK_OPTIONS, &["socket"]])?;
        let host = connection.option("socket").or(connection.host.as_deref()).unwrap_or("localhost");
        let tls = tls::for_connection(connection, host, &|_| None)?;
        let mut wire = Wire::connect(connection, host, interruptible)?;
        let greeting = checked(wire.read()?)?;
        let greeting: HandshakePacket = parse(&greeting)?;

        let mut wanted =
            Capability::CLIENT_PROTOCOL_41 | Capability::CLIENT_SECURE_CONNECTION | Capability::CLIENT_LONG_PASSWORD;
        wanted |= Capability::CLIENT_TRANSACTIONS | Capability::CLIENT_LOCAL_FILES | Capability::CLIENT_PLUGIN_AUTH;
        wanted |= Capability::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA & greeting.capabilities();
        wanted.set(Capability::CLIENT_CONNECT_WITH_DB, connection.database.is_some());
        match tls {
            Some(tls) if greeting.capabilities().contains(Capability::CLIENT_SSL) => {
                wanted |= Capability::CLIENT_SSL;
                wire.write(&serialized(SslRequest::new(wanted, MAX_PACKET, UTF8MB4)))?;
                wire = wire.into_tls(host, tls.config)?;
            }
            Some(tls) if !tls.optional => return Err(Error::new("the server offers no TLS").fix(tls::TLS_FIX)),
            _ => {}
        }

        let is_private = wanted.contains(Capability::CLIENT_SSL) || host.starts_with('/');
        let password = connection.password()?.or_else(|| std::env::var("MYSQL_PWD").ok()).unwrap_or_default();
        let mut plugin = greeting
            .auth_plugin()
            .filter(|plugin| *plugin == AuthPlugin::CachingSha2Password)
            .unwrap_or(AuthPlugin::MysqlNativePassword)
            .into_owned();
        let (mut nonce, mut first) = (greeting.nonce(), true);
        'plugin: loop {
            let failed = |cause: &dyn std::fmt::Display| {
                denied(Error::new(format!(
                    "the login method {} failed: {cause}",
                    String::from_utf8_lossy(plugin.as_bytes())
                )))
            };
            if matches!(plugin, AuthPlugin::MysqlClearPassword | AuthPlugin::MysqlOldPassword) && !is_private {
                return Err(failed(&"it would expose the password without TLS"));
            }
            let login = Login { password: password.as_bytes(), nonce: &nonce, is_private };
            let (mut steps, mut challenge) = (plugin.init().map_err(|cause| failed(&cause))?, nonce.clone());
            loop {
                let response = steps.run(&login, &challenge).map_err(|cause| failed(&cause))?;
                if std::mem::take(&mut first) {
                    let (user, database) = (
                        connection.user.as_deref().map(str::as_bytes),
                        connection.database.as_deref().map(str::as_bytes),
                    );
                    wire.write(&serialized(HandshakeResponse::new(
                        response.data(),
                        (8, 0, 0),
                        user,
                        database,
                        Some(plugin.borrow()),
                        wanted,
                        None,
                        MAX_PACKET,
                    )))?;
                } else if let Some(data) = response.data() {
                    wire.write(data)?;
                }
                let reply = checked(wire.read()?)?;
                match reply.first() {
                    Some(0x00) => break 'plugin,
                    Some(0xFE) => {
                        let switch: AuthSwitchRequest = parse(&reply)?;
                        (plugin, nonce) = (switch.auth_plugin().into_owned(), switch.plugin_data().to_vec());
                        continue 'plugin;
                    }
                    _ => challenge = reply.strip_prefix(&[0x01]).unwrap_or(&reply).to_vec(),
                }
            }
        }
        wire.patience.logged_in();
        let is_mariadb = greeting.server_version_str().contains("MariaDB");
        Ok(Client {
            wire,
            connection: connection.clone(),
            is_mariadb,
            id: greeting.connection_id(),
            streaming: None,
            sending_file: false,
        })
    }

    /// Reads a packet that is not an error. After Ctrl-C it stops the statement, which would otherwise run on.
    fn receive(&mut self) -> Result<Vec<u8>> {
        let packet = self.wire.read().inspect_err(|error| self.cancel_after(error))?;
        checked(packet)
    }

    fn cancel_after(&self, error: &Error) {
        if error.kind() == ErrorKind::Interrupted {
            Client::open(&self.connection, false)
                .and_then(|mut other| other.execute(&format!("KILL {}", self.id)))
                .ok();
        }
    }

    fn reply(&mut self) -> Result<Reply> {
        let packet = self.receive()?;
        let mut fields = ParseBuf(&packet);
        match packet.first() {
            Some(0x00) => {
                fields.skip(1);
                let mut outcome = || {
                    let (rows, _last_id, _status) = (
                        fields.checked_eat_lenenc_int()?,
                        fields.checked_eat_lenenc_int()?,
                        fields.checked_eat_u16_le()?,
                    );
                    Some(Outcome { rows, warnings: fields.checked_eat_u16_le()? })
                };
                outcome().map(Reply::Done).ok_or_else(malformed)
            }
            Some(0xFB) => {
                self.sending_file = true;
                Ok(Reply::WantsFile)
            }
            _ => self.definitions(fields.checked_eat_lenenc_int().ok_or_else(malformed)?).map(Reply::Rows),
        }
    }

    fn definitions(&mut self, count: u64) -> Result<Vec<Column>> {
        let columns = (0..count).map(|_| parse(&self.receive()?)).collect::<Result<Vec<Column>>>()?;
        if count > 0 && !is_end(&self.receive()?) {
            return Err(malformed());
        }
        Ok(columns)
    }

    fn start(&mut self, command: u8, argument: &[u8]) -> Result<()> {
        if self.sending_file {
            return Err(Error::new("the connection is still in a load that failed"));
        }
        // The rest of a result that its reader gave up on comes first.
        while self.streaming.is_some() {
            self.next_row(&mut Vec::new())?;
        }
        self.wire.start(command, argument)
    }

    pub fn command(&mut self, sql: &[u8]) -> Result<Reply> {
        self.start(QUERY, sql)?;
        self.reply()
    }

    pub fn execute_bytes(&mut self, sql: &[u8]) -> Result<Outcome> {
        match self.command(sql)? {
            Reply::Done(outcome) => Ok(outcome),
            Reply::Rows(columns) => self.text_rows(columns.len()).map(|_| Outcome::default()),
            Reply::WantsFile => Err(malformed()),
        }
    }

    pub fn execute(&mut self, sql: &str) -> Result<Outcome> {
        self.execute_bytes(sql.as_bytes())
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        match self.command(sql.as_bytes())? {
            Reply::Rows(columns) => self.text_rows(columns.len()),
            Reply::Done(_) => Ok(Vec::new()),
            Reply::WantsFile => Err(malformed()),
        }
    }

    fn text_rows(&mut self, width: usize) -> Result<Vec<TextRow>> {
        let mut rows = Vec::new();
        while let Some(packet) = Some(self.receive()?).filter(|packet| !is_end(packet)) {
            let mut fields = ParseBuf(&packet);
            let cell = |_| match fields.0.first()? {
                0xFB => fields.checked_skip(1).then_some(None),
                _ => fields.checked_eat_lenenc_str().map(|text| Some(String::from_utf8_lossy(text).into_owned())),
            };
            rows.push((0..width).map(cell).collect::<Option<_>>().ok_or_else(malformed)?);
        }
        Ok(rows)
    }

    pub fn send_file_data(&mut self, data: &[u8], packet_bytes: usize) -> Result<()> {
        data.chunks(packet_bytes)
            .try_for_each(|packet| self.wire.write(packet))
            .inspect_err(|error| self.cancel_after(error))
    }

    pub fn end_file(&mut self) -> Result<Outcome> {
        self.wire.write(&[])?;
        self.sending_file = false;
        let Reply::Done(outcome) = self.reply()? else { return Err(malformed()) };
        Ok(outcome)
    }

    fn prepare(&mut self, sql: &str) -> Result<(u32, Vec<Column>)> {
        self.start(PREPARE, sql.as_bytes())?;
        let statement: StmtPacket = parse(&self.receive()?)?;
        self.definitions(statement.num_params().into())?;
        Ok((statement.statement_id(), self.definitions(statement.num_columns().into())?))
    }

    /// A query's columns, without running it.
    pub fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, columns) = self.prepare(sql)?;
        self.wire.start(CLOSE, &statement.to_le_bytes()).map(|()| columns)
    }

    /// Runs a statement for each row, whose values `write` appends. Several are sent before the first answer is read,
    /// but few enough for the answers to fit the socket's buffer meanwhile.
    pub fn execute_each(&mut self, sql: &str, rows: usize, write: &dyn Fn(usize, &mut Vec<u8>)) -> Result<u64> {
        const WINDOW: usize = 100;
        let ((statement, columns), mut changed, mut packet) = (self.prepare(sql)?, 0, Vec::new());
        if !columns.is_empty() {
            return Err(Error::new("the statement gives rows").fix("read with rowlift query"));
        }
        for start in (0..rows).step_by(WINDOW) {
            let window = start..rows.min(start + WINDOW);
            for row in window.clone() {
                packet.clear();
                packet.extend(statement.to_le_bytes().into_iter().chain(NO_CURSOR_ONE_RUN));
                write(row, &mut packet);
                self.wire.start(EXECUTE, &packet)?;
            }
            let replies: Vec<_> = window.map(|row| self.reply().map_err(|error| of_row(error, row))).collect();
            for reply in replies {
                let Reply::Done(outcome) = reply? else { return Err(malformed()) };
                changed += outcome.rows;
            }
        }
        self.wire.start(CLOSE, &statement.to_le_bytes()).map(|()| changed)
    }

    /// Starts a query whose rows come in the binary form, which unlike the text form does not round floats.
    pub fn stream(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, _) = self.prepare(sql)?;
        self.wire.start(EXECUTE, &[&statement.to_le_bytes()[..], &NO_CURSOR_ONE_RUN].concat())?;
        let Reply::Rows(columns) = self.reply()? else { return Err(Error::new("the statement gives no rows")) };
        self.streaming = Some(statement);
        Ok(columns)
    }

    /// Appends the next row of [`stream`](Self::stream), and tells whether there was one.
    #[inline]
    pub fn next_row(&mut self, out: &mut Vec<u8>) -> Result<bool> {
        let start = out.len();
        self.wire.read_into(out).inspect_err(|error| self.cancel_after(error))?;
        if out.get(start) == Some(&0x00) {
            return Ok(true);
        }
        let statement = self.streaming.take().unwrap_or_default();
        checked(out.split_off(start))?;
        self.wire.start(CLOSE, &statement.to_le_bytes()).map(|()| false)
    }

    /// Reads the next packet of the binary log into an empty buffer.
    pub fn next_event(&mut self, out: &mut Vec<u8>) -> Result<()> {
        const FOR_THE_LARGEST_EVENT: Duration = Duration::from_secs(600);
        self.wire.read_within(FOR_THE_LARGEST_EVENT, out)?;
        if out.first() == Some(&0x00) {
            return Ok(());
        }
        checked(std::mem::take(out))?;
        Err(Error::of(ErrorKind::Transient, "the connection broke: the server has ended its binary log"))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // In a load, a goodbye would be taken for data. Closing the socket makes the server roll it back.
        if !self.sending_file {
            self.wire.start(QUIT, &[]).ok();
        }
    }
}

fn checked(packet: Vec<u8>) -> Result<Vec<u8>> {
    let [0xFF, low, high, rest @ ..] = &packet[..] else { return Ok(packet) };
    let (state, message) =
        if rest.starts_with(b"#") && rest.len() >= 6 { rest[1..].split_at(5) } else { (&[][..], rest) };
    let message = String::from_utf8_lossy(message).into_owned();
    let plain = Error::new(&message);
    Err(match u16::from_le_bytes([*low, *high]) {
        1045 | 1698 => denied(plain),
        1049 => plain.fix("check the database's name at the end of the URL, or create the database"),
        1044 | 1142 | 1143 | 1227 => plain.fix("grant the privilege, or connect as a user who has it"),
        3 | 1021 | 1114 => plain.fix(SPACE_FIX),
        1040 | 1203 | 1226 => plain.fix("add ?max_connections=1 to the URL, or try later"),
        1205 => plain.fix("another session holds a lock on the table; run again when it has finished"),
        1118 => Error::new("a row is larger than the 8 KB that InnoDB keeps within a page")
            .fix("copy fewer text columns into one table"),
        // The catalog passes over a table that another process is renaming, so only this tells of the race for sure.
        1050 => plain.with_kind(ErrorKind::Raced),
        1792 => plain.fix("a source is only read"),
        3159 => plain.fix("add ?tls=verify or ?tls=insecure to the URL"),
        1236 | 1373 => lost_position(message),
        // The server is stopping, a transaction lost a conflict, or a table was rebuilt since the snapshot.
        1053 | 1213 | 1317 | 1412 | 1927 | 4031 => plain.with_kind(ErrorKind::Transient),
        // Bad data, broken constraints, and what a trigger signals.
        1265 | 1366 | 3819 => refusal(message),
        _ if [b"22", b"23", b"45"].iter().any(|class| state.starts_with(*class)) => refusal(message),
        _ => plain,
    })
}

/// Takes `at row 7` out of the message, since that counts within a statement that the user never sees.
pub fn refusal(message: String) -> Error {
    match message.rsplit_once(" at row ").and_then(|(text, row)| Some((text, row.parse::<u64>().ok()?.checked_sub(1)?)))
    {
        Some((text, row)) => Error::of(ErrorKind::Refused { row: Some(row) }, text),
        None => Error::of(ErrorKind::Refused { row: None }, message),
    }
}
