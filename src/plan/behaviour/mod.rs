//! What to do for each behaviour that the matrix can give a pair, and for a deleted source.

pub mod deletion;
pub mod full;
pub mod observe;
pub mod orphan;
