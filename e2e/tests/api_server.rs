//! What the operator's conditional writes rely on, and Kubernetes' documentation does not promise.

use anyhow::Result;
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
