//! The gate that every step passes before it is sent.
//!
//! A cache may lag, and a step that cannot be undone must not rest on one. Such a step names a
//! [`LiveCheck`]. The executor makes the reads that it calls for, and [`admit`] compares them with what
//! the step was decided on. Only this file can make the [`Permit`] that sending a step requires.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::Value;

use super::guard::GuardDecision;
use crate::{
    api::{
        SyncPolicy, SyncPolicySpec,
        marks::{self, Marks},
    },
    object::{Object, Write},
    plan::{
        input::PlanInput,
        related::{self, RelatedRole},
        relatives::Relatives,
        step::{Action, LiveCheck, Manual, Step, Up},
    },
};

/// A write is sent within this time of the reads that it rests on, or not at all.
pub const MAX_AGE: Duration = Duration::from_secs(5);

/// Shows that a step may be sent.
pub struct Permit<'a> {
    step: &'a Step,
    /// How soon it must be sent, if it rests on live reads.
    time_left: Option<Duration>,
}

impl<'a> Permit<'a> {
    /// The permit for a step that needs no live read, or `None` if it needs one.
    pub fn without_reads(step: &'a Step) -> Option<Self> {
        // A deleted Pod is deleted again only to end its grace period. A person who deletes a mirror has seen
        // it at the version that the delete is conditional on. A related mirror whose kind has left the
        // policy holds nothing that the workspace lacks.
        let deletes = matches!(step.proposed_write(), Write::Delete(_))
            && !matches!(
                step.action(),
                Action::Up(Up::RemoveFinalizer | Up::DropRelatedMirror) | Action::Manual(Manual::Delete)
            );
        if step.check().is_some() || deletes { None } else { Some(Self { step, time_left: None }) }
    }

    pub fn step(&self) -> &'a Step {
        self.step
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }
}

/// What the live reads for one [`LiveCheck`] showed. Each variant belongs to the check of its name.
#[derive(Clone)]
pub enum Facts {
    DeletionMeant {
        policy: PolicyFact,
        kind: KindFact,
        namespace: Option<Arc<Object>>,
        source: Option<Box<Object>>,
        relatives: Relatives,
    },
    StillWanted {
        policy: PolicyFact,
        namespace: Option<Arc<Object>>,
        source: Option<Box<Object>>,
    },
    CopyGone {
        copy_exists: bool,
    },
    StillOrphaned {
        policy: PolicyFact,
        copy_exists: bool,
    },
    NoLongerRelated {
        policy: PolicyFact,
        workspace: Option<Box<Object>>,
        relatives: Relatives,
    },
    /// `is_custom` says that the control plane has a CRD for the kind, and `crd_exists` that the workspace has.
    KindGone {
        is_custom: bool,
        crd_exists: bool,
        is_served: bool,
    },
    /// `name_is_taken` says that a dry run of the creation passed validation and then met the old mirror.
    Replaceable {
        policy: PolicyFact,
        name_is_taken: bool,
    },
}

#[derive(Clone)]
pub enum PolicyFact {
    /// The policy that the step was decided under, the one that the home cluster has, and its set.
    Read { in_force: Arc<SyncPolicy>, live: Option<Arc<Object>>, set: Option<Arc<Object>> },
    /// A command runs the step, perhaps for a policy that is only in a file.
    NoOperator,
}

/// How the control plane serves the kind.
#[derive(Clone)]
pub enum KindFact {
    Crd(Arc<Object>),
    /// The kind is built in, aggregated, or bound as on kcp. A server that is taking it out accepts no new objects.
    NoCrd {
        accepts_creates: bool,
    },
}

/// Why a step may not be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The source is being deleted because its kind is, or was, being taken out of the control plane.
    KindIsGoing,
    /// The policy's set has a newer template, or is being deleted.
    BehindSet,
    /// The policy is gone, is being deleted, or is not the one in force.
    PolicyChanged,
    /// An object is not as the caches show it.
    CacheIsStale,
    /// The workspace may still have the kind, so a copy may exist.
    KindStillExists,
    ReadsTooOld,
    /// The deletion guard or `holdDeletions` does not let it go yet.
    Held,
}

/// Decides whether `step` may be sent now. `age` is that of the oldest read in `facts`.
pub fn admit<'a>(
    step: &'a Step,
    input: &PlanInput<'_>,
    facts: &Facts,
    age: Duration,
    guard: GuardDecision,
) -> Result<Permit<'a>, Denial> {
    let Some(check) = step.check() else { return Permit::without_reads(step).ok_or(Denial::CacheIsStale) };
    verify(check, input, facts)?;
    if step.action().is_guarded() && guard != GuardDecision::Go {
        return Err(Denial::Held);
    }
    let time_left = MAX_AGE.checked_sub(age).ok_or(Denial::ReadsTooOld)?;
    Ok(Permit { step, time_left: Some(time_left) })
}

