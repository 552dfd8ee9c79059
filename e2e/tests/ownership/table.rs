//! The table that the pure rules pass, put to a real API server: with the policies, with the CEL of
//! Kyverno's JSON form, and with the webhook.

use std::{collections::BTreeMap, fs};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};

use super::cases::{self, Case, Expect};
use super::{Webhook, apply_policies};
use crate::harness::kinds::WIDGET;
use crate::harness::{Cluster, Objects, Pair, Tool, eventually, merged};

/// How a case reaches the rules.
#[derive(Clone, Copy)]
enum Form {
    Request,
    /// As Kyverno's JSON mode gets it: described in the body of an object that is being created.
    Payload,
}

/// What admission would be told of the case.
fn payload(case: &Case) -> Value {
    let operation = if case.patch.is_some() { "UPDATE" } else { "DELETE" };
    let mut request =
        json!({"operation": operation, "userInfo": {"username": case.user, "groups": [case.group]}});
    if case.patch.is_some() {
        request["options"] = json!({"fieldManager": case.field_manager});
    }
    let object = case.patch.clone().map(|patch| merged(case.object.clone(), patch));
    json!({"request": request, "object": object, "oldObject": case.object})
}

/// A request that is a dry run passes admission like any other, and leaves the object for the next case.
async fn verdict(widgets: &Objects, case: &Case, form: Form) -> Result<(&'static str, String)> {
    let path = widgets.path(case.object["metadata"]["name"].as_str().unwrap());
    let (method, uri, body) = match (form, &case.patch) {
        (Form::Payload, _) => {
            let uri = format!("{}?dryRun=All&fieldManager=e2e", widgets.path("payload"));
            (Method::PATCH, uri, widgets.manifest("payload", payload(case)).to_string())
        }
        (Form::Request, Some(patch)) => {
            let subresource = if patch.get("status").is_some() { "/status" } else { "" };
            let uri = format!("{path}{subresource}?dryRun=All&fieldManager={}", case.field_manager);
            (Method::PATCH, uri, patch.to_string())
        }
        (Form::Request, None) => (Method::DELETE, format!("{path}?dryRun=All"), String::new()),
    };
    let content_type = match form {
        Form::Request => "application/merge-patch+json",
        Form::Payload => "application/apply-patch+yaml",
    };
    let request = Request::builder()
        .method(method)
        .uri(uri)
        .header(header::CONTENT_TYPE, content_type)
        .header("Impersonate-User", case.user)
        .header("Impersonate-Group", case.group)
        .header("Impersonate-Group", "system:masters");
    let (head, body) = widgets.cluster.send(request.body(Full::from(body))?).await?.into_parts();
    let answer: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    // The API server puts its own words, which name the policy or the webhook, before ours.
    let ours = |text: &str| {
        let mut ends = ["denied request: ", "denied the request: ", "-warning': ", "299 - \""].into_iter();
        let (_, ours) = ends.find_map(|end| text.split_once(end)).unwrap_or(("", text));
        ours.trim_end_matches('"').to_owned()
    };
    let mut warnings =
        head.headers.get_all(header::WARNING).iter().filter_map(|warning| warning.to_str().ok());
    Ok(match (head.status, warnings.find(|warning| !warning.contains("finalizer name"))) {
        (StatusCode::OK | StatusCode::CREATED, None) => ("Allow", String::new()),
        (StatusCode::OK | StatusCode::CREATED, Some(warning)) => ("Warn", ours(warning)),
        (StatusCode::FORBIDDEN, None) => ("Deny", ours(answer["message"].as_str().unwrap_or_default())),
        (status, warning) => bail!("{}: {status} {warning:?} {answer}", case.title),
    })
}

async fn messages(
    widgets: &Objects,
    cases: &[&Case],
    kubectl_action: &str,
    form: Form,
) -> Result<Vec<String>> {
    let judge = async |case: &&Case| {
        let (verdict, message) = verdict(widgets, case, form).await?;
        case.check(kubectl_action, verdict, &message).map(|()| message)
    };
    stream::iter(cases).map(judge).buffered(8).try_collect().await
}

