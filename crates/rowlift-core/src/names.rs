//! How table and column names are matched and kept apart.

use std::collections::{HashMap, HashSet};

/// A name without its case and outer spaces.
pub fn loose(name: &str) -> String {
    name.trim().to_lowercase()
}

/// For each wanted name, the position of its partner in `offered`.
///
/// Equal names pair first. The rest pair ignoring case and outer spaces, where that leaves one candidate. No
/// offered name is used twice, so names that would collide are never merged.
pub fn pair(wanted: &[impl AsRef<str>], offered: &[impl AsRef<str>]) -> Vec<Option<usize>> {
    let mut free: HashMap<&str, usize> = offered.iter().map(AsRef::as_ref).zip(0..).collect();
    let mut pairs: Vec<Option<usize>> = wanted.iter().map(|name| free.remove(name.as_ref())).collect();
    let mut alike: HashMap<String, Vec<usize>> = HashMap::new();
    for (name, position) in free {
        alike.entry(loose(name)).or_default().push(position);
    }
    for (name, pair) in wanted.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
        if let Some(&[only]) = alike.remove(&loose(name.as_ref())).as_deref() {
            *pair = Some(only);
        }
    }
    pairs
}

/// The name in the other case, if it is wholly in the case that `to_upper` leaves.
pub fn recased(name: &str, to_upper: bool) -> String {
    let change = |upper: bool, text: &str| if upper { text.to_uppercase() } else { text.to_lowercase() };
    let changed = change(to_upper, name);
    // `ß` and its like would not come back.
    if change(!to_upper, &changed) == name { changed } else { name.into() }
}

/// Changes the case of each name as [`recased`] does, unless that is another's name.
pub fn recased_apart(names: &[String], to_upper: bool) -> Vec<String> {
    let taken: HashSet<&String> = names.iter().collect();
    let change =
        |name: &String| Some(recased(name, to_upper)).filter(|new| !taken.contains(new)).unwrap_or(name.clone());
    names.iter().map(change).collect()
}

/// Gives an empty name its position (`column3`), and a repeated one a number (`id_2`).
pub fn distinct(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let names: Vec<String> = names.into_iter().collect();
    let mut taken: HashSet<String> = names.iter().cloned().collect();
    let mut seen = HashSet::new();
    let mut next_number: HashMap<String, usize> = HashMap::new();
    let rename = |(index, name): (usize, String)| {
        if !name.is_empty() && seen.insert(name.clone()) {
            return name;
        }
        let base = if name.is_empty() { format!("column{}", index + 1) } else { name };
        let number = next_number.entry(base.clone()).or_insert(1);
        let mut candidate = base.clone();
        while !taken.insert(candidate.clone()) {
            *number += 1;
            candidate = format!("{base}_{number}");
        }
        candidate
    };
    names.into_iter().enumerate().map(rename).collect()
}

/// Whether `name` fits a pattern in which `*` stands for any text. Case is ignored.
pub fn fits_pattern(pattern: &str, name: &str) -> bool {
    let (pattern, name) = (pattern.to_lowercase(), name.to_lowercase());
    let mut pieces = pattern.split('*');
    let Some(mut rest) = name.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    for piece in pieces {
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    rest.ends_with(last)
}

/// The offered name that `wanted` is most likely a mistyping of.
pub fn nearest<'n>(wanted: &str, offered: &'n [impl AsRef<str>]) -> Option<&'n str> {
    let distance = |name: &str| strsim::osa_distance(&loose(wanted), &loose(name));
    let nearest = offered.iter().map(AsRef::as_ref).min_by_key(|name| distance(name))?;
    (distance(nearest) <= wanted.chars().count().div_ceil(3)).then_some(nearest)
}

/// Names for a message, cut short when there are many.
pub fn listed(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 20;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_names_pair_before_similar_ones() {
        assert_eq!(pair(&["id", "ID", " Name "], &["ID", "name", "id"]), [Some(2), Some(0), Some(1)]);
        assert_eq!(pair(&["a", "A"], &["a"]), [Some(0), None]);
        assert_eq!(pair(&["ab"], &["Ab", "aB"]), [None]);
    }

    #[test]
    fn only_names_in_one_case_change_it_and_none_collide() {
        let names = ["id", "Mixed", "a", "A", "größe", "größer_1", "süd"].map(String::from);
        assert_eq!(recased_apart(&names, true), ["ID", "Mixed", "a", "A", "größe", "größer_1", "SÜD"]);
        assert_eq!(recased("ORDER_1", false), "order_1");
    }

    #[test]
    fn made_up_names_never_take_a_real_one() {
        let names = ["a", "a", "a_2", "", "column4"].map(String::from);
        assert_eq!(distinct(names), ["a", "a_3", "a_2", "column4_2", "column4"]);
    }

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(fits_pattern("*", "orders") && fits_pattern("O*d*s", "orders") && fits_pattern("orders", "Orders"));
        assert!(!fits_pattern("order", "orders") && !fits_pattern("a*a", "a"));
    }
}
