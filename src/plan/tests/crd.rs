//! What `publishCRD` makes of a workspace's CRD, case by case.

use serde_json::{Value, json};

use super::{compiled, object};
use crate::{
    api::{SecretRef, SyncPolicy, marks},
    object::{Object, Write},
    plan::{CrdPart, KindRules, Peers, Publication, publish},
};

const NAME: &str = "widgets.example.com";

fn entry(version: &str) -> Value {
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Widget", "publishCRD": true})
}

fn hub_rules(version: &str) -> KindRules {
    compiled(json!([entry(version)])).unwrap().remove(0)
}

fn agent_rules(version: &str) -> KindRules {
    let mut rules = hub_rules(version);
    let secret: SecretRef = serde_json::from_value(json!({"name": "control-plane"})).unwrap();
    std::sync::Arc::make_mut(&mut rules.identity).kubeconfigs.control_plane = Some(secret);
    rules
}

/// Policies that publish the kind, each with its name and version.
fn peers(policies: &[(&str, &str)]) -> Peers {
    let policy = |(name, version): &(&str, &str)| {
        SyncPolicy::new(name, serde_json::from_value(json!({"kinds": [entry(version)]})).unwrap())
    };
    Peers::new("syncer-system", &policies.iter().map(policy).collect::<Vec<_>>())
}

fn with_fields(names: &[&str]) -> Value {
    let properties: Value = names.iter().map(|name| (name.to_string(), json!({"type": "string"}))).collect();
    json!({"type": "object", "properties": properties})
}

/// A CRD that serves these versions with these schemas for `spec`, and stores the first.
fn crd(versions: &[(&str, Value)]) -> Object {
    let version = |(index, (name, spec)): (usize, &(&str, Value))| {
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": schema}})
    };
    let versions: Value = versions.iter().enumerate().map(version).collect();
    object(
        &json!({"metadata": {"name": NAME}, "spec": {"versions": versions, "conversion": {"strategy": "None"}}}),
    )
}

fn with_webhook(mut crd: Object) -> Object {
    crd.body["spec"]["conversion"]["strategy"] = "Webhook".into();
    crd
}

fn published_by(policy: &str, workspace: &str, is_hub: bool, mut crd: Object) -> Object {
    crd.meta.labels.insert(marks::POLICY.into(), policy.into());
    crd.meta.annotations.insert(marks::RESOURCE_ID.into(), format!("{workspace}//{NAME}"));
    if is_hub {
        crd.meta.annotations.insert(marks::PUBLISHED_BY.into(), "hub".into());
    }
    crd
}

fn ours(crd: Object) -> Object {
    published_by("p", "ws", true, crd)
}

fn written(publication: &Publication) -> Option<Object> {
    match publication.step.as_ref()?.proposed_write() {
        Write::Create(body) | Write::Replace(body) => Some(object(body)),
        other => panic!("{other:?}"),
    }
}

/// The served versions, with `*` after the stored one.
fn served(crd: &Object) -> String {
    let versions =
        crd.body["spec"]["versions"].as_array().unwrap().iter().filter(|entry| entry["served"] == true);
    let name = |entry: &Value| {
        entry["name"].as_str().unwrap().to_owned() + if entry["storage"] == true { "*" } else { "" }
    };
    versions.map(name).collect::<Vec<_>>().join(" ")
}

/// Publishes as the operator does, with `objects` in the control plane. Returns the CRD, and what it keeps.
fn settle(
    rules: &KindRules,
    source: &Object,
    published: &Object,
    objects: &[Value],
) -> (Object, Vec<String>) {
    let ask = |published: &Object| {
        let mut unused = publish(rules, source, Some(published), &peers(&[]), &[]).unwrap().kept;
        unused.retain(|part| !objects.iter().any(|json| part.is_used_by(rules, &object(json))));
        publish(rules, source, Some(published), &peers(&[]), &unused).unwrap()
    };
    let publication = ask(published);
    let result = written(&publication).unwrap_or(published.clone());
    assert!(ask(&result).step.is_none(), "it is written twice");
    (result, publication.kept.iter().map(CrdPart::to_string).collect())
}

