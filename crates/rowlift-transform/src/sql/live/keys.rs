//! The sets of columns that provably tell a node's rows apart. NULL counts as a value, and the empty set means that
//! there is at most one row.

/// A join of joins has very many, and the shortest are the useful ones.
const MOST_SETS: usize = 16;

#[derive(Clone, Default)]
pub struct Keys(Vec<Vec<usize>>);

impl Keys {
    pub fn new(sets: impl IntoIterator<Item = Vec<usize>>) -> Keys {
        let mut sets: Vec<Vec<usize>> = sets.into_iter().collect();
        for set in &mut sets {
            let all = std::mem::take(set);
            all.into_iter().for_each(|column| set.extend((!set.contains(&column)).then_some(column)));
        }
        sets.sort_by_key(Vec::len);
        let mut keys = Keys::default();
        for set in sets {
            if keys.0.len() < MOST_SETS && !keys.is_unique(&set) {
                keys.0.push(set);
            }
        }
        keys
    }

    pub fn shortest(&self) -> Option<&[usize]> {
        self.0.first().map(Vec::as_slice)
    }

    pub fn is_unique(&self, columns: &[usize]) -> bool {
        self.0.iter().any(|set| set.iter().all(|column| columns.contains(column)))
    }

    /// Of two sets of one length, these come first.
    pub fn and(&self, other: &Keys) -> Keys {
        Keys::new([&self.0[..], &other.0].concat())
    }

    /// The sets that survive when columns move or go.
    pub fn moved(&self, to: impl Fn(usize) -> Option<usize>) -> Keys {
        Keys::new(self.0.iter().filter_map(|set| set.iter().map(|&column| to(column)).collect()))
    }

    /// `origins` has for each new column the old one that it is.
    pub fn picked(&self, origins: &[Option<usize>]) -> Keys {
        self.moved(|column| origins.iter().position(|origin| *origin == Some(column)))
    }

    /// Each set of these together with each of the others.
    pub fn paired(&self, other: &Keys) -> Keys {
        Keys::new(self.0.iter().flat_map(|ours| other.0.iter().map(move |theirs| [&ours[..], theirs].concat())))
    }

    /// Adds the sets that have a column in place of one that it equals.
    pub fn with_equals(&self, equals: &[(usize, usize)]) -> Keys {
        let either_way = equals.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
        either_way.fold(self.clone(), |keys, (old, new)| {
            keys.and(&keys.moved(|column| Some(if column == old { new } else { column })))
        })
    }
}
