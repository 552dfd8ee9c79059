//! Waits until the operator runs the policy that `join` has applied.

use std::time::{Duration, Instant};

use kube::ResourceExt;

use crate::{
    api::{ReadyReason, SyncPolicy},
    cli::{
        Failure,
        home::{self, HOME, Home},
        output,
    },
    cluster::Resource,
    object::Key,
    plan::PolicyIdentity,
    policy::ManagedScope,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Returns once the policy has `expected`'s kinds and namespaces, is Ready, and has released all others.
pub async fn until_ready(home: &Home, expected: &SyncPolicy, timeout: Duration) -> Result<(), Failure> {
    let (name, start) = (expected.name_any(), Instant::now());
    let spinner = output::spinner("Waiting for the operator");
    let selection = Resource::policies().only(&Key::new("", &name));
    loop {
        let live = home::list_as::<SyncPolicy>(home.cluster(), &selection).await;
        let live = live.map_err(|error| error.not_ready(HOME))?.pop();
        let Some(why) = obstacle(home, expected, live.as_ref()) else { return Ok(()) };
        if start.elapsed() >= timeout {
            return Err(format!(
                "SyncPolicy {name} is not Ready after {timeout:?}: {why}\nMend that, and run join again."
            )
            .into());
        }
        spinner.tick();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn obstacle(home: &Home, expected: &SyncPolicy, live: Option<&SyncPolicy>) -> Option<String> {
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
    let identity = PolicyIdentity::new(expected, Default::default(), &home.namespace).ok();
    let is_released =
        ManagedScope::of_spec(expected, identity.as_ref()).covers(&ManagedScope::recorded(live));
    if is_released { None } else { Some("it has yet to release what has left its spec".into()) }
}
