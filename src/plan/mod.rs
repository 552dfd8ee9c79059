//! Every decision, as pure functions: no client, no waiting, no clock.
//!
//! [`decide`] takes a [`Situation`], a pair as the caches show it, and returns its [`Standing`] and
//! the next [`Step`]. The caller carries that one write out and asks again, until there is none. No
//! step depends on the memory of an earlier one, so the process may die between any two.
//!
//! Start reading at `matrix`, then `pair`, then `full`, `observe`, `orphan` and `deletion`.

pub mod argocd;
mod builtin;
mod claim;
mod conditions;
pub mod content;
mod contest;
mod crd;
mod deletion;
mod fields;
mod full;
mod guard;
mod ignore;
pub mod imagine;
pub mod manual;
mod matrix;
mod observe;
mod orphan;
mod pair;
mod pointer;
mod request;
mod rules;
mod scope;
mod situation;
mod stamp;
mod status;
mod step;
mod takeover;
#[cfg(test)]
mod tests;

pub use builtin::own_types;
pub use claim::Holder;
pub use conditions::{Findings, Report, Tally, summarise};
pub use contest::{Contest, contested};
pub use crd::publish;
pub use deletion::decide_unserved;
pub use guard::{Census, Guard, Limits, Verdict};
pub use matrix::{Behaviour, Label};
pub use pair::{decide, farewell, in_scope};
pub use rules::{Rules, compile};
pub use scope::Scope;
pub use situation::{Decision, Orphan, Situation, Standing};
pub use stamp::release;
pub use step::{Action, Check, Down, Granted, Part, Refusal, Step, Up, Wish};
