//! The states and reasons that users see in labels, conditions and events.

use std::fmt;

/// An enum whose variants are spelt in public exactly as they are named here.
macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($variant),+ }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => stringify!($variant)),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = ();

            fn from_str(text: &str) -> Result<Self, ()> {
                [$(Self::$variant),+].into_iter().find(|reason| reason.as_str() == text).ok_or(())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

reasons! {
    /// Why a policy or kind is, or is not, ready. When several apply, the first is shown.
    ReadyReason {
        InvalidSpec, InvalidKubeconfig, SameCluster, Overlap, Restored,
        KubeconfigMissing, ClusterUnreachable, Forbidden, ReleaseBlocked, KindNotServed, Starting,
        Suspended, Synced,
    }
}

reasons! {
    /// Why one object cannot be kept in step.
    ProblemReason {
        InvalidLabel, ModeNotAllowed, Shadowed, NotFound, CredentialMissing, ClaimedElsewhere, Rejected,
        NamespaceMissing, NamespaceTerminating, Contested, FieldIgnored, RelatedNotOwned, Redacted,
        Restored, CopyTerminating, NeverSynced, ClusterUnreachable, DeletionBlocked,
    }
}

reasons! {
    /// Which side an orphan lacks.
    OrphanReason { MissingInWorkspace, MissingInControlPlane }
}

impl ReadyReason {
    pub fn is_ready(self) -> bool {
        matches!(self, Self::Synced | Self::Suspended)
    }

    /// Only an edit can help.
    pub fn is_stalled(self) -> bool {
        matches!(
            self,
            Self::InvalidSpec | Self::InvalidKubeconfig | Self::SameCluster | Self::Overlap | Self::Restored
        )
    }
}

/// The value of the `state` label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Full,
    Observed,
    Orphaned,
}

impl State {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Full, Self::Observed, Self::Orphaned].into_iter().find(|state| state.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Observed => "observed",
            Self::Orphaned => "orphaned",
        }
    }
}

/// What keeps a whole policy or kind from being ready.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct NotReady {
    pub reason: ReadyReason,
    pub message: String,
}

impl NotReady {
    pub fn new(reason: ReadyReason, message: impl Into<String>) -> Self {
        Self { reason, message: clip(message.into()) }
    }
}

/// What keeps one object from being in step.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub reason: ProblemReason,
    pub message: String,
}

impl Problem {
    pub fn new(reason: ProblemReason, message: impl Into<String>) -> Self {
        Self { reason, message: clip(message.into()) }
    }

    /// Reads the `problem` annotation.
    pub fn parse(annotation: &str) -> Option<Self> {
        let (reason, message) = annotation.split_once(": ")?;
        Some(Self::new(reason.parse().ok()?, message))
    }
}

/// As the `problem` annotation spells it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

/// Messages quote other servers, and many of them must fit in one status.
fn clip(mut message: String) -> String {
    const LIMIT: usize = 900;
    if message.len() > LIMIT {
        message.truncate(message.floor_char_boundary(LIMIT - '…'.len_utf8()));
        message.push('…');
    }
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_problem_is_cut_once_and_reads_back() {
        let problem = Problem::new(ProblemReason::Rejected, "é: ".repeat(1000));
        assert!(problem.message.len() <= 900 && problem.message.ends_with('…'));
        assert_eq!(Problem::parse(&problem.to_string()), Some(problem));
        assert_eq!(Problem::parse("Unheard: of"), None);
    }
}
