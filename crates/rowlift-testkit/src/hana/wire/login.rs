//! Finding the database, and logging in to it.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};

use ring::rand::{self, SystemRandom};
use ring::{digest, hmac, pbkdf2};

use super::format::DataFormat;
use super::message::{Function, Reader, Reply, Request, part, put_string, request};
use crate::hana::Login;
use crate::hana::engine::{Instance, SYSTEM_ID, Session, VERSION};
use crate::hana::error::{Code, Result};
use crate::hana::value::text;

/// The fewest that clients accept.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(15_000).unwrap();

const BOOLEAN: u8 = 28;
const INTEGER: u8 = 3;
const STRING: u8 = 29;

pub struct Account {
    password: String,
    method: Login,
    salt: [u8; 16],
    stretched: OnceLock<[u8; 32]>,
}

/// What answers on one port.
pub struct Listener {
    pub instance: Arc<Instance>,
    pub account: Arc<Account>,
    /// The name and port of the tenant, if this is the system database.
    pub tenant: Option<(String, u16)>,
}

pub struct Admitted {
    pub session: Session,
    pub format: DataFormat,
    pub compresses: bool,
}

struct Challenge {
    method: Login,
    is_for_known_user: bool,
    client_nonce: Vec<u8>,
    server_nonce: [u8; 48],
}

impl Account {
    pub fn new(password: &str, method: Login) -> Account {
        Account { password: password.to_owned(), method, salt: random(), stretched: OnceLock::new() }
    }

    fn salted_password(&self, method: Login) -> Vec<u8> {
        let stretch = || {
            let mut stretched = [0; 32];
            pbkdf2::derive(
                pbkdf2::PBKDF2_HMAC_SHA256,
                ITERATIONS,
                &self.salt,
                self.password.as_bytes(),
                &mut stretched,
            );
            stretched
        };
        match method {
            Login::ScramSha256 => sign(self.password.as_bytes(), &[&self.salt]),
            Login::ScramPbkdf2Sha256 => self.stretched.get_or_init(stretch).to_vec(),
        }
    }
}

impl Login {
    fn name(self) -> &'static [u8] {
        match self {
            Login::ScramSha256 => b"SCRAMSHA256",
            Login::ScramPbkdf2Sha256 => b"SCRAMPBKDF2SHA256",
        }
    }
}

