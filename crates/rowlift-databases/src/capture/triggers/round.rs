//! Reads what waits in the log under one snapshot, and deletes it when the target has it.

use rowlift_core::change_log::{ChangedRows, RowChange, TableChange};
use rowlift_core::values::Builder;
use rowlift_core::{Batch, Column, Places, Result, Type};

use super::objects::{HEAD, Objects};
use super::position::{Position, Span};
use super::prepare::writing;
use super::waiting::{Waiting, spans_query};
use super::{Site, numbers};

/// The most spans that one round adds to a position.
const MAX_SPANS: usize = 16;

pub struct Round {
    pub spans: Vec<Span>,
    /// The tables that are read whole.
    cleared: Vec<usize>,
    /// The table of each query, and what its rows are.
    reads: Vec<(usize, RowChange)>,
}

impl Round {
    /// `needed` tells for each table which of its columns are.
    pub fn begin<S: Site>(
        site: &mut S,
        (objects, needed): (&Objects<S>, &[Vec<bool>]),
        position: &Position,
        waiting: &[Waiting],
        bytes: usize,
    ) -> Result<Round> {
        let whole = waiting.iter().map(|table| table.ids).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        // Only renumbered rows share an id, and theirs is below zero.
        let is_unbroken =
            |[first, last]: Span| first > 0 && last - first + 1 == waiting.iter().map(|table| table.count).sum::<i64>();
        let spans = match whole {
            Some(whole) if !is_unbroken(whole) => numbers(site.session().query(&spans_query(objects, position))?),
            whole => whole.into_iter().collect(),
        };
        let (mut round, mut queries) = (Round { spans, cleared: Vec::new(), reads: Vec::new() }, Vec::new());
        for table in waiting {
            round.cleared.extend(table.is_reread.then_some(table.table));
            for (kind, sql) in table.queries(objects, &needed[table.table], position) {
                round.reads.push((table.table, kind));
                queries.push((table.table, sql));
            }
        }
        site.read(queries, bytes).map(|()| round)
    }

    /// Changes of about so many bytes, and whether they are the last.
    pub fn changes(&mut self, site: &mut impl Site, bytes: usize) -> Result<(Vec<(usize, TableChange)>, bool)> {
        let mut changes: Vec<_> = self.cleared.drain(..).map(|table| (table, TableChange::Clear)).collect();
        let mut so_far = 0;
        while so_far < bytes / 2 {
            let Some((query, batch)) = site.next_rows()? else { return Ok((changes, true)) };
            let (table, kind) = self.reads[query];
            so_far += batch.bytes();
            let rows = ChangedRows { kinds: vec![kind; batch.rows], batch, ..ChangedRows::default() };
            changes.extend((rows.batch.rows > 0).then_some((table, TableChange::Rows(rows))));
        }
        Ok((changes, false))
    }
}

/// Where the rows that were read are scattered among others, they all get one new id, which keeps the position short.
pub fn gathered<S: Site>(site: &mut S, objects: &Objects<S>, spans: Vec<Span>) -> Result<Vec<Span>> {
    if spans.len() <= MAX_SPANS {
        return Ok(spans);
    }
    let bounds = [0, 1].map(|end| {
        let mut builder = Builder::new(&Type::INT64, spans.len());
        spans.iter().for_each(|span| builder.push_i64(span[end]));
        builder.finish()
    });
    let batch = Batch::new(bounds.into_iter().collect::<Result<_>>()?, spans.len(), Places::default());
    let (id, columns) = (-fastrand::i64(1..1 << 60), ["first", "last"].map(|name| Column::new(name, Type::INT64)));
    let sql = format!("UPDATE {} SET ID = {id} WHERE ID BETWEEN ? AND ?", objects.log());
    match writing(site, |site| site.session().execute_each(&sql, &columns, &batch)) {
        Err(error) if S::is_lock_timeout(&error) => Ok(spans),
        outcome => outcome.map(|_| vec![[id, id]]),
    }
}

/// Deletes the rows that a stored position lists, and no others.
pub fn trim<S: Site>(site: &mut S, objects: &Objects<S>, stored: &Position) -> Result<()> {
    let (log, state, round) = (objects.log(), objects.state(), stored.round);
    writing(site, |site| {
        let session = site.session();
        let is_ours = format!("SUBJECT = {HEAD} AND SHAPE = {} AND TALLY < {round}", stored.load);
        let is_new = session.execute(&format!("UPDATE {state} SET TALLY = {round} WHERE {is_ours}"))? == 1;
        let Some(done) = stored.done().filter(|_| is_new) else { return Ok(()) };
        let growths =
            session.query(&format!("SELECT SUBJECT, sum(GROWTH) FROM {log} WHERE {done} GROUP BY SUBJECT"))?;
        for [table, growth] in numbers(growths).into_iter().filter(|[_, growth]| *growth != 0) {
            session.execute(&format!("UPDATE {state} SET TALLY = TALLY + ({growth}) WHERE SUBJECT = {table}"))?;
        }
        session.execute(&format!("DELETE FROM {log} WHERE {done}"))?;
        if !S::COUNTS_ROWS {
            return Ok(());
        }
        // One row stays at the top, so that no id is used again.
        let top = stored.highest();
        session.execute_all(&[
            format!("DELETE FROM {log} WHERE ID < {top}"),
            format!("INSERT INTO {log} (ID, SUBJECT) VALUES ({top}, {HEAD})"),
        ])
    })
}
