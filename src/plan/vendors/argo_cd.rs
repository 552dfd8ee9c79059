//! Argo CD.

use serde_json::Value;

use super::{
    Vendor,
    prune::{PruneProtection, Setting, has_mark},
};
use crate::api::marks::MANAGED_BY;

/// An annotation, `<instance>:<group>/<kind>:<namespace>/<name>`.
pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// A label or an annotation.
pub const INSTANCE: &str = "argocd.argoproj.io/instance";

pub(super) const VENDOR: Vendor = Vendor {
    marks: &[TRACKING_ID, INSTANCE],
    field_managers: &["argocd-controller"],
    prune_protection: &[
        PruneProtection {
            applies: is_tracked,
            annotation: "argocd.argoproj.io/sync-options",
            setting: Setting::Options(&["Prune=false", "Delete=false"]),
            on_mirrors: true,
        },
        PruneProtection {
            applies: is_tracked,
            annotation: "argocd.argoproj.io/compare-options",
            setting: Setting::Options(&["IgnoreExtraneous"]),
            on_mirrors: true,
        },
    ],
    ..Vendor::NO_RULES
};

fn is_tracked(metadata: &Value) -> bool {
    has_mark(metadata, TRACKING_ID)
        || has_mark(metadata, INSTANCE)
        || metadata["labels"][MANAGED_BY]
            .as_str()
            .is_some_and(|manager| manager.eq_ignore_ascii_case("argocd"))
}
