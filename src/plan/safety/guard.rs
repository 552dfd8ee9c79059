//! The deletions that wait: for the deletion guard's window, or for a person's approval.
//!
//! The guard holds all deletions once too many are waiting. `holdDeletions` holds some whatever their
//! number. One token approves both.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use crate::{
    api::{HeldDeletions, KindRef, NotReady, ReadyReason, SyncPolicySpec},
    object::Key,
    plan::last_applied::hash,
};

/// How many tokens stay valid after newer deletions have changed the count.
const TOKENS_KEPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    max: usize,
    window: Duration,
}

impl Limits {
    pub fn of(spec: &SyncPolicySpec) -> Result<Option<Self>, NotReady> {
        let Some(guard) = &spec.deletion_guard else { return Ok(None) };
        let invalid =
            |error| NotReady::new(ReadyReason::InvalidSpec, format!("spec.deletionGuard.window: {error}"));
        Ok(Some(Self {
            max: guard.max.try_into().unwrap_or(0),
            window: guard.window.parse().map_err(invalid)?,
        }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GuardDecision {
    Go,
    Wait(Duration),
    /// It needs approval, or a kind has not finished its scan. Ask again when the guard has changed.
    Held,
}

/// What can hold one deletion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    /// The policy's `deletionGuard`, if it has one and too many deletions are waiting.
    ByGuard,
    /// A [`HoldReason`](crate::api::marks::HoldReason). It always needs approval, and the guard does not count it.
    ByKind,
}

/// How far a kind has got with telling the guard of the deletions that were already waiting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scan {
    /// The kind is starting, or catching up after a gap in its view. No guarded deletion may go.
    Pending,
    /// The kind, or one of its namespaces, cannot run. It holds up the others for one window at most.
    Faulted,
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Approval {
    /// No token has covered the deletion.
    NotOffered,
    /// The token of this number was the first to cover it. Every later one covers it too.
    Offered(u64),
    Given,
}

#[derive(Debug)]
struct Deletion {
    uid: String,
    hold: Hold,
    /// The wait starts when we first see the deletion, so one made while we were down waits too.
    seen: Instant,
    approval: Approval,
}

impl Deletion {
    fn counts_towards_max(&self) -> bool {
        self.hold == Hold::ByGuard && self.approval != Approval::Given
    }
}

/// The token that approves the deletions of exactly these sources.
pub fn approval_token(uids: &BTreeSet<&str>) -> String {
    format!("{}-{:016x}", uids.len(), hash(uids))
}

/// One policy's waiting deletions, over all its kinds.
#[derive(Debug, Default)]
pub struct Guard {
    limits: Option<Limits>,
    waiting: BTreeMap<(KindRef, Key), Deletion>,
    /// How many of them count towards `max`.
    counted: usize,
    /// The latest tokens and their numbers, newest first.
    tokens: VecDeque<(String, u64)>,
    /// Once over the limit, deletions stay held even if some are withdrawn.
    tripped: bool,
    scans: BTreeMap<KindRef, Scan>,
    /// When a deletion first had to wait for the kinds that are faulted now.
    waiting_for_faulted_since: Option<Instant>,
    /// Deletions were held before this process began, and not every kind has completed a scan since.
    has_inherited_holds: bool,
    /// The kinds that were stopped with deletions waiting, and have not completed a scan since.
    interrupted: BTreeSet<KindRef>,
    /// The UIDs of the sources whose deletions a person has approved one by one.
    approved: BTreeSet<String>,
}

impl Guard {
    /// `recorded` is what the policy's status says is held. It carries a tripped guard over a restart.
    pub fn new(recorded: Option<&HeldDeletions>) -> Self {
        Self {
            tripped: recorded.is_some_and(|held| held.guard_tripped != Some(false)),
            has_inherited_holds: recorded.is_some(),
            ..Self::default()
        }
    }

    /// Counts the deletion of the source `uid`, and says whether its copy may be deleted.
    pub fn ask(&mut self, kind: &KindRef, key: &Key, uid: &str, hold: Hold, now: Instant) -> GuardDecision {
        let known = self.remove(kind, key).filter(|known| known.uid == uid);
        if hold == Hold::ByGuard && self.limits.is_none() {
            return GuardDecision::Go;
        }
        let (seen, mut approval) =
            known.map_or((now, Approval::NotOffered), |known| (known.seen, known.approval));
        if self.approved.contains(uid) {
            approval = Approval::Given;
        }
        let deletion = Deletion { uid: uid.into(), hold, seen, approval };
        self.counted += usize::from(deletion.counts_towards_max());
        self.waiting.insert((kind.clone(), key.clone()), deletion);

        if approval == Approval::Given {
            return GuardDecision::Go;
        }
        let (Hold::ByGuard, Some(limits)) = (hold, self.limits) else { return GuardDecision::Held };
        if self.counted > limits.max {
            self.tripped = true;
        }
        if self.tripped || self.has_scan(Scan::Pending) {
            return GuardDecision::Held;
        }
        let mut start = seen;
        if self.has_scan(Scan::Faulted) {
            // This kind runs, so the control plane answers. The others get one window to follow it.
            start = start.max(*self.waiting_for_faulted_since.get_or_insert(now));
        }
        match limits.window.saturating_sub(now.saturating_duration_since(start)) {
            Duration::ZERO => GuardDecision::Go,
            left => GuardDecision::Wait(left),
        }
    }

    /// The deletion is done, or no longer wanted.
    pub fn withdraw(&mut self, kind: &KindRef, key: &Key) {
        self.remove(kind, key);
    }

    fn remove(&mut self, kind: &KindRef, key: &Key) -> Option<Deletion> {
        let deletion = self.waiting.remove(&(kind.clone(), key.clone()))?;
        self.counted -= usize::from(deletion.counts_towards_max());
        Some(deletion)
    }

    /// The kind's controller has stopped. Its successor will scan again.
    pub fn forget(&mut self, kind: &KindRef) {
        if self.has_waiting(kind) {
            self.interrupted.insert(kind.clone());
        }
        self.waiting.retain(|(other, _), _| other != kind);
        self.recount();
        self.set_scan(kind, Scan::Pending);
    }

    fn recount(&mut self) {
        self.counted = self.waiting.values().filter(|deletion| deletion.counts_towards_max()).count();
    }

    /// Says whether that is a change.
    pub fn set_scan(&mut self, kind: &KindRef, scan: Scan) -> bool {
        let Some(known) = self.scans.get_mut(kind) else { return false };
        let is_change = std::mem::replace(known, scan) != scan;
        if scan == Scan::Complete {
            self.interrupted.remove(kind);
            if self.scans.values().all(|scan| *scan == Scan::Complete) {
                self.has_inherited_holds = false;
            }
        }
        is_change
    }

    /// Whether deletions may be held that the guard has not been told of again.
    fn may_have_missed_holds(&self) -> bool {
        self.scans.iter().any(|(kind, scan)| match scan {
            Scan::Pending => true,
            Scan::Faulted => self.has_inherited_holds || self.interrupted.contains(kind),
            Scan::Complete => false,
        })
    }

    /// One more watch has failed, which may hide further deletions. The window for faulted kinds starts again.
    pub fn note_new_fault(&mut self) {
        self.waiting_for_faulted_since = None;
    }

    /// Whether every kind has listed its objects, or has failed to.
    pub fn has_heard_from_every_kind(&self) -> bool {
        !self.has_scan(Scan::Pending)
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped
    }

    fn has_scan(&self, scan: Scan) -> bool {
        self.scans.values().any(|known| *known == scan)
    }

    /// Takes in the policy's settings. Says whether waiting deletions should ask again.
    pub fn configure(&mut self, limits: Option<Limits>, kinds: &[&KindRef], approval: Option<&str>) -> bool {
        let before = (self.limits, self.tripped, self.scans.clone());
        self.limits = limits;
        self.scans.retain(|kind, _| kinds.contains(&kind));
        for kind in kinds {
            self.scans.entry((*kind).clone()).or_insert(Scan::Pending);
        }
        let approved_more = self.approve(approval.unwrap_or_default());
        let all_are_gone = self.counted == 0 && !self.may_have_missed_holds();
        if limits.is_none() || all_are_gone {
            self.tripped = false;
        }
        approved_more || before != (self.limits, self.tripped, self.scans.clone())
    }

    /// `approval` is a token, or sources' UIDs with commas between them. Says whether it approved a deletion
    /// that was not approved before.
    fn approve(&mut self, approval: &str) -> bool {
        self.approved = approval.split(',').filter(|uid| !uid.is_empty()).map(String::from).collect();
        if self.approved.is_empty() {
            return false;
        }
        // After a restart the token in the status is not among ours until it is made again.
        self.offer_token();
        let number = self.tokens.iter().find(|(known, _)| known == approval).map(|(_, number)| *number);
        let mut approved_more = false;
        for deletion in self.waiting.values_mut() {
            let is_covered = matches!(deletion.approval, Approval::Offered(first) if Some(first) <= number);
            if deletion.approval != Approval::Given && (is_covered || self.approved.contains(&deletion.uid)) {
                deletion.approval = Approval::Given;
                approved_more = true;
            }
        }
        self.recount();
        approved_more
    }

    /// What is held, with the token that approves exactly that.
    fn offer_token(&mut self) -> Option<HeldDeletions> {
        let number = self.tokens.front().map_or(0, |(_, number)| number + 1);
        let mut uids = BTreeSet::new();
        for deletion in self.waiting.values_mut().filter(|deletion| deletion.approval != Approval::Given) {
            if deletion.hold == Hold::ByGuard && !self.tripped {
                deletion.approval = Approval::NotOffered;
                continue;
            }
            if deletion.approval == Approval::NotOffered {
                deletion.approval = Approval::Offered(number);
            }
            uids.insert(deletion.uid.as_str());
        }
        if uids.is_empty() {
            return None;
        }
        let token = approval_token(&uids);
        self.tokens.retain(|(known, _)| *known != token);
        self.tokens.push_front((token.clone(), number));
        self.tokens.truncate(TOKENS_KEPT);
        let count = uids.len().try_into().unwrap_or(i64::MAX);
        Some(HeldDeletions { count, token, guard_tripped: Some(self.tripped) })
    }

    /// What the policy's status should say is held. `recorded` is what it says now.
    pub fn status(&mut self, recorded: Option<&HeldDeletions>) -> Option<HeldDeletions> {
        // A kind that has not finished its scan may have held deletions that only the status still knows of.
        let still_applies = |held: &&HeldDeletions| self.tripped || held.guard_tripped == Some(false);
        let recorded = recorded.filter(still_applies).cloned();
        if self.has_scan(Scan::Pending)
            && recorded.as_ref().is_some_and(|held| !self.tripped || held.guard_tripped != Some(false))
        {
            return recorded;
        }
        match self.offer_token() {
            None if self.may_have_missed_holds() => recorded,
            held => held,
        }
    }

    /// The kinds that have a waiting deletion.
    pub fn waiting_kinds(&self) -> BTreeSet<KindRef> {
        self.scans.keys().filter(|kind| self.has_waiting(kind)).cloned().collect()
    }

    fn has_waiting(&self, kind: &KindRef) -> bool {
        let first = self.waiting.range((kind.clone(), Key::new("", ""))..).next();
        first.is_some_and(|((found, _), _)| found == kind)
    }
}