#[test]
fn every_version_that_needs_no_webhook_is_served_and_the_synced_one_is_stored() {
    let three = crd(&["v1alpha1", "v1beta1", "v1"].map(|name| (name, with_fields(&["size"]))));
    let mut one_unserved = three.clone();
    one_unserved.body["spec"]["versions"][0]["served"] = false.into();
    let mut synced_unserved = three.clone();
    synced_unserved.body["spec"]["versions"][1]["served"] = false.into();
    let cases = [
        (three.clone(), "v1alpha1 v1beta1* v1"),
        (synced_unserved, "v1alpha1 v1beta1* v1"),
        (one_unserved, "v1beta1* v1"),
        (with_webhook(three), "v1beta1*"),
    ];
    for (source, expected) in cases {
        let copy =
            written(&publish(&hub_rules("v1beta1"), &source, None, &peers(&[]), &[]).unwrap()).unwrap();
        assert_eq!(served(&copy), expected);
        assert_eq!(copy.body["spec"]["conversion"], json!({"strategy": "None"}));
    }
}

#[test]
fn a_field_stays_exactly_while_an_object_has_it() {
    let (one, two) = (with_fields(&["a"]), with_fields(&["a", "b"]));
    let list = |items: &Value| json!({"type": "array", "items": items});
    let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut open_one = one.clone();
    open_one["x-kubernetes-preserve-unknown-fields"] = true.into();
    let (a, b, text) = (json!({"a": "1"}), json!({"b": "1"}), json!({"type": "string"}));
    // The published schema, the workspace's, a spec that is safe, one that is not, and what is kept for that.
    let cases = [
        (two.clone(), one.clone(), a.clone(), b.clone(), "/spec/b", two.clone()),
        (list(&two), list(&one), json!([a]), json!([a, b]), "/spec/*/b", list(&two)),
        (map(&two), map(&one), json!({"x": a}), json!({"x": b}), "/spec/*/b", map(&two)),
        (open.clone(), one.clone(), a.clone(), b.clone(), "/spec/*", open_one.clone()),
        (map(&text), one.clone(), a.clone(), b.clone(), "/spec/*", open_one),
        (one.clone(), text, json!({}), a.clone(), "/spec/*", one.clone()),
        (two.clone(), with_fields(&["a", "new"]), a, b, "/spec/b", with_fields(&["a", "b", "new"])),
    ];
    for (old, new, safe, at_risk, field, widened) in cases {
        let (source, published) = (crd(&[("v1", new)]), ours(crd(&[("v1", old)])));
        let with_spec =
            |spec| settle(&hub_rules("v1"), &source, &published, &[json!({"metadata": {}, "spec": spec})]);
        let (narrowed, kept) = with_spec(&safe);
        assert_eq!((&narrowed.body, kept), (&source.body, vec![]), "{safe}");
        let (wide, kept) = with_spec(&at_risk);
        assert_eq!(
            (wide.body, kept),
            (crd(&[("v1", widened)]).body, vec![format!("the field {field}")]),
            "{at_risk}"
        );
    }
    let wider =
        publish(&hub_rules("v1"), &crd(&[("v1", open)]), Some(&ours(crd(&[("v1", two)]))), &peers(&[]), &[]);
    assert_eq!(wider.unwrap().kept, []);
}

#[test]
fn a_new_storage_version_keeps_the_fields_that_are_stored() {
    let (old, new) = (("v1beta1", with_fields(&["a", "b"])), ("v1", with_fields(&["a"])));
    let objects = [json!({"metadata": {}, "spec": {"b": "1"}})];
    let (copy, kept) =
        settle(&hub_rules("v1"), &crd(&[new, old.clone()]), &ours(crd(std::slice::from_ref(&old))), &objects);
    assert_eq!(copy.body, crd(&[("v1", old.1.clone()), old]).body);
    assert_eq!(kept, ["the field /spec/b"]);
}

