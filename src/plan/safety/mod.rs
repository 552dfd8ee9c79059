//! What must be true before a step that cannot be undone.

pub mod gate;
pub mod guard;
