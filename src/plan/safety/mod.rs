//! What must be true before a step that cannot be undone.

pub mod bulk;
pub mod gate;
pub mod guard;
mod holds;
