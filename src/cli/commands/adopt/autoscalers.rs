//! Warns of an adoption that would set the syncer against an autoscaler.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    api::KindRef,
    cli::{home, lookup::PolicyPair, output},
    cluster::Resource,
    object::{Side, pointer},
};

/// By workspace id and namespace.
pub struct Autoscalers(BTreeMap<(String, String), Vec<HorizontalPodAutoscaler>>);

impl Autoscalers {
    /// Reads the autoscalers beside those of `targets` whose replicas the syncer would keep.
    pub async fn of(targets: &[PolicyPair]) -> Self {
        let resource = Resource {
            kind: KindRef::new("autoscaling/v2", "HorizontalPodAutoscaler"),
            plural: "horizontalpodautoscalers".into(),
            namespaced: true,
            status_subresource: true,
        };
        let mut by_namespace = BTreeMap::new();
        for target in targets.iter().filter(|target| syncs_replicas(target)) {
            let place = place_of(target);
            if by_namespace.contains_key(&place) {
                continue;
            }
            let autoscalers = match home::list_as(&target.workspace, &resource.within(&place.1)).await {
                Ok(autoscalers) => autoscalers,
                Err(error) => {
                    output::note(format_args!("autoscalers were not checked: {}", error.on(Side::Workspace)));
                    Vec::new()
                }
            };
            by_namespace.insert(place, autoscalers);
        }
        Self(by_namespace)
    }

    pub fn warning(&self, target: &PolicyPair) -> Option<String> {
        if !syncs_replicas(target) {
            return None;
        }
        let autoscaler =
            self.0.get(&place_of(target))?.iter().find(|autoscaler| scales(autoscaler, target))?;
        Some(format!(
            "HorizontalPodAutoscaler {} scales {target}, and the syncer would set its replicas back; \
             add /spec/replicas to that kind's ignoreFields in SyncPolicy {}",
            autoscaler.name_any(),
            target.policy()
        ))
    }
}

fn place_of(target: &PolicyPair) -> (String, String) {
    (target.workspace_id().into(), target.pair.key.namespace().into())
}

fn syncs_replicas(target: &PolicyPair) -> bool {
    let spec = target.pair.object(Side::Workspace).and_then(|object| object.body.get("spec"));
    let replicas = json!({"spec": {"replicas": 0}});
    let is_ignored =
        target.snapshot.rules().ignored.iter().any(|field| pointer::reaches(&replicas, &field.0));
    target.snapshot.resource().namespaced
        && spec.is_some_and(|spec| spec["replicas"].is_number())
        && !is_ignored
}

fn scales(autoscaler: &HorizontalPodAutoscaler, target: &PolicyPair) -> bool {
    let Some(spec) = &autoscaler.spec else { return false };
    let scaled = &spec.scale_target_ref;
    let kind =
        KindRef::new(scaled.api_version.as_deref().unwrap_or(&target.kind().api_version), &scaled.kind);
    scaled.name == target.pair.key.name() && kind.group_kind() == target.kind().group_kind()
}
