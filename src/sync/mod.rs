//! Keeps one kind in step between the two clusters.
//!
//! `kind` finds where the kind is served, and keeps a `controller` running for it. Both clusters'
//! watches fill the `caches` and put keys in the controller's `queue`. For each key the controller runs
//! a `reconcile`, which asks the planner for steps and sends them. The result goes in the
//! `status_index`, whose summary travels to the policy as a `report`.
//!
//! Beside the controller run the tasks for `publishCRD` (`publish`), `events` (`event_relay`) and
//! `namespaces.syncLabels` (`namespace_labels`), and the one that tells sources of an `outage`.

mod bulk;
mod caches;
pub mod cascade;
pub mod confirmed;
mod context;
mod controller;
mod crd_deletion;
mod event_relay;
mod kind;
mod namespace_labels;
mod outage;
mod pause;
mod publish;
mod queue;
pub mod reconcile;
mod release;
mod report;
mod served;
mod slots;
mod status_index;
mod tasks;
mod tenants;

pub use bulk::DeletionLogs;
pub use caches::{namespaces_to_read, pair_of};
pub use context::{ClusterPair, PolicyContext, SeenPolicy};
pub use crd_deletion::release_when_crds_are_deleted;
pub use kind::RunningKind;
pub use namespace_labels::NamespaceLabels;
pub use outage::{Outage, OutageReporter};
pub use publish::publication;
pub use release::Release;
pub use report::{KindReport, KindSummary};
pub use served::{Served, SyncedKind, discover, not_served};
pub use slots::Slots;
pub use tasks::{Tasks, Trigger};
