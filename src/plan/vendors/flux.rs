//! Flux. It runs Helm for a HelmRelease, so Helm's rules hold for those objects too.

use super::{
    Vendor,
    prune::{PruneProtection, Setting},
};

/// A kind of Flux's that deploys objects, and the labels by which it marks them.
pub struct Deployer {
    pub kind: &'static str,
    /// As kubectl takes it.
    pub resource: &'static str,
    pub name_label: &'static str,
    pub namespace_label: &'static str,
}

pub const KUSTOMIZATION: Deployer = Deployer {
    kind: "Kustomization",
    resource: "kustomizations.kustomize.toolkit.fluxcd.io",
    name_label: "kustomize.toolkit.fluxcd.io/name",
    namespace_label: "kustomize.toolkit.fluxcd.io/namespace",
};

pub const HELM_RELEASE: Deployer = Deployer {
    kind: "HelmRelease",
    resource: "helmreleases.helm.toolkit.fluxcd.io",
    name_label: "helm.toolkit.fluxcd.io/name",
    namespace_label: "helm.toolkit.fluxcd.io/namespace",
};

pub(super) const VENDOR: Vendor = Vendor {
    marks: &[
        KUSTOMIZATION.name_label,
        KUSTOMIZATION.namespace_label,
        HELM_RELEASE.name_label,
        HELM_RELEASE.namespace_label,
    ],
    field_managers: &["kustomize-controller", "helm-controller"],
    prune_protection: &[PruneProtection {
        applies: |metadata| metadata["labels"].get(KUSTOMIZATION.name_label).is_some(),
        annotation: "kustomize.toolkit.fluxcd.io/prune",
        setting: Setting::Word("disabled"),
        on_mirrors: true,
    }],
    ..Vendor::NO_RULES
};
