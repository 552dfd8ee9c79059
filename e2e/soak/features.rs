//! What a world may have or lack.
//!
//! To add a feature, add a variant and put it in `ODDS`; the matches below then ask what it needs. What
//! users do with it goes in `users`, its settled state in `matrix`, and its promises in `judge`.

use super::object::SCRATCH;
use crate::harness::prelude::*;
use crate::harness::{Cluster, Kind};

/// The Secret with the tenant's token, in each control-plane namespace.
pub const TENANT_SECRET: &str = "syncer-credential";
/// The tenant's user in each workspace.
pub const TENANT: &str = "system:serviceaccount:default:tenant";
/// The label that the namespace selector asks for.
const SELECTED: &str = "test.example.com/selected";
/// The label that follows from one namespace to the other.
pub const LEVEL: &str = "test.example.com/level";
/// What a Widget's name gains to name its related objects.
pub const INPUT_SUFFIX: &str = "-input";
pub const OUTPUT_SUFFIX: &str = "-output";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// An HTTP proxy stands before each API server.
    Proxy,
    /// A controller writes the status of one copy ten times a second.
    BusyStatus,
    KindSelector,
    NamespaceSelector,
    /// `include` has plain names, so each namespace has its own watches.
    NamedNamespaces,
    /// A policy with no prefix also admits the namespaces of the policies that have one.
    OverlappingNamespaces,
    DeletionGuard,
    /// `holdDeletions: always`, on each policy's first kind.
    HoldAlways,
    /// `holdDeletions: onNamespaceDeletion`, on the kinds that have no other hold.
    HoldOnNamespaceDeletion,
    TenantCredentials,
    /// Each Widget names a ConfigMap that goes down, and one that comes up.
    Related,
    /// The Warnings about Widgets are repeated.
    Events,
    /// The mirrors of Gadgets hide `/spec/password`.
    Redact,
    SyncLabels,
    /// `holdDeletions: inBulk`, on the kinds that have no other hold.
    HoldInBulk,
    /// `holdDeletions: never`, on the kinds that still have none.
    HoldNever,
    /// The policies set no option for safety, so the world has neither the guard nor any of the holds above.
    NoSafetyOptions,
    /// A hub's policies come from one SyncPolicySet, and the administrator edits its template.
    PolicySet,
    /// Held deletions are approved by `syncer deletions`, which names their UIDs, and not by the token.
    ApproveByCommand,
    /// A paused policy is resumed by `syncer resume --keep workspace`, and not by its token.
    ResumeKeepingWorkspace,
    /// A SyncFanOut writes one object of each kind to the set's namespaces, the first workspace's first.
    FanOut,
    /// That fan-out has `prune: true`.
    Prune,
}

/// In how many worlds of a hundred each feature is. Adding one at the end leaves the rest of each seed's
/// world as it was.
pub const ODDS: [(Feature, u8); 22] = [
    (Feature::Proxy, 80),
    (Feature::BusyStatus, 40),
    (Feature::KindSelector, 40),
    (Feature::NamespaceSelector, 30),
    (Feature::NamedNamespaces, 30),
    (Feature::OverlappingNamespaces, 70),
    (Feature::DeletionGuard, 50),
    (Feature::HoldAlways, 25),
    (Feature::HoldOnNamespaceDeletion, 50),
    (Feature::TenantCredentials, 35),
    (Feature::Related, 60),
    (Feature::Events, 50),
    (Feature::Redact, 50),
    (Feature::SyncLabels, 40),
    (Feature::HoldInBulk, 50),
    (Feature::HoldNever, 70),
    (Feature::NoSafetyOptions, 35),
    (Feature::PolicySet, 60),
    (Feature::ApproveByCommand, 40),
    (Feature::ResumeKeepingWorkspace, 50),
    (Feature::FanOut, 85),
    (Feature::Prune, 65),
];

impl Feature {
    pub fn is_safety_option(self) -> bool {
        use Feature::{DeletionGuard, HoldAlways, HoldInBulk, HoldNever, HoldOnNamespaceDeletion};
        [DeletionGuard, HoldAlways, HoldOnNamespaceDeletion, HoldInBulk, HoldNever].contains(&self)
    }

