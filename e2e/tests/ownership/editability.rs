//! What the editability API says of objects as the real tools leave them.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Webhook;
use super::cases::{self, Expect};
use crate::harness::kinds::CONFIG_MAP;
use crate::harness::{Pair, Tool, check, run, scratch_dir};

#[tokio::test]
async fn objects_made_by_helm_and_kustomize_name_their_manager() -> Result<()> {
    let cluster = Pair::shared().await?.control_plane;
    let dir = scratch_dir("tools")?;
    let path = dir.to_string_lossy();
    fs::create_dir(dir.join("templates"))?;
    for (file, text) in [
        ("Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
        ("templates/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: by-helm}"),
        ("map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: by-kustomize}"),
        ("kustomization.yaml", "{resources: [map.yaml], buildMetadata: [managedByLabel]}"),
    ] {
        fs::write(dir.join(file), text)?;
    }
    cluster.helm(&["install", "shop", &path, "--namespace=made-by-tools", "--create-namespace"]).await?;
    let built = cluster.run(Tool::Kustomize, &["build", &path], "").await?.success()?;
    cluster.run(Tool::Kubectl, &["apply", "--namespace=made-by-tools", "-f-"], &built).await?.success()?;
    let instance_only = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "shop"}}});
    cluster.objects(CONFIG_MAP, "made-by-tools").create("by-nobody", instance_only).await?;

    let list = cluster.kubectl(&["get", "configmaps", "--namespace=made-by-tools", "-ojson"]).await?;
    let answer = Webhook::start(&cluster, &[]).await?.editability(&serde_json::from_str(&list)?).await?;
    let helm = json!({"type": "helm", "name": "shop", "namespace": "made-by-tools"});
    check(
        &answer,
        &json!({"items": [{"manager": helm}, {"manager": {"type": "kustomize"}}, {"manager": null}]}),
    )
}

#[tokio::test]
async fn each_manager_has_its_details_and_an_encoded_link() -> Result<()> {
    let args = ["--argocd-url", cases::ARGOCD_URL, "--flux-url-template", cases::FLUX_URL_TEMPLATE];
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &args).await?;
    let flux =
        json!({"kustomize.toolkit.fluxcd.io/name": "a&b=ü", "kustomize.toolkit.fluxcd.io/namespace": "ops"});
    let question = json!([
        {"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "apps_a/b?c:/ConfigMap:team/x"}}},
        {"metadata": {"annotations": flux, "labels": null}},
        {"metadata": {"labels": {"app.kubernetes.io/managed-by": "entigo-web"}}},
        {"metadata": {"labels": {"app.kubernetes.io/managed-by": "Terraform"}}},
    ]);
    let managers = [
        (
            "argocd",
            Some("a/b?c"),
            Some("apps"),
            Some("https://argocd.example.com/applications/apps/a%2Fb%3Fc"),
        ),
        (
            "flux",
            Some("a&b=ü"),
            Some("ops"),
            Some("https://flux.example.com/Kustomization/ops?name=a%26b%3D%C3%BC"),
        ),
        ("web-ui", None, None, None),
        ("other", Some("Terraform"), None, None),
    ];
    let expected = managers.map(|(r#type, name, namespace, url)| {
        let manager = json!({"type": r#type, "name": name, "namespace": namespace, "url": url});
        json!({"canEdit": true, "canDelete": true, "reason": null, "behaviour": null, "manager": manager})
    });
    assert_eq!(webhook.editability(&question).await?, json!(expected));

    for empty in [json!({"kind": "List", "metadata": {}, "items": null}), json!({"kind": "PodList"})] {
        assert_eq!(webhook.editability(&empty).await?, json!({"items": []}));
    }
    let with_items =
        json!({"metadata": {"name": "a", "labels": {"sync.entigo.com/state": "orphaned"}}, "items": [1]});
    check(&webhook.editability(&with_items).await?, &json!({"behaviour": "orphaned"}))
}

#[tokio::test]
async fn it_foretells_what_admission_says_to_the_web_ui() -> Result<()> {
    let args = ["--argocd-url", cases::ARGOCD_URL, "--flux-url-template", cases::FLUX_URL_TEMPLATE];
    let webhook = Webhook::start(&Pair::shared().await?.control_plane, &args).await?;
    let edit = json!({"spec": {"size": 2}});
    for case in cases::all().iter().filter(|case| case.user == "entigo-web") {
        let field = match &case.patch {
            None => "canDelete",
            Some(patch) if *patch == edit => "canEdit",
            Some(_) => continue,
        };
        let answer = webhook.editability(&case.object).await?;
        assert_eq!(answer[field], case.expect == Expect::Allow, "{}", case.title);
        if case.expect == Expect::Deny {
            case.check("Warn", "Deny", answer["reason"].as_str().unwrap_or_default())?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_manual_s_example_gives_the_manual_s_answer() -> Result<()> {
    let manual = fs::read_to_string("docs/ownership.md")?;
    let mut blocks = manual.split("```").skip_while(|block| !block.starts_with("sh\ncurl"));
    let script = blocks.next().and_then(|block| block.strip_prefix("sh")).context("no curl example")?;
    let expected =
        blocks.nth(1).and_then(|block| block.strip_prefix("json")).context("no answer after it")?;

    let cluster = Pair::shared().await?.control_plane;
    let webhook = Webhook::start(&cluster, &["--argocd-url=https://argocd.example.com"]).await?;
    let mut shell: Command = cluster.command("sh")?;
    shell.current_dir(&webhook.dir);
    let script = script.replace("localhost:8443", &format!("localhost:{}", webhook.port.address.port()));
    let answer = run(shell, &script).await?.success()?;
    assert_eq!(serde_json::from_str::<Value>(&answer)?, serde_json::from_str::<Value>(expected)?);
    Ok(())
}
