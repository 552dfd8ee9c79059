//! What must hold of every pair once the operator has caught up.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;

use super::history::{annotation, content, has_finalizer, is_mirror, label};
use super::stage::KINDS;
use super::{Side, Stage};
use crate::harness::prelude::*;

/// Checks every pair, and that the policy is Ready and counts them rightly.
pub async fn check(stage: &Stage) -> Result<()> {
    let mut summary = BTreeMap::from(["full", "observed", "orphaned", "problems"].map(|state| (state, 0)));
    for kind in KINDS {
        let (control_plane, workspace) = tokio::try_join!(
            by_name(stage, Side::ControlPlane, kind),
            by_name(stage, Side::Workspace, kind)
        )?;
        for name in control_plane.keys().chain(workspace.keys()).collect::<BTreeSet<_>>() {
            let (above, below) = (control_plane.get(name), workspace.get(name));
            let state = check_pair(kind, above, below).with_context(|| {
                format!("{} {name}\ncontrol plane: {}\nworkspace: {}", kind.kind, json!(above), json!(below))
            })?;
            *summary.entry(state).or_default() += 1;
        }
    }
    let policy = stage.scenario.policies().get(&stage.scenario.name).await?;
    ensure!(super::history::readiness(&policy) == Some("Synced"), "not Ready: {}", policy["status"]);
    crate::harness::check(&policy["status"]["summary"], &json!(summary)).context("the policy's summary")
}

async fn by_name(stage: &Stage, side: Side, kind: Kind) -> Result<BTreeMap<String, Value>> {
    let named = |mut object: Value| {
        object["metadata"]["managedFields"].take();
        (object["metadata"]["name"].as_str().unwrap_or_default().into(), object)
    };
    Ok(stage.objects(side, kind).list().await?.into_iter().map(named).collect())
}

/// Returns the column of the policy's summary that the pair belongs in.
pub fn check_pair(
    kind: Kind,
    control_plane: Option<&Value>,
    workspace: Option<&Value>,
) -> Result<&'static str> {
    for object in control_plane.iter().chain(&workspace) {
        ensure!(object["metadata"]["deletionTimestamp"].is_null(), "a finalizer is stuck");
    }
    let is = |object, policy| label(object, MANAGEMENT_POLICY) == Some(policy);
    let (object, state) = match (control_plane, workspace) {
        (None, Some(copy)) if is(copy, "full") => return Ok("orphaned"),
        (None, _) => bail!("there is no mirror"),
        (Some(mirror), None) if is(mirror, "observed") => (mirror, "orphaned"),
        (Some(_), None) => bail!("there is no copy"),
        (Some(source), Some(copy)) if is(copy, "full") => {
            same(source, copy)?;
            ensure!(annotation(source, MIRRORED_UID).is_none(), "it is still a mirror");
            ensure!(
                label(copy, MANAGED_BY).or(label(source, MANAGED_BY)) == label(copy, MANAGED_BY),
                "no manager"
            );
            (source, "full")
        }
        // A Secret's values cannot be saved, so it is not overwritten.
        (Some(intent), Some(_)) if kind.kind == SECRET.kind && !is_mirror(intent) => {
            mentions(annotation(intent, PROBLEM).unwrap_or_default(), &["Shadowed"])?;
            ensure!(!has_finalizer(intent), "a shadowed object has the finalizer");
            return Ok("problems");
        }
        (Some(mirror), Some(source)) => {
            same(mirror, source)?;
            ensure!(
                annotation(mirror, MIRRORED_UID) == source["metadata"]["uid"].as_str(),
                "it mirrors another"
            );
            ensure!(label(mirror, MANAGED_BY) == label(source, MANAGED_BY), "the managers differ");
            (mirror, "observed")
        }
    };
    ensure!(label(object, STATE) == Some(state), "the state is not {state}");
    ensure!(has_finalizer(object) == (state == "full"), "the finalizer is wrong for {state}");
    ensure!(annotation(object, PROBLEM).is_none(), "it has a problem");
    Ok(state)
}

fn same(a: &Value, b: &Value) -> Result<()> {
    ensure!(content(a) == content(b), "the content differs");
    ensure!(a["status"]["phase"] == b["status"]["phase"], "the status differs");
    Ok(())
}
