//! A full pair: the finalizer first, then content down, then status up.

use serde_json::{Value, json};

use crate::{
    api::{Mode, Problem, ProblemReason, ReconcilePolicy, State, marks},
    object::{
        Object, Side,
        fields::{self, FieldSet},
    },
    plan::{
        content::{
            self, argocd,
            builtin::{self, Run},
            ignore, status, takeover,
        },
        input::{Decision, PlanInput},
        last_applied::{DesiredHash, Part},
        marking,
        matrix::{Label, Writable},
        request,
        step::{Down, Step, Up},
    },
};

pub fn decide(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let credential = input.credential().err();
    // Under `skip`, or with no usable credential, the workspace is only read.
    let writable = (policy != ReconcilePolicy::Skip && credential.is_none()).then_some(writable);
    if source.annotation(marks::MIRRORED_UID).is_some() || source.annotation(marks::DISPLACED).is_some() {
        return adopt(input, source, writable, credential);
    }

    // Nothing goes down before the finalizer and the claim are on.
    let held = source.has_finalizer(marks::OBJECT_FINALIZER)
        && source.label(marks::POLICY) == Some(&input.rules.identity.policy)
        && source.annotation(marks::RESOURCE_ID)
            == Some(&input.rules.identity.resource_id(Side::ControlPlane, input.key));
    let (problem, step) = match input.workspace {
        None => match provision(input, source, policy, writable, held) {
            Ok(step) => (credential, step),
            Err(problem) => (Some(problem), None),
        },
        Some(copy) => {
            let update = Update::new(
                input,
                copy,
                content::of(&input.rules.kind, source, Side::Workspace),
                Some(source),
            );
            let (in_step, dropped) = update.compare();
            let down =
                writable.filter(|_| !copy.is_deleting()).and_then(|writable| update.step(in_step, writable));
            let step = down.or_else(|| status::copy(input, source, copy, in_step && dropped.is_none()));
            (credential.or(dropped), step)
        }
    };
    let pair_status = input.pair_status(Some(State::Full), problem);
    // Other marks wait for the outcome, so that a problem is not taken off and put back with each retry.
    let step = step.filter(|_| held).or_else(|| marking::mark(input, source, &pair_status));
    Decision::new(pair_status, step)
}

fn provision(
    input: &PlanInput<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Option<Writable>,
    held: bool,
) -> Result<Option<Step>, Problem> {
    let not_found = |why: &str| {
        Err(Problem::new(ProblemReason::NotFound, format!("the workspace has no copy, and {why}")))
    };
    let kind = &input.rules.kind;
    match builtin::job_run(kind, source) {
        Some(Run::Finished) => return Ok(None),
        Some(Run::Unfinished) => {
            return not_found("a Job that has started is not run again; delete it and create a new one");
        }
        None if builtin::is_job(kind) && !input.is_unsent_job() => {
            return not_found("a Job that may have run is not run again; delete it and create a new one");
        }
        None if policy == ReconcilePolicy::Skip => {
            return not_found("the reconcile policy is skip; set it to manage to make one");
        }
        None => {}
    }
    let Some(writable) = writable else { return Ok(None) };
    let room = input.namespace_to_create(Side::Workspace)?;
    if !held {
        return Ok(None);
    }
    if let Some(namespace) = room {
        return Ok(input.offer(input.down(writable, Down::CreateNamespace, namespace)));
    }
    let mut wanted = content::of(kind, source, Side::Workspace);
    add_sync_metadata(input, &mut wanted, Some(source));
    let desired_hash = DesiredHash::new(Part::Content, &wanted);
    let creation = request::apply_new(kind, input.key, wanted);
    // The annotation must come off before the Job is sent. The dry run keeps it from coming off, and
    // going back on, with every retry of a Job that the workspace still refuses.
    if source.annotation(marks::NEVER_SENT).is_some() {
        return Ok(input.offer(input.down(writable, Down::TryCreate, creation)));
    }
    Ok(input.offer(input.down(writable, Down::Create, creation).with_desired_hash(desired_hash)))
}

/// The next step that brings the content of `source` down to `copy`, unless it is there.
pub fn update_copy(
    input: &PlanInput<'_>,
    source: &Object,
    copy: &Object,
    writable: Writable,
) -> Option<Step> {
    let update =
        Update::new(input, copy, content::of(&input.rules.kind, source, Side::Workspace), Some(source));
    let (in_step, _) = update.compare();
    update.step(in_step, writable)
}

/// Adds what a copy has and its source has not. With no source, only what claims the object.
fn add_sync_metadata(input: &PlanInput<'_>, wanted: &mut Value, source: Option<&Object>) {
    let metadata = &mut wanted["metadata"];
    metadata["labels"][marks::MANAGEMENT_POLICY] = Mode::Full.as_str().into();
    metadata["annotations"][marks::RESOURCE_ID] =
        input.rules.identity.resource_id(Side::Workspace, input.key).into();
    if let Some(source) = source {
        for (key, value) in content::owner_labels(source) {
            metadata["labels"][key] = value.into();
        }
        argocd::protect(wanted);
    }
}

/// An apply to a copy that exists.
struct Update<'a> {
    input: &'a PlanInput<'a>,
    copy: &'a Object,
    ours: FieldSet,
    live: Value,
    wanted: Value,
}

