//! Which deletions wait, and what lets them go.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    api::{HeldDeletions, KindRef},
    object::Key,
    plan::safety::guard::{
        Guard,
        GuardDecision::{self, Go, Held, Wait},
        Hold, Limits, Scan,
    },
};

const WINDOW: Duration = Duration::from_secs(30);

/// A policy with the kinds A and B, and a guard of at most two deletions. All deletions are of kind A.
struct Policy {
    guard: Guard,
    now: Instant,
}

fn kind(name: &str) -> KindRef {
    KindRef::new("v1", name)
}

impl Policy {
    fn starting(recorded: Option<&HeldDeletions>) -> Self {
        let mut policy = Self { guard: Guard::new(recorded), now: Instant::now() };
        policy.approve("");
        policy
    }

    fn running() -> Self {
        let mut policy = Self::starting(None);
        policy.scan([Scan::Complete; 2]);
        policy
    }

    fn scan(&mut self, scans: [Scan; 2]) {
        for (name, scan) in ["A", "B"].into_iter().zip(scans) {
            self.guard.set_scan(&kind(name), scan);
        }
    }

    fn approve(&mut self, token: &str) {
        let spec = json!({"kinds": [], "deletionGuard": {"max": 2, "window": "30s"}});
        let limits = Limits::of(&serde_json::from_value(spec).unwrap()).unwrap();
        self.guard.configure(limits, &[&kind("A"), &kind("B")], Some(token));
    }

    fn ask(&mut self, name: &str) -> GuardDecision {
        let hold = if name.starts_with("held") { Hold::ByKind } else { Hold::ByGuard };
        self.guard.ask(&kind("A"), &Key::new("", name), name, hold, self.now)
    }

    fn held(&mut self) -> HeldDeletions {
        self.guard.status(None).unwrap()
    }
}

#[test]
fn a_few_deletions_wait_for_the_window_and_for_every_kinds_count() {
    let mut policy = Policy::starting(None);
    assert_eq!(policy.ask("a"), Held);
    policy.scan([Scan::Complete; 2]);
    assert_eq!(policy.ask("a"), Wait(WINDOW));
    policy.now += WINDOW;
    assert_eq!((policy.ask("a"), policy.guard.status(None)), (Go, None));
    policy.scan([Scan::Complete, Scan::Pending]);
    assert_eq!(policy.ask("a"), Held, "a gap in another kind's view");
}

#[test]
fn a_faulted_kind_holds_up_the_others_for_one_window_from_their_return() {
    let mut policy = Policy::running();
    policy.ask("a");
    policy.scan([Scan::Faulted; 2]);
    policy.now += 10 * WINDOW;
    policy.scan([Scan::Complete, Scan::Faulted]);
    assert_eq!(policy.ask("a"), Wait(WINDOW));
    policy.now += WINDOW;
    assert_eq!(policy.ask("a"), Go);
    policy.guard.note_new_fault();
    assert_eq!(policy.ask("a"), Wait(WINDOW));
}

#[test]
fn a_token_covers_only_the_deletions_that_it_counted() {
    let mut policy = Policy::running();
    assert_eq!(["a", "b", "c"].map(|name| policy.ask(name))[2], Held);
    let held = policy.held();
    assert_eq!((held.count, policy.ask("late")), (3, Held));
    policy.now += WINDOW;
    policy.approve("3-0");
    assert_eq!(policy.ask("a"), Held);
    policy.approve(&held.token);
    assert_eq!(["a", "late"].map(|name| policy.ask(name)), [Go, Held]);
    assert_eq!(policy.held().count, 1);
}

#[test]
fn a_tripped_guard_and_its_token_survive_a_restart() {
    let mut before = Policy::running();
    let _ = ["a", "b", "c"].map(|name| before.ask(name));
    before.guard.withdraw(&kind("A"), &Key::new("", "c"));
    // A released operator did not write `guardTripped`.
    let recorded = HeldDeletions { guard_tripped: None, ..before.held() };

    let mut after = Policy::starting(Some(&recorded));
    after.ask("b");
    assert_eq!(after.guard.status(Some(&recorded)).as_ref(), Some(&recorded), "while it counts");
    after.ask("a");
    after.scan([Scan::Complete; 2]);
    after.approve("");
    after.now += WINDOW;
    assert_eq!(after.ask("a"), Held);
    after.approve(&recorded.token);
    assert_eq!(after.ask("a"), Go);
}

#[test]
fn a_kinds_holds_neither_trip_the_guard_nor_approve_what_it_is_timing() {
    let mut before = Policy::running();
    let _ = ["held-1", "held-2", "held-3"].map(|name| before.ask(name));
    let recorded = before.held();
    assert_eq!((recorded.count, recorded.guard_tripped), (3, Some(false)));

    let mut policy = Policy::starting(Some(&recorded));
    assert_eq!(["held-1", "held-2", "held-3"].map(|name| policy.ask(name)), [Held; 3]);
    policy.scan([Scan::Complete; 2]);
    assert_eq!(policy.ask("a"), Wait(WINDOW));
    policy.approve(&recorded.token);
    assert_eq!(["held-1", "held-4", "a"].map(|name| policy.ask(name)), [Go, Held, Wait(WINDOW)]);
}

#[test]
fn a_faulted_kind_keeps_the_guard_tripped_only_if_it_had_deletions_waiting() {
    let mut policy = Policy::running();
    policy.scan([Scan::Complete, Scan::Faulted]);
    let _ = ["a", "b", "c"].map(|name| policy.ask(name));
    let held = policy.held();
    policy.approve(&held.token);
    assert_eq!((policy.guard.status(Some(&held)), policy.ask("later")), (None, Wait(WINDOW)));

    let _ = ["d", "e"].map(|name| policy.ask(name));
    let held = policy.held();
    policy.guard.forget(&kind("A"));
    policy.scan([Scan::Faulted, Scan::Complete]);
    policy.approve("");
    assert_eq!(policy.guard.status(Some(&held)), Some(held));
    policy.scan([Scan::Complete; 2]);
    assert_eq!(policy.ask("d"), Held);
}
