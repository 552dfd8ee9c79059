//! The gate that every step passes before it is sent.
//!
//! A cache may lag, and a step that cannot be undone must not rest on one. Such a step names a
//! [`LiveCheck`]. The executor makes the reads that it calls for, and [`admit`] compares them with what
//! the step was decided on. Only this file can make the [`Permit`] that sending a step requires.

use std::{sync::Arc, time::Duration};

use super::guard::GuardDecision;
use crate::{
    api::{SyncPolicy, SyncPolicySpec, marks},
    object::{Object, Write},
    plan::{
        input::PlanInput,
        related::{self, Role},
        relatives::Relatives,
        step::{Action, LiveCheck, Step, Up},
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
        // A deleted Pod is deleted again only to end its grace period.
        let deletes = matches!(step.proposed_write(), Write::Delete(_))
            && step.action() != Action::Up(Up::RemoveFinalizer);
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
        crd: CrdFact,
        namespace: Option<Arc<Object>>,
        source: Option<Box<Object>>,
        relatives: Relatives,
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
    KindGone {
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
    /// The policy that the step was decided under, and the one that the home cluster has.
    Read { in_force: Arc<SyncPolicy>, live: Option<Arc<Object>> },
    /// A command runs the step, perhaps for a policy that is only in a file.
    NoOperator,
}

/// The kind's CRD in the control plane.
#[derive(Clone)]
pub enum CrdFact {
    /// The kind is built in or aggregated.
    None,
    Exists(Arc<Object>),
    /// We may not read it, but the server has shown whether it is being deleted.
    Unreadable {
        is_deleting: bool,
    },
}

/// Why a step may not be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The source is being deleted because its CRD is, or was.
    CrdDeletion,
    /// The policy is gone, is being deleted, or is not the one in force.
    PolicyChanged,
    /// An object is not as the caches show it.
    CacheIsStale,
    /// The workspace still has the kind, so a copy may exist.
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
        (LiveCheck::DeletionMeant, Facts::DeletionMeant { policy, crd, namespace, source, relatives }) => {
            let cached = input.control_plane.ok_or(Denial::CacheIsStale)?;
            if is_crd_deletion(crd, cached) {
                return Err(Denial::CrdDeletion);
            }
            verify_policy(policy)?;
            let is_same = |live: &Object| {
                live.meta.uid == cached.meta.uid && live.meta.resource_version == cached.meta.resource_version
            };
            stale_unless(source.as_deref().is_some_and(is_same))?;
            let kind_of_use = |input: &PlanInput<'_>| std::mem::discriminant(&related::input_use(input));
            stale_unless(kind_of_use(input) == kind_of_use(&PlanInput { relatives, ..*input }))?;
            stale_unless(
                deletion_settings(namespace.as_deref()) == deletion_settings(input.control_plane_namespace),
            )
        }
        (LiveCheck::CopyGone, Facts::CopyGone { copy_exists }) => stale_unless(!copy_exists),
        (LiveCheck::StillOrphaned, Facts::StillOrphaned { policy, copy_exists }) => {
            verify_policy(policy)?;
            stale_unless(!copy_exists)
        }
        (LiveCheck::NoLongerRelated, Facts::NoLongerRelated { policy, workspace, relatives }) => {
            verify_policy(policy)?;
            let live = PlanInput { workspace: workspace.as_deref(), relatives, ..*input };
            stale_unless(related::role(&live) == Role::FormerOutput)
        }
        (LiveCheck::KindGone, Facts::KindGone { crd_exists, is_served }) => {
            if *crd_exists || *is_served {
                Err(Denial::KindStillExists)
            } else {
                Ok(())
            }
        }
        (LiveCheck::Replaceable(_), Facts::Replaceable { policy, name_is_taken }) => {
            verify_policy(policy)?;
            stale_unless(*name_is_taken)
        }
        // Reads that were made for another check show nothing.
        _ => Err(Denial::CacheIsStale),
    }
}

/// Deleting a CRD deletes all its objects, which nobody takes to mean "delete every database".
///
/// If the CRD's finalizer is forced off, its objects stay in etcd. They come back with the next CRD,
/// still being deleted, and only their timestamps show why.
pub fn is_crd_deletion(crd: &CrdFact, source: &Object) -> bool {
    match crd {
        CrdFact::None => false,
        CrdFact::Unreadable { is_deleting } => *is_deleting,
        CrdFact::Exists(crd) => crd.is_deleting() || source.was_deleted_before_creation_of(crd),
    }
}

fn verify_policy(policy: &PolicyFact) -> Result<(), Denial> {
    let PolicyFact::Read { in_force, live } = policy else { return Ok(()) };
    let live = live.as_ref().ok_or(Denial::PolicyChanged)?;
    // A restore of the home cluster takes generations back, so one number may stand for two specs.
    let live_spec =
        live.body.get("spec").and_then(|spec| serde_json::from_value::<SyncPolicySpec>(spec.clone()).ok());
    let is_in_force = in_force.metadata.uid.as_ref() == Some(&live.meta.uid)
        && in_force.metadata.generation == Some(live.meta.generation)
        && live_spec.as_ref() == Some(&in_force.spec);
    if !is_in_force || live.is_deleting() {
        return Err(Denial::PolicyChanged);
    }
    Ok(())
}

/// All that a control-plane namespace has to say about a deletion in it.
fn deletion_settings(namespace: Option<&Object>) -> Option<(&str, Option<&str>, bool)> {
    let namespace = namespace?;
    Some((&namespace.meta.uid, namespace.annotation(marks::RECONCILE_POLICY), namespace.is_deleting()))
}

fn stale_unless(agrees: bool) -> Result<(), Denial> {
    if agrees { Ok(()) } else { Err(Denial::CacheIsStale) }
}
