//! What `adopt`, `observe` and `orphans` share. Each is a [`PairOperation`], and a [`Batch`] takes it through
//! the same stages for every pair: dry run, show, ask, send, and wait for the operator.

mod batch;
mod pair_operation;
mod prepared;
mod summary;
mod wait;

pub use batch::Batch;
pub use pair_operation::PairOperation;
pub use summary::Detail;
pub use wait::{WaitArgs, parse_duration};
