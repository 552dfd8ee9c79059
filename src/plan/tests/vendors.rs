//! Life beside Argo CD, Flux, Helm and Crossplane, case by case.

use serde_json::{Value, json};

use super::{
    content::{ModelCopy, rules_with, source},
    object, widget_rules,
};
use crate::{
    api::marks,
    object::pointer::escape,
    plan::{
        content::{self, Destination},
        matrix,
        vendors::{self, prune},
    },
};

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const FLUX_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
const HELM_POLICY: &str = "helm.sh/resource-policy";
const EXTERNAL_NAME: &str = "crossplane.io/external-name";

fn annotation(key: &str) -> String {
    format!("/metadata/annotations/{}", escape(key))
}

/// A tool's marks, the annotation that stops its prune, and that annotation's value.
fn tools() -> [(Value, &'static str, &'static str); 3] {
    [
        (json!({"annotations": {TRACKING_ID: "shop:x"}}), SYNC_OPTIONS, "Prune=false,Delete=false"),
        (json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}}), FLUX_PRUNE, "disabled"),
        (json!({"annotations": {"meta.helm.sh/release-name": "shop"}}), HELM_POLICY, "keep"),
    ]
}

#[test]
fn a_copy_with_a_tools_marks_is_protected_from_its_prune_and_that_is_never_copied_back() {
    let rules = widget_rules();
    for (metadata, key, value) in tools() {
        let content = json!({"metadata": metadata});
        let (own, copy) = (source(content.clone()), object(&ModelCopy::created(&rules, &content).0));
        assert_eq!(copy.annotation(key), Some(value));
        let mirror = content::desired(&rules, &own, Destination::Mirror);
        assert_eq!(mirror["metadata"]["annotations"].get(key).is_some(), key != HELM_POLICY);
        assert_eq!(
            content::desired(&rules, &copy, Destination::AdoptedSource),
            content::whole(&own),
            "{key}"
        );
        assert!(content::says_the_same(&rules, &own, &copy), "{key}");

        assert_eq!(prune::unprotected_annotations(&copy, Some(&own)).get(key), None);
        let mut asking = own.clone();
        asking.meta.annotations.insert(key.into(), value.into());
        assert_eq!(prune::unprotected_annotations(&copy, Some(&asking))[key], value);
    }
}

#[test]
fn an_option_that_a_tool_sets_from_git_is_not_fought_over() {
    let rules = widget_rules();
    let content = json!({"metadata": {"annotations": {TRACKING_ID: "shop:x", SYNC_OPTIONS: "Prune=confirm,Validate=false"}}});
    let in_git = &content["metadata"]["annotations"][SYNC_OPTIONS];
    let cases = [
        ("argocd-controller", in_git.as_str().unwrap()),
        ("kubectl-annotate", "Validate=false,Prune=false,Delete=false"),
    ];
    for (writer, expected) in cases {
        let mut copy =
            ModelCopy::created(&rules, &content).written(writer, &annotation(SYNC_OPTIONS), in_git.clone());
        copy.sync(&rules, &content);
        assert_eq!(object(&copy.0).annotation(SYNC_OPTIONS), Some(expected), "{writer}");
    }
}

#[test]
fn marks_that_came_down_from_a_source_are_not_those_of_a_tool_in_the_workspace() {
    let pushed =
        ModelCopy::created(&widget_rules(), &json!({"metadata": {"annotations": {TRACKING_ID: "shop:x"}}}));
    assert!(!vendors::is_deployed_by_a_tool(&object(&pushed.0)));
    let deployed = pushed.written("argocd-controller", &annotation(TRACKING_ID), json!("shop:x"));
    assert!(vendors::is_deployed_by_a_tool(&object(&deployed.0)));
    // This label never comes off a workspace object, so it cannot say that the tool is still there.
    assert!(!vendors::is_deployed_by_a_tool(&source(
        json!({"metadata": {"labels": {marks::MANAGED_BY: "Helm"}}})
    )));
}

