//! What the syncer serves over HTTP.

mod admission;
mod body;
pub mod certificate;
mod editability;
pub mod https;
pub mod probes;
pub mod webhook;
