//! The clusters, policies and namespaces of one seed.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::features::{Feature, ODDS};
use super::object::{PLACEHOLDER, SCRATCH, content, items, label, syncing_entry};
use crate::harness::Kind;
use crate::harness::prelude::*;

/// With and without a status subresource, one whose values must not leak, and a cluster-scoped one.
pub const KINDS: [Kind; 4] = [WIDGET, GADGET, SECRET, REGION];
/// The SyncPolicySet of a world that has one.
pub const SET_NAME: &str = "fleet";
/// The label by which a set selects its own seed's kubeconfig Secrets.
const SEED: &str = "test.example.com/seed";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClusterRef {
    ControlPlane,
    Workspace(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    ControlPlane,
    Workspace,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::ControlPlane, Self::Workspace];
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub name: String,
    pub workspace: ClusterRef,
    /// Where the policy and its operator are.
    pub home: ClusterRef,
    pub prefix: &'static str,
    pub kinds: Vec<Kind>,
}

/// The pairs of one kind in one namespace, under one policy.
#[derive(Clone, Debug)]
pub struct Collection {
    pub policy: Policy,
    pub kind: Kind,
    /// As the workspace calls it; empty for a cluster-scoped kind.
    namespace: String,
}

#[derive(Clone, Debug)]
pub struct World {
    pub seed: u64,
    pub layout: Layout,
    pub workspaces: usize,
    /// By their workspace names. They end in the seed, so that seeds can share servers.
    pub namespaces: Vec<String>,
    pub policies: Vec<Policy>,
    /// Of each link, there and back.
    pub delay: Duration,
    pub features: Vec<Feature>,
}

impl World {
    pub fn choose(seed: u64, mut random: Rng) -> Self {
        let layout = if random.bool() { Layout::Agent } else { Layout::Hub };
        let mut policy_count = random.usize(1..=3);
        let mut workspaces = random.usize(1..=policy_count);
        let teams = &["a", "b", "c"][..random.usize(1..=3)];
        let mut prefixes = [if random.u8(..3) == 0 { "main-" } else { "" }, "prod-", "dev-"];
        let delay = Duration::from_millis(if random.u8(..3) == 0 { 0 } else { random.u64(1..=100) });

        let mut features = Vec::new();
        for (feature, odds) in ODDS {
            if random.u8(..100) < odds {
                features.push(feature);
            }
        }
        if features.contains(&Feature::NoSafetyOptions) {
            features.retain(|feature| !feature.is_safety_option());
        }
        if matches!(layout, Layout::Agent) {
            features.retain(|feature| *feature != Feature::PolicySet);
        }
        let has_set = features.contains(&Feature::PolicySet);
        if !has_set || !features.contains(&Feature::FanOut) {
            features.retain(|feature| !matches!(feature, Feature::FanOut | Feature::Prune));
        }
        if features.contains(&Feature::FanOut) {
            // One for each wave.
            workspaces = workspaces.max(2);
        }
        if has_set {
            // A set has one policy for each workspace, and that workspace's name for a prefix.
            (policy_count, prefixes[0]) = (workspaces, "main-");
        }
        // Only the policies of one hub know of each other, and only a glob with no prefix can overlap.
        let can_overlap = matches!(layout, Layout::Hub)
            && workspaces > 1
            && prefixes[0].is_empty()
            && !features.contains(&Feature::NamedNamespaces);
        if !can_overlap {
            features.retain(|feature| *feature != Feature::OverlappingNamespaces);
        }

        let mut policies = Vec::new();
        for number in 0..policy_count {
            let index = number % workspaces;
            let workspace = ClusterRef::Workspace(index);
            // The policies of one workspace share its namespaces and divide the namespaced kinds.
            let sharers = (index..policy_count).step_by(workspaces).count();
            let namespaced = KINDS.into_iter().filter(|kind| kind.namespaced);
            let mut kinds: Vec<_> = namespaced.skip(number / workspaces).step_by(sharers).collect();
            // In a set, every workspace would claim the same cluster-scoped objects.
            if number == 0 && !has_set {
                kinds.push(REGION);
            }
            let home = match layout {
                Layout::Agent => workspace,
                Layout::Hub => ClusterRef::ControlPlane,
            };
            let prefix = prefixes[index];
            let name = if has_set {
                format!("{SET_NAME}-{}", workspace_name(prefix))
            } else {
                format!("policy-{number}")
            };
            policies.push(Policy { name, workspace, home, prefix, kinds });
        }
        let namespaces = teams.iter().map(|team| format!("team-{team}-{seed}")).collect();
        Self { seed, layout, workspaces, namespaces, policies, delay, features }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn clusters(&self) -> impl Iterator<Item = ClusterRef> + use<> {
        std::iter::once(ClusterRef::ControlPlane).chain((0..self.workspaces).map(ClusterRef::Workspace))
    }

    pub fn collections(&self) -> Vec<Collection> {
        let mut collections = Vec::new();
        for policy in &self.policies {
            for kind in &policy.kinds {
                let namespaces = if kind.namespaced { self.namespaces.clone() } else { vec![String::new()] };
                for namespace in namespaces {
                    collections.push(Collection { policy: policy.clone(), kind: *kind, namespace });
                }
            }
        }
        collections
    }

    /// The ConfigMaps that Widgets name. The users leave them alone.
    pub fn related_collections(&self) -> Vec<Collection> {
        if !self.has(Feature::Related) {
            return Vec::new();
        }
        let collections = self.collections();
        collections
            .iter()
            .filter(|parents| parents.kind.kind == WIDGET.kind)
            .map(Collection::related)
            .collect()
    }

    /// Whether `object` has a field that a mirror hides.
    pub fn hides_part_of(&self, kind: Kind, object: &Value) -> bool {
        self.has(Feature::Redact) && kind.kind == GADGET.kind && !object["spec"]["password"].is_null()
    }

    /// The content of `object`, as its mirror has it.
    pub fn mirrored_content(&self, kind: Kind, object: &Value) -> [Value; 2] {
        let [mut spec, data] = content(object).map(Value::clone);
        if self.hides_part_of(kind, object) {
            spec["password"] = PLACEHOLDER.into();
        }
        [spec, data]
    }

    /// Whether the kinds' selector lets a source in.
    pub fn selects(&self, source: &Value) -> bool {
        !self.has(Feature::KindSelector) || label(source, SCRATCH).is_none()
    }

    /// The policy's spec, as it stands between rounds.
    pub fn spec(&self, policy: &Policy) -> Value {
        let remote_field = match self.layout {
            Layout::Agent => "controlPlane",
            Layout::Hub => "workspace",
        };
        let kinds = policy.kinds.iter().map(|kind| kind.with(json!({"modes": ["full", "observed"]})));
        let mut spec = json!({
            remote_field: {"kubeconfigSecretRef": {"name": policy.name}},
            "kinds": kinds.collect::<Vec<_>>(),
            "namespaces": {"include": [format!("team-*-{}", self.seed)]},
        });
        if !policy.prefix.is_empty() {
            spec["namespaces"]["controlPlanePrefix"] = policy.prefix.into();
        }
        for feature in &self.features {
            if *feature != Feature::OverlappingNamespaces || policy.prefix.is_empty() {
                feature.configure(&mut spec, &self.namespaces);
            }
        }
        spec
    }

    /// The spec of a set that makes the world's policies, with `edit` merged into its template.
    pub fn set_spec(&self, edit: Value) -> Value {
        let for_any_workspace = json!({
            "controlPlane": null,
            "workspace": null,
            "namespaces": {"controlPlanePrefix": "{workspace}-"},
        });
        json!({
            "workspaces": {"selector": {"matchLabels": {SEED: self.seed.to_string()}}},
            "template": merged(merged(self.spec(&self.policies[0]), for_any_workspace), edit),
        })
    }

    /// The labels by which the set finds a policy's kubeconfig Secret.
    pub fn secret_labels(&self, policy: &Policy) -> Value {
        if !self.has(Feature::PolicySet) {
            return json!({});
        }
        labels(json!({WORKSPACE: workspace_name(policy.prefix), SEED: self.seed.to_string()}))
    }
}

pub fn workspace_name(prefix: &str) -> &str {
    prefix.trim_end_matches('-')
}

impl Policy {
    pub fn cluster(&self, side: Side) -> ClusterRef {
        match side {
            Side::ControlPlane => ClusterRef::ControlPlane,
            Side::Workspace => self.workspace,
        }
    }

