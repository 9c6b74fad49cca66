//! Deletes from a table that has no key, where a row is known only by all its values and may have copies.

use rowlift_core::change_log::needs_reload;
use rowlift_core::{Batch, Result, Type};

use super::job::Job;
use super::scratch::ROW;
use crate::catalog::cells;
use crate::session::Session;

/// The scratch table holds the batch, whose rows differ, and each is to lose some `copies`. SQL cannot tell copies
/// apart, so all go. Returns how many were lost, and a row's position for each copy that must come back.
pub fn delete_copies(session: &mut dyn Session, job: &Job, batch: &Batch, copies: &[u64]) -> Result<(u64, Vec<usize>)> {
    let dialect = session.dialect();
    let (target, scratch, row) = (dialect.table(&job.table.name), dialect.table(&job.staging), dialect.quote(ROW));
    let t = dialect.target_alias(&target);
    let same = job.table.columns.iter().zip(&batch.columns).map(|(column, values)| {
        let [ours, theirs] = ["s", &t].map(|alias| format!("{alias}.{}", dialect.quote(&column.name)));
        // A plain equality lets the engine use a hash or an index.
        let is_plain = values.null_count() == 0
            && (matches!(column.ty, Type::Integer { .. } | Type::Uuid) || column.ty.has_date());
        match is_plain {
            true => format!("{theirs} = {ours}"),
            false => format!("CASE WHEN {} THEN 1 ELSE 0 END = 0", dialect.differs(column, &theirs, &ours)),
        }
    });
    let same = same.collect::<Vec<_>>().join(" AND ");
    let found = session.query(&format!(
        "SELECT s.{row}, count(*) FROM {scratch} s JOIN {} ON {same} GROUP BY s.{row}",
        dialect.aliased(&target)
    ))?;
    let found: Vec<[u64; 2]> =
        found.into_iter().map(|row| cells(row).map(|number| number.parse().unwrap_or(0))).collect();
    let deleted =
        session.execute(&dialect.delete(&target, &format!("EXISTS (SELECT 1 FROM {scratch} s WHERE {same})")))?;
    if deleted != found.iter().map(|[_, held]| held).sum::<u64>() {
        return Err(needs_reload("the target takes rows for the same that differ in the source"));
    }
    let spared =
        |&[row, held]: &[u64; 2]| std::iter::repeat_n(row as usize, held.saturating_sub(copies[row as usize]) as usize);
    let spared: Vec<usize> = found.iter().flat_map(spared).collect();
    Ok((deleted - spared.len() as u64, spared))
}
