//! `syncer deletions --undo`. Kubernetes cannot take a deletion back, so the source is saved, let go without
//! its copy, and created again. Each step follows from what the control plane has, so a run can be repeated.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{KindRef, marks},
    object::{Key, Meta, ORPHAN_FINALIZER, Object, Propagation, Side},
    plan::{
        behaviour::deletion,
        content,
        input::PlanInput,
        related::{self, InputUse},
        request,
        step::{Manual, Step},
    },
};

/// The marks that describe the source that was deleted, and would be wrong on its successor.
const NOT_KEPT: [&str; 7] = [
    marks::STATE,
    marks::POLICY,
    marks::PROBLEM_REASON,
    marks::PROBLEM,
    marks::DELETION_HELD,
    marks::CASCADE,
    marks::SENT_AS,
];

/// All that is needed to put one source back.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedSource {
    pub policy: String,
    pub kind: KindRef,
    /// The pair's namespace, as the workspace calls it, and its name.
    pair: [String; 2],
    /// The UID of the source that was deleted.
    pub uid: String,
    /// Its metadata as it is to be created, and its content.
    pub meta: Meta,
    body: serde_json::Map<String, Value>,
    managed_fields: Value,
    /// An input must go before its parents and come back before them. Otherwise the operator would find it
    /// unused and delete its copy, or used by a copy with no source and detach it.
    pub is_input: bool,
    /// Its namespace, if that was deleted.
    pub namespace: Option<Meta>,
}

/// What putting a source back calls for next.
pub enum UndoStep {
    Take(Box<Step>),
    /// For the old source or its namespace to go. It says what is in the way.
    Wait(String),
    Done,
}

impl SavedSource {
    pub fn new(input: &PlanInput<'_>) -> Option<Self> {
        let (kind, source) = (&input.rules.kind, input.control_plane?);
        // What the control plane allocated to the old object, such as a Job's selector, cannot be asked for.
        let blank = Object { meta: source.meta.clone(), ..Object::default() };
        let Object { meta, body, .. } =
            content::replace(kind, &blank, content::of(kind, source, Side::Workspace));
        let namespace = input.control_plane_namespace.filter(|namespace| namespace.is_deleting());
        Some(Self {
            policy: input.rules.identity.policy.clone(),
            kind: kind.clone(),
            pair: [input.key.namespace().into(), input.key.name().into()],
            uid: source.meta.uid.clone(),
            meta: for_successor(meta),
            body,
            managed_fields: json!(source.meta.managed_fields),
            is_input: source.annotation(marks::INPUT).is_some()
                || related::input_use(input) != InputUse::Unused,
            namespace: namespace.map(|namespace| namespace.meta.clone()),
        })
    }

    pub fn pair_key(&self) -> Key {
        Key::new(&self.pair[0], &self.pair[1])
    }

