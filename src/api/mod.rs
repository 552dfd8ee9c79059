//! The public vocabulary: the SyncPolicy and its status, the marks on objects, and the reasons.

mod duration;
pub mod marks;
mod policy;
mod reason;
mod selector;
mod status;

pub use policy::{
    HoldDeletions, KindRef, KindSpec, Mode, NamespacesSpec, ReconcilePolicy, SecretRef, SyncPolicy,
    SyncPolicySpec, crd_yaml,
};
pub use reason::{NotReady, OrphanReason, Problem, ProblemReason, ReadyReason, State};
pub use selector::parse_selector;
pub use status::{
    ALL_NAMESPACES, ClusterIds, Counts, HeldDeletions, KindStatus, LIST_LIMIT, ObjectRef, OrphanEntry,
    ProblemEntry, Servers, Summary, SyncPolicyStatus,
};
