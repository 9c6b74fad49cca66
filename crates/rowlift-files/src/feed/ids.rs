//! Gives every item an id that is its own, and that stays the same from one poll to the next.
//!
//! Items that share an id or link are told apart by what else they have. Which ones share it changes as items come and
//! go, so the state folder remembers which ids were ever shared, and which item had each before that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::path::Path;

use rowlift_core::{Result, folders, stable_hash};
use serde::{Deserialize, Serialize};

use super::Item;

/// The most shared ids that are remembered beside those that the feed has now.
const REMEMBERED: usize = 10_000;

/// By the hash of an id.
type Memory = BTreeMap<u64, Claim>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Claim {
    is_shared: bool,
    /// The mark of the item that last had the id to itself, and that keeps it.
    owner: Option<u64>,
}

/// An item's id so far, and hashes of what may be added to it, in order.
struct Candidate {
    id: String,
    traits: Vec<u64>,
    mark: u64,
    is_settled: bool,
}

impl Candidate {
    fn of(item: &Item) -> Self {
        let hash = |text: &Option<String>| stable_hash(text.as_deref().unwrap_or_default());
        let (title, published) = (hash(&item.title), stable_hash(item.published.unwrap_or(0).to_le_bytes()));
        let body = [&item.summary, &item.content, &item.enclosure].map(|text| hash(text).to_le_bytes());
        let body = stable_hash(body.as_flattened());
        let (id, traits, mark) = match (&item.id, item.link.as_ref().or(item.title.as_ref())) {
            // With the same link too, they are versions of one item.
            (Some(id), _) => (id.clone(), vec![hash(&item.link)], hash(&item.link)),
            (None, Some(name)) => (name.clone(), vec![title, published, body], title ^ published),
            (None, None) => (format!("#{:016x}", body ^ published), Vec::new(), 0),
        };
        Self { id, traits, mark, is_settled: false }
    }
}

/// Of items that end up with the same id, the one that was updated last stays, or else the first.
pub fn assign(items: &mut Vec<Item>, feed: &str) {
    // Without the memory ids are still right for this poll, so a home that cannot be written does not stop a run.
    let path = folders::state().ok().map(|state| state.join(format!("feed-ids-1/{:016x}.json", stable_hash(feed))));
    let stored = path.as_ref().and_then(|path| serde_json::from_slice(&std::fs::read(path).ok()?).ok());
    let before: Memory = stored.unwrap_or_default();
    let (ids, after) = choose(items, &before);
    if let Some(path) = path.filter(|_| after != before) {
        save(&path, &after).ok();
    }

    let (mut positions, mut kept) = (HashMap::new(), Vec::<Item>::new());
    for (item, id) in std::mem::take(items).into_iter().zip(ids) {
        let position = *positions.entry(id.clone()).or_insert(kept.len());
        let item = Item { id: Some(id), ..item };
        match kept.get_mut(position) {
            Some(other) if item.updated > other.updated => *other = item,
            Some(_) => {}
            None => kept.push(item),
        }
    }
    *items = kept;
}

fn choose(items: &[Item], before: &Memory) -> (Vec<String>, Memory) {
    let mut candidates: Vec<Candidate> = items.iter().map(Candidate::of).collect();
    let mut after = Memory::new();
    for level in 0.. {
        let mut groups: HashMap<u64, Vec<&mut Candidate>> = HashMap::new();
        for candidate in
            candidates.iter_mut().filter(|candidate| !candidate.is_settled && level < candidate.traits.len())
        {
            groups.entry(stable_hash(&candidate.id)).or_default().push(candidate);
        }
        if groups.is_empty() {
            break;
        }
        for (key, group) in groups {
            let mut claim = before.get(&key).cloned().unwrap_or_default();
            let distinct: HashSet<&[u64]> = group.iter().map(|candidate| &candidate.traits[..]).collect();
            claim.is_shared |= distinct.len() > 1;
            if !claim.is_shared {
                claim.owner = Some(group[0].mark);
            }
            let owner = group.iter().find(|candidate| Some(candidate.mark) == claim.owner);
            let owners_traits = owner.map(|owner| owner.traits.clone());
            for candidate in group {
                candidate.is_settled = owners_traits.as_ref() == Some(&candidate.traits);
                if !candidate.is_settled {
                    candidate.id += &format!("#{:016x}", candidate.traits[level]);
                }
            }
            after.insert(key, claim);
        }
    }
    for (key, claim) in before.iter().filter(|(_, claim)| claim.is_shared).take(REMEMBERED) {
        after.entry(*key).or_insert(claim.clone());
    }
    (candidates.into_iter().map(|candidate| candidate.id).collect(), after)
}

fn save(path: &Path, memory: &Memory) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec(memory).map_err(std::io::Error::from)?)?;
    Ok(draft.persist(path).map(drop).map_err(|failure| failure.error)?)
}
