//! Makes sure that the log still tells of every change.

use std::collections::HashMap;

use rowlift_core::change_log::{altered, lost_position, needs_reload};
use rowlift_core::{Result, stable_hash};

use super::objects::{EVENTS, HEAD, LOG, Object, Objects, STATE};
use super::position::Position;
use super::{Site, numbers};
use crate::capture::dropped_table;
use crate::catalog::cells;

/// A table's columns in the catalog now.
#[derive(Default)]
pub struct Signature {
    pub names: Vec<String>,
    /// For each, whether it began as NULL if it was added.
    are_plain: Vec<bool>,
    details: Vec<String>,
}

impl Signature {
    /// A hash of the first so many.
    pub fn shape(&self, width: usize) -> i64 {
        (stable_hash(self.details[..width.min(self.details.len())].join("\n")) >> 1) as i64
    }
}

pub fn signatures<S: Site>(site: &mut S, objects: &Objects<S>, tables: &[usize]) -> Result<Vec<Signature>> {
    let mut found: HashMap<String, Signature> = HashMap::new();
    for row in site.signatures(&objects.schema, &objects.literals(tables.iter().copied()))? {
        let [table, name, is_plain] = cells(row.clone());
        let signature = found.entry(table).or_default();
        signature
            .details
            .push(row[..2].iter().chain(&row[3..]).map(|cell| cell.clone().unwrap_or_default() + "\0").collect());
        signature.are_plain.push(is_plain == "1");
        signature.names.push(name);
    }
    Ok(tables.iter().map(|&number| found.remove(&objects.table(number).name.name).unwrap_or_default()).collect())
}

/// For each table, how many more rows it has than the log's growth accounts for.
pub fn uncounted<S: Site>(site: &mut S, objects: &Objects<S>, tables: &[usize]) -> Result<Vec<i64>> {
    let mut counts = HashMap::new();
    for some in tables.chunks(100) {
        let count = |&number: &usize| format!("SELECT {number}, count(*) FROM {} UNION ALL ", objects.subject(number));
        let listed = some.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        let growth =
            format!("SELECT SUBJECT, -sum(GROWTH) FROM {} WHERE SUBJECT IN ({listed}) GROUP BY SUBJECT", objects.log());
        for [number, rows] in numbers(site.session().query(&(some.iter().map(count).collect::<String>() + &growth))?) {
            *counts.entry(number as usize).or_default() += rows;
        }
    }
    Ok(tables.iter().map(|number| counts.remove(number).unwrap_or(0)).collect())
}

pub fn has_both_tables<S: Site>(objects: &Objects<S>, found: &[Object]) -> bool {
    [LOG, STATE].iter().all(|ending| found.iter().any(|object| object.name.name == objects.name(ending)))
}

/// Looks at some tables, or with none at the log alone. Gives the statements that must run before a round is read.
pub fn inspect<S: Site>(
    site: &mut S,
    objects: &Objects<S>,
    position: &Position,
    tables: &[usize],
) -> Result<Vec<String>> {
    let is_all = tables.len() == objects.tables.len();
    let mut found = Vec::new();
    if !tables.is_empty() {
        found = objects.found(site, (!is_all).then(|| objects.literals(tables.iter().copied())).as_deref())?;
        if !has_both_tables(objects, &found) {
            return Err(lost_position(format_args!("the table {} or its companion was dropped", objects.name(LOG))));
        }
    }
    let listed: String = tables.iter().map(|number| format!(", {number}")).collect();
    let states =
        format!("SELECT SUBJECT, WIDTH, SHAPE, TALLY FROM {} WHERE SUBJECT IN ({HEAD}{listed})", objects.state());
    let states: HashMap<i64, [i64; 3]> = numbers(site.session().query(&states)?)
        .into_iter()
        .map(|[subject, rest @ ..]: [i64; 4]| (subject, rest))
        .collect();
    check_head(states.get(&HEAD), position, objects.tables.len())?;
    if tables.is_empty() {
        return Ok(Vec::new());
    }

    let triggers: HashMap<&str, &Object> = found.iter().map(|object| (&*object.name.name, object)).collect();
    let (mut repairs, state_of) =
        (Vec::new(), |number: usize| states.get(&(number as i64)).copied().unwrap_or_default());
    let mut doubtful = Vec::new();
    for (&number, signature) in tables.iter().zip(signatures(site, objects, tables)?) {
        let [width, shape, _] = state_of(number);
        repairs.extend(check_columns(objects, number, &signature, (width as usize, shape))?);
        // Until its guards are renewed, a new unique index can push rows out unseen.
        let guards = check_triggers(site, objects, number, &triggers)?;
        doubtful.extend((S::MISSES_TRUNCATE || !guards.is_empty()).then_some(number));
        repairs.extend(guards);
    }
    for (&number, rows) in doubtful.iter().zip(uncounted(site, objects, &doubtful)?) {
        let [.., tally] = state_of(number);
        repairs.extend((rows != tally).then(|| objects.ask_to_reread(number, rows - tally)));
    }
    Ok(repairs)
}

