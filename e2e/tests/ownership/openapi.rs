//! The published OpenAPI description, held against the running server.

use std::{fs, process::Command};

use http::Method;

use super::{Webhook, cases};
use crate::harness::{Output, prelude::*, run, scratch_dir};

/// Validates each value against one of the description's schemas. Helm is the validator: it checks a chart's
/// values with a full implementation of JSON Schema, which OpenAPI 3.1 uses unchanged.
async fn validate(description: &Value, schema: &Value, values: &[Value]) -> Result<Output> {
    ensure!(schema.is_object() && !values.is_empty(), "there is nothing to validate");
    let chart = scratch_dir("openapi")?;
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "components": description["components"],
        "required": ["values"],
        "properties": {"values": {"items": schema}},
    });
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: schema, version: 1.0.0}")?;
    fs::write(chart.join("values.schema.json"), schema.to_string())?;
    let mut helm = Command::new(Tool::Helm.path()?);
    helm.args(["template", "--values=-"]).arg(chart);
    run(helm, &json!({"values": values}).to_string()).await
}

#[tokio::test]
async fn questions_answers_and_errors_are_as_it_describes_them() -> Result<()> {
    let description: Value = serde_saphyr::from_str(&fs::read_to_string("docs/editability.openapi.yaml")?)?;
    let operation = &description["paths"]["/v1/editability"]["post"];
    let schema_of = |part: &Value| part["content"]["application/json"]["schema"].clone();
    let args = ["--argocd-url", cases::ARGOCD_URL, "--flux-url-template", cases::FLUX_URL_TEMPLATE];
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &args).await?;

    let mut objects: Vec<_> = cases::all().into_iter().map(|case| case.object).collect();
    objects.dedup();
    let questions = [objects[0].clone(), json!(objects), json!({"kind": "List", "items": objects})];
    validate(&description, &schema_of(&operation["requestBody"]), &questions).await?.success()?;
    let mut answers = Vec::new();
    for question in &questions {
        answers.push(webhook.editability(question).await?);
    }
    let answer_schema = schema_of(&operation["responses"]["200"]);
    validate(&description, &answer_schema, &answers).await?.success()?;
    let undescribed = merged(answers[0].clone(), json!({"canRename": true}));
    mentions(validate(&description, &answer_schema, &[undescribed]).await?.failure()?, &["canRename"])?;
    // The description has no value that the server never gives.
    let types = description["components"]["schemas"]["Manager"]["properties"]["type"]["enum"].as_array();
    for manager in types.context("no types of manager")? {
        mentions(&answers[1], &[&format!(r#""type":{manager}"#)])?;
    }

    for (body, code) in [("{}".to_owned(), "400"), (" ".repeat(21 << 20), "413")] {
        let request =
            http::Request::builder().method(Method::POST).uri("/v1/editability").body(body.into())?;
        let (head, body) = webhook.client.send(request).await?.into_parts();
        assert_eq!(head.status.as_str(), code);
        let error = serde_json::from_slice(&http_body_util::BodyExt::collect(body).await?.to_bytes())?;
        validate(&description, &schema_of(&operation["responses"][code]), &[error]).await?.success()?;
    }
    Ok(())
}
