//! The public vocabulary: the resources, the marks on objects, and the reasons.

pub mod crds;
mod duration;
mod fan_out;
mod kind;
pub mod marks;
mod policy;
mod reason;
mod report;
mod restore;
mod selector;
mod set;
mod status;

pub use fan_out::{FanOutSummary, OverrideTarget, SyncFanOut, SyncFanOutSpec, SyncFanOutStatus};
pub use kind::{Direction, Events, HoldDeletions, KindRef, KindSpec, Mode, RelatedSpec};
pub use policy::{
    ClusterRef, FORMER_PREFIX, NamespacesSpec, ReconcilePolicy, ReportRef, SecretRef, SyncPolicy,
    SyncPolicySpec,
};
pub use reason::{NotReady, OrphanReason, Problem, ProblemReason, ReadyReason, State};
pub use report::{HEARTBEAT_INTERVAL, SyncReport, SyncReportSpec, SyncReportStatus};
pub use restore::Restored;
pub use selector::{LabelSelector, parse_selector};
pub use set::{SetSummary, SyncPolicySet, SyncPolicySetStatus, WORKSPACE_PLACEHOLDER};
pub use status::{
    ALL_NAMESPACES, ClusterIds, Counts, HeldDeletions, KindStatus, LIST_LIMIT, ObjectRef, OrphanEntry,
    ProblemEntry, Servers, Summary, SyncPolicyStatus,
};