    /// The cluster that the policy's kubeconfig Secret leads to.
    pub fn remote(&self) -> ClusterRef {
        if self.home == self.workspace { ClusterRef::ControlPlane } else { self.workspace }
    }

    /// What the workspace's `namespace` is called on a side.
    pub fn namespace_on(&self, side: Side, namespace: &str) -> String {
        if side == Side::Workspace || namespace.is_empty() {
            return namespace.into();
        }
        format!("{}{namespace}", self.prefix)
    }
}

impl Collection {
    /// The ConfigMaps beside these Widgets.
    pub fn related(&self) -> Self {
        Self { kind: CONFIG_MAP, ..self.clone() }
    }

    /// Whether its policy, with this spec, syncs its kind in its namespace.
    pub fn is_in_scope(&self, spec: &Value) -> bool {
        let is_excluded = items(&spec["namespaces"]["exclude"]).contains(&json!(self.namespace));
        !is_excluded && syncing_entry(spec, self.kind).is_some()
    }

    /// The Widgets beside these ConfigMaps.
    pub fn parents(&self) -> Self {
        Self { kind: WIDGET, ..self.clone() }
    }

    pub fn cluster(&self, side: Side) -> ClusterRef {
        self.policy.cluster(side)
    }

    pub fn namespace(&self, side: Side) -> String {
        self.policy.namespace_on(side, &self.namespace)
    }
}

impl ClusterRef {
    pub fn side(self) -> Side {
        match self {
            Self::ControlPlane => Side::ControlPlane,
            Self::Workspace(_) => Side::Workspace,
        }
    }
}

impl fmt::Display for ClusterRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ControlPlane => write!(f, "control-plane"),
            Self::Workspace(index) => write!(f, "workspace-{index}"),
        }
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}'s {}", self.policy.name, self.kind.plural)?;
        if self.kind.namespaced {
            write!(f, " in {}", self.namespace)?;
        }
        Ok(())
    }
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, layout, workspaces, namespaces, policies, delay, features } = self;
        let (policies, namespaces) = (policies.len(), namespaces.len());
        write!(f, "Seed {seed}: {layout:?}, policies {policies}, workspaces {workspaces}, ")?;
        write!(f, "namespaces {namespaces}, delay {delay:?}, {features:?}")
    }
}
