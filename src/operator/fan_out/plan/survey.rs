//! How each target in one control-plane namespace stands, and the write that it needs.

use std::sync::Arc;

use kube::core::SelectorExt;
use serde_json::json;

use super::{
    fleet::{Fleet, Workspace},
    kstatus::{self, KStatus},
    rules::FanOutRules,
    target::{Change, FanOutTarget, TargetState},
    template::{Rendered, SourceOrigin, Template, fingerprint, release},
};
use crate::{
    api::{
        KindRef, NotReady, ObjectRef, Problem, ProblemReason, ReadyReason, State,
        marks::{self, Label, Marks},
    },
    object::{Key, Object, PerSide, Side, Write},
    plan::{content, namespace, request},
};

/// The clusters, as far as they can be seen. Names are as `side` spells them. An error with the reason
/// `Starting` means that the answer is not known yet.
pub trait View {
    fn namespace(&self, side: Side, workspace: &Workspace, name: &str) -> Result<Option<Object>, NotReady>;

    fn object(
        &self,
        side: Side,
        workspace: &Workspace,
        kind: &KindRef,
        key: &Key,
    ) -> Result<Option<Object>, NotReady>;

    /// The control-plane object, if it has the fan-out's label.
    fn source(&self, kind: &KindRef, key: &Key) -> Option<Object>;
}

pub struct Survey<'a, V> {
    pub rules: &'a FanOutRules,
    pub fleet: &'a Fleet,
    pub templates: &'a [Template],
    /// The UID of the templates' namespace.
    pub from_uid: &'a str,
    pub view: &'a V,
}

/// A pair of namespaces.
struct TargetPlace<'a> {
    workspace: &'a Arc<Workspace>,
    /// As the workspace calls it.
    name: &'a str,
    namespaces: PerSide<Option<Object>>,
}

impl TargetPlace<'_> {
    fn has_labels_in_scope(&self) -> bool {
        let (none, PerSide { control_plane, workspace }) = (Object::default(), &self.namespaces);
        self.workspace.scope().admits_labels(workspace.as_ref().or(control_plane.as_ref()).unwrap_or(&none))
    }
}

type Verdict = (TargetState, Option<Change>);

