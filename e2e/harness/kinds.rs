//! The kinds that tests use, and CRDs for the custom ones.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

/// Namespaced, with a status subresource. Both clusters start with this and the next two.
pub const WIDGET: Kind = Kind::namespaced("test.example.com/v1", "Widget", "widgets");
/// Namespaced, without a status subresource.
pub const GADGET: Kind = Kind::namespaced("test.example.com/v1", "Gadget", "gadgets");
/// Cluster-scoped, with a status subresource.
pub const REGION: Kind = Kind::cluster_scoped("test.example.com/v1", "Region", "regions");

pub const SYNC_POLICY: Kind = Kind::cluster_scoped("sync.entigo.com/v1alpha1", "SyncPolicy", "syncpolicies");
pub const SYNC_POLICY_SET: Kind =
    Kind::cluster_scoped("sync.entigo.com/v1alpha1", "SyncPolicySet", "syncpolicysets");
pub const SYNC_FAN_OUT: Kind = Kind::cluster_scoped("sync.entigo.com/v1alpha1", "SyncFanOut", "syncfanouts");
pub const SYNC_REPORT: Kind = Kind::namespaced("sync.entigo.com/v1alpha1", "SyncReport", "syncreports");
pub const CRD: Kind =
    Kind::cluster_scoped("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub const NAMESPACE: Kind = Kind::cluster_scoped("v1", "Namespace", "namespaces");
pub const EVENT: Kind = Kind::namespaced("v1", "Event", "events");
pub const CONFIG_MAP: Kind = Kind::namespaced("v1", "ConfigMap", "configmaps");
pub const SECRET: Kind = Kind::namespaced("v1", "Secret", "secrets");
pub const SERVICE: Kind = Kind::namespaced("v1", "Service", "services");
pub const SERVICE_ACCOUNT: Kind = Kind::namespaced("v1", "ServiceAccount", "serviceaccounts");
pub const POD: Kind = Kind::namespaced("v1", "Pod", "pods");
pub const CLAIM: Kind = Kind::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const VOLUME: Kind = Kind::cluster_scoped("v1", "PersistentVolume", "persistentvolumes");
pub const DEPLOYMENT: Kind = Kind::namespaced("apps/v1", "Deployment", "deployments");
pub const REPLICA_SET: Kind = Kind::namespaced("apps/v1", "ReplicaSet", "replicasets");
pub const STATEFUL_SET: Kind = Kind::namespaced("apps/v1", "StatefulSet", "statefulsets");
pub const DAEMON_SET: Kind = Kind::namespaced("apps/v1", "DaemonSet", "daemonsets");
pub const JOB: Kind = Kind::namespaced("batch/v1", "Job", "jobs");
pub const CRON_JOB: Kind = Kind::namespaced("batch/v1", "CronJob", "cronjobs");
pub const INGRESS: Kind = Kind::namespaced("networking.k8s.io/v1", "Ingress", "ingresses");
pub const LEASE: Kind = Kind::namespaced("coordination.k8s.io/v1", "Lease", "leases");
pub const ROLE: Kind = Kind::namespaced(RBAC, "Role", "roles");
pub const ROLE_BINDING: Kind = Kind::namespaced(RBAC, "RoleBinding", "rolebindings");
pub const CLUSTER_ROLE: Kind = Kind::cluster_scoped(RBAC, "ClusterRole", "clusterroles");
pub const CLUSTER_ROLE_BINDING: Kind =
    Kind::cluster_scoped(RBAC, "ClusterRoleBinding", "clusterrolebindings");

const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Kind {
    pub const fn namespaced(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: true }
    }

    pub const fn cluster_scoped(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: false }
    }

    /// The kind as an entry of a policy's `kinds`, with the given settings.
    pub fn with(self, settings: Value) -> Value {
        super::merged(json!({"apiVersion": self.api_version, "kind": self.kind}), settings)
    }

    /// The kind as an entry of a policy's `kinds`.
    pub fn entry(self) -> Value {
        self.with(json!({}))
    }

    pub fn crd_name(self) -> String {
        format!("{}.{}", self.plural, self.group_and_version().0)
    }

    /// A CRD that accepts any fields, with a status subresource.
    pub fn crd(self) -> Value {
        self.crd_with(json!({"subresources": {"status": {}}}))
    }

    pub fn without_status(self) -> Value {
        self.crd_with(json!({}))
    }

    /// A CRD that accepts any fields, with `changes` merged into its one version.
    pub fn crd_with(self, changes: Value) -> Value {
        let (group, version) = self.group_and_version();
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema =
            super::merged(anything.clone(), json!({"properties": {"spec": anything, "status": anything}}));
        let version =
            json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        json!({
            "apiVersion": CRD.api_version,
            "kind": CRD.kind,
            "metadata": {"name": self.crd_name()},
            "spec": {
                "group": group,
                "scope": if self.namespaced { "Namespaced" } else { "Cluster" },
                "names": {"kind": self.kind, "plural": self.plural},
                "versions": [super::merged(version, changes)],
            },
        })
    }

    pub fn group_and_version(self) -> (&'static str, &'static str) {
        self.api_version.split_once('/').unwrap_or(("", self.api_version))
    }
}
