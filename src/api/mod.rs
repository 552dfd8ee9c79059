//! The shared vocabulary: the SyncPolicy and its status, the marks on objects, the reasons, and the
//! objects and writes that pass between the pure core and the clusters.

mod duration;
pub mod marks;
mod object;
mod policy;
mod reason;
mod selector;
mod status;
mod write;

pub use duration::Span;
pub use object::{Key, MAX_DEPTH, ManagedFields, Meta, Object, parse_json};
pub use policy::{
    KindRef, KindSpec, Mode, NamespacesSpec, ReconcilePolicy, SecretRef, SyncPolicy, SyncPolicySpec, crd_yaml,
};
pub use reason::{Fault, OrphanReason, Problem, ProblemReason, ReadyReason, State};
pub use selector::{LabelSelector, parse_selector};
pub use status::{
    ALL_NAMESPACES, ClusterIds, Counts, HeldDeletions, KindStatus, LIST_LIMIT, ObjectRef, OrphanEntry,
    ProblemEntry, Summary, SyncPolicyStatus,
};
pub use write::{Side, Write};
