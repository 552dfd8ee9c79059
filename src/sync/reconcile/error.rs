//! Why a step was not carried out.

use crate::{
    api::{Problem, ProblemReason, marks},
    cluster::{self, ErrorKind},
    object::Side,
    plan::{
        Action, Refusal, Up,
        gate::{Denial, MAX_AGE},
    },
};

/// What messages call the cluster where the policy lives.
const HOME: &str = "home cluster";

pub enum StepError {
    /// It must wait: for the deletion guard, a contest, or a server that has asked us to stay away.
    Deferred,
    /// The controller is stopping.
    Stopping,
    /// The gate did not let it through.
    Denied(Denial),
    /// It cannot be done until somebody solves this.
    Blocked(Box<Problem>),
    /// A request failed, in the given cluster or else in the home cluster.
    Request(Option<Side>, Box<cluster::Error>),
}

impl From<Denial> for StepError {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Held => Self::Deferred,
            other => Self::Denied(other),
        }
    }
}

impl From<Problem> for StepError {
    fn from(problem: Problem) -> Self {
        Self::Blocked(Box::new(problem))
    }
}

impl StepError {
    /// For `map_err` on a request to `side`.
    pub fn on(side: Side) -> impl Fn(cluster::Error) -> Self {
        move |error| Self::Request(Some(side), Box::new(error))
    }

    pub fn at_home(error: cluster::Error) -> Self {
        Self::Request(None, Box::new(error))
    }

    /// The refusal to show once this error has lasted.
    pub fn into_refusal(self, action: Action) -> Refusal {
        let (invalid, fields) = match &self {
            Self::Request(_, error) if error.kind() == ErrorKind::Invalid => (true, error.invalid_fields()),
            // Admission may refuse an update where it would allow a create, as it does for a resized
            // PersistentVolumeClaim.
            Self::Request(_, error) if error.kind() == ErrorKind::Refused => {
                (action == Action::Up(Up::UpdateMirror), Vec::new())
            }
            _ => (false, Vec::new()),
        };
        let problem = match self {
            Self::Deferred | Self::Stopping => None,
            Self::Blocked(problem) => Some(*problem),
            Self::Denied(denial) => Some(Problem::new(
                ProblemReason::Rejected,
                format!("cannot {}: {}", action.describe(), explain(denial)),
            )),
            Self::Request(side, error) => {
                let reason = match error.kind() {
                    ErrorKind::NamespaceTerminating => ProblemReason::NamespaceTerminating,
                    _ => ProblemReason::Rejected,
                };
                Some(Problem::new(reason, side.map_or_else(|| error.on(HOME), |side| error.on(side))))
            }
        };
        Refusal { problem, invalid, fields }
    }
}

fn explain(denial: Denial) -> String {
    match denial {
        Denial::KindStillExists => {
            format!(
                "the workspace does not serve the kind at the policy's version, but may still have a copy; serve it \
                 again, or annotate the source {}=skip to let it go without its copy",
                marks::RECONCILE_POLICY
            )
        }
        Denial::BehindSet => {
            "the policy does not yet have its SyncPolicySet's template; see the set's status".into()
        }
        Denial::PolicyChanged => {
            "the policy in the home cluster is not the one that the operator's watch shows; \
                                  check the operator's connection to that cluster"
                .into()
        }
        Denial::CacheIsStale => {
            "live reads keep disagreeing with the operator's watches; check its connections to \
                                 both clusters"
                .into()
        }
        Denial::ReadsTooOld => {
            format!(
                "the live reads that must come first keep taking over {MAX_AGE:?}; check the clusters' latency"
            )
        }
        Denial::KindIsGoing => "the kind is being taken out of the control plane".into(),
        Denial::Held => "it awaits approval".into(),
    }
}