impl<V: View> Survey<'_, V> {
    /// `sources` are the objects in the namespace that have the fan-out's label. Those in a namespace that
    /// the set does not sync are left as they are.
    pub fn namespace(&self, namespace: &str, sources: &[(KindRef, Key)]) -> Vec<FanOutTarget> {
        let Some((workspace, name)) = self.fleet.owner_of(namespace) else { return Vec::new() };
        let target = |kind: &KindRef, name: &str, revision, verdict: Verdict| {
            let (state, change) = if_stalled(workspace, verdict);
            let object = ObjectRef { kind: kind.clone(), namespace: namespace.into(), name: name.into() };
            FanOutTarget { workspace: workspace.clone(), object, revision, state, change }
        };
        let place = match self.place(workspace, name) {
            Ok(place) => place,
            Err(why) => {
                let unseen = |(kind, key): &(KindRef, Key)| {
                    let is_wanted =
                        workspace.is_target(self.rules, name) && self.template(kind, key).is_some();
                    let state =
                        if is_wanted { TargetState::unseen(why.clone()) } else { TargetState::Unwanted };
                    target(kind, key.name(), None, (state, None))
                };
                return sources.iter().map(unseen).collect();
            }
        };
        let is_wanted = self.is_wanted(&place);
        let mut targets = Vec::new();
        for template in self.templates.iter().filter(|_| is_wanted) {
            let (revision, verdict) = match template.render(self.rules, workspace) {
                Ok(rendered) => {
                    let verdict =
                        self.wanted(&place, template, &rendered, &Key::new(namespace, &template.name));
                    (
                        Some(rendered.revision.clone()),
                        verdict.unwrap_or_else(|why| (TargetState::unseen(why), None)),
                    )
                }
                Err(why) => (None, (TargetState::problem("PatchFailed", why), None)),
            };
            targets.push(target(&template.kind, &template.name, revision, verdict));
        }
        for (kind, key) in sources {
            if (!is_wanted || self.template(kind, key).is_none())
                && let Some(source) = self.view.source(kind, key)
            {
                targets.push(target(kind, key.name(), None, self.unwanted(&place, &source)));
            }
        }
        targets
    }

    /// The request for a target's change. None if the target no longer needs that change.
    pub fn write(&self, target: &FanOutTarget) -> Option<Write> {
        let (kind, key) = (&target.object.kind, target.object.key());
        let place = self.place_of(target)?;
        let Some(template) = self.template(kind, &key).filter(|_| self.is_wanted(&place)) else {
            let source = self.view.source(kind, &key)?;
            return match self.unwanted(&place, &source).1.filter(|change| Some(*change) == target.change)? {
                Change::Prune => Some(request::delete_mirror(kind, &source)),
                Change::Release => release(&source),
                Change::Skip => Some(request::patch_metadata(
                    &source,
                    json!({"annotations": {marks::RECONCILE_POLICY: "skip"}}),
                )),
                Change::Create | Change::Update | Change::CatchUp | Change::SetBack(_) => None,
            };
        };
        let rendered = template.render(self.rules, place.workspace).ok()?;
        self.wanted(&place, template, &rendered, &key)
            .ok()?
            .1
            .filter(|change| Some(*change) == target.change)?;
        let live = self.live_source(&place, kind, &key).ok()?;
        let source = template.source(&rendered, &self.origin(), &key, live.as_ref());
        Some(if live.is_some() { request::replace(kind, source) } else { request::create(kind, source) })
    }

    /// The request that makes a target's control-plane namespace, if that is missing.
    pub fn namespace_creation(&self, target: &FanOutTarget) -> Option<Write> {
        let TargetPlace { workspace, name, namespaces } = self.place_of(target)?;
        let counterpart = namespaces.workspace.as_ref();
        let manifest = || namespace::manifest(&workspace.identity, Side::ControlPlane, name, counterpart);
        namespaces.control_plane.is_none().then(|| Write::Create(manifest()))
    }

    /// What is wrong with the overrides that no target uses.
    pub fn unused_overrides(&self) -> Vec<String> {
        let mut unused = Vec::new();
        for (position, entry) in self.rules.overrides.iter().enumerate() {
            let mut selected = self.fleet.workspaces().filter(|workspace| workspace.is_selected);
            if !self.templates.iter().any(|template| entry.is_for(&template.kind, &template.name)) {
                unused.push(format!("spec.overrides[{position}].target matches no template"));
            } else if !selected.any(|workspace| workspace.overrides.contains(&position)) {
                unused.push(format!("spec.overrides[{position}].workspaces matches no workspace"));
            }
        }
        unused
    }

    fn origin(&self) -> SourceOrigin<'_> {
        SourceOrigin { fan_out: &self.rules.name, from_uid: self.from_uid }
    }

    fn template(&self, kind: &KindRef, key: &Key) -> Option<&Template> {
        self.templates.iter().find(|template| template.name == key.name() && template.kind == *kind)
    }

    fn place<'a>(&self, workspace: &'a Arc<Workspace>, name: &'a str) -> Result<TargetPlace<'a>, NotReady> {
        if let Some(why) = workspace.stalled.as_ref().filter(|why| why.reason != ReadyReason::Restored) {
            return Err(why.clone());
        }
        let read = |side| self.view.namespace(side, workspace, &workspace.scope().name_on(side, name));
        let namespaces =
            PerSide { workspace: read(Side::Workspace)?, control_plane: read(Side::ControlPlane)? };
        Ok(TargetPlace { workspace, name, namespaces })
    }

    fn place_of<'a>(&self, target: &'a FanOutTarget) -> Option<TargetPlace<'a>> {
        let name = target.workspace.scope().namespace_of(Side::ControlPlane, &target.object.namespace)?;
        self.place(&target.workspace, name).ok()
    }

    /// Whether the workspace lacks the namespace, and the fan-out may not have it made.
    fn is_gone(&self, place: &TargetPlace<'_>) -> bool {
        place.namespaces.workspace.as_ref().is_none_or(Object::is_deleting)
            && !self.rules.named_namespaces.iter().any(|named| named == place.name)
    }

    fn is_wanted(&self, place: &TargetPlace<'_>) -> bool {
        place.workspace.is_target(self.rules, place.name)
            && !self.is_gone(place)
            && place.has_labels_in_scope()
    }

    fn live_source(
        &self,
        place: &TargetPlace<'_>,
        kind: &KindRef,
        key: &Key,
    ) -> Result<Option<Object>, NotReady> {
        match self.view.source(kind, key) {
            Some(source) => Ok(Some(source)),
            None => self.view.object(Side::ControlPlane, place.workspace, kind, key),
        }
    }

    fn wanted(
        &self,
        place: &TargetPlace<'_>,
        template: &Template,
        rendered: &Rendered,
        key: &Key,
    ) -> Result<Verdict, NotReady> {
        let kind = &template.kind;
        let live = self.live_source(place, kind, key)?;
        let copy =
            self.view.object(Side::Workspace, place.workspace, kind, &Key::new(place.name, key.name()))?;
        let desired = template.source(rendered, &self.origin(), key, live.as_ref());
        if let Some(why) = self.shadow(kind, &desired, live.as_ref(), copy.as_ref()) {
            return Ok((TargetState::Shadowed(why), None));
        }
        if !template.selector.matches(&desired.meta.labels) {
            let message = "the set's selector for this kind leaves it out; give the template those labels";
            return Ok((TargetState::problem(ProblemReason::NeverSynced, message), None));
        }
        let waiting = |why: &str| TargetState::Waiting(why.into());
        let Some(live) = live else {
            return Ok(match namespace_problem(place, key.namespace()) {
                Some(problem) => (problem, None),
                None => (waiting("it has no source yet"), Some(Change::Create)),
            });
        };
        if live.is_deleting() {
            return Ok((waiting("its source is being deleted; see syncer deletions"), None));
        }
        if live.annotation(marks::FAN_OUT_REVISION) != Some(&rendered.revision) {
            let has_arrived = copy.is_some_and(|copy| template.has_arrived(rendered, &copy));
            let change = if has_arrived { Change::CatchUp } else { Change::Update };
            return Ok((waiting("its source has an earlier revision"), Some(change)));
        }
        let as_it_is = fingerprint(kind, &live);
        let set_back = (as_it_is != fingerprint(kind, &desired)).then_some(Change::SetBack(as_it_is));
        Ok((progress(kind, &live, copy.as_ref()), set_back))
    }

    /// Why the object in either cluster is not the fan-out's to write, if it is not.
    fn shadow(
        &self,
        kind: &KindRef,
        desired: &Object,
        live: Option<&Object>,
        copy: Option<&Object>,
    ) -> Option<String> {
        let origin = self.origin();
        let is_own_copy = |copy: &Object| {
            let marks = Marks::of(copy);
            marks.label == Label::Full && !marks.is_ignored && (live.is_some() || origin.wrote(copy))
        };
        if live.is_some_and(follows_workspace) || copy.is_some_and(|copy| !is_own_copy(copy)) {
            return Some("an object of this name is the workspace's own; to get the template, delete it and any mirror".into());
        }
        let live = live?;
        let content = |object: &Object| {
            let mut object = object.clone();
            object.meta.annotations.remove(marks::FAN_OUT_REVISION);
            content::of(kind, &object, Side::ControlPlane)
        };
        match live.label(marks::FAN_OUT) {
            Some(owner) if owner == origin.fan_out => None,
            Some(other) => Some(format!("SyncFanOut {other} has it; take it out of one of the two")),
            // It was released, and taking it back overwrites nothing.
            None if origin.wrote(live) && content(live) == content(desired) => None,
            None => Some(format!(
                "the control plane has an object of this name; to have that overwritten, label it {}={}",
                marks::FAN_OUT,
                origin.fan_out
            )),
        }
    }

    fn unwanted(&self, place: &TargetPlace<'_>, source: &Object) -> Verdict {
        let change = if source.is_deleting() {
            return (TargetState::Pruning, None);
        } else if follows_workspace(source) || !self.origin().is_origin_of(source) {
            Some(Change::Release)
        } else if self.is_gone(place) && source.annotation(marks::RECONCILE_POLICY) != Some("skip") {
            Some(Change::Skip)
        } else {
            // A namespace that has left the set's scope is released by its policy, and that deletes nothing.
            let is_synced = self.is_gone(place) || place.has_labels_in_scope();
            (self.rules.prune && is_synced).then_some(Change::Prune)
        };
        (TargetState::Unwanted, change)
    }
}

