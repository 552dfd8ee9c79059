//! Brings content to a workspace object that exists, by server-side apply or, if it is busy, by a patch.

use serde_json::{Value, json};

use super::delivery::Delivery;
use crate::{
    api::{
        Mode, Problem, ProblemReason,
        marks::{self, MadeFrom},
    },
    object::{Object, Side, Write, fields, merge},
    plan::{
        builtin::duplicates,
        content::{
            self, AdoptedContent, ContentUpdate, Destination, LiveCopy, allocated, owner, takeover::Takeover,
        },
        input::PlanInput,
        last_applied::{DesiredHash, Part},
        matrix::Writable,
        request,
        step::{Down, Step},
        vendors,
    },
};

/// All that we apply to a copy of `source` that does not exist yet, but for `made-from`.
pub fn new_copy(input: &PlanInput<'_>, source: &Object) -> Value {
    with_marks(input, source, content::desired(input.rules, source, Destination::NewCopy))
}

/// The step that creates the copy that [`new_copy`] gave.
pub fn creation(
    input: &PlanInput<'_>,
    source: &Object,
    mut desired: Value,
    action: Down,
    writable: Writable,
) -> Step {
    let desired_hash = desired_hash(input, &desired);
    set_made_from(&mut desired, MadeFrom::new(source, input.rules.epoch));
    let step = input.down(writable, action, request::apply_new(&input.rules.kind, input.key, desired));
    step.with_desired_hash(desired_hash)
}

/// The `desired` content from `source`, and the syncer's marks.
fn with_marks(input: &PlanInput<'_>, source: &Object, mut desired: Value) -> Value {
    add_claim(input, &mut desired);
    for (key, value) in owner::labels(source) {
        desired["metadata"]["labels"][key] = value.into();
    }
    desired
}

/// Whether an update from `source` would change more of `copy` than the syncer's marks.
pub fn would_change_content(input: &PlanInput<'_>, source: &Object, copy: &Object) -> bool {
    let CopyUpdate { copy, mut desired, .. } = CopyUpdate::from_source(input, source, copy);
    for section in ["labels", "annotations"] {
        let Some(map) = desired["metadata"][section].as_object_mut() else { continue };
        map.retain(|key, _| !key.starts_with(marks::PREFIX));
        for (key, value) in copy.content["metadata"][section].as_object().into_iter().flatten() {
            if key.starts_with(marks::PREFIX) && copy.ours.at(&["metadata", section, key]).is_some() {
                map.insert(key.clone(), value.clone());
            }
        }
    }
    if copy.ours.is_leaf() {
        return !fields::differences(&desired, &copy.content).is_empty();
    }
    !copy.ours.holds(&desired, &copy.content)
}

/// `desired` has no `made-from`, whose versions change with each write. Another source or epoch is a change.
fn desired_hash(input: &PlanInput<'_>, desired: &Value) -> DesiredHash {
    let source = input.control_plane.map(|source| &source.meta.uid);
    DesiredHash::new(Part::Content, &(desired, source, input.rules.epoch))
}

fn set_made_from(desired: &mut Value, made_from: MadeFrom<'_>) {
    desired["metadata"]["annotations"][marks::MADE_FROM] = made_from.to_string().into();
}

/// Adds the marks that make a workspace object this control plane's full copy.
fn add_claim(input: &PlanInput<'_>, desired: &mut Value) {
    let metadata = &mut desired["metadata"];
    metadata["labels"][marks::MANAGEMENT_POLICY] = Mode::Full.as_str().into();
    metadata["annotations"][marks::RESOURCE_ID] =
        input.rules.identity.resource_id(Side::Workspace, input.key).into();
    if let Some(prefix) = input.rules.identity.name_prefix() {
        metadata["annotations"][marks::NAME_PREFIX] = prefix.into();
    }
    // With no word from the kind, a copy is protected for as long as the tool that deployed it might delete it.
    let is_protected = input
        .rules
        .protect_copies
        .unwrap_or_else(|| input.workspace.is_some_and(vendors::is_deployed_by_a_tool));
    if is_protected && !input.control_plane.is_some_and(Object::is_deleting) {
        metadata["labels"][marks::PROTECTED] = "true".into();
    }
}

/// How a copy stands to what we would apply.
#[derive(PartialEq)]
pub enum Comparison {
    /// An apply would change nothing.
    InStep,
    /// No apply can bring it in step.
    Blocked(Problem),
    Differs,
}

/// An apply to a copy that exists.
pub struct CopyUpdate<'a> {
    input: &'a PlanInput<'a>,
    copy: LiveCopy<'a>,
    desired: Value,
    /// An edit of the source that the apply leaves out, because the field is ignored.
    pub unsent_edit: Option<Problem>,
    desired_hash: DesiredHash,
}

impl<'a> CopyUpdate<'a> {
    /// The apply that gives `copy` the content of `source`.
    pub fn from_source(input: &'a PlanInput<'a>, source: &Object, copy: &'a Object) -> Self {
        let copy = LiveCopy::new(copy);
        let ContentUpdate { content, unsent_edit } = content::update(input.rules, source, &copy);
        let desired = with_marks(input, source, content);
        Self { unsent_edit, ..Self::new(input, copy, desired) }
    }

    /// The apply that makes us an owner of the fields of `copy`, and changes none of them.
    pub fn to_co_own(input: &'a PlanInput<'a>, copy: &'a Object, adopted: AdoptedContent) -> Self {
        let copy = LiveCopy::new(copy);
        let mut desired = content::shared_on_adoption(input.rules, &copy, adopted);
        add_claim(input, &mut desired);
        Self::new(input, copy, desired)
    }

