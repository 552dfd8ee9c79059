//! What crosses between the clusters.
//!
//! An object's content is its labels, its annotations, and every top-level field but `status`. It is
//! shaped like the object, `{metadata: {labels, annotations}, spec, ...}`, so that JSON pointers and
//! field sets apply to it as they are.
//!
//! Start at [`desired`] and [`update`] in `pipeline`. Each content rule is one of their stages, in a file of its
//! own. The rules here hold for every kind; `builtin` and `vendors` know the particular kinds and tools.

mod admission;
pub mod allocated;
mod autoscaled;
mod document;
pub mod ignore;
mod ignored_edits;
mod lists;
mod live;
mod namespace_fields;
pub mod owner;
mod pipeline;
pub mod progress;
pub mod redact;
mod source_values;
pub mod status;
pub mod takeover;

pub use document::{of, parse_saved, replace};
pub use live::{LiveCopy, whole};
pub use pipeline::{
    AdoptedContent, ContentUpdate, Destination, comparable, desired, says_the_same, shared_on_adoption,
    update,
};
