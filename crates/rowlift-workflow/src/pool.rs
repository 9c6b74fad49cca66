//! The places for steps, and the connections, that all runs of one process share.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

const PLACES: &str = "";

pub struct Pool {
    places: usize,
    in_use: Arc<Mutex<HashMap<String, usize>>>,
}

pub struct Permit {
    held: Vec<(String, usize)>,
    in_use: Arc<Mutex<HashMap<String, usize>>>,
}

impl Pool {
    pub fn new(places: usize) -> Self {
        Self { places, in_use: Arc::default() }
    }

    /// A place and each share of a cap, or nothing. A share above its cap is given when nobody else has any.
    pub fn try_take(&self, shares: &BTreeMap<String, (usize, usize)>) -> Option<Permit> {
        let wanted: Vec<_> = shares.clone().into_iter().chain([(PLACES.into(), (1, self.places))]).collect();
        let mut in_use = self.in_use.lock();
        if wanted
            .iter()
            .any(|(name, (share, cap))| in_use.get(name).is_some_and(|&used| used > 0 && used + share > *cap))
        {
            return None;
        }
        let held: Vec<_> = wanted.into_iter().map(|(name, (share, _))| (name, share)).collect();
        held.iter().for_each(|(name, share)| *in_use.entry(name.clone()).or_default() += share);
        Some(Permit { held, in_use: self.in_use.clone() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut in_use = self.in_use.lock();
        self.held.drain(..).for_each(|(name, share)| *in_use.entry(name).or_default() -= share);
    }
}