impl<'a> Update<'a> {
    fn new(input: &'a PlanInput<'a>, copy: &'a Object, mut wanted: Value, source: Option<&Object>) -> Self {
        let (ours, live) = (fields::ours(copy), content::whole(copy));
        ignore::keep_live(&input.rules.ignored, &mut wanted, &live, copy, &ours);
        // A workspace object's manager is never changed or removed.
        if let Some(manager) = copy.label(marks::MANAGED_BY) {
            wanted["metadata"]["labels"][marks::MANAGED_BY] = manager.into();
        }
        add_sync_metadata(input, &mut wanted, source);
        Self { input, copy, ours, live, wanted }
    }

    /// Whether an apply would change nothing. If so, the problem where the server took ours but left a
    /// field out: below a level of a schema that preserves unknown fields, it prunes without a word.
    fn compare(&self) -> (bool, Option<Problem>) {
        if self.ours.holds(&self.wanted, &self.live) {
            return (true, None);
        }
        if !self.input.last_applied.covers(self.desired_hash(), self.copy) {
            return (false, None);
        }
        let dropped = fields::first_missing(&self.wanted, &self.live, Some(&self.ours)).map(|field| {
            format!("the workspace dropped the field {field}; add it to the schema there, or remove it")
        });
        (true, dropped.map(|message| Problem::new(ProblemReason::Rejected, message)))
    }

    fn desired_hash(&self) -> DesiredHash {
        DesiredHash::new(Part::Content, &self.wanted)
    }

    fn apply(self, action: Down, writable: Writable) -> Step {
        let desired_hash = self.desired_hash();
        self.input
            .down(writable, action, request::apply(&self.input.rules.kind, self.copy, self.wanted))
            .with_desired_hash(desired_hash)
    }

    fn step(mut self, in_step: bool, writable: Writable) -> Option<Step> {
        let (input, ours) = (self.input, std::mem::take(&mut self.ours));
        let removable = || {
            let mut live = self.live.clone();
            for pointer in
                input.rules.ignored.iter().cloned().chain(builtin::allocated_paths(&input.rules.kind))
            {
                fields::remove(&mut live, &pointer.0, None);
            }
            live
        };
        let take = takeover::managed_fields(self.copy, ours, &self.wanted, &self.live, removable).and_then(
            |entries| {
                let write = request::patch_metadata(self.copy, json!({"managedFields": entries}));
                input.offer(input.down(writable, Down::TakeFields, write))
            },
        );
        take.or_else(|| if in_step { None } else { input.offer(self.apply(Down::Update, writable)) })
    }
}

/// Turns a mirror into a source.
///
/// We first become an owner of the workspace object's fields, while the control plane still follows
/// it. Whatever the source lacks from then on is a removal that we can see, even after a crash.
fn adopt(
    input: &PlanInput<'_>,
    mirror: &Object,
    writable: Option<Writable>,
    problem: Option<Problem>,
) -> Decision {
    let kind = &input.rules.kind;
    let stuck = |problem| {
        let pair_status = input.pair_status(None, problem);
        let step = marking::mark(input, mirror, &pair_status);
        Decision::new(pair_status, step)
    };
    let saved = match mirror.annotation(marks::DISPLACED).map(content::parse_saved) {
        Some(None) => {
            let message = format!("{} does not hold content as JSON; correct or remove it", marks::DISPLACED);
            return stuck(Some(Problem::new(ProblemReason::Rejected, message)));
        }
        saved => saved.flatten(),
    };
    let pair_status = input.pair_status(Some(State::Full), problem);
    let current = input.workspace.map(|copy| (copy, content::of(kind, copy, Side::ControlPlane)));
    if let (Some(writable), Some((copy, current))) =
        (writable, current.as_ref().filter(|(copy, _)| !copy.is_deleting()))
    {
        let share = Update::new(input, copy, current.clone(), None);
        if let (false, _) = share.compare() {
            return input
                .offer(share.apply(Down::CoOwn, writable))
                .map_or_else(|| stuck(None), |step| Decision::new(pair_status, Some(step)));
        }
    }

    let still_observed = Label::of(Some(mirror)) == Label::Observed;
    let last_copy = current.filter(|_| still_observed).map(|(copy, mut content)| {
        argocd::unprotect(&mut content, copy);
        content
    });
    let content = saved.or(last_copy);
    let keeps_content = content.is_none();
    let mut source =
        content.map_or_else(|| mirror.clone(), |content| content::replace(kind, mirror, content));
    source.meta.annotations.retain(|key, _| key != marks::MIRRORED_UID && key != marks::DISPLACED);
    source.meta.labels.retain(|key, _| !(still_observed && key == marks::MANAGEMENT_POLICY));
    content::set_owner_labels(&mut source.meta.labels, None);
    marking::set_marks(input, &mut source.meta, &pair_status);
    let write = match keeps_content {
        true => request::patch_marks(mirror, &source.meta),
        false => Some(request::replace(kind, source)),
    };
    let step = write.and_then(|write| input.offer(input.up(Up::Adopt, write)));
    step.map_or_else(|| stuck(None), |step| Decision::new(pair_status, Some(step)))
}