/// Runs the whole table under `Warn`, and under another action the cases that it changes.
async fn run(widgets: &Objects, table: &[Case], kubectl_action: &str, form: Form) -> Result<Vec<String>> {
    let changed: Vec<_> = table.iter().filter(|case| case.expect == Expect::Setting).collect();
    let probes = [changed[0], table.iter().find(|case| case.expect == Expect::Deny).unwrap()];
    eventually("the settings are in force", async || messages(widgets, &probes, kubectl_action, form).await)
        .await?;
    let cases = if kubectl_action == "Warn" { table.iter().collect() } else { changed };
    messages(widgets, &cases, kubectl_action, form).await
}

/// Kyverno cannot run here, so the API server evaluates the file's CEL, on each Widget that is created.
async fn apply_kyvernos_json_form(cluster: &Cluster, settings: &Value) -> Result<()> {
    let mut objects = Vec::new();
    for mut policy in serde_saphyr::from_multiple::<Value>(&fs::read_to_string("config/kyverno/json.yaml")?)?
    {
        let (name, mut spec) = (policy["metadata"]["name"].take(), policy["spec"].take());
        assert_eq!(spec["evaluation"]["mode"], "JSON");
        for variable in spec["variables"].as_array_mut().unwrap() {
            if let Some(value) = settings.get(variable["name"].as_str().unwrap()) {
                variable["expression"] = value.to_string().into();
            }
        }
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["CREATE"]});
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        objects.push(object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "variables": spec["variables"], "validations": spec["validations"]}),
        ));
        let binding = json!({"policyName": name, "validationActions": spec["validationActions"]});
        objects.push(object("ValidatingAdmissionPolicyBinding", binding));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    cluster.run(Tool::Kubectl, &["create", "-f-"], &list.to_string()).await?.success().map(drop)
}

#[tokio::test]
async fn every_form_of_the_rules_gives_every_case_its_verdict_in_the_same_words() -> Result<()> {
    let cluster = Pair::start().await?.control_plane;
    let widgets = cluster.objects(WIDGET, "default");
    let table = cases::all();
    let by_name = table.iter().map(|case| (case.object["metadata"]["name"].as_str().unwrap(), case));
    for (name, case) in by_name.collect::<BTreeMap<_, _>>() {
        // The server keeps `managedFields` itself, so each manager that the case names makes a real write.
        let entries = case.object["metadata"]["managedFields"].as_array().into_iter().flatten();
        let mut writers = entries.filter_map(|entry| entry["manager"].as_str());
        let object = merged(case.object.clone(), json!({"metadata": {"managedFields": null}}));
        widgets.by(writers.next().unwrap_or("e2e")).create(name, object.clone()).await?;
        for writer in writers {
            widgets.by(writer).apply(name, object.clone()).await?;
        }
    }
    let settings = |kubectl_action| {
        json!({
            "kubectlAction": kubectl_action,
            "syncerGroups": [cases::SYNCER_GROUP],
            "webUiGroups": [cases::WEB_UI_GROUP],
            "argocdUrl": cases::ARGOCD_URL,
            "fluxUrlTemplate": cases::FLUX_URL_TEMPLATE,
        })
    };

    let (mut from_policies, mut from_webhook) = (Vec::new(), Vec::new());
    for action in ["Allow", "Deny", "Warn"] {
        apply_policies(&cluster, &settings(action)).await?;
        from_policies = run(&widgets, &table, action, Form::Request).await?;
    }
    cluster.kubectl(&["delete", "-k", "config/admission"]).await?;
    apply_kyvernos_json_form(&cluster, &settings("Warn")).await?;
    assert!(
        run(&widgets, &table, "Warn", Form::Payload).await? == from_policies,
        "the JSON form has other words"
    );
    cluster.kubectl(&["delete", "validatingadmissionpolicybindings", "--all"]).await?;
    for action in ["Allow", "Deny", "Warn"] {
        let _webhook = Webhook::install(&cluster, settings(action)).await?;
        from_webhook = run(&widgets, &table, action, Form::Request).await?;
    }

    for ((case, policies), webhook) in table.iter().zip(from_policies).zip(from_webhook) {
        // The policies leave out a name that they would have to encode.
        if !webhook.contains("%0A") {
            assert_eq!(policies, webhook, "{}", case.title);
        }
    }
    Ok(())
}
