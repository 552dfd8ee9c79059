//! What the commands see of a kind, and the dry-run executor behind `plan` and `explain`.
//!
//! Only [`KindSnapshot::send`] changes anything: it makes the writes that a person has confirmed.

mod dry_run;
pub mod simulate;
mod snapshot;

pub use dry_run::{DryRunStep, Preview};
pub use snapshot::{Connection, KindSnapshot};