    /// Turns the feature on in a policy's spec. `namespaces` are the world's, by their workspace names.
    pub fn configure(self, spec: &mut Value, namespaces: &[String]) {
        match self {
            Self::Proxy
            | Self::BusyStatus
            | Self::NoSafetyOptions
            | Self::PolicySet
            | Self::FanOut
            | Self::Prune
            | Self::ApproveByCommand
            | Self::ResumeKeepingWorkspace => {}
            Self::KindSelector => {
                for kind in kinds(spec) {
                    kind["selector"] =
                        json!({"matchExpressions": [{"key": SCRATCH, "operator": "DoesNotExist"}]});
                }
            }
            Self::NamespaceSelector => {
                spec["namespaces"]["selector"] = json!({"matchLabels": {SELECTED: "true"}})
            }
            Self::NamedNamespaces => spec["namespaces"]["include"] = json!(namespaces),
            Self::OverlappingNamespaces => {
                let glob = &mut spec["namespaces"]["include"][0];
                *glob = format!("*{}", glob.as_str().unwrap_or_default()).into();
            }
            Self::DeletionGuard => spec["deletionGuard"] = json!({"max": 3, "window": "2s"}),
            Self::HoldAlways => spec["kinds"][0]["holdDeletions"] = "always".into(),
            Self::HoldOnNamespaceDeletion => {
                set_hold(kinds(spec).filter(|kind| kind["kind"] != REGION.kind), "onNamespaceDeletion");
            }
            Self::HoldInBulk => set_hold(kinds(spec), "inBulk"),
            Self::HoldNever => set_hold(kinds(spec), "never"),
            Self::TenantCredentials => spec["credentials"] = json!({"namespaceSecret": TENANT_SECRET}),
            Self::Related => {
                let related = json!([
                    {"kind": "ConfigMap", "direction": "down", "name": format!("{{name}}{INPUT_SUFFIX}")},
                    {"kind": "ConfigMap", "direction": "up", "name": format!("{{name}}{OUTPUT_SUFFIX}"), "keys": ["setting"]},
                ]);
                set_on_kind(spec, WIDGET, "related", related);
            }
            Self::Events => set_on_kind(spec, WIDGET, "events", "warnings".into()),
            Self::Redact => set_on_kind(spec, GADGET, "redact", json!(["/spec/password"])),
            Self::SyncLabels => spec["namespaces"]["syncLabels"] = json!([LEVEL]),
        }
    }

    /// Gives a pair of namespaces what the feature needs. It runs again when one of them has been deleted.
    pub async fn prepare_namespaces(
        self,
        control_plane: Namespace<'_>,
        workspace: Namespace<'_>,
    ) -> Result<()> {
        match self {
            Self::NamespaceSelector => {
                for Namespace { cluster, name } in [control_plane, workspace] {
                    cluster.objects(NAMESPACE, "").label(name, SELECTED, "true").await?;
                    // This one matches the glob and not the selector, so any write to it is a breach.
                    let unselected = name.replace("team-", "team-unselected-");
                    cluster.create_namespace(&unselected).await?;
                    cluster.objects(WIDGET, &unselected).apply("bystander", size(1)).await?;
                }
            }
            Self::TenantCredentials => {
                let tenant = workspace.cluster.as_service_account("default", "tenant").await?;
                let groups = ["", WIDGET.group_and_version().0];
                let verbs = ["create", "patch", "delete"];
                let rules = json!([{"apiGroups": groups, "resources": ["*"], "verbs": verbs}]);
                workspace.cluster.grant(TENANT, "", rules).await?;
                let secrets = control_plane.cluster.objects(SECRET, control_plane.name);
                secrets.apply(TENANT_SECRET, json!({"stringData": {"token": tenant.token()}})).await?;
            }
            Self::SyncLabels => {
                workspace
                    .cluster
                    .objects(NAMESPACE, "")
                    .label(workspace.name, MANAGEMENT_POLICY, "full")
                    .await?;
            }
            Self::Proxy
            | Self::Related
            | Self::Events
            | Self::Redact
            | Self::BusyStatus
            | Self::KindSelector
            | Self::NamedNamespaces
            | Self::OverlappingNamespaces
            | Self::DeletionGuard
            | Self::HoldAlways
            | Self::HoldOnNamespaceDeletion
            | Self::HoldInBulk
            | Self::HoldNever
            | Self::NoSafetyOptions
            | Self::PolicySet
            | Self::FanOut
            | Self::Prune
            | Self::ApproveByCommand
            | Self::ResumeKeepingWorkspace => {}
        }
        Ok(())
    }
}

/// A namespace that exists.
#[derive(Clone, Copy)]
pub struct Namespace<'a> {
    pub cluster: &'a Cluster,
    pub name: &'a str,
}

fn kinds(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    spec["kinds"].as_array_mut().into_iter().flatten()
}

/// Sets `holdDeletions` on those of the entries that have none.
fn set_hold<'a>(entries: impl Iterator<Item = &'a mut Value>, hold: &str) {
    for entry in entries.filter(|entry| entry["holdDeletions"].is_null()) {
        entry["holdDeletions"] = hold.into();
    }
}

/// Sets a field of the spec's entry for `kind`, if it has one.
fn set_on_kind(spec: &mut Value, kind: Kind, field: &str, value: Value) {
    if let Some(entry) = kinds(spec).find(|entry| entry["kind"] == kind.kind) {
        entry[field] = value;
    }
}
