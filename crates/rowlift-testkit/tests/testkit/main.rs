//! The test kit's own tests, in one binary so that they are linked once.

mod hana;
mod servers;
