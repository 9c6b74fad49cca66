//! Leaves one row for each key in a scratch table.

use rowlift_core::{Error, Mode, Op, Result, WriteOptions};

use super::references::{equal, first_match, prefixed};
use super::scratch::{ROW, Refusals, is_op};
use crate::catalog::cells;
use crate::session::Session;

/// How many conflicting rows are fetched at a time.
const PAGE: u64 = 1000;

/// Equal rows count once, and of several changes the last counts. Other rows that repeat a key are refused.
pub fn settle(
    session: &mut dyn Session,
    refusals: &mut Refusals,
    key: &[String],
    options: &WriteOptions,
) -> Result<()> {
    let (dialect, job) = (session.dialect(), refusals.job);
    let (scratch, row) = (dialect.table(&job.staging), dialect.quote(ROW));
    let counts = if job.has_ops { format!("NOT ({})", is_op(&*dialect, Op::Keep)) } else { "1 = 1".into() };
    let grouped = prefixed(&*dialect, "s", key).join(", ");
    let repeated = format!("{scratch} s WHERE {counts} GROUP BY {grouped} HAVING count(*) > 1");
    let Some(example) = first_match(session, "s", key, &repeated)? else { return Ok(()) };
    let fault = |key: &str| Error::new(format!("the source has the key {key} more than once"));
    let fix = "remove the duplicates, or name the columns that tell the rows apart with --key";
    if !job.numbered {
        return Err(fault(&example).fix(fix));
    }

    // Changes that have their own times are all versions, so none may be passed over.
    let is_dated = job.keying.as_ref().is_some_and(|keying| keying.time.is_some());
    let fix = if is_dated { "load one version of each key in a run, in the order of their times" } else { fix };
    // Even among changes, keys that only the target takes for one are never merged.
    let compared = job.table.columns.iter().filter(|column| !options.changes || is_dated || key.contains(&column.name));
    let differs = |column: &rowlift_core::Column| {
        dialect.differs(
            column,
            &format!("f.{}", dialect.quote(&column.name)),
            &format!("s.{}", dialect.quote(&column.name)),
        )
    };
    let conflicts = if options.mode == Mode::Replace {
        "1 = 1".into()
    } else {
        compared.map(differs).collect::<Vec<_>>().join(" OR ")
    };
    let with_first = format!(
        "(SELECT min(s.{row}) AS {row} FROM {repeated}) d JOIN {scratch} f ON f.{row} = d.{row} JOIN {scratch} s ON {}",
        equal(&*dialect, ("s", key), ("f", key))
    );
    let mut after = -1;
    loop {
        let select = format!(
            "SELECT s.{row}, f.{row}, {grouped} FROM {with_first}
             WHERE s.{row} > f.{row} AND s.{row} > {after} AND {counts} AND ({conflicts}) ORDER BY s.{row}"
        );
        let page = session.query(&dialect.limited(&select, PAGE))?;
        if page.is_empty() {
            break;
        }
        for mut found in page {
            let values = key
                .iter()
                .zip(found.split_off(2))
                .map(|(name, value)| format!("{name} = {}", value.unwrap_or_default()));
            let [later, first] = cells(found).map(|number| number.parse().unwrap_or(i64::MAX));
            let error = fault(&values.collect::<Vec<_>>().join(", "));
            let error = Error::new(format!("{error}, first in {}", refusals.numbering.place(first).describe(0)));
            refusals.refuse(session, later, error.fix(fix))?;
            after = later;
        }
    }

    let order = if options.changes { " DESC" } else { "" };
    let ranked = format!(
        "SELECT s.{row}, row_number() OVER (PARTITION BY {grouped} ORDER BY s.{row}{order}) AS nth FROM {scratch} s WHERE {counts}"
    );
    session
        .execute(&format!("DELETE FROM {scratch} WHERE {row} IN (SELECT {row} FROM ({ranked}) r WHERE nth > 1)"))
        .map(drop)
}
