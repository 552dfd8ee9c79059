//! Names for what a cluster serves: a resource, and a selection of its objects.

use crate::{api::KindRef, object::Key};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: KindRef,
    pub plural: String,
    pub namespaced: bool,
    pub status_subresource: bool,
}

/// Some of a resource's objects.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selection {
    pub resource: Resource,
    /// Empty for all namespaces.
    pub namespace: String,
    pub name: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub keep: Keep,
}

/// How much of each object a cache keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keep {
    /// All of it, unless its `type` is one of these. Those are kept as under `Metadata`.
    WholeExceptTypes(&'static [&'static str]),
    /// Its type, identity, labels and owners, and the annotations that cannot hold a Secret's values.
    Metadata,
}

impl Resource {
    pub fn known(api_version: &str, kind: &str, plural: &str, namespaced: bool) -> Self {
        Self {
            kind: KindRef::new(api_version, kind),
            plural: plural.into(),
            namespaced,
            status_subresource: false,
        }
    }

    pub fn namespaces() -> Self {
        Self::known("v1", "Namespace", "namespaces", false)
    }

    pub fn secrets() -> Self {
        Self::known("v1", "Secret", "secrets", true)
    }

    pub fn crds() -> Self {
        Self::known("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false)
    }

    pub fn policies() -> Self {
        Self::known("sync.entigo.com/v1alpha1", "SyncPolicy", "syncpolicies", false)
    }

    pub fn sets() -> Self {
        Self::known("sync.entigo.com/v1alpha1", "SyncPolicySet", "syncpolicysets", false)
    }

    pub fn fan_outs() -> Self {
        Self::known("sync.entigo.com/v1alpha1", "SyncFanOut", "syncfanouts", false)
    }

    pub fn reports() -> Self {
        Self::known("sync.entigo.com/v1alpha1", "SyncReport", "syncreports", true)
    }

    /// Events in their older form, the one in which a count can be set.
    pub fn core_events() -> Self {
        Self::known("v1", "Event", "events", true)
    }

    pub fn events() -> Self {
        Self::known("events.k8s.io/v1", "Event", "events", true)
    }

    pub fn leases() -> Self {
        Self::known("coordination.k8s.io/v1", "Lease", "leases", true)
    }

    pub fn role_bindings() -> Self {
        Self::known("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", true)
    }

    pub fn admission_policies() -> Self {
        let plural = "validatingadmissionpolicies";
        Self::known("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", plural, false)
    }

    pub fn admission_bindings() -> Self {
        let plural = "validatingadmissionpolicybindings";
        Self::known("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", plural, false)
    }

    /// `plural.group`, which is also the name of its CRD.
    pub fn name(&self) -> String {
        match self.kind.group() {
            "" => self.plural.clone(),
            group => format!("{}.{group}", self.plural),
        }
    }

    /// Where its CRD would be. A CRD's group always has a dot.
    pub fn crd(&self) -> Option<Key> {
        if self.kind.group().contains('.') { Some(Key::new("", &self.name())) } else { None }
    }

    pub fn within(&self, namespace: &str) -> Selection {
        Selection {
            resource: self.clone(),
            namespace: namespace.into(),
            name: None,
            labels: None,
            fields: None,
            keep: Keep::WholeExceptTypes(&[]),
        }
    }

    pub fn only(&self, key: &Key) -> Selection {
        Selection { name: Some(key.name().into()), ..self.within(key.namespace()) }
    }

    /// A request as RBAC sees it, for messages.
    pub(super) fn operation(&self, verb: &str, namespace: &str) -> String {
        match namespace {
            "" => format!("{verb} {}", self.name()),
            _ => format!("{verb} {} in namespace {namespace}", self.name()),
        }
    }
}

impl Selection {
    /// The part of this selection that is the object `key`.
    pub(super) fn narrowed_to(&self, key: &Key) -> Self {
        Self { namespace: key.namespace().into(), name: Some(key.name().into()), ..self.clone() }
    }

    pub(super) fn field_selector(&self) -> Option<String> {
        let Some(name) = &self.name else { return self.fields.clone() };
        // RBAC names may hold the characters that separate a selector's terms.
        let name = name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Some(format!("metadata.name={name}"))
    }

    pub(super) fn operation(&self, verb: &str) -> String {
        self.resource.operation(verb, &self.namespace)
    }
}
