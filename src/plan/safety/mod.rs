//! What must be true before a step that cannot be undone.

pub mod guard;
