//! A policy's spec, checked and compiled for the planner.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{claim::PolicyIdentity, peers::Peers, relation::Relation, scope::Scope};
use crate::{
    api::{
        ClusterIds, Direction, Events, HoldDeletions, KindRef, KindSpec, Mode, NotReady, ReadyReason,
        ReconcilePolicy, SyncPolicy, marks,
    },
    object::{
        Object, PerSide,
        pointer::{Pointer, Segment},
    },
    plan::{builtin, spec::default_ignores},
};

/// All that the spec says about one kind. Its controller restarts when this changes, and only then.
#[derive(Clone, Debug, PartialEq)]
pub struct KindRules {
    pub identity: Arc<PolicyIdentity>,
    pub kind: KindRef,
    /// Empty for a kind that `kinds` does not name, whose objects only a parent brings into scope.
    pub modes: Vec<Mode>,
    pub selector: Selector,
    pub ignored: Arc<[Pointer]>,
    pub publish_crd: bool,
    pub delete_orphans_after: Option<Duration>,
    pub default_reconcile_policy: ReconcilePolicy,
    pub namespace_secret: Option<String>,
    /// Set by `spec.suspend`, and by the pause after a restore.
    pub suspend: bool,
    /// See [`SyncPolicy::epoch`].
    pub epoch: i64,
    pub hold_deletions: HoldDeletions,
    /// None protects only an adopted copy, while it has the marks of the tool that deployed it.
    pub protect_copies: Option<bool>,
    pub events: Events,
    /// As the spec spells them, which is how a mirror's annotation records them.
    pub redacted: Vec<String>,
    pub namespace_fields: Vec<Pointer>,
    /// What this kind's objects name.
    pub related: Vec<Relation>,
    /// The kinds whose objects name this kind's.
    pub parents: Vec<KindRules>,
}

fn invalid(message: String) -> NotReady {
    NotReady::new(ReadyReason::InvalidSpec, message)
}

impl PolicyIdentity {
    pub fn new(
        policy: &SyncPolicy,
        clusters: ClusterIds,
        operator_namespace: &str,
    ) -> Result<Self, NotReady> {
        Ok(Self {
            policy: policy.name_any(),
            clusters,
            kubeconfigs: PerSide::from_fn(|side| policy.spec.kubeconfig(side).cloned()),
            take_over_from: policy.spec.take_over_from.clone(),
            scope: Scope::new(policy.spec.namespaces.as_ref(), operator_namespace).map_err(invalid)?,
        })
    }

    /// The identity under which to release all that `policy` has marked, even if its spec is no longer valid.
    pub fn of_everything(policy: &SyncPolicy, operator_namespace: &str) -> Result<Self, NotReady> {
        let mut policy = policy.clone();
        if let Some(namespaces) = &mut policy.spec.namespaces {
            (namespaces.include, namespaces.exclude) = Default::default();
        }
        let clusters = policy.status.take().and_then(|status| status.clusters);
        Self::new(&policy, clusters.unwrap_or_default(), operator_namespace)
    }
}

/// The rules of each of `policy`'s kinds, or why it is stalled.
pub fn compile(
    policy: &SyncPolicy,
    clusters: ClusterIds,
    operator_namespace: &str,
    peers: &Peers,
) -> Result<Vec<KindRules>, NotReady> {
    if clusters.control_plane == clusters.workspace {
        let message =
            format!("both sides are cluster {}; point a kubeconfig at the other cluster", clusters.workspace);
        return Err(NotReady::new(ReadyReason::SameCluster, message));
    }
    let identity = Arc::new(PolicyIdentity::new(policy, clusters, operator_namespace)?);
    peers.check_overlap(&identity)?;
    let mut compiled: Vec<KindRules> = Vec::new();
    for (index, kind) in policy.spec.kinds.iter().enumerate() {
        let at_index = |message| invalid(format!("spec.kinds[{index}]: {message}"));
        if let Some(twin) = compiled.iter().find(|other| other.kind.group_kind() == kind.id.group_kind()) {
            let (first, second) = (twin.kind.version(), kind.id.version());
            return Err(at_index(format!(
                "{} is named at both {first} and {second}; keep one version",
                kind.id
            )));
        }
        // The API server cannot see a change that comes with a new version, or while the kind is briefly left out.
        let recorded = policy.status.as_ref().and_then(|status| status.prefix_names(&kind.id));
        if recorded.is_some_and(|recorded| recorded != (kind.prefix_names == Some(true))) {
            return Err(at_index(format!(
                "prefixNames has changed while objects of {} are marked; set it back, or take the kind out until \
                 it has left the status",
                kind.id
            )));
        }
        compiled.push(KindRules::new(policy, kind, identity.clone()).map_err(at_index)?);
    }
    for id in policy.spec.synced_kinds().split_off(compiled.len()) {
        let only_related = KindSpec { id, modes: Some(Vec::new()), ..KindSpec::default() };
        compiled.push(KindRules::new(policy, &only_related, identity.clone()).map_err(invalid)?);
    }
    link_related_kinds(&mut compiled);
    Ok(compiled)
}

