//! A full pair: the finalizer first, then content down, then status up.

use serde_json::{Value, json};

use super::{
    Decision, Down, Label, Part, Situation, Step, Up, Wish, argocd,
    builtin::{self, Run},
    content,
    fields::{self, FieldSet},
    ignore,
    matrix::Writable,
    request, stamp, status, takeover,
};
use crate::api::{Mode, Object, Problem, ProblemReason, ReconcilePolicy, Side, State, marks};

pub fn decide(
    pair: &Situation<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Writable,
) -> Decision {
    let credential = pair.credential().err();
    // Under `skip`, or with no usable credential, the workspace is only read.
    let writable = (policy != ReconcilePolicy::Skip && credential.is_none()).then_some(writable);
    if source.annotation(marks::MIRRORED_UID).is_some() || source.annotation(marks::DISPLACED).is_some() {
        return adopt(pair, source, writable, credential);
    }

    // Nothing goes down before the finalizer and the claim are on.
    let held = source.has_finalizer(marks::OBJECT_FINALIZER)
        && source.label(marks::POLICY) == Some(&pair.rules.holder.policy)
        && source.annotation(marks::RESOURCE_ID)
            == Some(&pair.rules.holder.resource_id(Side::ControlPlane, pair.key));
    let (problem, step) = match pair.workspace {
        None => match provision(pair, source, policy, writable, held) {
            Ok(step) => (credential, step),
            Err(problem) => (Some(problem), None),
        },
        Some(copy) => {
            let update =
                Update::new(pair, copy, content::of(&pair.rules.kind, source, Side::Workspace), Some(source));
            let (in_step, dropped) = update.compare();
            let down =
                writable.filter(|_| !copy.is_deleting()).and_then(|writable| update.step(in_step, writable));
            let step = down.or_else(|| status::copy(pair, source, copy, in_step && dropped.is_none()));
            (credential.or(dropped), step)
        }
    };
    let standing = pair.standing(Some(State::Full), problem);
    // Other marks wait for the outcome, so that a problem is not taken off and put back with each retry.
    let step = step.filter(|_| held).or_else(|| stamp::mark(pair, source, &standing));
    Decision::new(standing, step)
}

fn provision(
    pair: &Situation<'_>,
    source: &Object,
    policy: ReconcilePolicy,
    writable: Option<Writable>,
    held: bool,
) -> Result<Option<Step>, Problem> {
    let not_found = |why: &str| {
        Err(Problem::new(ProblemReason::NotFound, format!("the workspace has no copy, and {why}")))
    };
    let kind = &pair.rules.kind;
    match builtin::job_run(kind, source) {
        Some(Run::Finished) => return Ok(None),
        Some(Run::Unfinished) => {
            return not_found("a Job that has started is not run again; delete it and create a new one");
        }
        None if policy == ReconcilePolicy::Skip => {
            return not_found("the reconcile policy is skip; set it to manage to make one");
        }
        None => {}
    }
    let Some(writable) = writable else { return Ok(None) };
    let room = pair.make_room(Side::Workspace)?;
    if !held {
        return Ok(None);
    }
    if let Some(namespace) = room {
        return Ok(pair.offer(Step::down(writable, Down::CreateNamespace, namespace)));
    }
    let mut wanted = content::of(kind, source, Side::Workspace);
    dress(pair, &mut wanted, Some(source));
    let wish = Wish::new(Part::Content, &wanted);
    Ok(pair
        .offer(Step::down(writable, Down::Create, request::apply_new(kind, pair.key, wanted)).wishing(wish)))
}

/// Adds what a copy has and its source has not. With no source, only what claims the object.
fn dress(pair: &Situation<'_>, wanted: &mut Value, source: Option<&Object>) {
    let metadata = &mut wanted["metadata"];
    metadata["labels"][marks::MANAGEMENT_POLICY] = Mode::Full.as_str().into();
    metadata["annotations"][marks::RESOURCE_ID] =
        pair.rules.holder.resource_id(Side::Workspace, pair.key).into();
    if let Some(source) = source {
        for (key, value) in content::owner_labels(source) {
            metadata["labels"][key] = value.into();
        }
        argocd::protect(wanted);
    }
}

/// An apply to a copy that exists.
struct Update<'a> {
    pair: &'a Situation<'a>,
    copy: &'a Object,
    ours: FieldSet,
    live: Value,
    wanted: Value,
}

