//! Cron schedules in a time zone.

use chrono::{DateTime, Utc};
use chrono_tz::{TZ_VARIANTS, Tz};
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use rowlift_core::{Error, Result};

use crate::file::Mistake;

pub type Time = DateTime<Utc>;

pub struct Schedule {
    pub text: String,
    cron: Cron,
    zone: Tz,
}

pub fn time(text: &str) -> Result<Time, &'static str> {
    text.parse().map_err(|_| "write a time with its zone, such as 2027-01-04T02:00:00Z")
}

/// The named zone, or else the machine's.
pub fn zone(name: Option<&str>, line: usize) -> Result<Tz, Mistake> {
    let Some(name) = name else {
        let own = [std::env::var("TZ").ok(), iana_time_zone::get_timezone().ok()];
        return Ok(own.into_iter().flatten().find_map(|name| name.parse().ok()).unwrap_or(Tz::UTC));
    };
    name.parse().map_err(|_| Mistake::unknown(line, "time zone", name, &TZ_VARIANTS.map(Tz::name)))
}

impl Schedule {
    pub fn new(text: &str, zone: Tz) -> Result<Self> {
        // As in Vixie cron, "0 2,14 * * *" runs twice a day whatever the clocks do.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let wrong = |cause: String| {
            Error::new(cause).fix("write minute, hour, day, month and weekday, as in \"0 2 * * *\" for each night at 2")
        };
        let cron = parser.parse(text).map_err(|error| wrong(format!("the schedule cannot be read: {error}")))?;
        let schedule = Self { text: text.into(), cron, zone };
        schedule.after(Utc::now()).map(|_| schedule).ok_or_else(|| wrong("the schedule's time never comes".into()))
    }

    pub fn after(&self, time: Time) -> Option<Time> {
        self.cron.find_next_occurrence(&self.local(time), false).ok().map(|next| next.to_utc())
    }

    pub fn at_or_before(&self, time: Time) -> Option<Time> {
        self.cron.find_previous_occurrence(&self.local(time), true).ok().map(|last| last.to_utc())
    }

    fn local(&self, time: Time) -> DateTime<Tz> {
        chrono::SubsecRound::trunc_subsecs(time, 0).with_timezone(&self.zone)
    }

    pub fn in_words(&self) -> String {
        format!("{} ({})", self.cron.describe().trim_end_matches('.'), self.zone)
    }

    /// Differs if the times do.
    pub fn identity(&self) -> String {
        format!("{} {}", self.text, self.zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(cron: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new(cron, Tz::Europe__Berlin).unwrap();
        let all = std::iter::successors(schedule.after(from.parse().unwrap()), |&time| schedule.after(time));
        all.take(count).map(|time| time.format("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_time_that_the_clocks_skip_runs_when_they_have_jumped() {
        assert_eq!(times("30 2 * * *", "2027-03-27T00:00:00Z", 3), ["27 01:30", "28 01:00", "29 00:30"]);
    }

    #[test]
    fn a_time_that_comes_twice_runs_once_and_an_interval_runs_on() {
        assert_eq!(times("30 2 * * *", "2027-10-30T12:00:00Z", 1), ["31 00:30"]);
        assert_eq!(times("30 2,14 * * *", "2027-10-31T00:30:00.5Z", 2), ["31 13:30", "01 01:30"]);
        assert_eq!(times("0 * * * *", "2027-10-30T23:30:00Z", 3), ["31 00:00", "31 01:00", "31 02:00"]);
    }
}