    /// The old source, while it is still there.
    fn old_source<'a>(&self, input: &PlanInput<'a>) -> Option<&'a Object> {
        input.control_plane.filter(|source| source.meta.uid == self.uid)
    }

    /// The step that keeps garbage collection from deleting what the old source owns.
    pub fn orphan_dependents(&self, input: &PlanInput<'_>) -> Option<Step> {
        let source = self.old_source(input).filter(|source| !source.has_finalizer(ORPHAN_FINALIZER))?;
        Some(input.manual(
            Manual::Delete,
            "keep its dependents",
            request::delete(source, Propagation::Orphan),
        ))
    }

    /// The step that takes our finalizer off the old source, after which nothing can delete the copy.
    pub fn let_go(&self, input: &PlanInput<'_>) -> Option<Step> {
        deletion::remove_finalizer(input, self.old_source(input)?)
    }

    /// What follows [`Self::let_go`], or why the source cannot be put back.
    pub fn put_back(&self, input: &PlanInput<'_>) -> Result<UndoStep, String> {
        if let Some(source) = self.old_source(input) {
            let finalizers = source.meta.finalizers.join(", ");
            return Ok(UndoStep::Wait(format!("the deleted source still has the finalizers {finalizers}")));
        }
        if let Some(namespace) = input.control_plane_namespace.filter(|namespace| namespace.is_deleting()) {
            return Ok(UndoStep::Wait(still_terminating(namespace)));
        }
        let step = match input.control_plane {
            Some(source) if source.label(marks::UNDO) == Some(&self.uid) => Some(self.finish(input, source)),
            // It is done, or a tool that applies the sources was quicker.
            Some(_) => self.restore_namespace(input),
            None if input.workspace.is_none_or(Object::is_deleting) => {
                return Err(
                    "its copy has been deleted meanwhile, and a source would provision an empty one".into()
                );
            }
            None => self.restore_namespace(input).or_else(|| Some(self.create(input))),
        };
        Ok(step.map_or(UndoStep::Done, |step| UndoStep::Take(Box::new(step))))
    }

    /// The operator may make the namespace first, for a mirror, and it then lacks the old one's marks.
    fn restore_namespace(&self, input: &PlanInput<'_>) -> Option<Step> {
        let saved = for_successor(self.namespace.clone()?);
        let Some(live) = input.control_plane_namespace else {
            let namespace =
                Object { meta: Meta { owner_references: Vec::new(), ..saved }, ..Object::default() };
            let write = request::create(&KindRef::new("v1", "Namespace"), namespace);
            return Some(input.manual(Manual::CreateNamespace, "create namespace", write));
        };
        let mut meta = live.meta.clone();
        meta.labels = saved.labels.into_iter().chain(meta.labels).collect();
        meta.annotations = saved.annotations.into_iter().chain(meta.annotations).collect();
        let write = request::patch_marks(live, &meta)?;
        Some(input.manual(Manual::MarkNamespace(Side::ControlPlane), "label namespace", write))
    }

    /// The server gives every field of a new object to its creator, and `managedFields` is how we and
    /// deployment tools tell what somebody chose. So the source is ignored until [`Self::finish`].
    fn create(&self, input: &PlanInput<'_>) -> Step {
        let mut source = Object { meta: self.meta.clone(), body: self.body.clone(), ..Object::default() };
        source.meta.labels.insert(marks::IGNORE.into(), "true".into());
        source.meta.labels.insert(marks::UNDO.into(), self.uid.clone());
        input.manual(Manual::Create, "create", request::create(&self.kind, source))
    }

    fn finish(&self, input: &PlanInput<'_>, source: &Object) -> Step {
        let labels = json!({marks::IGNORE: null, marks::UNDO: null});
        let write =
            request::patch_metadata(source, json!({"labels": labels, "managedFields": self.managed_fields}));
        input.manual(Manual::Mark(Side::ControlPlane), "give its fields back to their managers", write)
    }
}

/// `meta` without what belongs to the deleted object alone.
fn for_successor(mut meta: Meta) -> Meta {
    meta.labels.retain(|key, _| !NOT_KEPT.contains(&key.as_str()));
    meta.annotations.retain(|key, _| !NOT_KEPT.contains(&key.as_str()));
    let is_of_deletion =
        |name: &str| [marks::OBJECT_FINALIZER, ORPHAN_FINALIZER, "foregroundDeletion"].contains(&name);
    meta.finalizers.retain(|name| !is_of_deletion(name));
    let Meta { name, namespace, labels, annotations, finalizers, owner_references, .. } = meta;
    Meta { name, namespace, labels, annotations, finalizers, owner_references, ..Meta::default() }
}

/// The namespace controller says in its conditions what is left.
fn still_terminating(namespace: &Object) -> String {
    let conditions = namespace.status.iter().filter_map(|status| status["conditions"].as_array()).flatten();
    let causes =
        conditions.filter(|condition| condition["status"] == "True").filter_map(|c| c["message"].as_str());
    let mut text = format!("namespace {} is still terminating", namespace.meta.name);
    for cause in causes {
        text = format!("{text}; {cause}");
    }
    if !namespace.meta.finalizers.is_empty() {
        text = format!("{text}; it has the finalizers {}", namespace.meta.finalizers.join(", "));
    }
    text
}