impl<'a> Update<'a> {
    fn new(pair: &'a Situation<'a>, copy: &'a Object, mut wanted: Value, source: Option<&Object>) -> Self {
        let (ours, live) = (fields::ours(copy), content::whole(copy));
        ignore::keep_live(&pair.rules.ignored, &mut wanted, &live, copy, &ours);
        // A workspace object's manager is never changed or removed.
        if let Some(manager) = copy.label(marks::MANAGED_BY) {
            wanted["metadata"]["labels"][marks::MANAGED_BY] = manager.into();
        }
        dress(pair, &mut wanted, source);
        Self { pair, copy, ours, live, wanted }
    }

    /// Whether an apply would change nothing. If so, the problem where the server took ours but left a
    /// field out: below a level of a schema that preserves unknown fields, it prunes without a word.
    fn compare(&self) -> (bool, Option<Problem>) {
        if self.ours.holds(&self.wanted, &self.live) {
            return (true, None);
        }
        if !self.pair.granted.covers(self.wish(), self.copy) {
            return (false, None);
        }
        let dropped = fields::first_missing(&self.wanted, &self.live, Some(&self.ours)).map(|field| {
            format!("the workspace dropped the field {field}; add it to the schema there, or remove it")
        });
        (true, dropped.map(|message| Problem::new(ProblemReason::Rejected, message)))
    }

    fn wish(&self) -> Wish {
        Wish::new(Part::Content, &self.wanted)
    }

    fn apply(self, action: Down, writable: Writable) -> Step {
        let wish = self.wish();
        Step::down(writable, action, request::apply(&self.pair.rules.kind, self.copy, self.wanted))
            .wishing(wish)
    }

    fn step(mut self, in_step: bool, writable: Writable) -> Option<Step> {
        let (pair, ours) = (self.pair, std::mem::take(&mut self.ours));
        let removable = || {
            let mut live = self.live.clone();
            for pointer in
                pair.rules.ignored.iter().cloned().chain(builtin::allocated_paths(&pair.rules.kind))
            {
                fields::remove(&mut live, &pointer.0, None);
            }
            live
        };
        let take = takeover::managed_fields(self.copy, ours, &self.wanted, &self.live, removable).and_then(
            |entries| {
                let write = request::patch_metadata(self.copy, json!({"managedFields": entries}));
                pair.offer(Step::down(writable, Down::TakeFields, write))
            },
        );
        take.or_else(|| if in_step { None } else { pair.offer(self.apply(Down::Update, writable)) })
    }
}

/// Turns a mirror into a source.
///
/// We first become an owner of the workspace object's fields, while the control plane still follows
/// it. Whatever the source lacks from then on is a removal that we can see, even after a crash.
fn adopt(
    pair: &Situation<'_>,
    mirror: &Object,
    writable: Option<Writable>,
    problem: Option<Problem>,
) -> Decision {
    let kind = &pair.rules.kind;
    let stuck = |problem| {
        let standing = pair.standing(None, problem);
        let step = stamp::mark(pair, mirror, &standing);
        Decision::new(standing, step)
    };
    let saved = match mirror.annotation(marks::DISPLACED).map(content::parse_saved) {
        Some(None) => {
            let message = format!("{} does not hold content as JSON; correct or remove it", marks::DISPLACED);
            return stuck(Some(Problem::new(ProblemReason::Rejected, message)));
        }
        saved => saved.flatten(),
    };
    let standing = pair.standing(Some(State::Full), problem);
    let current = pair.workspace.map(|copy| (copy, content::of(kind, copy, Side::ControlPlane)));
    if let (Some(writable), Some((copy, current))) =
        (writable, current.as_ref().filter(|(copy, _)| !copy.is_deleting()))
    {
        let share = Update::new(pair, copy, current.clone(), None);
        if let (false, _) = share.compare() {
            return pair
                .offer(share.apply(Down::CoOwn, writable))
                .map_or_else(|| stuck(None), |step| Decision::new(standing, Some(step)));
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
    stamp::stamp(pair, &mut source.meta, &standing);
    let write = match keeps_content {
        true => request::patch_marks(mirror, &source.meta),
        false => Some(request::replace(kind, source)),
    };
    let step = write.and_then(|write| pair.offer(Step::up(Up::Adopt, write)));
    step.map_or_else(|| stuck(None), |step| Decision::new(standing, Some(step)))
}
