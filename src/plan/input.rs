//! What the planner is told about a pair, and what it answers.

use jiff::Timestamp;

use super::{
    last_applied::LastApplied,
    matrix::{self, Behaviour, Writable},
    namespace,
    relatives::Relatives,
    spec::{peers::Peers, rules::KindRules},
    step::{Action, Down, Manual, Step, TriedStep, Up},
};
use crate::{
    api::{
        OrphanReason, Problem, ProblemReason, ReconcilePolicy, State,
        marks::{self, Marks},
    },
    object::{Key, ORPHAN_FINALIZER, Object, Side, Write},
};

/// After this many lost updates in a row, the copy is written by a patch that no status write can beat.
const CONFLICTS_BEFORE_PATCH: u32 = 2;

#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub rules: &'a KindRules,
    /// The pair's name, with its namespace as the workspace calls it.
    pub key: &'a Key,
    pub control_plane: Option<&'a Object>,
    pub workspace: Option<&'a Object>,
    /// The last state of a workspace object that was deleted since the last reconcile.
    pub tombstone: Option<&'a Object>,
    pub control_plane_namespace: Option<&'a Object>,
    pub workspace_namespace: Option<&'a Object>,
    /// Whether the kind has a status subresource in the control plane.
    pub status_subresource: bool,
    pub deletion: DeletionFacts,
    pub peers: &'a Peers,
    pub relatives: &'a Relatives,
    pub tried: &'a [TriedStep],
    /// Set while another writer keeps undoing our writes.
    pub contested: Option<&'a Problem>,
    pub last_applied: LastApplied,
    /// How many updates of the workspace object in a row have lost to another writer.
    pub conflicts: u32,
    /// An earlier decision about this source found [`Self::is_unsent`], and nothing was sent since.
    pub known_unsent: bool,
    /// In whole seconds, as timestamps on objects are.
    pub now: Timestamp,
}

/// What is known of how a source was deleted, beyond what it shows itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeletionFacts {
    /// It is being deleted because its kind is, or was, being taken out of the control plane.
    pub kind_is_going: bool,
    pub is_in_bulk: bool,
    /// An earlier version had the finalizer of `--cascade=orphan`.
    pub orphans_dependents: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Orphan {
    pub reason: OrphanReason,
    pub since: Timestamp,
}

/// How a pair counts in its policy's status. The default is a pair that does not count.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PairStatus {
    pub state: Option<State>,
    pub orphan: Option<Orphan>,
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub pair_status: PairStatus,
    /// The next write. With none, the pair is settled.
    pub step: Option<Step>,
    /// When to reconcile again even if nothing changes.
    pub requeue_at: Option<Timestamp>,
}

impl Decision {
    pub(super) fn new(pair_status: PairStatus, step: Option<Step>) -> Self {
        Self { pair_status, step, requeue_at: None }
    }
}

impl<'a> PlanInput<'a> {
    /// A pair that has no objects, and to which nothing has happened.
    pub fn empty(rules: &'a KindRules, key: &'a Key, peers: &'a Peers, relatives: &'a Relatives) -> Self {
        Self {
            rules,
            key,
            control_plane: None,
            workspace: None,
            tombstone: None,
            control_plane_namespace: None,
            workspace_namespace: None,
            status_subresource: true,
            deletion: DeletionFacts::default(),
            peers,
            relatives,
            tried: &[],
            contested: None,
            last_applied: LastApplied::default(),
            conflicts: 0,
            known_unsent: false,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn object(&self, side: Side) -> Option<&'a Object> {
        match side {
            Side::ControlPlane => self.control_plane,
            Side::Workspace => self.workspace,
        }
    }

    pub fn namespace(&self, side: Side) -> Option<&'a Object> {
        match side {
            Side::ControlPlane => self.control_plane_namespace,
            Side::Workspace => self.workspace_namespace,
        }
    }

    pub fn behaviour(&self) -> Behaviour {
        Behaviour::of(self.control_plane, self.workspace)
    }

    /// Whether the source was deleted with `--cascade=orphan`. The garbage collector soon takes its
    /// finalizer off, so that is recorded in an annotation.
    pub fn orphans_dependents(&self) -> bool {
        let Some(source) = self.control_plane.filter(|source| source.is_deleting()) else { return false };
        self.deletion.orphans_dependents
            || source.has_finalizer(ORPHAN_FINALIZER)
            || Marks::of(source).orphans_dependents
    }

    pub(super) fn is_copy_busy(&self) -> bool {
        self.conflicts >= CONFLICTS_BEFORE_PATCH
    }

    /// A step that writes to the control plane.
    pub(super) fn up(&self, action: Up, write: Write) -> Step {
        Step::up(self.rules.scope(), self.key, action, write)
    }

