//! What the operator's design relies on, and the documentation of Kubernetes and kube-rs does not promise.

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::config::{Config, Kubeconfig};
use kube::runtime::events::{Event, EventType, Recorder};
use serde_json::json;

use crate::harness::kinds::{CONFIG_MAP, WIDGET};
use crate::harness::{ApiError, Pair};

#[tokio::test]
async fn apply_can_be_made_create_only_and_update_only() -> Result<()> {
    let cluster = Pair::shared().await?.workspace;
    cluster.create_namespace("conditional-apply").await?;
    for kind in [WIDGET, CONFIG_MAP] {
        let objects = cluster.objects(kind, "conditional-apply");
        let create_only = json!({"metadata": {"resourceVersion": "1"}});
        let created = objects.apply("a", create_only.clone()).await?;
        assert_eq!(objects.apply("a", create_only).await.unwrap_err().downcast::<ApiError>()?.code, 409);

        let update_only = json!({"metadata": {"uid": created["metadata"]["uid"]}});
        objects.apply("a", update_only.clone()).await?;
        objects.delete("a").await?;
        assert_eq!(objects.apply("a", update_only).await.unwrap_err().downcast::<ApiError>()?.code, 409);
        objects.assert_absent("a").await?;
    }
    Ok(())
}

/// This is why the operator has its own. If it fails, kube-runtime's may have become usable.
#[tokio::test]
async fn kube_runtimes_recorder_loses_events() -> Result<()> {
    let cluster = Pair::shared().await?.workspace;
    cluster.create_namespace("recorder").await?;
    let kubeconfig = Kubeconfig::from_yaml(&cluster.kubeconfig())?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    config.proxy_url = None;
    let recorder = Recorder::new(config.try_into()?, "test".into());
    let publish = async |name: &str, note: &str| {
        let about = ObjectReference {
            kind: Some(CONFIG_MAP.kind.into()),
            namespace: Some("recorder".into()),
            name: Some(name.into()),
            ..ObjectReference::default()
        };
        let (reason, action) = ("Orphaned".into(), "Report".into());
        let event =
            Event { type_: EventType::Warning, reason, action, note: Some(note.into()), secondary: None };
        recorder.publish(&event, &about).await
    };

    publish("a", "the first orphan").await?;
    publish("a", "the second orphan").await?;
    assert_eq!(cluster.objects(CONFIG_MAP, "recorder").events("a", "Orphaned").await?.len(), 1);
    for name in ["system:reader", &"a".repeat(253)] {
        let error = publish(name, "an orphan").await.unwrap_err();
        assert!(error.to_string().contains("metadata.name"), "{error}");
    }
    Ok(())
}