/// Whether `facts` agree with the `input` that called for `check`.
pub fn verify(check: &LiveCheck, input: &PlanInput<'_>, facts: &Facts) -> Result<(), Denial> {
    match (check, facts) {
        (LiveCheck::DeletionMeant, Facts::DeletionMeant { policy, kind, namespace, source, relatives }) => {
            if is_kind_going(kind, input.control_plane.ok_or(Denial::CacheIsStale)?) {
                return Err(Denial::KindIsGoing);
            }
            verify_policy(policy)?;
            verify_source(input, source.as_deref(), namespace.as_deref())?;
            let kind_of_use = |input: &PlanInput<'_>| std::mem::discriminant(&related::input_use(input));
            stale_unless(kind_of_use(input) == kind_of_use(&PlanInput { relatives, ..*input }))
        }
        (LiveCheck::StillWanted, Facts::StillWanted { policy, namespace, source }) => {
            verify_policy(policy)?;
            verify_source(input, source.as_deref(), namespace.as_deref())
        }
        (LiveCheck::CopyGone, Facts::CopyGone { copy_exists }) => stale_unless(!copy_exists),
        (LiveCheck::StillOrphaned, Facts::StillOrphaned { policy, copy_exists }) => {
            verify_policy(policy)?;
            stale_unless(!copy_exists)
        }
        (LiveCheck::NoLongerRelated, Facts::NoLongerRelated { policy, workspace, relatives }) => {
            verify_policy(policy)?;
            let live = PlanInput { workspace: workspace.as_deref(), relatives, ..*input };
            stale_unless(related::role(&live) == RelatedRole::FormerOutput)
        }
        (LiveCheck::KindGone, Facts::KindGone { is_custom, crd_exists, is_served }) => {
            // Any other kind may be switched off for a while, and have all its objects when it is back.
            if !is_custom || *crd_exists || *is_served { Err(Denial::KindStillExists) } else { Ok(()) }
        }
        (LiveCheck::Replaceable(_), Facts::Replaceable { policy, name_is_taken }) => {
            verify_policy(policy)?;
            stale_unless(*name_is_taken)
        }
        // Reads that were made for another check show nothing.
        _ => Err(Denial::CacheIsStale),
    }
}

/// Taking a kind out deletes all its objects, which nobody takes to mean "delete every database".
///
/// If a CRD's finalizer is forced off, its objects stay in etcd. They come back with the next CRD,
/// still being deleted, and only their timestamps show why.
pub fn is_kind_going(kind: &KindFact, source: &Object) -> bool {
    let went_with_old_crd = matches!(kind, KindFact::Crd(crd) if source.was_deleted_before_creation_of(crd));
    kind.is_being_removed() || went_with_old_crd
}

impl KindFact {
    pub fn is_being_removed(&self) -> bool {
        match self {
            Self::Crd(crd) => crd.is_deleting(),
            Self::NoCrd { accepts_creates } => !accepts_creates,
        }
    }
}

fn verify_policy(policy: &PolicyFact) -> Result<(), Denial> {
    let PolicyFact::Read { in_force, live, set } = policy else { return Ok(()) };
    let live = live.as_ref().ok_or(Denial::PolicyChanged)?;
    // A restore of the home cluster takes generations back, so one number may stand for two specs.
    let is_in_force = in_force.metadata.uid.as_ref() == Some(&live.meta.uid)
        && in_force.metadata.generation == Some(live.meta.generation)
        && parse_spec(live.body.get("spec")).as_ref() == Some(&in_force.spec);
    if !is_in_force || live.is_deleting() {
        return Err(Denial::PolicyChanged);
    }
    let Some(set) = set else { return Ok(()) };
    let template = parse_spec(set.body.get("spec").and_then(|spec| spec.get("template")));
    if set.is_deleting() || !template.is_some_and(|template| follows_template(&in_force.spec, template)) {
        return Err(Denial::BehindSet);
    }
    Ok(())
}

fn parse_spec(spec: Option<&Value>) -> Option<SyncPolicySpec> {
    SyncPolicySpec::deserialize(spec?).ok()
}

/// Whether `spec` says all that `template` does, apart from what differs between a set's policies.
fn follows_template(spec: &SyncPolicySpec, mut template: SyncPolicySpec) -> bool {
    template.workspace.clone_from(&spec.workspace);
    template.report.clone_from(&spec.report);
    template.take_over_from.clone_from(&spec.take_over_from);
    template.suspend |= spec.suspend;
    if let Some(namespaces) = &mut template.namespaces {
        namespaces.control_plane_prefix = spec.prefix().into();
    }
    template == *spec
}

/// Whether the source is at the cached version, and its namespace says the same as in the cache.
fn verify_source(
    input: &PlanInput<'_>,
    source: Option<&Object>,
    namespace: Option<&Object>,
) -> Result<(), Denial> {
    let (Some(live), Some(cached)) = (source, input.control_plane) else { return Err(Denial::CacheIsStale) };
    stale_unless(
        live.meta.uid == cached.meta.uid && live.meta.resource_version == cached.meta.resource_version,
    )?;
    stale_unless(namespace_settings(namespace) == namespace_settings(input.control_plane_namespace))
}

/// All that a control-plane namespace has to say about the copies of its sources.
fn namespace_settings(namespace: Option<&Object>) -> Option<(&str, Option<&str>, bool, bool)> {
    let namespace = namespace?;
    let policy = namespace.annotation(marks::RECONCILE_POLICY);
    Some((&namespace.meta.uid, policy, Marks::of(namespace).allows_deletion, namespace.is_deleting()))
}

fn stale_unless(agrees: bool) -> Result<(), Denial> {
    if agrees { Ok(()) } else { Err(Denial::CacheIsStale) }
}
