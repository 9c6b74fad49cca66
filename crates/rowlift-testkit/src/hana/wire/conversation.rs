//! Answering a client that has logged in.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;

use super::format::DataFormat;
use super::lobs::{Downloads, Upload};
use super::login::{Admitted, Listener};
use super::message::{Function, Reader, Reply, Request, part, request};
use super::parameters::{self, RowReader};
use super::results;
use crate::hana::engine::{Bindings, Holdability, Outcome, Session};
use crate::hana::error::{Code, Result};
use crate::hana::sql::{Action, Verb};
use crate::hana::value::{Type, Value, text};

/// The rows that come with the reply to a query, as in HANA.
const FIRST_ROWS: usize = 32;
/// A piece of a result ends early when it and its LOBs have this many bytes.
const PIECE_BYTES: usize = 16 << 20;

const UNKNOWN_COUNT: i32 = -2;

struct Conversation {
    session: Session,
    format: DataFormat,
    statements: HashMap<u64, Prepared>,
    last_statement: u64,
    downloads: Downloads,
    upload: Option<Upload>,
}

#[derive(Clone)]
struct Prepared {
    sql: String,
    types: Vec<Type>,
    function: Function,
}

/// Serves one connection to its end. `socket` is the one beneath `stream`.
pub fn converse(stream: &mut (impl Read + Write), socket: &TcpStream, listener: &Listener) -> io::Result<()> {
    let Admitted { session, format, compresses } = listener.admit(stream, socket)?;
    let id = session.presence().id;
    let mut conversation = Conversation {
        session,
        format,
        statements: HashMap::new(),
        last_statement: 0,
        downloads: Downloads::default(),
        upload: None,
    };
    loop {
        let request = Request::read(stream)?;
        let reply = match request.kind {
            request::DISCONNECT => {
                drop(conversation);
                return Reply::new(Function::Disconnect).send(stream, &request, id, false);
            }
            request::DB_CONNECT_INFO => listener.locate(&request),
            _ => conversation.answer(&request),
        };
        reply.unwrap_or_else(Reply::from).send(stream, &request, id, compresses)?;
    }
}

impl Conversation {
    fn answer(&mut self, request: &Request) -> Result<Reply> {
        self.note_client_info(request)?;
        let id_in = |kind: u8| request.part(kind)?.1.u64();
        match request.kind {
            request::PREPARE => self.prepare(command(request)?),
            request::EXECUTE_DIRECT => {
                let none = Bindings { count: 0, read: &mut |_| Ok(()) };
                let outcome =
                    self.session.execute(&command(request)?, none, request.autocommit, holdability(request))?;
                self.report(outcome)
            }
            request::EXECUTE => {
                let statement = self.statements.get(&id_in(part::STATEMENT_ID)?).cloned();
                self.execute(
                    &statement.ok_or_else(|| Code::INVALID_ARGUMENT.error("no such prepared statement"))?,
                    request,
                )
            }
            request::FETCH_NEXT => {
                let wanted = request.part(part::FETCH_SIZE)?.1.size()?;
                self.fetch(Reply::new(Function::Fetch), id_in(part::RESULT_SET_ID)?, wanted)
            }
            request::CLOSE_RESULT_SET => {
                let cursor = id_in(part::RESULT_SET_ID)?;
                self.session.close_cursor(cursor);
                self.downloads.forget(cursor);
                Ok(Reply::new(Function::CloseCursor))
            }
            request::DROP_STATEMENT => {
                self.statements.remove(&id_in(part::STATEMENT_ID)?);
                Ok(Reply::new(Function::Nil))
            }
            request::READ_LOB => self.downloads.read(request.part(part::READ_LOB_REQUEST)?.1),
            request::WRITE_LOB => self.write_lob(request),
            request::COMMIT => self.session.commit().map(|()| Reply::new(Function::Commit)),
            request::ROLLBACK => self.session.rollback().map(|()| Reply::new(Function::Rollback)),
            other => Code::NOT_SUPPORTED.fail(format_args!("message type {other}")),
        }
    }

    /// What a client says about itself becomes session variables.
    fn note_client_info(&self, request: &Request) -> Result<()> {
        let Some((_, mut reader)) = request.find(part::CLIENT_INFO)? else { return Ok(()) };
        let variables = &mut self.session.presence().state.lock().variables;
        while !reader.0.is_empty() {
            let key = text::decode(reader.string()?.unwrap_or_default());
            match reader.string()? {
                Some(value) => variables.insert(key, text::decode(value)),
                None => variables.remove(&key),
            };
        }
        Ok(())
    }

    fn prepare(&mut self, sql: String) -> Result<Reply> {
        let plan = self.session.describe(&sql)?;
        let types: Vec<Type> = plan.parameters.iter().map(|parameter| parameter.data_type).collect();
        let function = match &plan.action {
            Action::Query { .. } => Function::Select,
            Action::Change(change) => function_of(change.verb),
            Action::Define { .. } | Action::Control(_) => Function::Ddl,
        };
        self.last_statement += 1;
        let mut reply = Reply::new(function).with(part::STATEMENT_ID, 1, &self.last_statement.to_le_bytes());
        if !types.is_empty() {
            reply = reply.with(part::PARAMETER_METADATA, types.len(), &parameters::metadata(&types, self.format));
        }
        if let Action::Query { fields, .. } = &plan.action {
            reply = reply.with(part::RESULT_SET_METADATA, fields.len(), &results::metadata(fields, self.format));
        }
        self.statements.insert(self.last_statement, Prepared { sql, types, function });
        Ok(reply)
    }