    /// A step that writes to the workspace.
    pub(super) fn down(&self, writable: Writable, action: Down, write: Write) -> Step {
        Step::down(self.rules.scope(), self.key, writable, action, write)
    }

    /// A step that a person asks for.
    pub(super) fn manual(&self, action: Manual, what: impl Into<Box<str>>, write: Write) -> Step {
        Step::manual(self.rules.scope(), self.key, action, what, write)
    }

    pub(super) fn tried(&self, action: Action) -> Option<&'a TriedStep> {
        self.tried.iter().find(|tried| tried.action == action)
    }

    /// The problem of the first step that was refused with one in this reconcile.
    pub(super) fn refusal_problem(&self) -> Option<Problem> {
        self.tried.iter().find_map(TriedStep::problem).cloned()
    }

    /// `step`, unless it has been tried in this reconcile.
    pub(super) fn offer(&self, step: Step) -> Option<Step> {
        if self.tried(step.action()).is_some() { None } else { Some(step) }
    }

    /// The status for `state`. One problem is shown, and `problem` comes first.
    pub(super) fn pair_status(&self, state: Option<State>, problem: Option<Problem>) -> PairStatus {
        let problem = problem
            .or_else(|| self.refusal_problem())
            .or_else(|| self.contested.cloned())
            .or_else(|| matrix::invalid_label(Side::Workspace, self.workspace))
            .or_else(|| matrix::invalid_label(Side::ControlPlane, self.control_plane));
        PairStatus { state, orphan: None, problem }
    }

    fn reconcile_annotations(&self) -> impl Iterator<Item = &'a str> {
        let places = [self.control_plane, self.control_plane_namespace];
        places.into_iter().flatten().filter_map(|object| object.annotation(marks::RECONCILE_POLICY))
    }

    /// Read from the object, then its namespace, then the policy.
    pub fn reconcile_policy(&self) -> ReconcilePolicy {
        self.reconcile_annotations()
            .find_map(ReconcilePolicy::parse)
            .unwrap_or(self.rules.default_reconcile_policy)
    }

    /// A `reconcile-policy` value that was read and passed over.
    pub fn unknown_reconcile_policy(&self) -> Option<&'a str> {
        self.reconcile_annotations().next().filter(|value| ReconcilePolicy::parse(value).is_none())
    }

    /// The control-plane Secret whose credential makes this pair's workspace writes, if any does.
    pub fn credential(&self) -> Result<Option<Key>, Problem> {
        let Some(source) = self.control_plane else { return Ok(None) };
        let namespace = source.meta.namespace.as_str();
        let missing = |why: String| Err(Problem::new(ProblemReason::CredentialMissing, why));
        match (source.annotation(marks::CREDENTIAL_FROM), namespace) {
            (None, "") => Ok(None),
            (None, _) => Ok(self.rules.namespace_secret.as_ref().map(|name| Key::new(namespace, name))),
            (Some(_), "") => missing(format!(
                "a cluster-scoped object has no namespace for a Secret; remove {}",
                marks::CREDENTIAL_FROM
            )),
            (Some(name), _) if name.is_empty() || name.contains('/') => missing(format!(
                "{} is {name:?}; it must be the name of a Secret in the control plane's namespace {namespace}",
                marks::CREDENTIAL_FROM
            )),
            (Some(name), _) => Ok(Some(Key::new(namespace, name))),
        }
    }

    /// What must happen before an object is created on `side`: nothing, or a namespace's creation.
    pub(super) fn namespace_to_create(&self, side: Side) -> Result<Option<Write>, Problem> {
        let name = self.rules.scope().name_on(side, self.key.namespace());
        let missing = |remedy: &str| {
            Problem::new(
                ProblemReason::NamespaceMissing,
                format!("the {side} has no namespace {name}; {remedy}"),
            )
        };
        match self.namespace(side) {
            _ if name.is_empty() => Ok(None),
            Some(namespace) if namespace.is_deleting() => {
                let message = format!(
                    "namespace {name} is being deleted in the {side}; syncing resumes when it is gone"
                );
                Err(Problem::new(ProblemReason::NamespaceTerminating, message))
            }
            Some(_) => Ok(None),
            None if name.len() > 63 => Err(missing("with the prefix its name is over 63 characters")),
            None if self.rules.scope().creates_namespaces() => {
                let counterpart = self.workspace_namespace.or(self.control_plane_namespace);
                Ok(Some(namespace::creation(&self.rules.identity, side, self.key.namespace(), counterpart)))
            }
            None => Err(missing("create it, or set spec.namespaces.createMissing")),
        }
    }
}
