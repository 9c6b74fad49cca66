//! Workflow files, schedules, run history and the status page.
