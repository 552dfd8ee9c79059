use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn links() -> Links {
    Links {
        argocd_url: Some(cases::ARGOCD_URL.into()),
        flux_url_template: Some(cases::FLUX_URL_TEMPLATE.into()),
    }
}

fn annotated(annotations: Value) -> Metadata {
    serde_json::from_value(json!({"annotations": annotations})).unwrap()
}

fn update(old: &str, new: &str) -> RequestEffect {
    serde_json::from_str::<ReviewedObject>(old).unwrap().update_to(&serde_json::from_str(new).unwrap())
}

fn merged(mut target: Value, patch: &Value) -> Value {
    let Some(fields) = patch.as_object() else { return patch.clone() };
    for (key, value) in fields {
        target[key] = merged(target[key].take(), value);
    }
    if let Some(fields) = target.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    target
}

#[test]
fn every_case_gets_its_verdict() {
    let exempt =
        ["syncer-system:syncer", "kube-system:namespace-controller", "kube-system:generic-garbage-collector"];
    let identities = Identities {
        exempt_users: exempt.map(|account| format!("system:serviceaccount:{account}")).into(),
        exempt_groups: vec![cases::SYNCER_GROUP.into()],
        web_ui_users: vec!["entigo-web".into()],
        web_ui_groups: vec![cases::WEB_UI_GROUP.into()],
    };
    for case in cases::all() {
        let metadata = serde_json::from_value(case.object["metadata"].clone()).unwrap();
        // A delete names no field manager.
        let field_manager = case.patch.as_ref().and(Some(case.field_manager));
        let client = identities.client(case.user, &[case.group.into()], field_manager);
        let effect = case.patch.as_ref().map_or(RequestEffect::Delete, |patch| {
            update(&case.object.to_string(), &merged(case.object.clone(), patch).to_string())
        });
        for kubectl in [KubectlAction::Allow, KubectlAction::Warn, KubectlAction::Deny] {
            let (decision, message) =
                match (OwnershipRules { kubectl, links: links() }).decide(&metadata, client, effect) {
                    AdmissionDecision::Allow => ("Allow", String::new()),
                    AdmissionDecision::Warn(message) => ("Warn", message),
                    AdmissionDecision::Deny(message) => ("Deny", message),
                };
            case.check(&format!("{kubectl:?}"), decision, &message).unwrap();
        }
    }
}

#[test]
fn a_link_needs_its_setting_and_every_value_that_it_names() {
    let argocd = annotated(json!({"argocd.argoproj.io/instance": "shop"}));
    assert_eq!(Manager::of(&argocd).unwrap().url(&Links::default()), None);

    let flux = annotated(json!({"helm.toolkit.fluxcd.io/name": "{namespace}"}));
    assert_eq!(Manager::of(&flux).unwrap().url(&links()), None);
    let by_name = Links { flux_url_template: Some("https://flux/{name}".into()), ..links() };
    assert_eq!(Manager::of(&flux).unwrap().url(&by_name).unwrap(), "https://flux/%7Bnamespace%7D");
}

#[test]
fn deep_nesting_and_huge_integers_are_compared_exactly() {
    let nested = |leaf: &str| format!(r#"{{"spec":{}{leaf}{}}}"#, "[".repeat(5000), "]".repeat(5000));
    assert_eq!(update(&nested("9007199254740993"), &nested("9007199254740993")), RequestEffect::Touch);
    assert_eq!(update(&nested("9007199254740993"), &nested("9007199254740992")), RequestEffect::Edit);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_is_one_segment_of_a_link_and_one_line_of_a_message(name in "[^_]{1,40}") {
        let object = annotated(json!({"argocd.argoproj.io/instance": name}));
        let manager = Manager::of(&object).unwrap();
        let url = manager.url(&links()).unwrap();
        let segment = url.strip_prefix("https://argocd.example.com/applications/").unwrap();
        prop_assert!(segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"%-.~".contains(&byte)));
        prop_assert_eq!(percent_decode_str(segment).decode_utf8().unwrap(), name);
        prop_assert!(!manager.to_string().contains(char::is_control));
    }
}