    fn execute(&mut self, statement: &Prepared, request: &Request) -> Result<Reply> {
        let (count, content) = request.find(part::PARAMETERS)?.unwrap_or((0, Reader(&[])));
        let mut rows = RowReader::new(content, &statement.types);
        self.upload = None;
        let upload = match statement.types.iter().any(|of| of.is_lob()) {
            true => unfinished_last_row(rows.clone(), count, statement, request.autocommit)?,
            false => None,
        };
        let mut remaining = count;
        let mut read = |row: &mut _| {
            rows.read(row)?;
            remaining = remaining.saturating_sub(1);
            if remaining == 0 { rows.finish() } else { Ok(()) }
        };
        let Some(upload) = upload else {
            let bindings = Bindings { count, read: &mut read };
            let outcome = self.session.execute(&statement.sql, bindings, request.autocommit, holdability(request))?;
            return self.report(outcome);
        };
        let (mut counts, mut errors) = (Vec::new(), Vec::new());
        if count > 1 {
            let bindings = Bindings { count: count - 1, read: &mut read };
            if let Outcome::Changed { counts: done, errors: failed, .. } =
                self.session.execute(&statement.sql, bindings, false, holdability(request))?
            {
                (counts, errors) = (done, failed);
            }
        }
        counts.push(if matches!(statement.function, Function::Insert) { 1 } else { UNKNOWN_COUNT });
        let reply = upload.ask_for_more(Reply::new(statement.function).with_errors(&errors).with_counts(&counts));
        self.upload = Some(upload);
        Ok(reply)
    }

    fn write_lob(&mut self, request: &Request) -> Result<Reply> {
        let mut upload = self.upload.take().ok_or_else(|| Code::INVALID_ARGUMENT.error("invalid LOB locator"))?;
        let (count, chunks) = request.part(part::WRITE_LOB_REQUEST)?;
        upload.receive(count, chunks)?;
        let reply = upload.ask_for_more(Reply::new(Function::WriteLob));
        if !upload.unfinished.is_empty() {
            self.upload = Some(upload);
            return Ok(reply);
        }
        let mut read = |row: &mut Vec<Value<'static>>| {
            row.append(&mut upload.row);
            Ok(())
        };
        self.session.execute(
            &upload.sql,
            Bindings { count: 1, read: &mut read },
            upload.autocommit,
            Holdability::default(),
        )?;
        Ok(reply)
    }

    fn report(&mut self, outcome: Outcome) -> Result<Reply> {
        match outcome {
            Outcome::Done => Ok(Reply::new(Function::Ddl).with_counts(&[0])),
            Outcome::Changed { verb, counts, errors } => {
                Ok(Reply::new(function_of(verb)).with_errors(&errors).with_counts(&counts))
            }
            Outcome::Rows { cursor, fields } => {
                let reply = Reply::new(Function::Select)
                    .with(part::RESULT_SET_METADATA, fields.len(), &results::metadata(&fields, self.format))
                    .with(part::RESULT_SET_ID, 1, &cursor.to_le_bytes());
                self.fetch(reply, cursor, FIRST_ROWS)
            }
        }
    }

    fn fetch(&mut self, reply: Reply, id: u64, wanted: usize) -> Result<Reply> {
        const LAST_PIECE: u8 = 1;
        const CLOSED: u8 = 16;
        let (mut buffer, mut count, lob_bytes_before) = (Vec::new(), 0, self.downloads.volume);
        let is_finished = self.session.fetch(id, |cursor| {
            while count < wanted.max(1) && buffer.len() + self.downloads.volume - lob_bytes_before < PIECE_BYTES {
                let Some(row) = cursor.next_row() else { break };
                for (value, of) in row?.into_iter().zip(cursor.types.iter()) {
                    match of.is_lob() {
                        true => self.downloads.offer(&mut buffer, id, of.kind, value),
                        false => results::encode(&mut buffer, value, *of, self.format)?,
                    }
                }
                count += 1;
            }
            Ok(cursor.is_finished())
        })?;
        let mut attributes = 0;
        if is_finished {
            self.session.close_cursor(id);
            // While LOBs are unread, it is for the client to close the result.
            attributes = if self.downloads.has_any_of(id) { LAST_PIECE } else { LAST_PIECE | CLOSED };
        }
        Ok(reply.with_attributes(part::RESULT_SET, attributes, count, &buffer))
    }
}

fn unfinished_last_row(
    mut rows: RowReader<'_>,
    count: usize,
    statement: &Prepared,
    autocommit: bool,
) -> Result<Option<Upload>> {
    let mut row = Vec::new();
    for _ in 0..count {
        if !rows.unfinished.is_empty() {
            return Code::PROTOCOL.fail("only the last row of a batch may have unfinished LOBs");
        }
        row.clear();
        rows.read(&mut row)?;
    }
    Ok((!rows.unfinished.is_empty()).then(|| Upload {
        sql: statement.sql.clone(),
        autocommit,
        row: row.into_iter().map(Value::into_owned).collect(),
        unfinished: rows.unfinished,
    }))
}

fn command(request: &Request) -> Result<String> {
    let (_, Reader(sql)) = request.part(part::COMMAND)?;
    if text::is_valid(sql) { Ok(text::decode(sql)) } else { Code::INVALID_TEXT.fail("in the statement") }
}

fn holdability(request: &Request) -> Holdability {
    Holdability { over_commit: request.options & 0x08 != 0, over_rollback: request.options & 0x40 != 0 }
}

fn function_of(verb: Verb) -> Function {
    match verb {
        Verb::Insert => Function::Insert,
        Verb::Update => Function::Update,
        Verb::Delete => Function::Delete,
    }
}