#[test]
fn what_binds_an_object_to_its_resource_outlasts_a_source_that_lacks_it() {
    let rules = widget_rules();
    let bound = json!({"size": 1, "resourceRef": {"name": "x"}, "compositionRef": {"name": "c"}, "crossplane": {"compositionRef": {"name": "c"}}});
    let mut copy = ModelCopy::created(&rules, &json!({"spec": bound}));
    assert_eq!(copy.sync(&rules, &json!({"spec": {"size": 1}})), None);
    assert_eq!(copy.0["spec"], bound);
}

#[test]
fn a_revision_goes_down_under_manual_and_only_then() {
    let with = |policy: &str, name: &str| json!({"spec": {"crossplane": {"compositionUpdatePolicy": policy, "compositionRevisionRef": {"name": name}}}});
    let field = "/spec/crossplane/compositionRevisionRef";
    let cases = [
        (json!({}), "Manual", "edited", None),
        (json!({}), "Automatic", "chosen", Some("compositionUpdatePolicy to Manual")),
        (json!({"manageFields": [field]}), "Automatic", "chosen", Some("compositionUpdatePolicy to Manual")),
        (json!({"ignoreFields": [field]}), "Manual", "chosen", Some("is ignored")),
    ];
    for (settings, policy, expected, words) in cases {
        let (rules, first) = (rules_with(settings.clone()), with(policy, "first"));
        let mut copy = ModelCopy::created(&rules, &first);
        let adopted = content::desired(&rules, &source(first), Destination::AdoptedSource);
        assert_eq!(
            [&copy.0, &adopted].map(|content| content.pointer(field).is_some()),
            [policy == "Manual"; 2]
        );

        copy = copy.written("crossplane", &format!("{field}/name"), json!("chosen"));
        let problem = copy.sync(&rules, &with(policy, "edited"));
        assert_eq!(copy.0.pointer(field).unwrap()["name"], expected, "{settings} {policy}");
        assert_eq!(problem.is_some(), words.is_some(), "{settings} {policy}");
        assert!(problem.unwrap_or_default().contains(words.unwrap_or_default()));
    }
}

#[test]
fn a_new_copy_gets_the_external_name_that_its_source_remembers() {
    let managed = json!({"manageFields": [annotation(EXTERNAL_NAME)]});
    let cases = [
        (json!({}), json!({marks::EXTERNAL_NAME: "actual"}), "actual"),
        (json!({}), json!({marks::EXTERNAL_NAME: "actual", EXTERNAL_NAME: "wished"}), "actual"),
        (json!({}), json!({EXTERNAL_NAME: "wished"}), "wished"),
        (managed.clone(), json!({marks::EXTERNAL_NAME: "actual", EXTERNAL_NAME: "wished"}), "wished"),
        (managed, json!({marks::EXTERNAL_NAME: "actual"}), "actual"),
    ];
    for (settings, annotations, expected) in cases {
        let copy = ModelCopy::created(
            &rules_with(settings.clone()),
            &json!({"metadata": {"annotations": annotations}}),
        );
        assert_eq!(object(&copy.0).annotation(EXTERNAL_NAME), Some(expected), "{settings} {annotations}");
    }
}

#[test]
fn a_label_that_kubernetes_copied_from_a_service_is_inherited() {
    let label = format!("/metadata/labels/{}", escape(marks::MANAGEMENT_POLICY));
    let generated =
        json!({"metadata": {"labels": {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}}});
    let cases = [
        ("kube-controller-manager", json!({}), true),
        ("k3s", generated, true),
        ("kubectl-label", json!({}), false),
    ];
    for (writer, content, expected) in cases {
        let endpoints = ModelCopy::created(&widget_rules(), &content).written(writer, &label, json!("full"));
        assert_eq!(matrix::is_inherited(None, Some(&object(&endpoints.0))), expected, "{writer}");
    }
}
