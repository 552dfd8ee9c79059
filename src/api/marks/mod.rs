//! The labels, annotations and finalizers that the syncer reads and writes: their `keys`, and the `view`
//! through which decisions read them.

mod keys;
mod values;
mod view;

pub use keys::*;
pub use values::{HoldReason, MadeFrom, ResourceId, SentAs};
pub use view::{Label, Marks};
