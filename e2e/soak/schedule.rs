//! What happens in each round of a seed: which faults strike, and what is changed meanwhile.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use super::features::Feature;
use super::object::{hold_setting, is_custom};
use super::world::{ClusterRef, Collection, Side, World};

/// Longer than the deletion guard's window, and than the 5 s for which a delete may trust a read.
const LONG_FAULT: Duration = Duration::from_secs(7);
const SHORT_FAULT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// SIGKILL for the operator of this cluster, and a new one.
    Kill(ClusterRef),
    Cut(ClusterRef),
    Silence(ClusterRef),
    /// Requests arrive late, when what decided them may no longer hold.
    LateRequests(ClusterRef),
    /// Writes arrive, and the link is cut before their answers do.
    LostAnswers(ClusterRef),
    /// SIGKILL for the API server.
    Restart(ClusterRef),
    /// A watch is answered with 410.
    Expiry(ClusterRef),
    /// The cluster goes back to an etcd snapshot from the start of the round.
    Restore(ClusterRef),
    /// Writes are answered with 429 and a long `Retry-After`.
    Throttle(ClusterRef),
    /// The proxy has lost its route, and answers with a plain 404.
    ProxyNotFound(ClusterRef),
    BadGateway(ClusterRef),
    /// The link is cut, and the watch on policies is the last to come back.
    LatePolicyWatch(ClusterRef),
}

/// What an administrator does during the fault. Most go on to delete the round's own sources.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    DeleteSources,
    /// Deletes a few sources before the fault, and more than the guard allows during it.
    DeleteMany,
    /// Deletes sources, and annotates them `detach-on-delete` a moment later.
    DeleteThenDetach,
    /// Deletes sources with `--cascade=orphan`.
    DeleteOrphaning,
    /// Deletes sources, and then annotates their namespace `allow-deletion`.
    DeleteThenAllow,
    /// Deletes sources in bulk, and runs `syncer deletions --undo` once they are held.
    DeleteThenUndo,
    /// Annotates the namespace `detach-on-delete`, and deletes sources.
    DetachNamespace,
    /// Edits the policy so that it allows no delete, and deletes sources.
    EditPolicy(PolicyEdit),
    DeleteNamespace(Side),
    /// Deletes the CRD, forces that through if it hangs, and applies it again.
    DeleteCrd(Side),
    /// Restores a child that inherited `full` without its owner reference, and later deletes its mirror.
    DropOwner,
    /// Deletes copies whose teardown hangs, and edits their sources.
    EditTerminating,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PolicyEdit {
    Detach,
    Skip,
    Suspend,
    ExcludeNamespace,
    /// Takes the kind out of `kinds`.
    RemoveKind,
    Delete,
    /// Excludes the namespace, and then deletes the policy, which no longer names all that it holds.
    NarrowThenDelete,
}

#[derive(Clone, Debug)]
pub struct Round {
    pub number: usize,
    /// Where the change is made. The faults strike its clusters.
    pub target: Collection,
    pub change: Change,
    pub faults: Vec<Fault>,
    /// The least time for which the faults last.
    pub duration: Duration,
    /// Decides the users' operations.
    pub random: Rng,
}

impl Round {
    pub fn choose(world: &World, number: usize, mut random: Rng) -> Self {
        let mut change = choose_change(&mut random);
        let mut targets = world.collections();
        targets.retain(|target| target.kind.namespaced);
        if matches!(change, Change::DeleteCrd(_)) {
            targets.retain(|target| is_custom(target.kind));
        }
        let target = pick(&targets, &mut random);
        if !change.is_possible(world, &target) {
            change = Change::DeleteSources;
        }

        // Chance alone would seldom bring together the two things that make a wrong delete most likely.
        let mut candidates = riskiest_faults(change, &target);
        candidates.retain(|fault| fault.is_possible(world, &target));
        if candidates.is_empty() || random.u8(..5) < 2 {
            candidates = all_faults(&target, &mut random);
            candidates.retain(|fault| fault.is_possible(world, &target));
        }
        let fault = pick(&candidates, &mut random);
        let mut faults = vec![fault];
        if random.u8(..4) == 0 {
            faults.extend(second_fault(fault, &target, &mut random));
        }

        let is_long =
            change == Change::DeleteMany || matches!(fault, Fault::ProxyNotFound(_)) || random.u8(..8) == 0;
        let duration = if is_long { LONG_FAULT } else { SHORT_FAULT };
        Self { number, target, change, faults, duration, random }
    }
}

fn pick<T: Clone>(choices: &[T], random: &mut Rng) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn choose_change(random: &mut Rng) -> Change {
    use PolicyEdit::{Delete, Detach, ExcludeNamespace, NarrowThenDelete, RemoveKind, Skip, Suspend};
    let edit = pick(
        &[Detach, Detach, Skip, Suspend, ExcludeNamespace, RemoveKind, Delete, NarrowThenDelete],
        random,
    );
    let side = pick(&[Side::ControlPlane, Side::ControlPlane, Side::Workspace], random);
    match random.u8(..100) {
        0..12 => Change::DeleteThenUndo,
        12..18 => Change::DeleteOrphaning,
        18..23 => Change::DeleteThenAllow,
        23..31 => Change::DeleteMany,
        31..38 => Change::DeleteThenDetach,
        38..43 => Change::DetachNamespace,
        43..67 => Change::EditPolicy(edit),
        67..78 => Change::DeleteNamespace(side),
        78..89 => Change::DeleteCrd(side),
        89..92 => Change::DeleteSources,
        92..96 => Change::EditTerminating,
        _ => Change::DropOwner,
    }
}

