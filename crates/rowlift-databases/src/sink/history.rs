//! The statements that keep each key's versions, as half-open intervals of UTC microseconds.

use std::collections::BTreeMap;

use rowlift_core::values::time::{Moment, Notation, now_micros, write_moment};
use rowlift_core::{Changes, Column, Error, Op, Result, Type};

use super::job::Job;
use super::merge::{DELETES, Merge, RENEWS, Step, UPDATES, insert};
use super::references::first_match;
use super::scratch::TIME;
use crate::dialect::Dialect;
use crate::session::Session;

/// Gives a history table times that rise, in microseconds since 1970.
pub struct Clock {
    latest: i64,
    /// A column of whole seconds would round, and two versions could begin at once.
    step: i64,
    /// The time of the commit that the latest tick stands for.
    committed: Option<i64>,
    /// The tick of a transaction that goes on from an earlier piece.
    pub continued: Option<i64>,
}

impl Clock {
    pub fn of(session: &mut dyn Session, job: &Job) -> Result<Option<Clock>> {
        let (dialect, Some([from, to, _])) = (session.dialect(), &job.versions) else { return Ok(None) };
        let [first, last] = [from, to].map(|column| dialect.quote(&column.name));
        let latest =
            session.query(&format!("SELECT max({first}), max({last}) FROM {}", dialect.table(job.destination())))?;
        let nanos =
            latest.into_iter().flatten().flatten().filter_map(|text| Moment::scan(text.as_bytes())?.nanos(None));
        let step = 10i64.pow(6 - from.ty.second_digits().unwrap_or(6).min(6) as u32);
        Ok(Some(Clock { latest: (nanos.max().unwrap_or(0) / 1000) as i64, step, committed: None, continued: None }))
    }

    pub fn latest(&self) -> i64 {
        self.latest
    }

    /// The given time or else the present one, but after all so far.
    pub fn tick(&mut self, time: Option<i64>) -> i64 {
        self.committed = None;
        self.latest = time.unwrap_or_else(now_micros).max(self.latest + self.step) / self.step * self.step;
        self.latest
    }

    /// Turns the commit times of a piece's rows into ticks.
    pub fn date(&mut self, times: Vec<&mut i64>) {
        let mut ticks: BTreeMap<i64, i64> = times.iter().map(|time| (**time, 0)).collect();
        self.continued = self.committed.filter(|time| ticks.keys().next() == Some(time)).map(|_| self.latest);
        for (&time, tick) in &mut ticks {
            *tick = if self.committed == Some(time) { self.latest } else { self.tick(Some(time)) };
            self.committed = Some(time);
        }
        times.into_iter().for_each(|time| *time = ticks[time]);
    }
}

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

fn constant_time(dialect: &dyn Dialect, column: &Column, micros: i64) -> String {
    let mut text = Vec::new();
    let notation = if matches!(column.ty, Type::Timestamp(_)) { Notation::BARE } else { dialect.notation() };
    write_moment(micros, false, notation, &mut text);
    dialect.constant(column, &String::from_utf8_lossy(&text))
}

impl<'a> History<'a> {
    pub fn of(session: &mut dyn Session, merge: &'a Merge<'a>) -> Result<Option<Self>> {
        let (dialect, Some([from, to, current])) = (merge.dialect, &merge.job.versions) else { return Ok(None) };
        let micros = match merge.job.live {
            Some(live) => live.now,
            None => Clock::of(session, merge.job)?.map_or(0, |mut clock| clock.tick(None)),
        };
        let truth =
            |word: &str, digit: &str| dialect.constant(current, if current.ty == Type::Boolean { word } else { digit });
        Ok(Some(Self {
            merge,
            now: constant_time(dialect, from, micros),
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
            _ if job.live.is_some() => format!("s.{}", dialect.quote(TIME)),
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
                    .fix(match merge.job.live {
                        Some(_) => "correct its time in the source and add --rebuild; without --valid-from, versions have their commits' times",
                        None => "load the changes in the order of their times, or leave out --valid-from",
                    }));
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
        let close = format!("{chosen} AND {is_current} AND {}", self.is_new_version());
        let mut steps = vec![merge.update(self.closing(self.time()), &close, RENEWS)];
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

    /// Removes the versions that an earlier piece of a transaction has made of the keys which it changes again.
    pub fn withdraw(&self) -> Option<Step> {
        let (merge @ Merge { dialect, job, keying, t, .. }, [from, ..]) =
            (self.merge, self.merge.job.versions.as_ref()?);
        let time = constant_time(*dialect, from, job.live?.continued.filter(|_| keying.time.is_none())?);
        let again = merge.is_among_staged(t, &format!("{} = {time} AND NOT ({})", self.time(), merge.is(Op::Keep)));
        let step = merge.delete(&format!("{again} AND {} AND {t}.{} = {time}", self.is_current(), self.from));
        Some(Step { effect: |_| Changes::default(), ..step })
    }

    /// Closes the versions of the keys that have gone.
    pub fn close_deleted(&self) -> Option<Step> {
        let (merge, is_current) = (self.merge, self.is_current());
        let condition = format!("{is_current} AND {}", merge.is_doomed(&merge.t)?);
        if merge.options.changes {
            let (time, from) = (self.time(), format!("{}.{}", merge.t, self.from));
            let later = format!("CASE WHEN {time} > {from} THEN {time} ELSE {} END", self.now);
            let time = if merge.keying.time.is_some() { later } else { time };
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
