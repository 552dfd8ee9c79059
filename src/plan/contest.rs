//! Notices another writer undoing our writes, and slows us down so that the two do not spin.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{content, last_applied::DesiredHash};
use crate::{
    api::{Problem, ProblemReason, marks},
    object::{Object, Side, Write, fields, pointer},
};

/// This many undos within the window are a contest, whoever makes them.
const FAST_UNDOS: usize = 8;
const FAST_WINDOW: Duration = Duration::from_secs(10);
/// A controller that undoes the same write this often will never stop. A person might.
const SLOW_UNDOS: usize = 5;
const SLOW_WINDOW: Duration = Duration::from_secs(600);

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The most fields that a problem names.
const NAMED_FIELDS: usize = 5;

/// One pair's recent writes. A write that asks for the same as the last one repairs an undo.
#[derive(Clone, Debug, Default)]
pub struct Contest {
    last: [Option<DesiredHash>; 3],
    fight: Option<Box<Fight>>,
}

/// What another writer did to our last write.
pub struct Reversal {
    by_controller: bool,
    /// What to report if it keeps happening.
    problem: Problem,
}

#[derive(Clone, Debug, Default)]
struct Fight {
    repairs: Vec<Repair>,
    /// The undo that has been seen and not yet repaired.
    pending: Option<Repair>,
    /// Once contested: how long to leave between repairs, and the problem to show.
    pause: Option<(Duration, Problem)>,
}

#[derive(Clone, Copy, Debug)]
struct Repair {
    write: DesiredHash,
    by_controller: bool,
    /// How long the repair before this one stood.
    stood: Duration,
    at: Instant,
}

impl Fight {
    fn since_last_repair(&self, now: Instant) -> Option<Duration> {
        Some(now.saturating_duration_since(self.repairs.last()?.at))
    }

    fn repairs_within(&self, window: Duration, now: Instant) -> impl Iterator<Item = &Repair> {
        self.repairs.iter().filter(move |repair| now.saturating_duration_since(repair.at) < window)
    }

    /// Whether `undo`, together with those that were repaired, makes a contest.
    fn is_contest(&self, undo: &Repair, now: Instant) -> bool {
        let is_the_same = |repair: &&Repair| repair.by_controller && repair.write == undo.write;
        let same_undos = self.repairs_within(SLOW_WINDOW, now).filter(is_the_same).count() + 1;
        self.repairs_within(FAST_WINDOW, now).count() + 1 >= FAST_UNDOS
            || undo.by_controller && same_undos >= SLOW_UNDOS
    }

    /// How long a repair must stand before we believe that the other writer has stopped. That is well
    /// over the time that it has been taking, so that a slow fight's problem does not come and go.
    fn time_to_end(&self) -> Duration {
        let slowest = self.repairs.iter().map(|repair| repair.stood).max().unwrap_or_default();
        (slowest * 3).clamp(FAST_WINDOW, SLOW_WINDOW)
    }
}

impl Contest {
    /// Whether the write asks for the same as the last one did.
    pub fn is_repair(&self, desired_hash: DesiredHash) -> bool {
        self.last[desired_hash.part as usize] == Some(desired_hash)
    }

