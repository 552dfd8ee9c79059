//! What the syncer serves over HTTP.

pub mod certificate;
pub mod https;
pub mod probes;
pub mod webhook;
