//! Waits until the operator runs the policy that `join` has applied.

use std::time::Duration;

use kube::ResourceExt;

use crate::{
    api::{ReadyReason, SyncPolicy, SyncPolicySet},
    cli::{
        Failure,
        home::{self, HOME, Home},
        progress::Stage,
        sets,
        work::Poll,
    },
    cluster::Resource,
    object::Key,
    operator::{ManagedScope, members},
    plan::PolicyIdentity,
};

/// What `join` has applied.
pub struct Expected<'a> {
    pub policy: &'a SyncPolicy,
    /// The set that makes the policy, if one does.
    pub set: Option<&'a SyncPolicySet>,
    /// Hosts and ports that the operator must have reached. Until then, its status is about the old ones.
    pub servers: Vec<String>,
}

/// Returns once the policy is as `expected`, is Ready, and has released the kinds and namespaces that left it.
pub async fn until_ready(home: &Home, expected: &Expected<'_>, timeout: Duration) -> Result<(), Failure> {
    let (name, mut poll) = (expected.policy.name_any(), Poll::within(timeout));
    let _stage = Stage::begin("Waiting for the operator", 0);
    let selection = Resource::policies().only(&Key::new("", &name));
    loop {
        // The set is read first, because it writes its policies before its status.
        let is_set_current = is_set_current(home, expected).await?;
        let live = home::list_as::<SyncPolicy>(home.cluster(), &selection).await;
        let live = live.map_err(|error| error.not_ready(HOME))?.pop();
        let Some(why) = obstacle(home, expected, if is_set_current { live.as_ref() } else { None }) else {
            return Ok(());
        };
        if !poll.again().await {
            return Err(format!(
                "SyncPolicy {name} is not Ready after {timeout:?}: {why}\nMend that, and run join again."
            )
            .into());
        }
    }
}

async fn is_set_current(home: &Home, expected: &Expected<'_>) -> Result<bool, Failure> {
    let Some(set) = expected.set else { return Ok(true) };
    let live = sets::installed(home).await?.into_iter().find(|live| live.name_any() == set.name_any());
    Ok(live
        .is_some_and(|live| live.status.map(|status| status.observed_generation) == live.metadata.generation))
}

fn obstacle(home: &Home, expected: &Expected<'_>, live: Option<&SyncPolicy>) -> Option<String> {
    let Expected { policy: expected, servers, .. } = expected;
    let no_operator = || {
        Some(format!(
            "no operator has acted on it; check that one runs in namespace {} and selects it, and pass its identity \
             with --service-account or --user if that is not {0}:syncer",
            home.namespace
        ))
    };
    let Some(live) = live.filter(|live| live.spec.synced_kinds() == expected.spec.synced_kinds()) else {
        return no_operator();
    };
    let status =
        live.status.as_ref().filter(|status| Some(status.observed_generation) == live.metadata.generation);
    let Some(ready) = status.and_then(|status| status.ready()) else { return no_operator() };
    if ready.reason == ReadyReason::ClusterUnreachable.as_str() {
        return Some(format!(
            "{}; if the operator needs another address than you do, pass it with --server",
            ready.message
        ));
    }
    if ready.status != "True" {
        return Some(ready.message.clone());
    }
    let reached = status.and_then(|status| status.servers.as_ref());
    for server in servers {
        if reached.is_some_and(|reached| reached.control_plane != *server && reached.workspace != *server) {
            return Some(format!("the operator has not reached {server}; check --server"));
        }
    }
    if has_released(home, live) { None } else { Some("it has yet to release what has left its spec".into()) }
}

fn has_released(home: &Home, live: &SyncPolicy) -> bool {
    let identity = PolicyIdentity::new(live, Default::default(), &home.namespace).ok();
    ManagedScope::of_spec(live, identity.as_ref()).covers(&ManagedScope::recorded(live))
}

/// Whether every policy of the set has its kinds, and has released any others.
pub async fn have_all_released(home: &Home, set: &SyncPolicySet) -> Result<bool, Failure> {
    let live = home.policies().await?;
    let mut policies = live.iter().filter(|policy| members::is_member(set, policy));
    Ok(policies.all(|policy| policy.spec.kinds == set.spec.template.kinds && has_released(home, policy)))
}
