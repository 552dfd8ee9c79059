//! The deletion guard: workspace deletes wait, and too many at once need a person's approval.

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
    /// Ask again when the guard has changed.
    Held,
}

/// How much the kinds' controllers have seen of the waiting deletions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InitialSync {
    /// A kind is making its first pass, so no deletion may go yet.
    Pending,
    /// A kind cannot run. It does not hold up the others, but a hold does not lapse meanwhile.
    Partial,
    Complete,
}

#[derive(Debug)]
struct Deletion {
    uid: String,
    /// The wait starts when we first see the deletion, so one made while we were down waits too.
    seen: Instant,
    number: u64,
}

/// One policy's waiting deletions, over all its kinds.
#[derive(Debug, Default)]
pub struct Guard {
    limits: Option<Limits>,
    waiting: BTreeMap<(KindRef, Key), Deletion>,
    /// Deletions are numbered as they come. A token approves those up to the number it was made at.
    numbered: u64,
    approved: u64,
    unapproved: usize,
    tokens: VecDeque<(String, u64)>,
    /// Once over the limit, deletions stay held even if some are withdrawn.
    tripped: bool,
    /// Every kind has made its first pass, so every waiting deletion is known.
    counted: bool,
}

impl Guard {
    /// `tripped` carries a hold over a restart.
    pub fn new(tripped: bool) -> Self {
        Self { tripped, ..Self::default() }
    }

    pub fn ask(&mut self, kind: &KindRef, key: &Key, uid: &str, now: Instant) -> GuardDecision {
        let Some(limits) = self.limits else { return GuardDecision::Go };
        let id = (kind.clone(), key.clone());
        if self.waiting.get(&id).is_some_and(|known| known.uid != uid) {
            self.withdraw(kind, key);
        }
        let deletion = self.waiting.entry(id).or_insert_with(|| {
            self.numbered += 1;
            self.unapproved += 1;
            Deletion { uid: uid.into(), seen: now, number: self.numbered }
        });
        self.tripped |= self.unapproved > limits.max;
        match limits.window.saturating_sub(now.saturating_duration_since(deletion.seen)) {
            _ if deletion.number <= self.approved => GuardDecision::Go,
            _ if self.tripped || !self.counted => GuardDecision::Held,
            Duration::ZERO => GuardDecision::Go,
            left => GuardDecision::Wait(left),
        }
    }

    /// The deletion is done, or no longer wanted.
    pub fn withdraw(&mut self, kind: &KindRef, key: &Key) {
        if self.waiting.remove(&(kind.clone(), key.clone())).is_some_and(|gone| gone.number > self.approved) {
            self.unapproved -= 1;
        }
    }

    /// The kind's controller has stopped. Its successor will count again.
    pub fn forget(&mut self, kind: &KindRef) {
        self.waiting.retain(|(other, _), _| other != kind);
        self.counted = false;
        self.recount();
    }

    fn recount(&mut self) {
        self.unapproved = self.waiting.values().filter(|deletion| deletion.number > self.approved).count();
    }

    /// Takes in the policy's settings. Says whether held deletions should ask again.
    pub fn update(&mut self, limits: Option<Limits>, approval: Option<&str>, census: InitialSync) -> bool {
        let before = (self.limits, self.approved, self.counted);
        (self.limits, self.counted) = (limits, census != InitialSync::Pending);
        // After a restart the token in the status is not among ours until it is made again.
        self.held();
        if let Some((_, number)) = self.tokens.iter().find(|(token, _)| Some(token.as_str()) == approval) {
            self.approved = self.approved.max(*number);
            self.recount();
        }
        self.tripped &= limits.is_some() && !(census == InitialSync::Complete && self.unapproved == 0);
        before != (self.limits, self.approved, self.counted)
    }

    pub fn is_tripped(&self) -> bool {
        self.tripped
    }

    /// What is held, with the token that approves exactly that.
    pub fn held(&mut self) -> Option<HeldDeletions> {
        let waiting =
            self.waiting.values().filter(|deletion| self.tripped && deletion.number > self.approved);
        let uids: BTreeSet<_> = waiting.map(|deletion| &deletion.uid).collect();
        if uids.is_empty() {
            return None;
        }
        let token = format!("{}-{:016x}", uids.len(), hash(&uids));
        self.tokens.retain(|(known, _)| *known != token);
        self.tokens.push_front((token.clone(), self.numbered));
        self.tokens.truncate(TOKENS_KEPT);
        Some(HeldDeletions { count: uids.len().try_into().unwrap_or(i64::MAX), token, guard_tripped: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW: Duration = Duration::from_secs(30);
    const LIMITS: Option<Limits> = Some(Limits { max: 2, window: WINDOW });

    fn guard(tripped: bool, counted: bool) -> Guard {
        let mut guard = Guard::new(tripped);
        guard.update(LIMITS, None, if counted { InitialSync::Complete } else { InitialSync::Pending });
        guard
    }

    fn ask(guard: &mut Guard, name: &str, now: Instant) -> GuardDecision {
        guard.ask(&KindRef::default(), &Key::new("", name), name, now)
    }

    #[test]
    fn a_few_deletions_wait_for_the_window_and_for_the_first_pass() {
        let (mut guard, now) = (guard(false, false), Instant::now());
        assert_eq!(ask(&mut guard, "a", now), GuardDecision::Held);
        assert!(guard.update(LIMITS, None, InitialSync::Complete));
        assert_eq!(ask(&mut guard, "a", now), GuardDecision::Wait(WINDOW));
        assert_eq!((ask(&mut guard, "a", now + WINDOW), guard.held()), (GuardDecision::Go, None));
    }

    #[test]
    fn a_token_covers_only_the_deletions_that_it_counted() {
        let (mut guard, now) = (guard(false, true), Instant::now());
        assert_eq!(["a", "b", "c"].map(|name| ask(&mut guard, name, now))[2], GuardDecision::Held);
        let held = guard.held().unwrap();
        assert_eq!((held.count, ask(&mut guard, "late", now)), (3, GuardDecision::Held));
        guard.update(LIMITS, Some("3-0"), InitialSync::Complete);
        assert_eq!(ask(&mut guard, "a", now + WINDOW), GuardDecision::Held);
        guard.update(LIMITS, Some(&held.token), InitialSync::Complete);
        assert_eq!(
            ["a", "late"].map(|name| ask(&mut guard, name, now + WINDOW)),
            [GuardDecision::Go, GuardDecision::Held]
        );
        assert_eq!(guard.held().unwrap().count, 1);
    }

    #[test]
    fn a_hold_and_its_token_survive_a_restart() {
        let now = Instant::now();
        let [mut before, mut after] = [guard(true, false), guard(true, false)];
        assert_eq!(
            ["a", "b"].map(|name| ask(&mut before, name, now)),
            ["b", "a"].map(|name| ask(&mut after, name, now))
        );
        after.update(LIMITS, None, InitialSync::Complete);
        assert_eq!(ask(&mut after, "a", now + WINDOW), GuardDecision::Held);
        after.update(LIMITS, Some(&before.held().unwrap().token), InitialSync::Complete);
        assert_eq!(ask(&mut after, "a", now), GuardDecision::Go);
    }
}
