//! The public vocabulary: the SyncPolicy, its status, the marks on objects and the reasons.

pub mod marks;
