//! Steps and outcomes that many tests share.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::kinds::{EVENT, GADGET};
use super::marks::{PROBLEM, annotations, state};
use super::{Kind, Objects, Scenario, check, eventually, merged};

impl Scenario {
    /// Creates an object in the control plane, and returns its workspace copy.
    pub async fn push(&self, kind: Kind, name: &str, fields: Value) -> Result<Value> {
        let (control_plane, workspace) = self.sides(kind);
        control_plane.create(name, fields).await?;
        control_plane.wait_for(name, state("full")).await?;
        workspace.wait_for(name, json!({})).await
    }

    /// Creates `count` objects in the control plane, waits for their copies, and returns their names.
    pub async fn push_many(&self, kind: Kind, count: usize) -> Result<Vec<String>> {
        let (control_plane, workspace) = self.sides(kind);
        let names: Vec<_> = (0..count).map(|number| format!("n{number:03}")).collect();
        for name in &names {
            control_plane.create(name, json!({})).await?;
        }
        for name in &names {
            workspace.wait_for(name, json!({})).await?;
        }
        Ok(names)
    }

    /// Creates an object in the workspace, and returns it once it has a mirror.
    pub async fn mirror(&self, kind: Kind, name: &str, fields: Value) -> Result<Value> {
        let (control_plane, workspace) = self.sides(kind);
        let created = workspace.create(name, fields).await?;
        control_plane.wait_for(name, state("observed")).await?;
        Ok(created)
    }

    /// Waits until a timer of this length, started now, has fired in the operator, and with it all that
    /// were started earlier. The timer is the deletion guard of a second policy, which syncs one Gadget.
    pub async fn outlast(&self, timer: &str) -> Result<()> {
        let name = format!("timer-{:08x}", fastrand::u32(..));
        self.create_namespace(&name).await?;
        let spec = json!({
            "kinds": [GADGET.entry()],
            "namespaces": {"include": [name]},
            "deletionGuard": {"max": 1, "window": timer},
        });
        let connection = self.connection(&name, &self.remote().as_admin(&name)?).await?;
        self.policies().apply(&name, self.policy(merged(connection, spec))).await?;
        let (control_plane, workspace) = self.sides_in(GADGET, &name);
        control_plane.create("timer", json!({})).await?;
        workspace.wait_for("timer", json!({})).await?;
        control_plane.delete("timer").await?;
        control_plane.wait_gone("timer").await?;
        self.policies().delete(&name).await?;
        self.policies().wait_gone(&name).await
    }

    /// Waits until so many deletions are held, and returns their token.
    pub async fn wait_held(&self, count: usize) -> Result<String> {
        let status = self.wait_status(json!({"heldDeletions": {"count": count}})).await?;
        Ok(status["heldDeletions"]["token"].as_str().context("there is no token")?.into())
    }

    /// Waits until `Ready` is false for a reason, and returns the message.
    pub async fn wait_not_ready(&self, reason: &str) -> Result<String> {
        let condition = self.wait_condition("Ready", json!({"status": "False", "reason": reason})).await?;
        Ok(condition["message"].as_str().unwrap_or_default().into())
    }
}

impl Objects {
    /// Waits until an object is annotated with a problem, and returns the message.
    pub async fn wait_problem(&self, name: &str, reason: &str) -> Result<String> {
        let message = |object: &Value| {
            let problem = object["metadata"]["annotations"][PROBLEM].as_str().unwrap_or_default();
            let message = problem.strip_prefix(&format!("{reason}: ")).map(String::from);
            message.with_context(|| format!("the problem is {problem:?}, not {reason}"))
        };
        message(&self.wait_until(name, |object| message(object).map(drop)).await?)
    }

    pub async fn wait_no_problem(&self, name: &str) -> Result<Value> {
        self.wait_for(name, annotations(json!({PROBLEM: null}))).await
    }

    /// Fails unless the object is still exactly as it was.
    pub async fn assert_untouched(&self, before: &Value) -> Result<()> {
        let metadata = &before["metadata"];
        let same =
            json!({"metadata": {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}});
        self.assert(metadata["name"].as_str().context("the object has no name")?, same).await.map(drop)
    }

    /// The events about an object that have the given reason.
    pub async fn events(&self, name: &str, reason: &str) -> Result<Vec<Value>> {
        let namespace = if self.kind.namespaced { &self.namespace } else { "default" };
        let about = json!({"reason": reason, "involvedObject": {"kind": self.kind.kind, "name": name}});
        let events = self.cluster.objects(EVENT, namespace).list().await?;
        Ok(events.into_iter().filter(|event| check(event, &about).is_ok()).collect())
    }

    /// Waits for an event about an object, and returns the first.
    pub async fn wait_event(&self, name: &str, reason: &str) -> Result<Value> {
        eventually(&format!("{} {name} has the event {reason}", self.kind.kind), async || {
            self.events(name, reason).await?.into_iter().next().context("it has none")
        })
        .await
    }
}

/// Fails unless `text` has every one of `words`.
pub fn mentions(text: impl ToString, words: &[&str]) -> Result<()> {
    let text = text.to_string();
    words.iter().try_for_each(|word| {
        ensure!(text.contains(word), "{word:?} is not mentioned in: {text}");
        Ok(())
    })
}