fn check_head(head: Option<&[i64; 3]>, position: &Position, tables: usize) -> Result<()> {
    let Some(&[count, _, trimmed]) = head.filter(|[_, load, _]| *load == position.load) else {
        return Err(needs_reload("the triggers were made anew for a load that did not reach this target"));
    };
    if trimmed > position.round {
        return Err(lost_position("the target is older than the log, as after it was restored"));
    }
    if trimmed < position.trimmed {
        return Err(lost_position("the source is older than the target, as after it was restored"));
    }
    match (count as usize).cmp(&tables) {
        std::cmp::Ordering::Equal => Ok(()),
        std::cmp::Ordering::Less => Err(needs_reload("there is a new table")),
        std::cmp::Ordering::Greater => Err(dropped_table("one of the tables")),
    }
}

fn check_columns<S: Site>(
    objects: &Objects<S>,
    number: usize,
    now: &Signature,
    (width, shape): (usize, i64),
) -> Result<Option<String>> {
    let (table, present) = (objects.table(number), now.names.len());
    if present == 0 {
        return Err(dropped_table(&table.name.name));
    }
    // Notes of whole rows would lack a new column.
    let needs_more = |is_plain: &bool| !is_plain || table.primary_key.is_empty();
    if present < width || now.shape(width) != shape || now.are_plain[width..].iter().any(needs_more) {
        return Err(needs_reload(format!("{} was altered in a way that changes its rows or columns", table.name.name)));
    }
    if now.names != table.column_names() {
        return Err(altered(format!("{} has a new column {}", table.name.name, now.names[present - 1])));
    }
    let (state, shape) = (objects.state(), now.shape(present));
    Ok((present > width)
        .then(|| format!("UPDATE {state} SET WIDTH = {present}, SHAPE = {shape} WHERE SUBJECT = {number}")))
}

fn check_triggers<S: Site>(
    site: &mut S,
    objects: &Objects<S>,
    number: usize,
    found: &HashMap<&str, &Object>,
) -> Result<Vec<String>> {
    let table = objects.table(number);
    for name in EVENTS.map(|event| objects.trigger_name(number, "AFTER", event)) {
        match found.get(&*name).map(|trigger| &*trigger.subject) {
            Some(subject) if subject == table.name.name => {}
            None | Some("") => return Err(lost_position(format_args!("the trigger {name} was dropped or disabled"))),
            Some(_) => return Err(needs_reload(format!("another table has taken the place of {}", table.name.name))),
        }
    }
    let (displaced, mut repairs) = (site.displaced(table)?, Vec::new());
    for event in &EVENTS[..2] {
        let name = objects.trigger_name(number, "BEFORE", event);
        let (old, new) =
            (found.get(&*name).map(|guard| &guard.definition), objects.create_guard(number, event, &displaced));
        if old != new.as_ref() {
            repairs.extend(old.map(|_| format!("DROP TRIGGER {}", objects.quoted(&name))).into_iter().chain(new));
        }
    }
    Ok(repairs)
}
