//! What the commands see of a kind, and the dry-run executor behind `plan` and `explain`.

pub mod simulate;