    /// Notes a write that changed its target.
    pub fn wrote(&mut self, desired_hash: DesiredHash, now: Instant) {
        let is_repair = self.is_repair(desired_hash);
        self.last[desired_hash.part as usize] = Some(desired_hash);
        let Some(fight) = &mut self.fight else { return };
        if !is_repair {
            // The source has changed, which may well have settled the matter.
            fight.pending.take_if(|undo| undo.write.part == desired_hash.part);
            for repair in fight.repairs.iter_mut().filter(|repair| repair.write.part == desired_hash.part) {
                repair.stood = Duration::ZERO;
            }
            return;
        }
        let Some(undo) = fight.pending.take() else { return };
        if fight.repairs.len() >= FAST_UNDOS {
            fight.repairs.remove(0);
        }
        fight.repairs.push(Repair { at: now, ..undo });
        if let Some((pause, _)) = &mut fight.pause {
            *pause = (*pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// How long a write must wait, if at all. A change at the source never waits.
    pub fn delay(
        &mut self,
        desired_hash: DesiredHash,
        now: Instant,
        undo: impl FnOnce() -> Reversal,
    ) -> Option<Duration> {
        if !self.is_repair(desired_hash) {
            return None;
        }
        let fight = self.fight.get_or_insert_default();
        let since_last_repair = fight.since_last_repair(now);
        if fight.pending.is_none_or(|pending| pending.write != desired_hash) {
            let Reversal { by_controller, problem } = undo();
            let stood = since_last_repair.unwrap_or_default();
            let undo = Repair { write: desired_hash, by_controller, stood, at: now };
            if fight.pause.is_none() && fight.is_contest(&undo, now) {
                fight.pause = Some((FIRST_PAUSE, problem));
            }
            fight.pending = Some(undo);
        }
        let left = fight.pause.as_ref()?.0.saturating_sub(since_last_repair?);
        if left.is_zero() { None } else { Some(left) }
    }

    /// For a pair that needs no repair: ends the contest if the last one has stood for long enough, or
    /// else says when to ask again.
    pub fn review(&mut self, now: Instant) -> Option<Duration> {
        let fight = self.fight.as_mut()?;
        fight.pending = None;
        let is_contested = fight.pause.is_some();
        let lasts = if is_contested { fight.time_to_end() } else { SLOW_WINDOW };
        let left = lasts.saturating_sub(fight.since_last_repair(now).unwrap_or(lasts));
        if left.is_zero() {
            self.fight = None;
            return None;
        }
        if is_contested { Some(left) } else { None }
    }

    pub fn problem(&self) -> Option<&Problem> {
        Some(&self.fight.as_ref()?.pause.as_ref()?.1)
    }
}

/// Who undid what `write` is about to repair on `target`, and in which fields.
pub fn contested(side: Side, write: &Write, target: Option<&Object>) -> Reversal {
    if let Write::Patch(_) = write {
        return Reversal { by_controller: false, problem: contested_marks(target) };
    }
    let Some(target) = target else {
        // The server does not say who deleted an object either.
        let message = format!(
            "another writer keeps deleting the object in the {side}; find it in the audit log, and stop it"
        );
        return Reversal {
            by_controller: side == Side::Workspace,
            problem: Problem::new(ProblemReason::Contested, message),
        };
    };
    let (desired, live) = desired_and_live(write, target);
    let mut paths = fields::differences(&desired, &live);
    let mut rival = fields::rival(target, &desired, &live);
    if paths.is_empty()
        && let Some(owner) = fields::owner_of_a_difference(target, &live, &desired)
    {
        // It has added a key to a map that the server replaces whole, such as a Service's selector.
        rival = Some(owner);
        paths = fields::differences(&live, &desired);
    }
    // The server does not record who removed a field. An unknown writer counts as a controller, since a
    // loop that nobody is told about is worse than a slow repair.
    let is_by_hand = rival.is_some_and(fields::is_interactive);
    let by_controller = !paths.is_empty() && !is_by_hand;

    let who = name_writer(rival);
    let message = if paths.is_empty() {
        format!(
            "{who} keeps undoing the syncer's writes in the {side}; stop it, or list its fields in ignoreFields"
        )
    } else {
        let remedy = match side {
            Side::Workspace => "stop it, take those fields out of the source, or list them in ignoreFields",
            Side::ControlPlane => "stop it from running there",
        };
        format!("{who} keeps undoing the syncer's writes to {} in the {side}; {remedy}", name_fields(paths))
    };
    Reversal { by_controller, problem: Problem::new(ProblemReason::Contested, message) }
}

/// Says who had changed which fields of a copy, if our update from `before` to `after` set any back.
/// `is_repair` says that the source had not changed.
pub fn drift(before: &Object, after: &Object, is_repair: bool) -> Option<String> {
    let (live, repaired) = (content::whole(before), content::whole(after));
    if !is_repair {
        fields::owner_of_a_difference(before, &repaired, &live)?;
    }
    let mut paths = fields::differences(&repaired, &live);
    paths.extend(fields::differences(&live, &repaired));
    paths.retain(|path| !path.contains(marks::PREFIX));
    paths.sort();
    paths.dedup();
    if paths.is_empty() {
        return None;
    }
    let who = name_writer(fields::rival(before, &repaired, &live));
    Some(format!("{who} had changed {} in the workspace, which has been set back", name_fields(paths)))
}

fn name_writer(manager: Option<&str>) -> String {
    manager.map_or("another writer".into(), |manager| format!("field manager {manager:?}"))
}

fn name_fields(mut paths: Vec<String>) -> String {
    let more = if paths.len() > NAMED_FIELDS { " and more" } else { "" };
    paths.truncate(NAMED_FIELDS);
    paths.join(", ") + more
}

/// What `write` asks for, and the same part of `target`.
fn desired_and_live(write: &Write, target: &Object) -> (Value, Value) {
    let live = content::whole(target);
    match write {
        Write::Apply(body) | Write::Replace(body) => {
            let object = Object::parse(body.to_string().as_bytes()).unwrap_or_default();
            (content::whole(&object), live)
        }
        Write::ReplaceStatus(body) | Write::PatchStatus(body) => {
            (json!({"status": body["status"]}), json!({"status": target.status}))
        }
        Write::JsonPatch(operations) => {
            let mut desired = live.clone();
            for operation in
                operations.as_array().into_iter().flatten().filter(|operation| operation["op"] == "add")
            {
                let path = operation["path"].as_str().unwrap_or_default();
                if !path.starts_with("/metadata/managedFields") {
                    pointer::insert(&mut desired, path, operation["value"].clone());
                }
            }
            (desired, live)
        }
        Write::Create(_) | Write::ApplyNew(_) | Write::Patch(_) | Write::Delete(_) => (live.clone(), live),
    }
}

fn contested_marks(target: Option<&Object>) -> Problem {
    let holder = target.and_then(|target| target.label(marks::POLICY));
    let holder = holder.map(|name| format!(" (they now name SyncPolicy {name})")).unwrap_or_default();
    let message = format!(
        "another writer keeps undoing the syncer's marks in the control plane{holder}; stop it, or if it is \
         another operator, narrow one of the two policies"
    );
    Problem::new(ProblemReason::Contested, message)
}

#[cfg(test)]
mod tests {
    use super::{super::last_applied::Part, *};

    fn undo(by_controller: bool) -> impl Fn() -> Reversal + Copy {
        move || Reversal { by_controller, problem: Problem::new(ProblemReason::Contested, "") }
    }

    fn write(content: u8) -> DesiredHash {
        DesiredHash::new(Part::Content, &content)
    }

    /// How many undos, one every `gap`, it takes before the pair is contested.
    fn undos_until_contested(
        contest: &mut Contest,
        by_controller: bool,
        now: &mut Instant,
        gap: Duration,
    ) -> Option<usize> {
        for undos in 1..50 {
            contest.wrote(write(1), *now);
            contest.review(*now);
            *now += gap;
            contest.delay(write(1), *now, undo(by_controller));
            if contest.problem().is_some() {
                return Some(undos);
            }
        }
        None
    }

    #[test]
    fn a_contest_is_eight_undos_in_ten_seconds_or_five_by_a_controller_in_ten_minutes() {
        let cases = [
            (false, 1, Some(8)),
            (false, 2, None),
            (true, 1, Some(5)),
            (true, 140, Some(5)),
            (true, 160, None),
        ];
        for (by_controller, gap, expected) in cases {
            let gap = Duration::from_secs(gap);
            let undos =
                undos_until_contested(&mut Contest::default(), by_controller, &mut Instant::now(), gap);
            assert_eq!(undos, expected, "{by_controller} {gap:?}");
        }
    }

    #[test]
    fn a_change_at_the_source_never_waits_and_a_repair_that_stands_ends_the_contest() {
        let (mut contest, mut now) = (Contest::default(), Instant::now());
        undos_until_contested(&mut contest, false, &mut now, Duration::ZERO);
        assert_eq!(contest.delay(write(2), now, undo(false)), None);
        now += contest.delay(write(1), now, undo(false)).unwrap();
        assert_eq!(contest.delay(write(1), now, undo(false)), None);
        contest.wrote(write(1), now);
        assert_eq!((contest.review(now), contest.problem().is_some()), (Some(FAST_WINDOW), true));
        assert_eq!((contest.review(now + FAST_WINDOW), contest.problem()), (None, None));
    }

    #[test]
    fn a_slow_contest_lasts_from_one_undo_to_the_next() {
        let (mut contest, mut now, gap) = (Contest::default(), Instant::now(), Duration::from_secs(60));
        undos_until_contested(&mut contest, true, &mut now, gap);
        contest.wrote(write(1), now);
        assert_eq!((contest.review(now + gap), contest.problem().is_some()), (Some(2 * gap), true));
        assert_eq!((contest.review(now + 3 * gap), contest.problem()), (None, None));
    }
}
