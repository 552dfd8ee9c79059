//! Helm.

use super::{
    Vendor,
    prune::{PruneProtection, Setting, has_mark},
};

pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// The `type` of the Secrets in which Helm records a release. They are never synced.
pub const RECORD_TYPE: &str = "helm.sh/release.v1";

pub(super) const VENDOR: Vendor = Vendor {
    marks: &[RELEASE_NAME, RELEASE_NAMESPACE],
    field_managers: &["helm"],
    // An upgrade reads this from the live object. An uninstall reads it from the stored release, so only the
    // admission policy stops that.
    prune_protection: &[PruneProtection {
        applies: |metadata| has_mark(metadata, RELEASE_NAME),
        annotation: "helm.sh/resource-policy",
        setting: Setting::Word("keep"),
        // Helm deletes only what a release in the same cluster lists, and a mirror is in none.
        on_mirrors: false,
    }],
    ..Vendor::NO_RULES
};
