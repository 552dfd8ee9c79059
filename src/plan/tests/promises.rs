//! Whatever people do, however far the caches lag and wherever the operator dies: no write breaks
//! a promise, and the pair settles as the matrix says.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::model::{ANNOTATIONS, LABELS, ObjectHistory, SPEC, Version};
use crate::{
    api::{Problem, ProblemReason, marks},
    object::{Object, Side, Write},
    plan::{
        decide::{decide, decide_from_tombstone},
        input::PlanInput,
        last_applied::LastApplied,
        spec::rules::KindRules,
        step::{Action, LiveCheck, Refusal, Step, TriedStep, Up},
    },
};

const CP: usize = Side::ControlPlane as usize;
const WS: usize = Side::Workspace as usize;

#[derive(Clone, Debug)]
enum Op {
    Create(usize, Option<&'static str>, u8),
    Set(usize, &'static str, &'static str, Option<&'static str>),
    Delete(usize),
    /// The workspace's controller writes a status, and holds or drops a finalizer of its own.
    Reconcile(u8, bool),
    /// One event reaches a cache.
    Watch(usize),
    /// The operator makes one write, from its caches as they are.
    Step,
    /// The server refuses the next write, perhaps as invalid. That stands until the reconcile ends.
    Refuse(bool),
    /// A contest begins or ends.
    Contest(bool),
    Settle,
    Crash,
}

fn op() -> impl Strategy<Value = Op> {
    let side = || CP..=WS;
    let label = || select(&[None, Some("full"), Some("full"), Some("observed"), Some("Full")][..]);
    let value = || select(&[None, Some("1"), Some("2")][..]);
    let policy = select(&[None, None, Some("skip"), Some("detach-on-delete")][..]);
    prop_oneof![
        4 => (side(), label(), 0..3_u8).prop_map(|(side, label, size)| Op::Create(side, label, size)),
        3 => (side(), label()).prop_map(|(side, label)| Op::Set(side, LABELS, marks::MANAGEMENT_POLICY, label)),
        3 => (side(), select(&["x", "y"][..]), value()).prop_map(|(side, key, value)| Op::Set(side, SPEC, key, value)),
        1 => (side(), value()).prop_map(|(side, value)| Op::Set(side, LABELS, marks::MANAGED_BY, value)),
        1 => policy.prop_map(|policy| Op::Set(CP, ANNOTATIONS, marks::RECONCILE_POLICY, policy)),
        3 => side().prop_map(Op::Delete),
        2 => (0..3_u8, any::<bool>()).prop_map(|(phase, held)| Op::Reconcile(phase, held)),
        6 => side().prop_map(Op::Watch),
        10 => Just(Op::Step),
        3 => any::<bool>().prop_map(Op::Refuse),
        1 => any::<bool>().prop_map(Op::Contest),
        3 => Just(Op::Settle),
        1 => Just(Op::Crash),
    ]
}

struct World {
    rules: KindRules,
    slots: [ObjectHistory; 2],
    caches: [usize; 2],
    last_applied: LastApplied,
    tombstone: Option<Object>,
    tried: Vec<TriedStep>,
    contested: Option<Problem>,
}

fn label(state: &Version) -> Option<&str> {
    state.get(LABELS, marks::MANAGEMENT_POLICY)
}

fn is_held(state: &Version) -> bool {
    state.finalizers.iter().any(|name| name == marks::OBJECT_FINALIZER)
}

impl World {
    fn cached(&self, side: usize) -> Option<&Version> {
        self.slots[side].0[self.caches[side]].as_ref()
    }

    fn catch_up(&mut self) {
        self.caches = self.slots.each_ref().map(|slot| slot.0.len() - 1);
    }

    /// One event reaches a cache, which starts a new reconcile.
    fn watch(&mut self, side: usize) {
        let last_state = self.cached(side).map(Version::object);
        self.caches[side] = (self.caches[side] + 1).min(self.slots[side].0.len() - 1);
        if side == WS && self.cached(WS).is_none() && last_state.is_some() {
            self.tombstone = last_state;
        }
        self.tried.clear();
    }

    fn next_step(&mut self) -> Option<Step> {
        let [control_plane, workspace] = [CP, WS].map(|side| self.cached(side).map(Version::object));
        let (step, needs_tombstone) =
            super::with_input(&self.rules, control_plane.as_ref(), workspace.as_ref(), |input| {
                let input = PlanInput {
                    last_applied: self.last_applied,
                    tombstone: self.tombstone.as_ref(),
                    tried: &self.tried,
                    contested: self.contested.as_ref(),
                    // Long after the model's deletions.
                    now: jiff::Timestamp::MAX,
                    ..input
                };
                (decide(&input).step, decide_from_tombstone(&input).is_some())
            });
        if !needs_tombstone {
            self.tombstone = None;
        }
        if let Some(step) = &step {
            assert!(self.tried.iter().all(|tried| tried.action != step.action()), "proposed again: {step:?}");
        }
        step
    }

    fn run(&mut self, op: &Op) {
        const PERSON: &str = "kubectl-edit";
        match *op {
            Op::Create(side, label, size) => drop(self.slots[side].create(|state| {
                state.set(PERSON, (LABELS, marks::MANAGEMENT_POLICY.into()), json!(label));
                state.set(PERSON, (SPEC, "size".into()), json!(size));
            })),
            Op::Set(side, section, key, value) => {
                self.slots[side].update(|state| state.set(PERSON, (section, key.into()), json!(value)));
            }
            Op::Delete(side) => drop(self.slots[side].update(|state| state.deleting = true)),
            Op::Reconcile(phase, held) => drop(self.slots[WS].update(|state| {
                state.observe_generation(phase);
                state.finalizers = Vec::from_iter(held.then(|| "example.com/cleanup".into()));
            })),
            Op::Watch(side) => self.watch(side),
            Op::Step => self.next_step().into_iter().for_each(|step| self.carry_out(&step)),
            Op::Refuse(invalid) => {
                if let Some(step) = self.next_step() {
                    let problem = Problem::new(ProblemReason::Rejected, "refused");
                    self.tried.push(TriedStep::refused(
                        step.action(),
                        Refusal { invalid, ..Refusal::with(Some(problem)) },
                    ));
                }
            }
            Op::Contest(begins) => {
                self.contested = begins.then(|| Problem::new(ProblemReason::Contested, "undone"))
            }
            Op::Settle => self.settle(),
            Op::Crash => {
                (self.last_applied, self.tombstone, self.contested) = Default::default();
                self.tried.clear();
                self.catch_up();
            }
        }
    }

    fn carry_out(&mut self, step: &Step) {
        let agrees = match step.check() {
            Some(LiveCheck::DeletionMeant | LiveCheck::StillWanted) => {
                self.caches[CP] == self.slots[CP].0.len() - 1
            }
            Some(LiveCheck::CopyGone | LiveCheck::StillOrphaned) => self.slots[WS].live().is_none(),
            Some(LiveCheck::KindGone | LiveCheck::NoLongerRelated | LiveCheck::Replaceable(_)) | None => true,
        };
        let side = step.action().side() as usize;
        let before = self.slots[side].live().cloned();
        if !agrees || !self.slots[side].write(step.proposed_write()) {
            return;
        }
        match side {
            WS => self.check_workspace_write(step, before.as_ref()),
            _ => self.check_control_plane_write(step, before.as_ref()),
        }
        if let Some((desired_hash, result)) = step.desired_hash().zip(self.slots[side].live()) {
            self.last_applied.record(desired_hash, &result.object());
        }
    }

    fn check_workspace_write(&self, step: &Step, before: Option<&Version>) {
        assert!(
            before.is_none_or(|copy| label(copy) == Some("full")),
            "wrote to an observed object: {step:?}"
        );
        let decided_on = self.cached(CP).expect("wrote with no source");
        assert_ne!(decided_on.get(ANNOTATIONS, marks::RECONCILE_POLICY), Some("skip"), "{step:?}");
        assert!(before.is_some() || is_held(decided_on), "made a copy before the finalizer was on");
        if before.is_none() {
            let source = self.slots[CP].live().expect("made a copy again for a source that has gone");
            assert_eq!(source.get(ANNOTATIONS, marks::HANDED_BACK), None, "made again what was handed back");
        }
        if let Write::Delete(_) = step.proposed_write() {
            let source = self.slots[CP].live().expect("deleted because the source is absent");
            assert!(source.deleting && is_held(source), "deleted the copy of {source:?}");
            let made_from =
                before.and_then(|copy| copy.get(ANNOTATIONS, marks::MADE_FROM)?.split('/').next());
            assert!(
                made_from.is_none_or(|uid| uid == source.uid.to_string()),
                "deleted another source's copy"
            );
            assert_eq!(
                source.get(ANNOTATIONS, marks::RECONCILE_POLICY),
                None,
                "deleted a copy that should stay"
            );
        }
        if let Some(after) = self.slots[WS].live() {
            let (had, has) = (
                before.and_then(|copy| copy.get(LABELS, marks::MANAGED_BY)),
                after.get(LABELS, marks::MANAGED_BY),
            );
            let copied = had.is_none() && has == decided_on.get(LABELS, marks::MANAGED_BY);
            assert!(has == had || copied, "managed-by went from {had:?} to {has:?}");
        }
    }

    fn check_control_plane_write(&self, step: &Step, before: Option<&Version>) {
        let Some(before) = before else { return };
        let Some(after) = self.slots[CP].live() else {
            let is_replaced = step.action() == Action::Up(Up::ReplaceMirror)
                && before.get(ANNOTATIONS, marks::DISPLACED).is_none()
                && (before.get(ANNOTATIONS, marks::MIRRORED_UID).is_some()
                    || label(before) == Some("observed"));
            return assert!(before.deleting || is_replaced, "deleted a control-plane object: {step:?}");
        };
        let was_intent =
            before.get(ANNOTATIONS, marks::MIRRORED_UID).is_none() && label(before) != Some("observed");
        if was_intent && before.spec() != after.spec() {
            let saved: Value =
                serde_json::from_str(after.get(ANNOTATIONS, marks::DISPLACED).expect("intent was lost"))
                    .unwrap();
            assert_eq!(saved["spec"], before.object().body["spec"]);
        }
    }

    fn settle(&mut self) {
        self.tried.clear();
        for _ in 0..12 {
            self.catch_up();
            let Some(step) = self.next_step() else { return self.check_settled() };
            self.carry_out(&step);
        }
        panic!("it does not settle: {:?}", self.next_step());
    }

    fn check_settled(&mut self) {
        self.last_applied = LastApplied::default();
        assert_eq!(self.next_step(), None, "a restart would write");
        let (source, copy) = match (self.slots[CP].live(), self.slots[WS].live()) {
            (None, copy) => {
                return assert!(copy.is_none_or(|copy| label(copy) == Some("full")), "a mirror is missing");
            }
            (Some(source), copy) => (source, copy),
        };
        let shows_problem = source.get(ANNOTATIONS, marks::PROBLEM).is_some();
        if source.deleting {
            assert!(copy.is_some_and(|copy| copy.deleting), "the finalizer is stuck");
            return assert!(shows_problem, "the deletion waits in silence");
        }
        let skipped = source.get(ANNOTATIONS, marks::RECONCILE_POLICY) == Some("skip");
        let state = match (label(source), copy.map(label)) {
            (_, Some(Some("full"))) => Some("full"),
            (_, Some(_)) => Some("observed"),
            (Some("observed"), None) => Some("orphaned"),
            (_, None) if source.get(ANNOTATIONS, marks::HANDED_BACK).is_some() => Some("orphaned"),
            (None | Some("full"), None) if skipped => Some("full"),
            (None | Some("full"), None) => panic!("a copy is missing"),
            (Some(_), None) => None,
        };
        assert_eq!((source.get(LABELS, marks::STATE), is_held(source)), (state, state == Some("full")));
        let Some(copy) = copy else { return };
        assert_eq!(source.status["phase"], copy.status["phase"]);
        if state == Some("observed") || !(skipped || copy.deleting) {
            assert_eq!(source.spec(), copy.spec());
        }
        assert!(source.spec() == copy.spec() || skipped || shows_problem, "an edit is dropped in silence");
        let control_plane = source.object();
        if source.status["observedGeneration"] == control_plane.meta.generation {
            assert!(
                source.spec().iter().all(|field| copy.spec().contains(field)),
                "observedGeneration is ahead"
            );
            assert_eq!(copy.status["observedGeneration"], copy.object().meta.generation);
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_pair_always_settles_and_no_promise_is_broken(ops in prop::collection::vec(op(), 0..60)) {
        let slots = [ObjectHistory(vec![None]), ObjectHistory(vec![None])];
        let mut world = World { rules: super::widget_rules(), slots, caches: [0; 2], last_applied: LastApplied::default(), tombstone: None, tried: Vec::new(), contested: None };
        ops.iter().for_each(|op| world.run(op));
        world.settle();
    }
}