#[test]
fn a_version_is_served_while_somebody_else_writes_at_it() {
    let [old, new] = ["v1beta1", "v1"].map(|name| (name, with_fields(&["a"])));
    let (source, published) = (crd(std::slice::from_ref(&new)), ours(crd(&[new, old])));
    let cases = [
        ("a tenant's old manifest", "kubectl", "v1beta1", "ws", "v1* v1beta1"),
        ("another workspace's operator", "syncer", "v1beta1", "other", "v1* v1beta1"),
        ("our own earlier writes", "syncer", "v1beta1", "ws", "v1*"),
        ("a new manifest", "kubectl", "v1", "ws", "v1*"),
    ];
    for (case, manager, version, workspace, expected) in cases {
        let metadata = json!({
            "labels": {marks::POLICY: "p"}, "annotations": {marks::RESOURCE_ID: format!("{workspace}/ns/a")},
            "managedFields": [{"manager": manager, "apiVersion": format!("example.com/{version}")}],
        });
        let (copy, _) = settle(&hub_rules("v1"), &source, &published, &[json!({"metadata": metadata})]);
        assert_eq!(served(&copy), expected, "{case}");
    }
    let unused = [CrdPart::Version("v1beta1".into())];
    let synced = publish(&hub_rules("v1"), &source, Some(&published), &peers(&[("q", "v1beta1")]), &unused);
    assert!(synced.unwrap().step.is_none(), "another policy syncs that version");
}

#[test]
fn the_storage_version_changes_only_where_nothing_is_lost() {
    let (v1, v2) = (("v1", with_fields(&["a"])), ("v2", with_fields(&["a"])));
    let (alike, wider) = (crd(&[v1.clone(), v2]), crd(&[v1, ("v2", with_fields(&["a", "b"]))]));
    let cases = [
        ("we chose it", alike.clone(), "p", Ok("v1 v2*")),
        ("its chooser is gone", alike.clone(), "gone", Ok("v1 v2*")),
        ("another policy chose it", alike.clone(), "q", Ok("v1* v2")),
        ("theirs lacks a field of ours", wider, "q", Err("SyncPolicy q publishes")),
        ("only a webhook can convert", with_webhook(alike), "p", Err("conversion webhook")),
    ];
    for (case, source, chooser, expected) in cases {
        let published = published_by(chooser, "ws", true, source.clone());
        match (publish(&hub_rules("v2"), &source, Some(&published), &peers(&[("q", "v1")]), &[]), expected) {
            (Ok(result), Ok(expected)) => {
                assert_eq!(served(&written(&result).unwrap_or(published)), expected, "{case}")
            }
            (Err(refusal), Err(words)) => {
                assert!(refusal.message.contains(words), "{case}: {}", refusal.message)
            }
            (result, _) => panic!("{case}: {result:?}"),
        }
    }
}

#[test]
fn only_a_hub_takes_over_and_only_from_a_policy_of_its_own_that_is_gone() {
    let with = |fields: &[&str]| crd(&[("v1", with_fields(fields))]);
    let theirs = |policy, is_hub| published_by(policy, "other", is_hub, with(&["a"]));
    let (hub, agent) = (hub_rules("v1"), agent_rules("v1"));
    let mut heir = agent.clone();
    std::sync::Arc::make_mut(&mut heir.identity).take_over_from.push("other".into());
    // The rules, the published CRD, whether we write, and what the notice says.
    let cases = [
        ("the hub's policy is gone", &hub, theirs("gone", true), true, ""),
        ("its policy is there", &hub, theirs("q", true), false, "SyncPolicy q publishes"),
        ("an agent's", &hub, theirs("gone", false), false, "add other to spec.takeOverFrom"),
        ("an agent's of our name", &hub, theirs("p", false), false, "schema differs"),
        ("we are an agent", &agent, theirs("gone", true), false, "schema differs"),
        ("takeOverFrom names it", &heir, theirs("gone", true), true, ""),
        ("ours is narrower", &hub, published_by("gone", "other", true, with(&["c"])), false, "/spec/c"),
        ("somebody installed it", &hub, with(&["a"]), false, ""),
    ];
    for (case, rules, published, writes, words) in cases {
        let result =
            publish(rules, &with(&["a", "b"]), Some(&published), &peers(&[("q", "v1")]), &[]).unwrap();
        let notice = result.notice.clone().unwrap_or_default();
        assert_eq!(
            (result.step.is_some(), notice.is_empty()),
            (writes, words.is_empty()),
            "{case}: {notice}"
        );
        assert!(notice.contains(words), "{case}: {notice}");
        if let Some(copy) = written(&result) {
            assert_eq!(copy.label(marks::POLICY), Some("p"), "{case}");
            assert_eq!(copy.annotation(marks::PUBLISHED_BY).is_some(), *rules == hub, "{case}");
        }
    }
}
