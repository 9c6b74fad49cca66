//! Where a flow stands in the binary log.

use rowlift_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::capture::POSITION_VERSION;

/// A point between two events. A log that was reset uses the same names and offsets again, so marks come with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    pub offset: u64,
    /// A hash of when the file was begun, and by which server. It is 0 until the file has been looked at.
    pub origin: u32,
    /// The length and hash of the event that ends here.
    pub last: Option<(u32, u32)>,
}

impl Place {
    pub fn new(file: String, offset: &str) -> Result<Place> {
        let offset = offset.parse().map_err(|_| Error::new("the server tells no position in its binary log"))?;
        Ok(Place { file, offset, ..Place::default() })
    }

    pub fn has_reached(&self, goal: &Place) -> bool {
        // The number in a name may grow by a digit.
        (self.file.len(), &self.file, self.offset) >= (goal.file.len(), &goal.file, goal.offset)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Position {
    version: u8,
    #[serde(flatten)]
    pub place: Place,
    /// How many tables are followed, and one hash of the columns that they had at this place.
    pub tables: usize,
    pub shape: u64,
    /// The time of the last change. MariaDB logs whole seconds, and the next change must still get a later one.
    pub time: i64,
}

impl Position {
    pub fn text(place: &Place, tables: usize, shape: u64, time: i64) -> String {
        serde_json::json!(Position { version: POSITION_VERSION, place: place.clone(), tables, shape, time }).to_string()
    }
}
