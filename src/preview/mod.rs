//! What the commands see of a kind, and the dry-run executor behind `plan` and `explain`.

mod dry_run;
pub mod simulate;
mod snapshot;
mod watches;

pub use dry_run::{DryRunStep, Preview};
pub use snapshot::{Connection, KindSnapshot};
