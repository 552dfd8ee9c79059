//! Kubernetes objects of any kind, and the writes that change them. Nothing here knows about policies.

pub mod fields;
pub mod go_json;
pub mod merge;
mod model;
mod name;
pub mod pointer;
mod side;
mod write;

pub use model::{Key, MAX_DEPTH, ManagedFields, Meta, Object, parse_json};
pub use name::{is_dns_label, is_valid_name};
pub use side::{PerSide, Side};
pub use write::{ORPHAN_FINALIZER, Propagation, Write};
