//! Made-up headlines of the usual length.

use std::collections::BTreeSet;

const PARTS: [&str; 4] = [
    "Siemens|Toyota|The Bank of England|Angela Merkel|Real Madrid|NASA|Petrobras|Serena Williams|The United Nations|\
     Samsung|Senator Okafor|Airbus|The World Health Organization|Deutsche Bahn|Pfizer|Narendra Modi|Netflix|Maersk",
    "announces|rejects|warns of|celebrates|delays|is blamed for|wins praise for|quietly drops|doubles down on",
    "a merger with Nokia|record quarterly losses|new vaccine trials|the championship bid|sweeping job cuts|\
     a solar power deal|talks on grain exports|an inquiry into data leaks|higher ticket prices|flood relief plans",
    "in Lagos|after protests in Buenos Aires|as markets tumble|ahead of the Tokyo summit|despite objections from Brussels|\
     on Tuesday|for the third time this year|across South Asia|amid a row with Canada",
];

/// All differ, so that none is answered from a cache.
pub fn headlines(count: usize) -> Vec<String> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(8), BTreeSet::new());
    while all.len() < count {
        all.insert(PARTS.map(|part| random.choice(part.split('|').collect::<Vec<_>>()).unwrap_or_default()).join(" "));
    }
    let mut all = Vec::from_iter(all);
    random.shuffle(&mut all);
    all
}
