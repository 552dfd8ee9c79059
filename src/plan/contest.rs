//! Notices another writer undoing our writes, and slows us down so that the two do not spin.

use std::time::{Duration, Instant};

use super::{content, last_applied::DesiredHash};
use crate::{
    api::{Problem, ProblemReason, marks},
    object::{Object, Side, Write, fields},
};

const UNDOS: usize = 8;
const WINDOW: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// One pair's recent writes. A write with the same wish as the last repairs an undo.
#[derive(Clone, Debug, Default)]
pub struct Contest {
    last: [Option<DesiredHash>; 3],
    fight: Option<Box<Fight>>,
}

#[derive(Clone, Debug, Default)]
struct Fight {
    repairs: Vec<Instant>,
    /// Once contested: how long to leave between repairs, and the problem to show.
    pause: Option<(Duration, Problem)>,
}

impl Fight {
    fn quiet_for(&self, now: Instant) -> Duration {
        self.repairs.last().map_or(Duration::MAX, |last| now.saturating_duration_since(*last))
    }
}

impl Contest {
    fn is_repair(&self, desired_hash: DesiredHash) -> bool {
        self.last[desired_hash.part as usize] == Some(desired_hash)
    }

    /// Notes a write that changed its target.
    pub fn wrote(&mut self, desired_hash: DesiredHash, now: Instant) {
        if self.is_repair(desired_hash) {
            let fight = self.fight.get_or_insert_default();
            fight.repairs.retain(|repair| now.saturating_duration_since(*repair) < WINDOW);
            fight.repairs.push(now);
            if let Some((pause, _)) = &mut fight.pause {
                *pause = (*pause * 2).min(LONGEST_PAUSE);
            }
        }
        self.last[desired_hash.part as usize] = Some(desired_hash);
    }

    /// How long a write must wait, if at all. A change at the source never waits.
    pub fn delay(
        &mut self,
        desired_hash: DesiredHash,
        now: Instant,
        problem: impl FnOnce() -> Problem,
    ) -> Option<Duration> {
        let is_repair = self.is_repair(desired_hash);
        let fight = self.fight.as_mut().filter(|_| is_repair)?;
        let recent = fight.repairs.iter().filter(|repair| now.saturating_duration_since(**repair) < WINDOW);
        // The undo that this write would repair counts too.
        if fight.pause.is_none() && recent.count() + 1 >= UNDOS {
            fight.pause = Some((WINDOW / 2, problem()));
        }
        fight.pause.as_ref()?.0.checked_sub(fight.quiet_for(now)).filter(|left| !left.is_zero())
    }

    /// Ends the contest if our last repair has stood for long enough. Else says when to ask again.
    pub fn review(&mut self, now: Instant) -> Option<Duration> {
        let fight = self.fight.as_ref()?;
        let left = WINDOW.checked_sub(fight.quiet_for(now)).filter(|left| !left.is_zero());
        let contested = fight.pause.is_some();
        if left.is_none() {
            self.fight = None;
        }
        left.filter(|_| contested)
    }

    pub fn problem(&self) -> Option<&Problem> {
        Some(&self.fight.as_ref()?.pause.as_ref()?.1)
    }
}

/// The problem that names who keeps undoing `write` on `target`.
pub fn contested(side: Side, write: &Write, target: Option<&Object>) -> Problem {
    let wanted = match write {
        Write::Apply(body) | Write::Replace(body) | Write::ReplaceStatus(body) => Some(body),
        Write::Patch(_) => return contested_marks(target),
        Write::Create(_)
        | Write::ApplyNew(_)
        | Write::PatchStatus(_)
        | Write::JsonPatch(_)
        | Write::Delete(_) => None,
    };
    let rival = target
        .zip(wanted)
        .and_then(|(target, wanted)| fields::rival(target, wanted, &content::whole(target)));
    let who = rival.map_or("another writer".into(), |manager| format!("field manager {manager:?}"));
    let message = format!(
        "{who} keeps undoing the syncer's writes in the {side}; stop it, or list its fields in ignoreFields"
    );
    Problem::new(ProblemReason::Contested, message)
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

    fn problem() -> Problem {
        Problem::new(ProblemReason::Contested, "")
    }

    /// How many undos, one every `gap`, it takes before a repair is held back.
    fn undos_until_held(
        contest: &mut Contest,
        desired_hash: DesiredHash,
        now: &mut Instant,
        gap: Duration,
    ) -> Option<usize> {
        (1..50).find(|_| {
            contest.wrote(desired_hash, *now);
            *now += gap;
            contest.delay(desired_hash, *now, problem).is_some()
        })
    }

    #[test]
    fn eight_undos_in_ten_seconds_are_a_contest_and_slower_ones_are_not() {
        let desired_hash = DesiredHash::new(Part::Content, &1);
        for (gap, expected) in [(1, Some(8)), (2, None)] {
            let held = undos_until_held(
                &mut Contest::default(),
                desired_hash,
                &mut Instant::now(),
                Duration::from_secs(gap),
            );
            assert_eq!(held, expected);
        }
    }

    #[test]
    fn a_new_wish_never_waits_and_a_repair_that_stands_ends_the_contest() {
        let (mut contest, mut now, desired_hash) =
            (Contest::default(), Instant::now(), DesiredHash::new(Part::Content, &1));
        undos_until_held(&mut contest, desired_hash, &mut now, Duration::ZERO);
        assert_eq!(contest.delay(DesiredHash::new(Part::Content, &2), now, problem), None);
        now += contest.delay(desired_hash, now, problem).unwrap();
        assert_eq!(contest.delay(desired_hash, now, problem), None);
        contest.wrote(desired_hash, now);
        assert_eq!((contest.review(now), contest.problem().is_some()), (Some(WINDOW), true));
        assert_eq!((contest.review(now + WINDOW), contest.problem()), (None, None));
    }
}
