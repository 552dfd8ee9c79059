//! Whether a copy is healthy, by the kstatus rules that Flux uses.

use serde_json::Value;

use crate::{api::KindRef, object::Object};

#[derive(Debug, PartialEq)]
pub enum KStatus {
    Current,
    InProgress(String),
    Failed(String),
}

/// An object's spec and status. A missing one reads as null.
struct Parts<'a> {
    spec: &'a Value,
    status: &'a Value,
}

pub fn of(kind: &KindRef, object: &Object) -> KStatus {
    let parts = Parts::of(object);
    let is_behind = |observed: &Value| observed.as_i64().is_some_and(|seen| seen < object.meta.generation);
    let ready = parts.condition("Ready");
    if object.is_deleting() {
        return KStatus::InProgress("its copy is being deleted".into());
    }
    if is_behind(&parts.status["observedGeneration"]) || is_behind(&ready["observedGeneration"]) {
        return KStatus::InProgress("its controller has not seen the change".into());
    }
    if parts.holds("Stalled") {
        return KStatus::Failed(describe(parts.condition("Stalled")));
    }
    if parts.holds("Reconciling") {
        return KStatus::InProgress(describe(parts.condition("Reconciling")));
    }
    let replicas = parts.spec["replicas"].as_i64().unwrap_or(1);
    match kind.group_kind() {
        ("apps", "Deployment") => parts.deployment(replicas),
        ("apps", "StatefulSet") => parts.stateful_set(replicas),
        ("apps", "DaemonSet") => parts.daemon_set(),
        ("apps", "ReplicaSet") => {
            parts.all_reach(replicas, &["replicas", "readyReplicas", "availableReplicas"])
        }
        ("batch", "Job") => parts.job(),
        ("", "Pod") => parts.pod(),
        ("", "PersistentVolumeClaim") => {
            current_if(parts.status["phase"] == "Bound", "its claim is not bound")
        }
        _ if !ready.is_null() && ready["status"] != "True" => KStatus::InProgress(describe(ready)),
        _ => KStatus::Current,
    }
}

pub fn is_finished_job(kind: &KindRef, object: &Object) -> bool {
    let parts = Parts::of(object);
    kind.group_kind() == ("batch", "Job") && (parts.holds("Complete") || parts.holds("Failed"))
}

impl<'a> Parts<'a> {
    fn of(object: &'a Object) -> Self {
        let spec = object.body.get("spec").unwrap_or(&Value::Null);
        Self { spec, status: object.status.as_ref().unwrap_or(&Value::Null) }
    }

    fn condition(&self, type_: &str) -> &'a Value {
        let mut conditions = self.status["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
    }

    fn holds(&self, type_: &str) -> bool {
        self.condition(type_)["status"] == "True"
    }

    /// Current once each of these counts in the status is `wanted`.
    fn all_reach(&self, wanted: i64, counts: &[&str]) -> KStatus {
        for name in counts {
            let count = self.status[*name].as_i64().unwrap_or(0);
            if count != wanted {
                return KStatus::InProgress(format!("{name} is {count} of {wanted}"));
            }
        }
        KStatus::Current
    }

    fn deployment(&self, replicas: i64) -> KStatus {
        let progressing = self.condition("Progressing");
        if progressing["reason"] == "ProgressDeadlineExceeded" {
            return KStatus::Failed(describe(progressing));
        }
        let is_rolled_out = progressing.is_null() || progressing["reason"] == "NewReplicaSetAvailable";
        match self.all_reach(replicas, &["updatedReplicas", "replicas", "availableReplicas", "readyReplicas"])
        {
            KStatus::Current => {
                current_if(is_rolled_out && self.holds("Available"), "its rollout has not finished")
            }
            other => other,
        }
    }

    fn stateful_set(&self, replicas: i64) -> KStatus {
        let strategy = &self.spec["updateStrategy"];
        if strategy["type"] == "OnDelete" {
            return KStatus::Current;
        }
        let is_updated = match strategy["rollingUpdate"]["partition"].as_i64() {
            Some(partition) => self.status["updatedReplicas"].as_i64().unwrap_or(0) >= replicas - partition,
            None => self.status["currentRevision"] == self.status["updateRevision"],
        };
        match self.all_reach(replicas, &["replicas", "readyReplicas"]) {
            KStatus::Current => current_if(is_updated, "its rollout has not finished"),
            other => other,
        }
    }

    fn daemon_set(&self) -> KStatus {
        if self.status["observedGeneration"].is_null() {
            return KStatus::InProgress("its controller has not seen it".into());
        }
        let counts = ["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"];
        self.all_reach(self.status["desiredNumberScheduled"].as_i64().unwrap_or(0), &counts)
    }

