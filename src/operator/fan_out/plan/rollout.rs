//! Which changes may be made now, wave by wave. All progress is read from the objects.

use std::collections::HashSet;

use super::{
    fleet::Workspace,
    rules::invalid,
    target::{Change, FanOutTarget, TargetState},
};
use crate::api::NotReady;

pub const MAX_TARGETS: usize = 100_000;

pub fn too_many_targets() -> NotReady {
    invalid("the fan-out has over 100,000 targets, which is the limit; narrow spec.to, or split it".into())
}

pub struct Rollout<'a> {
    pub targets: Vec<&'a FanOutTarget>,
    /// The selected workspaces that cannot be seen, so that even their targets are unknown.
    pub unseen: Vec<(&'a Workspace, NotReady)>,
    /// The first wave that is not current.
    pub unfinished_wave: Option<usize>,
}

impl<'a> Rollout<'a> {
    pub fn new(targets: Vec<&'a FanOutTarget>, unseen: Vec<(&'a Workspace, NotReady)>) -> Self {
        let behind =
            targets.iter().filter(|target| target.holds_up_later_waves()).map(|target| &*target.workspace);
        let waves =
            behind.chain(unseen.iter().map(|(workspace, _)| *workspace)).map(|workspace| workspace.wave);
        Self { unfinished_wave: waves.min(), targets, unseen }
    }

    /// The targets whose change may be made now.
    pub fn due(&self) -> Vec<&'a FanOutTarget> {
        let is_open =
            |target: &FanOutTarget| self.unfinished_wave.is_none_or(|wave| target.workspace.wave <= wave);
        let being_pruned = self
            .targets
            .iter()
            .filter(|target| target.change == Some(Change::Prune) || target.state == TargetState::Pruning);
        let pruning_wave = being_pruned.map(|target| target.workspace.wave).min();
        let mut proven = None;
        let is_due = |target: &&'a FanOutTarget| match target.change {
            None => false,
            Some(Change::CatchUp | Change::SetBack(_) | Change::Skip | Change::Release) => true,
            Some(Change::Update) => is_open(target),
            Some(Change::Create) => {
                is_open(target)
                    || proven.get_or_insert_with(|| self.proven()).contains(&revision_in_wave(target))
            }
            Some(Change::Prune) => is_open(target) && Some(target.workspace.wave) == pruning_wave,
        };
        self.targets.iter().copied().filter(is_due).collect()
    }

    /// The revisions that a wave runs already, with no earlier one left beside them. A new namespace gets
    /// such a revision at once: it is no change to that wave.
    fn proven(&self) -> HashSet<(usize, &'a str, Option<&'a str>)> {
        let outdated = self.targets.iter().filter(|target| target.change == Some(Change::Update));
        let outdated: HashSet<_> =
            outdated.map(|target| (target.workspace.wave, &*target.object.name)).collect();
        let current = self.targets.iter().filter(|target| target.is_current());
        current
            .map(|target| revision_in_wave(target))
            .filter(|(wave, name, _)| !outdated.contains(&(*wave, *name)))
            .collect()
    }
}

fn revision_in_wave(target: &FanOutTarget) -> (usize, &str, Option<&str>) {
    (target.workspace.wave, &target.object.name, target.revision.as_deref())
}