impl Listener {
    pub(super) fn admit(&self, stream: &mut (impl Read + Write), socket: &TcpStream) -> io::Result<Admitted> {
        let mut greeting = [0; 14];
        stream.read_exact(&mut greeting)?;
        if greeting[..4] != [0xFF; 4] {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // The product's version, 4.20, and the protocol's, 4.1.
        stream.write_all(&[4, 20, 0, 4, 1, 0, 0, 0])?;
        stream.flush()?;
        let mut challenge = None;
        loop {
            let request = Request::read(stream)?;
            let reply = match (request.kind, challenge.take()) {
                (request::DB_CONNECT_INFO, _) => self.locate(&request),
                (request::AUTHENTICATE, _) => self.challenge(&request).map(|(reply, issued)| {
                    challenge = Some(issued);
                    reply
                }),
                (request::CONNECT, Some(challenge)) => match self.connect(&request, &challenge, socket.try_clone()?) {
                    Ok((reply, admitted)) => {
                        reply.send(stream, &request, admitted.session.presence().id, false)?;
                        return Ok(admitted);
                    }
                    Err(error) => Err(error),
                },
                _ => Code::AUTHENTICATION.fail("log in first"),
            };
            reply.unwrap_or_else(Reply::from).send(stream, &request, 0, false)?;
        }
    }

    pub(super) fn locate(&self, request: &Request) -> Result<Reply> {
        let wanted = text::decode(options(request, part::DB_CONNECT_INFO)?.get(&1).copied().unwrap_or_default());
        let answer = match &self.tenant {
            _ if wanted.eq_ignore_ascii_case(&self.instance.name) => vec![flag_option(4, true)],
            Some((tenant, port)) if wanted.eq_ignore_ascii_case(tenant) => {
                vec![flag_option(4, false), text_option(2, "127.0.0.1"), integer_option(3, (*port).into())]
            }
            _ => return Code::INVALID_ARGUMENT.fail(format_args!("there is no database '{wanted}'")),
        };
        Ok(Reply::new(Function::Nil).with(part::DB_CONNECT_INFO, answer.len(), &answer.concat()))
    }

    fn challenge(&self, request: &Request) -> Result<(Reply, Challenge)> {
        let fields = fields(request)?;
        let offer = |method: Login| {
            Some((method, fields.get(1..)?.chunks_exact(2).find(|offer| offer[0] == method.name())?[1]))
        };
        let offered = offer(self.account.method)
            .or_else(|| offer(Login::ScramSha256))
            .or_else(|| offer(Login::ScramPbkdf2Sha256));
        let (method, client_nonce) = offered.ok_or_else(|| Code::AUTHENTICATION.error("no method in common"))?;
        let user = text::decode(fields[0]);
        let user =
            user.strip_prefix('"').and_then(|user| user.strip_suffix('"')).map_or(user.to_uppercase(), str::to_owned);
        let (server_nonce, iterations) = (random(), ITERATIONS.get().to_be_bytes());
        let data = match method {
            Login::ScramSha256 => field_list(&[&self.account.salt, &server_nonce]),
            Login::ScramPbkdf2Sha256 => field_list(&[&self.account.salt, &server_nonce, &iterations]),
        };
        let reply = Reply::new(Function::Nil).with(part::AUTHENTICATION, 1, &field_list(&[method.name(), &data]));
        Ok((
            reply,
            Challenge {
                method,
                is_for_known_user: user == self.instance.user,
                client_nonce: client_nonce.to_vec(),
                server_nonce,
            },
        ))
    }

    /// Checks the client's proof, and returns the server's.
    fn verify(&self, request: &Request, challenge: &Challenge) -> Result<Vec<u8>> {
        let Challenge { method, client_nonce, server_nonce, .. } = challenge;
        let (salt, salted_password) = (&self.account.salt, self.account.salted_password(*method));
        let client_key = digest::digest(&digest::SHA256, &salted_password);
        let signature =
            sign(digest::digest(&digest::SHA256, client_key.as_ref()).as_ref(), &[salt, server_nonce, client_nonce]);
        let expected: Vec<u8> =
            signature.iter().zip(client_key.as_ref()).map(|(first, second)| first ^ second).collect();
        // A count and a length come first. Clients differ in the count's byte order.
        if !challenge.is_for_known_user || fields(request)?.get(2).and_then(|proof| proof.get(3..)) != Some(&expected) {
            return Code::AUTHENTICATION.fail("invalid username or password");
        }
        Ok(match method {
            Login::ScramSha256 => Vec::new(),
            Login::ScramPbkdf2Sha256 => {
                field_list(&[&sign(&sign(&salted_password, &[salt]), &[client_nonce, salt, server_nonce])])
            }
        })
    }

    fn connect(&self, request: &Request, challenge: &Challenge, socket: TcpStream) -> Result<(Reply, Admitted)> {
        const CONNECTION_ID: u8 = 1;
        const COMPLETE_ARRAY_EXECUTION: u8 = 2;
        const SYSTEM: u8 = 11;
        const OLD_DATA_FORMAT: u8 = 12;
        const DATA_FORMAT: u8 = 23;
        const IMPLICIT_LOB_STREAMING: u8 = 37;
        const FULL_VERSION: u8 = 44;
        const DATABASE: u8 = 45;
        const COMPRESSION: u8 = 49;
        const LZ4_SUPPORTED_AND_ON: i32 = 0x300;

        let proof = self.verify(request, challenge)?;
        let asked = options(request, part::CONNECT_OPTIONS)?;
        let number = |id: u8| Some(i32::from_le_bytes((*asked.get(&id)?).try_into().ok()?));
        let format = DataFormat::agreed(number(DATA_FORMAT).unwrap_or(1));
        let compression = number(COMPRESSION).unwrap_or(0) & LZ4_SUPPORTED_AND_ON;
        let session = Session::open(&self.instance, socket)?;
        let granted = [
            integer_option(CONNECTION_ID, session.presence().id),
            flag_option(COMPLETE_ARRAY_EXECUTION, true),
            text_option(SYSTEM, SYSTEM_ID),
            integer_option(OLD_DATA_FORMAT, 1),
            integer_option(DATA_FORMAT, format.0),
            flag_option(IMPLICIT_LOB_STREAMING, true),
            text_option(FULL_VERSION, VERSION),
            text_option(DATABASE, &self.instance.name),
            integer_option(COMPRESSION, compression),
        ];
        let reply = Reply::new(Function::Nil)
            .with(part::AUTHENTICATION, 1, &field_list(&[challenge.method.name(), &proof]))
            .with(part::CONNECT_OPTIONS, granted.len(), &granted.concat());
        Ok((reply, Admitted { session, format, compresses: compression == LZ4_SUPPORTED_AND_ON }))
    }
}

fn random<const N: usize>() -> [u8; N] {
    rand::generate(&SystemRandom::new()).expect("the system gives random bytes").expose()
}

fn sign(key: &[u8], message: &[&[u8]]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &message.concat()).as_ref().to_vec()
}

fn fields(request: &Request) -> Result<Vec<&[u8]>> {
    let (_, mut reader) = request.part(part::AUTHENTICATION)?;
    (0..reader.u16()?).map(|_| Ok(reader.string()?.unwrap_or_default())).collect()
}

fn field_list(fields: &[&[u8]]) -> Vec<u8> {
    let mut list = (fields.len() as u16).to_le_bytes().to_vec();
    fields.iter().for_each(|field| put_string(&mut list, field));
    list
}

/// The bytes of each option in a part, by its id.
fn options(request: &Request, kind: u8) -> Result<HashMap<u8, &[u8]>> {
    let (count, mut reader) = request.find(kind)?.unwrap_or((0, Reader(&[])));
    let option = |_| {
        let [id, type_code] = reader.array()?;
        let length = match type_code {
            BOOLEAN | 1 => 1,
            2 => 2,
            INTEGER => 4,
            4 | 7 => 8,
            _ => reader.u16()?.into(),
        };
        Ok((id, reader.take(length)?))
    };
    (0..count).map(option).collect()
}

fn flag_option(id: u8, flag: bool) -> Vec<u8> {
    vec![id, BOOLEAN, flag.into()]
}

fn integer_option(id: u8, integer: i32) -> Vec<u8> {
    [&[id, INTEGER][..], &integer.to_le_bytes()].concat()
}

fn text_option(id: u8, text: &str) -> Vec<u8> {
    [&[id, STRING][..], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}