/// Tells each relation what `kinds` says about its kind, and each related kind who its parents are.
fn link_related_kinds(compiled: &mut [KindRules]) {
    let entries = compiled.to_vec();
    for relation in compiled.iter_mut().flat_map(|rules| &mut rules.related) {
        if let Some(entry) = entries.iter().find(|entry| entry.kind == relation.kind) {
            relation.is_in_spec = entry.is_in_spec();
            if entry.modes.contains(&relation.direction.mode()) {
                relation.listed_selector = Some(entry.selector.clone());
            }
        }
    }
    let entries = compiled.to_vec();
    for rules in compiled {
        let is_parent = |entry: &&KindRules| entry.related.iter().any(|relation| relation.kind == rules.kind);
        rules.parents = entries.iter().filter(is_parent).cloned().collect();
    }
}

impl KindRules {
    fn new(policy: &SyncPolicy, kind: &KindSpec, mut identity: Arc<PolicyIdentity>) -> Result<Self, String> {
        let spec = &policy.spec;
        if kind.id.group_kind() == builtin::NAMESPACE {
            return Err("namespaces are never deleted, so they cannot be synced; use spec.namespaces".into());
        }
        if kind.prefix_names == Some(true) {
            if spec.prefix().is_empty() {
                return Err("prefixNames: there is no prefix; set spec.namespaces.controlPlanePrefix".into());
            }
            identity = Arc::new(identity.with_prefixed_names(true));
        }
        let content_fields = |field: &str, texts: &[String]| -> Result<Vec<_>, _> {
            texts.iter().map(|text| content_field(field, text)).collect()
        };
        let ignored = content_fields("ignoreFields", &kind.ignore_fields)?;
        for text in &kind.redact {
            check_redacted_field(text)?;
        }
        let mut related = Vec::new();
        for (index, spec) in kind.related.iter().enumerate() {
            related.push(Relation::new(spec).map_err(|why| format!("related[{index}].{why}"))?);
        }
        let ignored_by_default = default_ignores::defaults_without(&kind.manage_fields).map_err(|text| {
            format!("manageFields: {text} is not ignored by default, so it needs no entry (write / in a key as ~1)")
        })?;
        let delete_after =
            kind.orphans.as_ref().or(spec.orphans.as_ref()).and_then(|o| o.delete_after.as_ref());
        let default_hold =
            if kind.id.is_data() { HoldDeletions::InBulk } else { HoldDeletions::OnNamespaceDeletion };
        Ok(Self {
            identity,
            kind: kind.id.clone(),
            modes: kind.modes.clone().unwrap_or_else(|| builtin::default_modes(&kind.id)),
            selector: kind.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default(),
            ignored: if ignored.is_empty() && kind.manage_fields.is_empty() {
                default_ignores::shared()
            } else {
                [ignored, ignored_by_default].concat().into()
            },
            publish_crd: kind.publish_crd,
            delete_orphans_after: delete_after
                .map(|span| span.parse().map_err(|error| format!("orphans.deleteAfter: {error}")))
                .transpose()?,
            default_reconcile_policy: spec.default_reconcile_policy,
            namespace_secret: spec.namespace_secret().map(Into::into),
            suspend: spec.suspend || policy.pause().is_some(),
            epoch: policy.epoch(),
            hold_deletions: kind.hold_deletions.unwrap_or(default_hold),
            protect_copies: kind.protect_copies.or(kind.id.is_data().then_some(true)),
            events: kind.events.unwrap_or_default(),
            redacted: kind.redact.clone(),
            namespace_fields: content_fields("namespaceFields", &kind.namespace_fields)?,
            related,
            parents: Vec::new(),
        })
    }