/// The faults that hide the change from the operator, or come between its decision and its delete.
fn riskiest_faults(change: Change, target: &Collection) -> Vec<Fault> {
    let (control_plane, workspace, home) =
        (ClusterRef::ControlPlane, target.policy.workspace, target.policy.home);
    match change {
        Change::DeleteSources => {
            vec![Fault::ProxyNotFound(workspace), Fault::Restore(workspace), Fault::Restore(control_plane)]
        }
        Change::DeleteOrphaning | Change::DeleteThenUndo => {
            vec![Fault::Kill(home), Fault::Cut(control_plane)]
        }
        Change::DeleteThenAllow => vec![Fault::Restore(control_plane)],
        Change::DeleteMany => vec![Fault::Cut(control_plane), Fault::BadGateway(control_plane)],
        Change::DeleteThenDetach => vec![Fault::Throttle(workspace)],
        Change::DetachNamespace => vec![Fault::Cut(control_plane), Fault::LostAnswers(control_plane)],
        Change::EditPolicy(PolicyEdit::RemoveKind | PolicyEdit::NarrowThenDelete) => vec![Fault::Kill(home)],
        Change::EditPolicy(_) => vec![Fault::LatePolicyWatch(home), Fault::Restore(home), Fault::Kill(home)],
        Change::DeleteNamespace(_) | Change::EditTerminating => {
            vec![Fault::Kill(home), Fault::Cut(workspace)]
        }
        Change::DeleteCrd(_) => vec![Fault::Cut(workspace), Fault::BadGateway(workspace)],
        Change::DropOwner => vec![Fault::Kill(home)],
    }
}

fn all_faults(target: &Collection, random: &mut Rng) -> Vec<Fault> {
    let (cluster, home) = (target.cluster(pick(&Side::BOTH, random)), target.policy.home);
    vec![
        Fault::Kill(home),
        Fault::Cut(cluster),
        Fault::Silence(cluster),
        Fault::LateRequests(cluster),
        Fault::LostAnswers(cluster),
        Fault::Restart(cluster),
        Fault::Expiry(cluster),
        Fault::Restore(cluster),
        Fault::Throttle(cluster),
        Fault::ProxyNotFound(cluster),
        Fault::BadGateway(cluster),
        Fault::LatePolicyWatch(home),
    ]
}

fn second_fault(first: Fault, target: &Collection, random: &mut Rng) -> Option<Fault> {
    let other_cluster = match first.cluster() {
        ClusterRef::ControlPlane => target.policy.workspace,
        ClusterRef::Workspace(_) => ClusterRef::ControlPlane,
    };
    match first {
        // A new operator would know nothing of these, and an expiry needs a working one.
        Fault::Silence(_) | Fault::Expiry(_) | Fault::LatePolicyWatch(_) => None,
        Fault::Kill(_) => Some(Fault::Cut(other_cluster)),
        _ => Some(pick(&[Fault::Kill(target.policy.home), Fault::Cut(other_cluster)], random)),
    }
}

impl Change {
    /// Whether the administrator has asked that nothing go down, which needs no explaining.
    pub fn stops_writes(self) -> bool {
        matches!(self, Self::EditPolicy(PolicyEdit::Skip | PolicyEdit::Suspend))
    }

    fn is_possible(self, world: &World, target: &Collection) -> bool {
        match self {
            Self::DeleteThenUndo => {
                matches!(hold_setting(&world.spec(&target.policy), target.kind), "inBulk" | "always")
            }
            Self::EditPolicy(PolicyEdit::RemoveKind) => target.policy.kinds.len() > 1,
            _ => true,
        }
    }
}

impl PolicyEdit {
    pub fn deletes_policy(self) -> bool {
        matches!(self, Self::Delete | Self::NarrowThenDelete)
    }
}

impl Fault {
    pub fn cluster(self) -> ClusterRef {
        match self {
            Self::Kill(cluster)
            | Self::Cut(cluster)
            | Self::Silence(cluster)
            | Self::LateRequests(cluster)
            | Self::LostAnswers(cluster)
            | Self::Restart(cluster)
            | Self::Expiry(cluster)
            | Self::Restore(cluster)
            | Self::Throttle(cluster)
            | Self::ProxyNotFound(cluster)
            | Self::BadGateway(cluster)
            | Self::LatePolicyWatch(cluster) => cluster,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kill(_) => "operator killed",
            Self::Cut(_) => "link cut",
            Self::Silence(_) => "link silent",
            Self::LateRequests(_) => "requests late",
            Self::LostAnswers(_) => "answers lost",
            Self::Restart(_) => "API server killed",
            Self::Expiry(_) => "watch expired",
            Self::Restore(_) => "etcd restored",
            Self::Throttle(_) => "writes get 429",
            Self::ProxyNotFound(_) => "proxy answers 404",
            Self::BadGateway(_) => "proxy answers 502",
            Self::LatePolicyWatch(_) => "policy watch late",
        }
    }

    fn is_possible(self, world: &World, target: &Collection) -> bool {
        match self {
            Self::Throttle(_) | Self::ProxyNotFound(_) | Self::BadGateway(_) | Self::LatePolicyWatch(_) => {
                world.has(Feature::Proxy)
            }
            Self::Expiry(_) => is_custom(target.kind),
            Self::Kill(_)
            | Self::Cut(_)
            | Self::Silence(_)
            | Self::LateRequests(_)
            | Self::LostAnswers(_)
            | Self::Restart(_)
            | Self::Restore(_) => true,
        }
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "round {}: {:?} on {}, for {:?}", self.number, self.change, self.target, self.duration)?;
        for fault in &self.faults {
            write!(f, ", {} ({})", fault.name(), fault.cluster())?;
        }
        Ok(())
    }
}
