//! The admission policies that `join` installs.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    cli::{
        Failure,
        joined::{HomeTag, Place},
        work::Poll,
    },
    cluster::{ErrorKind, Resource, WriteMode},
    object::{Key, Write},
};

/// An API server takes a second or so to load a new admission policy.
const LOAD_DEADLINE: Duration = Duration::from_secs(30);

const NOT_GRANTED: &str = "this agent was not granted that namespace; run syncer join again";

/// The chart's protection policy and its binding, under a name of this home's own. So neither an uninstalled
/// chart nor another hub's `leave` takes it away.
pub fn protection(tag: &HomeTag) -> Result<Vec<Value>, Failure> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(include_str!("../../../../config/protect/policy.yaml"))?;
    for object in &mut objects {
        for field in ["/metadata/name", "/spec/policyName"] {
            if let Some(name) = object.pointer_mut(field) {
                *name = tag.protection_name().into();
            }
        }
    }
    Ok(objects)
}

/// An admission policy that lets an agent create the binding that it keeps only in its own namespaces.
pub struct BindingLimit {
    /// The policy and its binding.
    pub objects: [Value; 2],
    /// A RoleBinding that the policy refuses to everybody, which shows that it is in force.
    probe: RoleBinding,
}

impl BindingLimit {
    pub fn new(name: &str, account: &Key, binding: &RoleBinding, namespaces: &[String]) -> Self {
        let mut probe = binding.clone();
        probe.metadata.name = Some(format!("{name}:probe"));
        // JSON's strings and lists are CEL's too.
        let user = json!(format!("system:serviceaccount:{}:{}", account.namespace(), account.name()));
        let (binding_name, probe_name) = (json!(binding.name_any()), json!(probe.name_any()));
        let is_judged = format!(
            "request.userInfo.username == {user} && object.metadata.name == {binding_name} \
             || object.metadata.name == {probe_name}"
        );
        let object = |resource: Resource, spec: Value| json!({"apiVersion": resource.kind.api_version, "kind": resource.kind.kind, "metadata": {"name": name}, "spec": spec});
        let policy = json!({
            "failurePolicy": "Fail",
            "matchConstraints": {"resourceRules": [{
                "apiGroups": ["rbac.authorization.k8s.io"],
                "apiVersions": ["*"],
                "resources": ["rolebindings"],
                "operations": ["CREATE"],
            }]},
            "matchConditions": [{"name": "is-the-agents-binding", "expression": is_judged}],
            "validations": [{
                "expression": format!("object.metadata.name == {binding_name} && request.namespace in {}", json!(namespaces)),
                "reason": "Forbidden",
                "message": NOT_GRANTED,
            }],
        });
        let policy_binding = json!({"policyName": name, "validationActions": ["Deny"]});
        let objects = [
            object(Resource::admission_policies(), policy),
            object(Resource::admission_bindings(), policy_binding),
        ];
        Self { objects, probe }
    }

    /// Without the limit the agent could take rights in any namespace, so it gets none until this has returned.
    pub async fn wait_until_enforced(&self, place: &Place) -> Result<(), Failure> {
        let (key, create) = (Key::new("default", &self.probe.name_any()), Write::Create(json!(self.probe)));
        let mut poll = Poll::within(LOAD_DEADLINE);
        while poll.again().await {
            match place.cluster.write(&Resource::role_bindings(), &key, &create, WriteMode::DryRun).await {
                // Only the message tells our refusal from a webhook's, which is asked after the policies.
                Err(error) if error.to_string().contains(NOT_GRANTED) => return Ok(()),
                Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Refused) => {
                    return Err(error.not_ready(place.name()).into());
                }
                _ => {}
            }
        }
        Err(format!(
            "the {} does not enforce admission policies, which keep an agent to its own namespaces, so no rights were \
             granted; enable the ValidatingAdmissionPolicy plugin, or pass --cluster-wide",
            place.name()
        )
        .into())
    }
}
