//! What to do for each behaviour that the matrix can give a pair, and for a deleted source.
//!
//! `update` and `status` hold the steps that several behaviours share.

mod adopt;
pub mod deletion;
mod delivery;
pub mod full;
pub mod observe;
pub mod orphan;
pub mod status;
pub mod update;
