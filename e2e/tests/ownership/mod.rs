//! Who manages an object and who may edit it: admission policies, the webhook and the editability API.

#[path = "../../../src/ownership/cases.rs"]
mod cases;
mod editability;
mod enforced;
mod openapi;
mod server;
mod table;

use std::fs;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};

use crate::harness::kinds::DEPLOYMENT;
use crate::harness::{Cluster, Port, Tool, Webhook, merged, scratch_dir};

impl Webhook {
    /// Installs the chart's webhook with these `ownership` values, and stands in for its pod.
    async fn install(cluster: &Cluster, ownership: Value) -> Result<Self> {
        let port = Port::reserve()?;
        let url = format!("https://{}/validate", port.address);
        let webhook = json!({"enabled": true, "url": url, "tlsSecretName": "tls", "caBundle": cluster.ca()});
        install_release(cluster, json!({"webhook": webhook, "ownership": ownership})).await?;
        let deployment = cluster.objects(DEPLOYMENT, "default").get("syncer-webhook").await?;
        let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array();
        let args = args.context("the container has no arguments")?.iter().skip(1).filter_map(Value::as_str);
        let args: Vec<_> =
            args.filter(|arg| !arg.starts_with("--listen") && !arg.starts_with("--tls-")).collect();
        Self::start_on(port, cluster, &args).await
    }

    async fn editability(&self, question: &Value) -> Result<Value> {
        self.client.request(Method::POST, "/v1/editability", question).await
    }
}

/// Installs or upgrades the chart without its operator.
async fn install_release(cluster: &Cluster, values: Value) -> Result<()> {
    let values = merged(values, json!({"operator": {"enabled": false}})).to_string();
    let args = ["upgrade", "--install", "syncer", "config/chart", "--values=-"];
    cluster.run(Tool::Helm, &args, &values).await?.success().map(drop)
}

/// Does what the manual says: edits `settings.yaml`, and applies the folder.
async fn apply_policies(cluster: &Cluster, settings: &Value) -> Result<()> {
    let dir = scratch_dir("admission")?;
    for file in ["kustomization.yaml", "policies.yaml"] {
        fs::copy(format!("config/admission/{file}"), dir.join(file))?;
    }
    let mut file: Value = serde_saphyr::from_str(&fs::read_to_string("config/admission/settings.yaml")?)?;
    for (name, value) in settings.as_object().unwrap() {
        file["data"][name] = value.to_string().into();
    }
    fs::write(dir.join("settings.yaml"), file.to_string())?;
    cluster.kubectl(&["apply", "-k", &dir.to_string_lossy()]).await.map(drop)
}
