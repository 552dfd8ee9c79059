//! Who manages a control-plane object, and who may edit it. Pure: no client, no async, no clock.
//!
//! The chart's admission policies state the same rules in CEL; the table in `cases` holds both to one answer.

#[cfg(test)]
mod cases;
mod manager;
mod object;
pub mod protection;
mod rules;
#[cfg(test)]
mod tests;
mod writers;

pub use manager::{Links, Manager, ManagerRef, argocd_application, helm_release};
pub use object::{Metadata, RequestEffect, ReviewedObject};
pub use rules::{AdmissionDecision, ClientType, Identities, KubectlAction, OwnershipRules};
pub use writers::is_manager_mark;
