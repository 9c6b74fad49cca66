//! Flows whose changes do not carry all that the target needs.

use std::path::Path;

use rowlift_core::change_log::ChangeLog;
use rowlift_core::{Error, Result};

use crate::Flow;

/// The changes of the flow's result, and what is kept for them, in words.
pub(crate) fn keep(_: Box<dyn ChangeLog>, _: &Flow, _: &Path) -> Result<(Box<dyn ChangeLog>, Vec<String>)> {
    Err(Error::new("this flow needs local state to be followed"))
}