    /// Whether the policy's `kinds` names the kind.
    pub fn is_in_spec(&self) -> bool {
        !self.modes.is_empty()
    }

    /// Whether that entry covers a pair in `mode` whose source is `object`.
    pub fn covers(&self, mode: Mode, object: &Object) -> bool {
        self.modes.contains(&mode) && self.selector.matches(&object.meta.labels)
    }

    /// Whether any parent kind names this kind's objects in `direction`.
    pub fn is_related(&self, direction: Direction) -> bool {
        let mut relations = self.parents.iter().flat_map(|parent| &parent.related);
        relations.any(|relation| relation.kind == self.kind && relation.direction == direction)
    }

    /// Whether any pair can be in `mode`, by `kinds` or by a parent.
    pub fn may_be(&self, mode: Mode) -> bool {
        let direction = if mode == Mode::Full { Direction::Down } else { Direction::Up };
        self.modes.contains(&mode) || self.is_related(direction)
    }

    /// The other kinds whose objects a decision about this kind reads.
    pub fn relative_kinds(&self) -> BTreeSet<&KindRef> {
        let mut kinds: BTreeSet<_> = self.parents.iter().map(|parent| &parent.kind).collect();
        kinds.extend(self.related.iter().map(|relation| &relation.kind));
        kinds.extend(self.owner_kinds());
        kinds
    }

    pub fn is_parent_or_child(&self, kind: &KindRef) -> bool {
        self.parents.iter().any(|parent| parent.kind == *kind)
            || self.related.iter().any(|relation| relation.kind == *kind)
    }

    /// Whether the policy's `kinds` names `kind`, which is this kind or one of its relatives.
    pub fn knows_as_listed(&self, kind: &KindRef) -> bool {
        self.kind == *kind && self.is_in_spec()
            || self.parents.iter().any(|parent| parent.kind == *kind)
            || self.related.iter().any(|relation| relation.kind == *kind && relation.is_in_spec)
    }

    /// The kinds in `via` through which this kind's objects may own, or be owned by, their relatives.
    pub fn owner_kinds(&self) -> impl Iterator<Item = &KindRef> {
        let to_this_kind = self
            .parents
            .iter()
            .flat_map(|parent| &parent.related)
            .filter(|relation| relation.kind == self.kind);
        self.related.iter().chain(to_this_kind).flat_map(|relation| &relation.via)
    }

    pub fn is_secret(&self) -> bool {
        self.kind.group_kind() == builtin::SECRET
    }

    pub fn scope(&self) -> &Scope {
        &self.identity.scope
    }
}

fn check_redacted_field(text: &str) -> Result<(), String> {
    if text == "/metadata/labels" || text.starts_with("/metadata/labels/") {
        return Err(format!(
            "redact: {text} cannot be hidden, because (redacted) is not a valid label value"
        ));
    }
    if text.starts_with("/status/") { Ok(()) } else { content_field("redact", text).map(drop) }
}

fn content_field(field: &str, text: &str) -> Result<Pointer, String> {
    let pointer = Pointer::parse(text);
    let keys: Vec<_> =
        pointer.0.iter().map(|part| if let Segment::Key(key) = part { key.as_str() } else { "*" }).collect();
    let is_content = match keys[..] {
        ["metadata", "labels" | "annotations"] => true,
        ["metadata", "labels" | "annotations", key] => !key.starts_with(marks::PREFIX) && key != "*",
        [] | ["apiVersion" | "kind" | "metadata" | "status" | "*", ..] => false,
        _ => true,
    };
    if !is_content || !text.starts_with('/') {
        return Err(format!(
            "{field}: {text} is not content; name a field such as /spec/replicas, a label or an annotation \
             (write / in a key as ~1)"
        ));
    }
    Ok(pointer)
}
