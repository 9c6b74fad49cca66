//! Dates as feeds spell them.

use rowlift_core::values::time::Moment;

/// Hours east of UTC: the zones of RFC 822, and others whose names mean one thing.
const ZONES: &str = "Z 0,UT 0,UTC 0,GMT 0,EST -5,EDT -4,CST -6,CDT -5,MST -7,MDT -6,PST -8,PDT -7,WET 0,WEST 1,BST 1,\
    CET 1,CEST 2,EET 2,EEST 3,MSK 3,HKT 8,SGT 8,JST 9,KST 9,AEST 10,AEDT 11,NZST 12,NZDT 13";

/// In microseconds since 1970. A time without a zone is in UTC, and one that could mean two things is absent.
pub fn parse(text: &str) -> Option<i64> {
    let text = text.split('(').next()?;
    // The day of the week adds nothing, and is often wrong or in another language.
    let is_word = |(day, _): &(&str, &str)| day.chars().all(|c| c.is_alphabetic() || c == '.');
    let text = text.split_once(',').filter(is_word).map_or(text, |(_, rest)| rest);
    let mut words: Vec<&str> = text.split_whitespace().filter(|word| !["-", "at"].contains(word)).collect();
    words.splice(..1.min(words.len()), words.first().copied().filter(|day| day.parse::<chrono::Weekday>().is_err()));

    let last = words.pop()?;
    let mut zones = ZONES.split(',').filter_map(|zone| zone.split_once(' '));
    let hours = zones.find(|(name, _)| name.eq_ignore_ascii_case(last)).and_then(|(_, hours)| hours.parse::<i8>().ok());
    let offset = hours.map(|hours| format!("{hours:+03}00"));
    let unnamed = last.strip_prefix("GMT").or(last.strip_prefix("UTC"));
    words.push(offset.as_deref().or(unnamed).unwrap_or(last));

    let text = words.join(" ");
    match Moment::scan(text.as_bytes()) {
        Some(moment) => i64::try_from(moment.nanos(None)?.div_euclid(1000)).ok(),
        // RFC 822 has years of two digits.
        None => chrono::DateTime::parse_from_rfc2822(&text).ok().map(|time| time.timestamp_micros()),
    }
}