    fn job(&self) -> KStatus {
        if self.holds("Failed") {
            return KStatus::Failed(describe(self.condition("Failed")));
        }
        current_if(self.holds("Complete") || self.spec["suspend"] == true, "it has not finished")
    }

    fn pod(&self) -> KStatus {
        let mut containers = self.status["containerStatuses"].as_array().into_iter().flatten();
        if self.status["phase"] == "Failed" {
            return KStatus::Failed("its Pod has failed".into());
        }
        if containers.any(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff") {
            return KStatus::Failed("a container keeps crashing".into());
        }
        current_if(self.status["phase"] == "Succeeded" || self.holds("Ready"), "its Pod is not ready")
    }
}

fn current_if(is_current: bool, why_not: &str) -> KStatus {
    if is_current { KStatus::Current } else { KStatus::InProgress(why_not.into()) }
}

/// Such as `Ready is False (BadImage): no such tag`.
fn describe(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    let reason = text("reason").map(|reason| format!(" ({reason:.100})")).unwrap_or_default();
    let message = text("message").map(|message| format!(": {message:.300}")).unwrap_or_default();
    format!(
        "{} is {:.20}{reason}{message}",
        text("type").unwrap_or_default(),
        text("status").unwrap_or("Unknown")
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_judged_by_the_rules_that_it_has() {
        let condition = |type_: &str, status: &str, reason: &str| json!({"type": type_, "status": status, "reason": reason});
        let with = |type_, status| json!({"conditions": [condition(type_, status, "")]});
        let deployment = |replicas: i64, progress: &str| {
            let conditions = [condition("Available", "True", ""), condition("Progressing", "True", progress)];
            json!({"replicas": replicas, "updatedReplicas": 2, "readyReplicas": 2, "availableReplicas": 2, "conditions": conditions})
        };
        let stateful = |revision: &str| json!({"replicas": 2, "readyReplicas": 2, "currentRevision": revision, "updateRevision": "b"});
        let daemons = |ready: i64| json!({"observedGeneration": 5, "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1, "numberAvailable": 1, "numberReady": ready});
        let cases = [
            ("v1 ConfigMap", Value::Null, "Current"),
            ("a.io/v1 Db", with("Ready", "True"), "Current"),
            ("a.io/v1 Db", with("Ready", "False"), "InProgress"),
            ("a.io/v1 Db", with("Ready", "Unknown"), "InProgress"),
            ("a.io/v1 Db", with("Reconciling", "True"), "InProgress"),
            ("a.io/v1 Db", with("Stalled", "True"), "Failed"),
            ("a.io/v1 Db", json!({"observedGeneration": 4}), "InProgress"),
            (
                "a.io/v1 Db",
                json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 4}]}),
                "InProgress",
            ),
            ("a.io/v1 Db", json!({"conditions": "none", "observedGeneration": 5}), "Current"),
            ("apps/v1 Deployment", Value::Null, "InProgress"),
            ("apps/v1 Deployment", deployment(2, "NewReplicaSetAvailable"), "Current"),
            ("apps/v1 Deployment", deployment(3, "NewReplicaSetAvailable"), "InProgress"),
            ("apps/v1 Deployment", deployment(2, "ReplicaSetUpdated"), "InProgress"),
            ("apps/v1 Deployment", deployment(3, "ProgressDeadlineExceeded"), "Failed"),
            ("apps/v1 StatefulSet", stateful("a"), "InProgress"),
            ("apps/v1 StatefulSet", stateful("b"), "Current"),
            ("apps/v1 DaemonSet", Value::Null, "InProgress"),
            ("apps/v1 DaemonSet", daemons(0), "InProgress"),
            ("apps/v1 DaemonSet", daemons(1), "Current"),
            ("batch/v1 Job", json!({"active": 1}), "InProgress"),
            ("batch/v1 Job", with("Complete", "True"), "Current"),
            ("batch/v1 Job", with("Failed", "True"), "Failed"),
            ("v1 Pod", json!({"phase": "Pending"}), "InProgress"),
            ("v1 Pod", with("Ready", "True"), "Current"),
            ("v1 PersistentVolumeClaim", json!({"phase": "Pending"}), "InProgress"),
            ("v1 PersistentVolumeClaim", json!({"phase": "Bound"}), "Current"),
        ];
        for (kind, status, expected) in cases {
            let (api_version, name) = kind.split_once(' ').unwrap();
            let json =
                json!({"metadata": {"generation": 5}, "spec": {"replicas": 2}, "status": status}).to_string();
            let found = of(&KindRef::new(api_version, name), &Object::parse(json.as_bytes()).unwrap());
            assert!(format!("{found:?}").starts_with(expected), "{kind} {status}: {found:?}");
        }
    }
}
