//! `syncer release`: what the operator does when a policy is deleted, without the operator.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use kube::ResourceExt;

use super::{
    Failure, confirm,
    home::{self, HOME, Home},
    output::{self, GOOD, PLAIN, Text, cell},
};
use crate::{
    api::{Key, Side, SyncPolicy, marks},
    cluster::{self, Effect, Outcome, Resource},
    plan::Holder,
    policy::{Footprint, finalizer_patch},
    sync::Release,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer release databases --dry-run
  kubectl delete syncpolicy databases --wait=false && syncer release databases --yes")]
pub struct Args {
    /// The SyncPolicy
    policy: String,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.open().await?;
        let policies = home.policies().await?;
        let policy =
            *home::select(&policies, Some(&self.policy))?.first().ok_or("there is no such SyncPolicy")?;
        let (name, release) = (policy.name_any(), release_of(&home, policy).await?);
        let pending = match &release {
            Some(release) => release.pending().await.map_err(|error| error.fault(Side::ControlPlane))?,
            None => Vec::new(),
        };
        let mut text = Text::default();
        if pending.is_empty() && finalizer_patch(policy, false).is_none() {
            text.line(PLAIN, format_args!("SyncPolicy {name} holds nothing")).print()?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut kinds = BTreeMap::<_, [usize; 3]>::new();
        for (resource, object, _) in &pending {
            let held = object.has_finalizer(marks::OBJECT_FINALIZER);
            let [objects, finalizers, deleting] = kinds.entry(&resource.kind).or_default();
            *objects += 1;
            *finalizers += usize::from(held);
            *deleting += usize::from(held && object.is_deleting());
        }
        let rows = kinds.iter().map(|(kind, counts)| [vec![cell(kind)], counts.map(cell).into()].concat());
        text.table(&["KIND", "OBJECTS", "WITH FINALIZER", "BEING DELETED"], rows).print()?;
        if kinds.values().any(|[.., deleting]| *deleting > 0) {
            output::warn("objects that are being deleted will go, and their workspace copies will stay");
        }
        if policy.metadata.deletion_timestamp.is_none() {
            output::warn(format_args!(
                "SyncPolicy {name} is not deleted, so an operator that runs it will mark its objects again"
            ));
        }
        let question = format!("Release {} and SyncPolicy {name}?", output::count(pending.len(), "object"));
        if self.confirm.ask(&question)? {
            let released = match &release {
                Some(release) => release.run().await.map_err(explain)?,
                None => 0,
            };
            let_go(&home, policy).await?;
            Text::default()
                .line(
                    GOOD,
                    format_args!("{} and SyncPolicy {name} released", output::count(released, "object")),
                )
                .print()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn explain(error: cluster::Error) -> String {
    if !error.is_ownership_denial() {
        return error.fault(Side::ControlPlane).message;
    }
    format!(
        "{}; only the syncer's users may release a mirror, so pass a --control-plane-context that is one of them, \
         or remove the ownership rules first",
        error.on(Side::ControlPlane)
    )
}

/// `None` if the policy never got as far as marking anything; then no cluster need be reachable.
async fn release_of(home: &Home, policy: &SyncPolicy) -> Result<Option<Release>, Failure> {
    let recorded = Footprint::recorded(policy);
    if recorded.kinds.is_empty() {
        return Ok(None);
    }
    let holder = Arc::new(Holder::of_everything(policy, &home.namespace)?);
    Ok(Some(recorded.release(&Footprint::default(), home.side(policy, Side::ControlPlane).await?, holder)))
}

async fn let_go(home: &Home, released: &SyncPolicy) -> Result<(), Failure> {
    let policies = home.policies().await?;
    let Some(policy) = policies.iter().find(|policy| policy.uid() == released.uid()) else { return Ok(()) };
    let Some(patch) = finalizer_patch(policy, false) else { return Ok(()) };
    let changed = "the policy has changed meanwhile; stop its operator, and run the command again";
    if !Footprint::recorded(released).covers(&Footprint::recorded(policy)) {
        return Err(changed.into());
    }
    let key = Key::new("", &policy.name_any());
    match home.cluster().write(&Resource::policies(), &key, &patch, Effect::Real).await {
        Err(error) if error.code() == Some(404) => Ok(()),
        Err(error) if error.outcome() == Outcome::Conflict => Err(changed.into()),
        answer => Ok(answer.map(drop).map_err(|error| error.fault(HOME))?),
    }
}
