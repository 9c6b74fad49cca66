//! Creates and removes a flow's objects.

use rowlift_core::{At, Error, ErrorKind, Result};

use super::Site;
use super::inspect::{signatures, uncounted};
use super::objects::{EVENTS, HEAD, Object, Objects, STATE};

pub fn drop_all(site: &mut impl Site, found: &[Object]) -> Result<()> {
    let dialect = site.session().dialect();
    let drop = |object: &Object| format!("DROP {} {}", object.kind, dialect.table(&object.name));
    site.session().execute_all(&found.iter().map(drop).collect::<Vec<_>>())
}

/// Does `work` in one transaction, which is rolled back if it fails.
pub fn writing<S: Site, T>(site: &mut S, work: impl FnOnce(&mut S) -> Result<T>) -> Result<T> {
    site.begin(true)?;
    let outcome = work(site).and_then(|done| site.session().commit().map(|()| done));
    outcome.inspect_err(|_| drop(site.session().rollback()))
}

/// Replaces whatever is there, and tells the new load's number.
pub fn prepare<S: Site>(site: &mut S, objects: &Objects<S>) -> Result<i64> {
    let surveyed = objects.tables.iter().map(|found| site.survey(&found.table)).collect::<Result<Vec<_>>>()?;
    let (load, earlier) = (fastrand::i64(1..1 << 48), objects.found(site, None)?);
    let outcome = writing(site, |site| {
        // Where each definition commits by itself, an earlier position must not outlive the first of them.
        if earlier.iter().any(|object| object.name.name == objects.name(STATE)) {
            site.session().execute(&format!("DELETE FROM {} WHERE SUBJECT = {HEAD}", objects.state()))?;
        }
        drop_all(site, &earlier)?;
        site.session().execute_all(&objects.create_tables())?;
        (0..objects.tables.len()).try_for_each(|number| create_triggers(site, objects, number))?;
        note_state(site, objects, &surveyed, load)
    });
    if outcome.is_err() && earlier.is_empty() {
        site.session().ignore_interrupts();
        objects.found(site, None).and_then(|left| drop_all(site, &left)).ok();
    }
    outcome.map(|()| load)
}

fn create_triggers<S: Site>(site: &mut S, objects: &Objects<S>, number: usize) -> Result<()> {
    let displaced = site.displaced(objects.table(number))?;
    let guards = EVENTS[..2].iter().filter_map(|event| objects.create_guard(number, event, &displaced));
    let statements: Vec<String> = objects.create_triggers(number).into_iter().chain(guards).collect();
    site.session()
        .execute_all(&statements)
        .at(format_args!("cannot create triggers on {}", objects.table(number).name.name))
}

fn note_state<S: Site>(site: &mut S, objects: &Objects<S>, surveyed: &[String], load: i64) -> Result<()> {
    let all: Vec<usize> = (0..objects.tables.len()).collect();
    let row = |subject: i64, width: usize, shape: i64, tally: i64, surveyed: &str| {
        let surveyed = objects.dialect.literal(surveyed);
        format!("INSERT INTO {} VALUES ({subject}, {width}, {shape}, {tally}, {surveyed})", objects.state())
    };
    let (tallies, mut rows) = (uncounted(site, objects, &all)?, Vec::new());
    for (number, signature) in signatures(site, objects, &all)?.iter().enumerate() {
        let table = objects.table(number);
        if signature.names != table.column_names() {
            return Err(Error::of(
                ErrorKind::Transient,
                format!("the columns of {} have just changed", table.name.name),
            ));
        }
        let width = table.columns.len();
        rows.push(row(number as i64, width, signature.shape(width), tallies[number], &surveyed[number]));
    }
    rows.push(row(HEAD, all.len(), load, 0, ""));
    site.session().execute_all(&rows)
}
