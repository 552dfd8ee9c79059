//! A fan-out's spec, checked against its set and compiled.

use globset::{Glob, GlobSet};
use kube::{ResourceExt, core::Selector};
use serde_json::json;

use crate::{
    api::{
        ClusterIds, KindRef, LabelSelector, Mode, NotReady, OverrideTarget, ReadyReason, SyncFanOut,
        SyncPolicySet,
    },
    object::Object,
    operator::members,
    plan::{self, KindRules, Peers},
};

pub struct FanOutRules {
    pub name: String,
    pub from_namespace: String,
    pub from_selector: Selector,
    pub workspaces: Selector,
    /// The entries of `to.namespaces` that are plain names, and all of them as globs.
    pub named_namespaces: Vec<String>,
    pub namespaces: GlobSet,
    pub overrides: Vec<Override>,
    pub waves: Vec<Selector>,
    pub prune: bool,
    /// The set's kinds that may be full. Only those that are namespaced have templates.
    pub kinds: Vec<KindRules>,
}

pub struct Override {
    pub workspaces: Selector,
    pub target: OverrideTarget,
    pub patch: json_patch::Patch,
}

impl Override {
    pub fn is_for_kind(&self, kind: &KindRef) -> bool {
        self.target.kind == kind.kind || self.target.kind == kind.to_string()
    }

    pub fn is_for(&self, kind: &KindRef, name: &str) -> bool {
        self.is_for_kind(kind) && self.target.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

pub(super) fn invalid(message: String) -> NotReady {
    NotReady::new(ReadyReason::InvalidSpec, message)
}

/// A selector that can match nothing by mistake would have everything pruned.
fn selector(field: &str, selector: Option<&LabelSelector>) -> Result<Selector, NotReady> {
    match selector.and_then(LabelSelector::malformed_key) {
        Some(key) => Err(invalid(format!("spec.{field}: no label can have the key {key:?}; correct it"))),
        None => Ok(selector.map(LabelSelector::compile).unwrap_or_default()),
    }
}

impl FanOutRules {
    pub fn new(
        fan_out: &SyncFanOut,
        set: &SyncPolicySet,
        operator_namespace: &str,
    ) -> Result<Self, NotReady> {
        let (spec, kinds) = (&fan_out.spec, kinds_of(set, operator_namespace)?);
        if spec.from.namespace == operator_namespace {
            return Err(invalid(format!(
                "spec.from.namespace: {operator_namespace} has the operator's credentials; keep the templates in a \
                 namespace of their own"
            )));
        }
        let globs = spec.to.namespaces.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>();
        let namespaces =
            globs.and_then(GlobSet::new).map_err(|error| invalid(format!("spec.to.namespaces: {error}")))?;
        let mut overrides = Vec::new();
        for (index, entry) in spec.overrides.iter().enumerate() {
            let mut patch = Vec::new();
            for (position, operation) in entry.patch.iter().enumerate() {
                patch.push(serde_json::from_value(json!(operation)).map_err(|error| {
                    invalid(format!("spec.overrides[{index}].patch[{position}]: {error}"))
                })?);
            }
            let entry = Override {
                workspaces: selector(&format!("overrides[{index}].workspaces"), entry.workspaces.as_ref())?,
                target: entry.target.clone(),
                patch: json_patch::Patch(patch),
            };
            if !kinds.iter().any(|rules| entry.is_for_kind(&rules.kind)) {
                return Err(invalid(format!(
                    "spec.overrides[{index}].target.kind: SyncPolicySet {} has no kind {} that may be full; check \
                     the spelling, or add it to the set",
                    spec.to.set, entry.target.kind
                )));
            }
            overrides.push(entry);
        }
        let waves = spec
            .waves
            .iter()
            .enumerate()
            .map(|(index, wave)| selector(&format!("waves[{index}]"), Some(wave)));
        let is_plain = |name: &&String| globset::escape(name) == **name;
        Ok(Self {
            name: fan_out.name_any(),
            from_namespace: spec.from.namespace.clone(),
            from_selector: selector("from.selector", spec.from.selector.as_ref())?,
            workspaces: selector("to.workspaces", spec.to.workspaces.as_ref())?,
            named_namespaces: spec.to.namespaces.iter().filter(is_plain).cloned().collect(),
            namespaces,
            overrides,
            waves: waves.collect::<Result<_, _>>()?,
            prune: spec.prune,
            kinds,
        })
    }

    /// Why a fan-out whose set is missing, or being deleted, does nothing.
    pub fn no_set(fan_out: &SyncFanOut) -> NotReady {
        let set = &fan_out.spec.to.set;
        invalid(format!("spec.to.set: there is no SyncPolicySet {set}; check the name, or apply the set"))
    }

    /// The same for the templates' namespace.
    pub fn no_namespace(fan_out: &SyncFanOut) -> NotReady {
        let name = &fan_out.spec.from.namespace;
        invalid(format!(
            "spec.from.namespace: the control plane has no namespace {name}; create it, with the templates"
        ))
    }
}

fn kinds_of(set: &SyncPolicySet, operator_namespace: &str) -> Result<Vec<KindRules>, NotReady> {
    let unusable = |why: &str| invalid(format!("spec.to.set: SyncPolicySet {} {why}", set.name_any()));
    if set.spec.template.control_plane.is_some() {
        return Err(unusable("has a controlPlane; a fan-out needs a hub that runs in its control plane"));
    }
    // The kinds are the same whichever workspace it is.
    let policy = members::policy_for(set, "w", &Object::default()).map_err(|why| unusable(&why))?;
    let ids = ClusterIds { control_plane: "control-plane".into(), workspace: "workspace".into() };
    let mut kinds = plan::compile(&policy, ids, operator_namespace, &Peers::default())
        .map_err(|why| unusable(&format!("is not valid: {why}")))?;
    kinds.retain(|rules| rules.modes.contains(&Mode::Full));
    Ok(kinds)
}
