//! Fills in the cells that stand for "as before", and the rows whose new versions were rejected.

use arrow_array::ArrayRef;
use datafusion::arrow::compute::interleave;
use foldhash::HashMap;
use rowlift_core::change_log::{ChangedRows, RowChange, needs_reload};
use rowlift_store::Store;

use super::circuit::{Outcome, conformed};
use super::encoding::{Encoded, RowList};
use super::mirror::{Mirror, Tag};

/// The arrays that a cell may come from.
const BATCH: usize = 0;
const STORED: usize = 1;

/// The columns outside the key. A stale row gets its key's last version, or loses its tag if there is none.
pub fn complete(
    mirror: &Mirror,
    rows: &ChangedRows,
    keys: &Encoded,
    tags: &mut [Option<Tag>],
    store: &Store,
) -> Outcome<Vec<ArrayRef>> {
    let own: Vec<ArrayRef> = mirror.rest.iter().map(|&position| rows.batch.columns[position].clone()).collect();
    let unknown = || needs_reload(format!("an update of {} leaves out a value that is not known", mirror.table.name));
    if rows.omitted.iter().any(|(row, position)| tags[*row] == Some(Tag::Current) && mirror.key.contains(position)) {
        return Err(unknown().into());
    }
    let needed = |&(row, position): &(usize, usize)| Some((row, mirror.rest.iter().position(|&at| at == position)?));
    let omitted: Vec<(usize, usize)> = rows.omitted.iter().filter_map(needed).collect();
    if omitted.is_empty() && !tags.contains(&Some(Tag::Stale)) {
        return Ok(own);
    }

    let mut origins = vec![(0..tags.len()).map(|row| (BATCH, row)).collect::<Vec<_>>(); own.len()];
    let (mut lookup, mut stored, mut omitted) = (store.all(mirror.tree).lookup(), RowList::default(), &omitted[..]);
    // For each key its last row with values, and whether it has been deleted since.
    let mut latest: HashMap<&[u8], (Option<usize>, bool)> = HashMap::default();
    for row in 0..tags.len() {
        let cells = omitted.split_off(..omitted.partition_point(|cell| cell.0 <= row)).unwrap_or_default();
        let Some(tag) = tags[row] else { continue };
        if tag == Tag::Gone {
            latest.entry(keys.get(row)).or_default().1 = true;
            continue;
        }
        if tag == Tag::Stale || !cells.is_empty() {
            let has_moved = tag == Tag::Current && rows.kinds[row] == RowChange::Moved;
            let key = keys.get(if has_moved { row.saturating_sub(1) } else { row });
            let (earlier, is_deleted) = latest.get(key).copied().unwrap_or_default();
            let value = if earlier.is_none() { lookup.get(key)? } else { None };
            let found = earlier.and_then(|earlier| tags[earlier]).map(|tag| tag as u8).or(value.map(|value| value[0]));
            if tag == Tag::Current && found != Some(Tag::Current as u8) {
                return Err(unknown().into());
            } else if tag == Tag::Stale && (is_deleted || found.is_none_or(|found| found == Tag::Gone as u8)) {
                tags[row] = None;
                continue;
            }
            for (column, origins) in origins.iter_mut().enumerate() {
                if tag == Tag::Stale || cells.contains(&(row, column)) {
                    origins[row] = earlier.map_or((STORED, stored.len()), |earlier| origins[earlier]);
                }
            }
            value.inspect(|value| stored.push(&value[1..]));
        }
        latest.insert(keys.get(row), (Some(row), false));
    }
    let columns = own.iter().zip(mirror.codecs[1].decode(stored.iter())?).zip(origins);
    columns
        .map(|((own, stored), origins)| Ok(interleave(&[&conformed(own, stored.data_type())?, &stored], &origins)?))
        .collect()
}
