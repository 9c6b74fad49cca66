//! The statements that keep each key's versions, as half-open intervals of UTC microseconds.

use std::time::{SystemTime, UNIX_EPOCH};

use rowlift_core::values::time::{Moment, Notation, write_moment};
use rowlift_core::{Changes, Column, Error, Op, Result, Type};

use super::merge::{DELETES, Merge, Step, UPDATES, insert};
use super::references::first_match;
use crate::session::Session;

pub struct History<'a> {
    merge: &'a Merge<'a>,
    /// Quoted.
    from: String,
    to: String,
    current: String,
    yes: String,
    no: String,
    /// The time of this run, which is after that of every current version.
    now: String,
}

impl<'a> History<'a> {
    pub fn of(session: &mut dyn Session, merge: &'a Merge<'a>) -> Result<Option<Self>> {
        let (dialect, Some([from, to, current])) = (merge.dialect, &merge.job.versions) else { return Ok(None) };
        let mut micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        // A column of whole seconds would round, and two versions could begin at once.
        let step = 10i64.pow(6 - from.ty.second_digits().unwrap_or(6).min(6) as u32);
        let latest = format!(
            "SELECT max({}), max({}) FROM {}",
            dialect.quote(&from.name),
            dialect.quote(&to.name),
            merge.target
        );
        for text in session.query(&latest)?.into_iter().flatten().flatten() {
            let nanos = Moment::scan(text.as_bytes()).and_then(|moment| moment.nanos(None));
            micros = micros.max(nanos.map_or(0, |nanos| (nanos / 1000) as i64 + step));
        }
        let mut now = Vec::new();
        let notation = if matches!(from.ty, Type::Timestamp(_)) { Notation::BARE } else { dialect.notation() };
        write_moment(micros / step * step, false, notation, &mut now);
        let truth =
            |word: &str, digit: &str| dialect.constant(current, if current.ty == Type::Boolean { word } else { digit });
        Ok(Some(Self {
            merge,
            now: dialect.constant(from, &String::from_utf8_lossy(&now)),
            from: dialect.quote(&from.name),
            to: dialect.quote(&to.name),
            current: dialect.quote(&current.name),
            yes: truth("true", "1"),
            no: truth("false", "0"),
        }))
    }

    fn is_current(&self) -> String {
        format!("{}.{} IS NULL", self.merge.t, self.to)
    }

    /// When a scratch row's change happened.
    fn time(&self) -> String {
        let Merge { dialect, job, keying, .. } = self.merge;
        match (keying.time.as_ref().and_then(|name| job.column(name)), &job.versions) {
            (Some(own), Some([from, ..])) => {
                dialect.in_utc(format!("s.{}", dialect.quote(&own.name)), &own.ty, &from.ty)
            }
            _ => self.now.clone(),
        }
    }

    fn closing(&self, time: String) -> Vec<(String, String)> {
        vec![(self.to.clone(), time), (self.current.clone(), self.no.clone())]
    }

    /// That the scratch row differs in a way that makes a new version.
    fn is_new_version(&self) -> String {
        let (merge, keying) = (self.merge, self.merge.keying);
        let is_tracked = |column: &Column| {
            let others = keying.ignored.iter().chain(&keying.overwritten).chain(&keying.time);
            !merge.is_key(column) && !others.into_iter().any(|name| *name == column.name)
        };
        merge.differs(is_tracked).unwrap_or("1 = 0".into())
    }

    /// Refuses a version that would begin before the one that it follows.
    pub fn refuse_going_back(&self, session: &mut dyn Session) -> Result<()> {
        let (merge, Self { from, to, .. }, time) = (self.merge, self, self.time());
        let (Some(name), t) = (&merge.keying.time, &merge.t) else { return Ok(()) };
        let has_current =
            format!("EXISTS (SELECT 1 FROM {} WHERE {} AND {})", merge.from_target, merge.matched, self.is_current());
        let replaces = format!("{} AND {} AND {t}.{from} >= {time}", self.is_current(), self.is_new_version());
        for condition in [replaces, format!("{t}.{to} > {time} AND NOT {has_current}")] {
            let from = merge.joined(&format!("{} AND {condition}", merge.is(Op::Put)));
            if let Some(row) =
                first_match(session, "s", &[merge.keying.key.clone(), vec![name.clone()]].concat(), &from)?
            {
                return Err(Error::new(format!("the change with {row} is not later than that key's last version"))
                    .fix("load the changes in the order of their times, or leave out --valid-from"));
            }
        }
        Ok(())
    }

    /// The statements for the scratch rows that meet a condition.
    pub fn writes(&self, only: &str) -> Vec<Step> {
        let (merge, is_current) = (self.merge, self.is_current());
        let chosen = format!("{only} AND {}", merge.is(Op::Put));
        let opening = [(self.from.clone(), self.time()), (self.current.clone(), self.yes.clone())];
        if merge.job.existing.is_none() {
            return vec![insert(merge.dialect, merge.job, &chosen, &opening)];
        }
        // A key with a new version counts as updated, and its insert is taken off again.
        let renews: fn(u64) -> Changes = |rows| Changes { updated: rows, unchanged: rows, ..Changes::default() };
        let close = format!("{chosen} AND {is_current} AND {}", self.is_new_version());
        let mut steps = vec![merge.update(self.closing(self.time()), &close, renews)];
        let is_overwritten = |column: &Column| merge.keying.overwritten.contains(&column.name);
        steps.extend(merge.differs(is_overwritten).map(|differs| {
            let stays = format!("CASE WHEN {} THEN 1 ELSE 0 END = 0", self.is_new_version());
            merge.update(
                merge.new_values(is_overwritten),
                &format!("{chosen} AND {is_current} AND {differs} AND {stays}"),
                UPDATES,
            )
        }));
        let lacks = format!(
            "{chosen} AND NOT EXISTS (SELECT 1 FROM {} WHERE {} AND {is_current})",
            merge.from_target, merge.matched
        );
        steps.push(insert(merge.dialect, merge.job, &lacks, &opening));
        steps
    }

    /// All the statements, counted as if none had run before another.
    pub fn foreseen(&self) -> Vec<Step> {
        let mut steps = self.writes("1 = 1");
        steps[0].effect = UPDATES;
        steps.into_iter().chain(self.close_deleted()).collect()
    }

    /// Closes the versions of the keys that have gone.
    pub fn close_deleted(&self) -> Option<Step> {
        let (merge, is_current) = (self.merge, self.is_current());
        let condition = format!("{is_current} AND {}", merge.is_doomed(&merge.t)?);
        if merge.options.changes {
            let (time, from) = (self.time(), format!("{}.{}", merge.t, self.from));
            let time = format!("CASE WHEN {time} > {from} THEN {time} ELSE {} END", self.now);
            let time = if merge.keying.time.is_some() { time } else { self.now.clone() };
            return Some(merge.update(
                self.closing(time),
                &format!("{is_current} AND {}", merge.is(Op::Delete)),
                DELETES,
            ));
        }
        let Self { to, current, now, no, .. } = self;
        let sql = format!("UPDATE {} SET {to} = {now}, {current} = {no} WHERE {condition}", merge.from_target);
        Some(Step { sql, rows: format!("{} WHERE {condition}", merge.from_target), effect: DELETES, needs_rows: false })
    }
}
