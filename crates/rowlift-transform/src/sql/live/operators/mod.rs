//! One operator for each kind of node in a plan.

pub mod aggregate;
pub mod join;
pub mod reach;
pub mod running;
pub mod stateless;
pub mod top;
pub mod window;
