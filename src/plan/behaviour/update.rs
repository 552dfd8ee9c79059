//! Brings content to a workspace object that exists, by server-side apply.

use serde_json::{Value, json};

use crate::{
    api::{Mode, Problem, ProblemReason, marks},
    object::{Object, Side, fields},
    plan::{
        content::{self, Destination, LiveCopy, builtin, owner, takeover},
        input::PlanInput,
        last_applied::{DesiredHash, Part},
        matrix::Writable,
        request,
        step::{Down, Step},
    },
};

/// All that we apply to the copy of `source`: its content, and the syncer's marks.
pub fn desired_copy(input: &PlanInput<'_>, source: &Object, destination: Destination<'_>) -> Value {
    let mut desired = content::desired(input.rules, source, destination);
    add_claim(input, &mut desired);
    for (key, value) in owner::labels(source) {
        desired["metadata"]["labels"][key] = value.into();
    }
    desired
}

/// Adds the marks that make a workspace object this control plane's full copy.
fn add_claim(input: &PlanInput<'_>, desired: &mut Value) {
    let metadata = &mut desired["metadata"];
    metadata["labels"][marks::MANAGEMENT_POLICY] = Mode::Full.as_str().into();
    metadata["annotations"][marks::RESOURCE_ID] =
        input.rules.identity.resource_id(Side::Workspace, input.key).into();
}

/// How a copy stands to what we would apply.
#[derive(PartialEq)]
pub enum Comparison {
    /// An apply would change nothing.
    InStep,
    /// The server took our apply but left a field out, and would do so again. Below a level of a schema
    /// that preserves unknown fields, it prunes without an error.
    FieldDropped(Problem),
    Differs,
}

/// An apply to a copy that exists.
pub struct CopyUpdate<'a> {
    input: &'a PlanInput<'a>,
    copy: LiveCopy<'a>,
    desired: Value,
}

impl<'a> CopyUpdate<'a> {
    /// The apply that gives `copy` the content of `source`.
    pub fn from_source(input: &'a PlanInput<'a>, source: &Object, copy: &'a Object) -> Self {
        let copy = LiveCopy::new(copy);
        let desired = desired_copy(input, source, Destination::Copy(&copy));
        Self { input, copy, desired }
    }

    /// The apply that makes us an owner of the fields of `copy`, and changes none of them.
    pub fn to_co_own(input: &'a PlanInput<'a>, copy: &'a Object) -> Self {
        let copy = LiveCopy::new(copy);
        let mut desired = content::shared_on_adoption(input.rules, &copy);
        add_claim(input, &mut desired);
        Self { input, copy, desired }
    }

    pub fn compare(&self) -> Comparison {
        let LiveCopy { object, content: live, ours } = &self.copy;
        if ours.holds(&self.desired, live) {
            return Comparison::InStep;
        }
        if !self.input.last_applied.covers(self.desired_hash(), object) {
            return Comparison::Differs;
        }
        let Some(field) = fields::first_missing(&self.desired, live, Some(ours)) else {
            return Comparison::InStep;
        };
        let message =
            format!("the workspace dropped the field {field}; add it to the schema there, or remove it");
        Comparison::FieldDropped(Problem::new(ProblemReason::Rejected, message))
    }

    /// The next write towards the desired content, if any is needed and has not been refused.
    pub fn next_step(self, comparison: &Comparison, writable: Writable) -> Option<Step> {
        if let Some(step) = self.take_fields(writable) {
            return Some(step);
        }
        match comparison {
            Comparison::InStep | Comparison::FieldDropped(_) => None,
            Comparison::Differs => self.apply(Down::Update, writable),
        }
    }

    /// The apply itself, unless it has been refused.
    pub fn apply(self, action: Down, writable: Writable) -> Option<Step> {
        let (input, desired_hash) = (self.input, self.desired_hash());
        let write = request::apply(&input.rules.kind, self.copy.object, self.desired);
        input.offer(input.down(writable, action, write).with_desired_hash(desired_hash))
    }

    fn desired_hash(&self) -> DesiredHash {
        DesiredHash::new(Part::Content, &self.desired)
    }

    /// The write that makes us the only owner of the fields that must go, if we are not yet.
    fn take_fields(&self, writable: Writable) -> Option<Step> {
        let entries = takeover::managed_fields(&self.copy, &self.desired, || self.removable())?;
        let write = request::patch_metadata(self.copy.object, json!({"managedFields": entries}));
        self.input.offer(self.input.down(writable, Down::TakeFields, write))
    }

    /// The copy's content without the fields that are ignored or that its cluster allocated.
    fn removable(&self) -> Value {
        let rules = self.input.rules;
        let mut content = self.copy.content.clone();
        for pointer in rules.ignored.iter().cloned().chain(builtin::allocated_paths(&rules.kind)) {
            fields::remove(&mut content, &pointer.0, None);
        }
        content
    }
}
