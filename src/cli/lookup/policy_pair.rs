//! A pair, as one policy sees it.

use std::{fmt, rc::Rc, sync::Arc};

use kube::core::{Selector, SelectorExt};

use crate::{
    api::{KindRef, Mode, ObjectRef, Problem, ProblemReason},
    cluster::Cluster,
    object::{Key, Side},
    plan::{self, ScopeCheck},
    preview::KindSnapshot,
    sync::reconcile::PairObjects,
};

#[derive(Clone)]
pub struct PolicyPair {
    pub snapshot: Rc<KindSnapshot>,
    pub pair: PairObjects,
    /// For reading what surrounds the pair, such as its autoscaler.
    pub workspace: Arc<Cluster>,
}

impl PolicyPair {
    pub fn policy(&self) -> &str {
        &self.snapshot.rules().identity.policy
    }

    pub fn workspace_id(&self) -> &str {
        &self.snapshot.rules().identity.clusters.workspace
    }

    pub fn kind(&self) -> &KindRef {
        &self.snapshot.rules().kind
    }

    pub fn allows(&self, mode: Mode) -> bool {
        self.snapshot.ask(&self.pair, |input| plan::allows_mode(input, mode))
    }

    /// The object as the policy's status would list it.
    pub fn object_ref(&self) -> ObjectRef {
        let key = self.snapshot.place(&self.pair);
        ObjectRef { kind: self.kind().clone(), namespace: key.namespace().into(), name: key.name().into() }
    }

    pub fn control_plane_key(&self) -> Key {
        self.snapshot.rules().scope().key_on(Side::ControlPlane, &self.pair.key)
    }

    /// Why the policy does not cover the pair, if it does not.
    pub fn exclusion(&self) -> Option<&'static str> {
        match self.snapshot.ask(&self.pair, plan::check_scope) {
            ScopeCheck::InScope => None,
            ScopeCheck::Excluded(why) => Some(why),
            ScopeCheck::NamespaceNotCached => Some("its namespace could not be read"),
        }
    }

    /// The problem, if another policy or cluster holds the pair.
    pub fn foreign_claim(&self) -> Option<Problem> {
        let problem = self.snapshot.ask(&self.pair, plan::decide).pair_status.problem;
        problem.filter(|problem| problem.reason == ProblemReason::ClaimedElsewhere)
    }

    /// Whether either side has these labels.
    pub fn matches(&self, selector: &Selector) -> bool {
        let mut objects = Side::BOTH.into_iter().filter_map(|side| self.pair.object(side));
        objects.any(|object| selector.matches(&object.meta.labels))
    }
}

impl fmt::Display for PolicyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object_ref().fmt(f)
    }
}