    /// The versions in `made-from` go along with a write, and never call for one. Only a copy that names
    /// another source, or an earlier epoch, is written for the sake of that mark.
    fn new(input: &'a PlanInput<'a>, copy: LiveCopy<'a>, mut desired: Value) -> Self {
        let desired_hash = desired_hash(input, &desired);
        if let (Some(source), Some(recorded)) = (input.control_plane, input.made_from()) {
            let is_current = recorded.uid == source.meta.uid && recorded.epoch >= input.rules.epoch;
            set_made_from(
                &mut desired,
                if is_current { recorded } else { MadeFrom::new(source, input.rules.epoch) },
            );
        }
        Self { input, copy, desired, unsent_edit: None, desired_hash }
    }

    pub fn compare(&self) -> Comparison {
        let LiveCopy { object, content: live, ours } = &self.copy;
        // A copy that has lost its `managedFields` may look right, but no later removal would reach it.
        if !ours.is_leaf() && ours.holds(&self.desired, live) {
            return Comparison::InStep;
        }
        if let Some(duplicate) = duplicates::find(&self.input.rules.kind, &self.desired) {
            return Comparison::Blocked(duplicate.problem(Side::ControlPlane));
        }
        if !self.input.last_applied.covers(self.desired_hash, object) {
            return Comparison::Differs;
        }
        // Below a level of a schema that preserves unknown fields, the server prunes without an error.
        let Some(field) = fields::first_missing(&self.desired, live, Some(ours)) else {
            return Comparison::InStep;
        };
        let message =
            format!("the workspace dropped the field {field}; add it to the schema there, or remove it");
        Comparison::Blocked(Problem::new(ProblemReason::Rejected, message))
    }

    /// The next write towards the desired content, if one is needed.
    pub fn deliver(self, comparison: Comparison, writable: Writable) -> Delivery {
        let is_in_step = match comparison {
            Comparison::Blocked(problem) => return Delivery::blocked(problem),
            Comparison::InStep => true,
            Comparison::Differs => false,
        };
        if let Some(entries) = self.takeover().and_then(|takeover| takeover.managed_fields()) {
            if self.is_busy() {
                // The patch removes the fields itself, whoever owns them.
                return self.write(Down::Update, writable);
            }
            let write = request::patch_metadata(self.copy.object, json!({"managedFields": entries}));
            // If that is refused, the apply must wait. It would give up the fields, and they would stay for good.
            return Delivery::attempt(self.input, self.input.down(writable, Down::TakeFields, write));
        }
        if is_in_step { Delivery::Arrived } else { self.write(Down::Update, writable) }
    }

    /// The write that gives the copy the desired content.
    pub fn write(mut self, action: Down, writable: Writable) -> Delivery {
        let (input, desired_hash) = (self.input, self.desired_hash);
        if let Some(source) = input.control_plane {
            set_made_from(&mut self.desired, MadeFrom::new(source, input.rules.epoch));
        }
        let write = if self.is_busy() {
            self.patch(action)
        } else {
            request::apply(&input.rules.kind, self.copy.object, self.desired)
        };
        Delivery::attempt(input, input.down(writable, action, write).with_desired_hash(desired_hash))
    }

    /// An apply must carry the resourceVersion, as nothing else keeps it off an object that was handed
    /// back. It cannot win against a controller that writes the status faster than a round trip.
    fn is_busy(&self) -> bool {
        self.input.is_copy_busy()
    }

    /// Whether the copy differs because its source has changed. After a restart, that is assumed only if no
    /// other writer is known to have caused a difference.
    pub fn is_edit_of_source(&self) -> bool {
        let LiveCopy { object, content: live, .. } = &self.copy;
        self.compare() == Comparison::Differs
            && (self.input.last_applied.asked_for_other_than(self.desired_hash)
                || fields::owner_of_a_difference(object, &self.desired, live).is_none())
    }

    /// A JSON patch that leaves the content and its owners as the takeover and the apply together would.
    fn patch(&self, action: Down) -> Write {
        // Co-owning takes nothing away from anybody.
        let takeover = if action == Down::CoOwn { None } else { self.takeover() };
        let takeover = takeover.unwrap_or_else(|| Takeover::nothing(&self.copy));
        let mut content = self.copy.content.clone();
        merge::drop_undesired(&mut content, &takeover.ours, Some(&takeover.kept()), Some(&self.desired));
        let layout = fields::owned_by(self.copy.object, |_| true);
        let layout = if layout.is_leaf() { None } else { Some(&layout) };
        let ours = merge::overlay(&mut content, &self.desired, layout);
        let owners = takeover.owners(&ours);
        request::patch_copy(&self.input.rules.kind, &self.copy, &content, &ours, &owners)
    }

    fn takeover(&self) -> Option<Takeover<'a>> {
        Takeover::plan(&self.input.rules.kind, &self.copy, &self.desired, || self.removable())
    }

    /// The copy's content without the fields that are ignored or that its cluster allocated.
    fn removable(&self) -> Value {
        let rules = self.input.rules;
        let mut content = self.copy.content.clone();
        for pointer in rules.ignored.iter().cloned().chain(allocated::paths(&rules.kind)) {
            fields::remove(&mut content, &pointer.0, None);
        }
        content
    }
}