/// While a policy is stalled its targets hold up the later waves, and their sources may only catch up.
fn if_stalled(workspace: &Workspace, (state, change): Verdict) -> Verdict {
    let Some(why) = &workspace.stalled else { return (state, change) };
    let state = if state.is_wanted() { TargetState::unseen(why.clone()) } else { state };
    (state, change.filter(|change| *change == Change::CatchUp))
}

/// Whether the workspace is the truth of this control-plane object, or has taken its copy back.
fn follows_workspace(object: &Object) -> bool {
    let marks = Marks::of(object);
    marks.has_been_mirrored()
        || marks.handed_back.is_some()
        || marks.state.is_some_and(|state| state != State::Full)
}

/// What keeps a source from being made in the control-plane namespace `name`.
fn namespace_problem(place: &TargetPlace<'_>, name: &str) -> Option<TargetState> {
    let missing = |why| format!("the control plane has no namespace {name}; {why}");
    let (reason, message) = match &place.namespaces.control_plane {
        Some(namespace) if namespace.is_deleting() => (
            ProblemReason::NamespaceTerminating,
            format!("namespace {name} is being deleted in the control plane"),
        ),
        None if name.len() > 63 => {
            (ProblemReason::NamespaceMissing, missing("that name is over 63 characters"))
        }
        None if !place.workspace.scope().creates_namespaces() => {
            (ProblemReason::NamespaceMissing, missing("create it, or set the set's namespaces.createMissing"))
        }
        Some(_) | None => return None,
    };
    Some(TargetState::problem(reason, message))
}

/// How far a source that has the right revision has got. The revision goes down with the rest of the
/// content, in one write, so it shows that all has arrived whatever admission made of it.
fn progress(kind: &KindRef, source: &Object, copy: Option<&Object>) -> TargetState {
    if let Some(Problem { reason, message }) = Marks::of(source).problem() {
        return TargetState::problem(reason, message);
    }
    let revision = source.annotation(marks::FAN_OUT_REVISION);
    let status = match copy {
        Some(copy) if copy.annotation(marks::FAN_OUT_REVISION) == revision => kstatus::of(kind, copy),
        // A Job's copy may be cleaned up once it has finished.
        None if kstatus::is_finished_job(kind, source) => kstatus::of(kind, source),
        Some(_) | None => return TargetState::Waiting("its content has not reached the workspace".into()),
    };
    match status {
        KStatus::Current => TargetState::Current,
        KStatus::InProgress(why) => TargetState::Waiting(why),
        KStatus::Failed(why) => TargetState::problem("Unhealthy", why),
    }
}
