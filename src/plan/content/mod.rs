//! What crosses between the clusters.
//!
//! An object's content is its labels, its annotations, and every top-level field but `status`. It is
//! shaped like the object, `{metadata: {labels, annotations}, spec, ...}`, so that JSON pointers and
//! field sets apply to it as they are.
//!
//! Start at [`desired`] in `pipeline`. Each content rule is one of its stages, in a file of its own.

pub mod allocated;
mod document;
pub mod duplicates;
pub mod gitops;
pub mod ignore;
mod lists;
mod namespace_fields;
pub mod owner;
mod pipeline;
pub mod progress;
pub mod redact;
pub mod status;
pub mod takeover;

pub use document::{LiveCopy, of, parse_saved, replace, whole};
pub use pipeline::{Destination, comparable, desired, shared_on_adoption};
