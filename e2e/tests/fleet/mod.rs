//! Joining clusters, and running many from one manifest.

mod join;
mod set;
