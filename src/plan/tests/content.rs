//! Whose field is it? What we apply to a copy that others have written to, case by case.

use serde_json::{Value, json};

use super::{compiled, object, widget_rules};
use crate::{
    api::{ClusterIds, SyncPolicy, marks},
    object::{Object, Side, fields, merge, pointer},
    plan::{
        KindRules, Peers, compile,
        content::{self, AdoptedContent, Destination, LiveCopy, redact},
    },
};

pub fn rules_with(settings: Value) -> KindRules {
    let mut entry = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    merge::overlay(&mut entry, &settings, None);
    compiled(json!([entry])).unwrap().remove(0)
}

pub fn source(mut content: Value) -> Object {
    content["metadata"]["name"] = "a".into();
    object(&content)
}

/// A full copy, with the `managedFields` that a server would keep for it. Its lists are atomic.
#[derive(Clone)]
pub struct ModelCopy(pub Value);

impl ModelCopy {
    pub fn created(rules: &KindRules, content: &Value) -> Self {
        let mut copy = Self(json!({"metadata": {"name": "a", "managedFields": []}}));
        copy.apply(&content::desired(rules, &source(content.clone()), Destination::NewCopy));
        copy
    }

    /// As an earlier release left it.
    pub fn without_record(mut self) -> Self {
        let mut applied = content::whole(&object(&self.0));
        applied["metadata"]["annotations"].as_object_mut().unwrap().remove(marks::SOURCE_VALUES);
        self.apply(&applied);
        self
    }

    fn entries(&mut self) -> &mut Vec<Value> {
        self.0["metadata"]["managedFields"].as_array_mut().unwrap()
    }

    pub fn apply(&mut self, desired: &Value) {
        let before = object(&self.0);
        let theirs = fields::owned_by(&before, |entry| !fields::is_ours(entry));
        let old = self.0.clone();
        merge::drop_undesired(&mut self.0, &fields::ours(&before), Some(&theirs), Some(desired));
        let ours = merge::overlay(&mut self.0, desired, None);
        self.0["metadata"]["managedFields"] = old["metadata"]["managedFields"].clone();
        self.entries().retain(|entry| entry["manager"] != "syncer");
        for path in fields::differences(&desired["spec"], &old["spec"]) {
            self.disown(&format!("/spec{}", path.replace('.', "/")));
        }
        self.entries().push(json!({"manager": "syncer", "operation": "Apply", "fieldsV1": ours}));
    }

    fn disown(&mut self, path: &str) {
        let owned = pointer::Pointer::parse(&format!("/fieldsV1{}", path.replace('/', "/f:")));
        self.entries().retain(|entry| entry["manager"] == "syncer" || !pointer::reaches(entry, &owned.0));
        self.entries().iter_mut().for_each(|entry| fields::remove(entry, &owned.0, None));
    }

    /// `writer` is a field manager, and perhaps a subresource after a space.
    pub fn written(mut self, writer: &str, path: &str, value: Value) -> Self {
        let (manager, subresource) = writer.split_once(' ').unwrap_or((writer, ""));
        pointer::insert(&mut self.0, path, value);
        self.disown(path);
        let mut entry = json!({"manager": manager, "operation": "Update", "subresource": subresource});
        pointer::insert(&mut entry, &format!("/fieldsV1{}", path.replace('/', "/f:")), json!({}));
        self.entries().push(entry);
        self
    }

    /// Admission changes a value and leaves its owner.
    fn admitted(mut self, path: &str, value: Value) -> Self {
        pointer::insert(&mut self.0, path, value);
        self
    }

    /// Brings the copy in step with `content`, and returns the message about an edit that was not sent.
    pub fn sync(&mut self, rules: &KindRules, content: &Value) -> Option<String> {
        let ask =
            |copy: &Self| content::update(rules, &source(content.clone()), &LiveCopy::new(&object(&copy.0)));
        self.apply(&ask(self).content);
        let (again, settled) = (ask(self), self.0.clone());
        self.apply(&again.content);
        assert_eq!(self.0, settled, "a second apply changes it");
        again.unsent_edit.map(|problem| problem.message)
    }
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

#[test]
fn an_autoscalers_replicas_stand_until_the_sources_change() {
    let rules = widget_rules();
    for field in ["replicas", "instances"] {
        let (path, asking) =
            (format!("/spec/{field}"), |count: u8, size: u8| spec(json!({field: count, "size": size})));
        let new = ModelCopy::created(&rules, &asking(1, 1));
        for copy in [new.clone(), new.clone().without_record()] {
            let mut copy = copy.written("keda scale", &path, json!(3));
            // The source, and the replicas that the copy then has.
            for (content, expected) in
                [(asking(1, 1), 3), (asking(1, 2), 3), (asking(5, 2), 5), (asking(1, 2), 1)]
            {
                assert_eq!(copy.sync(&rules, &content), None);
                assert_eq!(
                    copy.0["spec"],
                    json!({field: expected, "size": content["spec"]["size"]}),
                    "{content}"
                );
            }
        }
        for writer in ["kubectl scale", "k9s scale", "some-operator"] {
            let mut copy = new.clone().written(writer, &path, json!(3));
            copy.sync(&rules, &asking(1, 1));
            assert_eq!(copy.0["spec"][field], 1, "{writer}");
        }
    }
    // Both changed while the operator was away.
    let mut copy = ModelCopy::created(&rules, &spec(json!({"replicas": 1}))).written(
        "keda scale",
        "/spec/replicas",
        json!(3),
    );
    copy.sync(&rules, &spec(json!({"replicas": 0})));
    assert_eq!(copy.0["spec"]["replicas"], 0);
}

#[test]
fn what_admission_changed_at_creation_stays_until_the_source_changes_that_field() {
    let rules = widget_rules();
    let asking = |image: &str, size: u8| spec(json!({"image": image, "size": size}));
    let mut copy = ModelCopy::created(&rules, &asking("app", 1)).admitted("/spec/image", json!("mirror/app"));
    let steps = [("app", 1, "mirror/app"), ("app", 2, "mirror/app"), ("next", 2, "next"), ("app", 1, "app")];
    for (image, size, expected) in steps {
        copy.sync(&rules, &asking(image, size));
        assert_eq!(copy.0["spec"], asking(expected, size)["spec"]);
    }

    let mut edited =
        ModelCopy::created(&rules, &asking("app", 1)).written("kubectl-set", "/spec/image", json!("other"));
    edited.sync(&rules, &asking("app", 1));
    assert_eq!(edited.0["spec"]["image"], "app");
}

#[test]
fn a_copy_from_an_earlier_release_keeps_admissions_change_if_its_source_was_never_edited() {
    let rules = widget_rules();
    let mut copy = ModelCopy::created(&rules, &spec(json!({"image": "app"})))
        .without_record()
        .admitted("/spec/image", json!("mirror"));
    copy.0["metadata"]["creationTimestamp"] = "2026-01-02T00:00:00Z".into();
    for (generation, created, expected) in [(1, "01", "mirror"), (2, "01", "app"), (1, "03", "app")] {
        let metadata =
            json!({"generation": generation, "creationTimestamp": format!("2026-01-{created}T00:00:00Z")});
        let source = source(json!({"metadata": metadata, "spec": {"image": "app"}}));
        let update = content::update(&rules, &source, &LiveCopy::new(&object(&copy.0)));
        assert_eq!(update.content["spec"]["image"], expected, "{metadata}");
    }
}

#[test]
fn a_copy_from_an_earlier_release_is_not_written_for_a_record_that_it_has_no_use_for() {
    let (rules, content) =
        (KindRules { protect_copies: None, ..widget_rules() }, spec(json!({"replicas": 1})));
    let mut copy = ModelCopy::created(&rules, &content).without_record();
    let before = copy.0.clone();
    copy.sync(&rules, &content);
    assert_eq!(copy.0, before);
}

#[test]
fn an_edit_of_an_ignored_field_is_named_and_a_change_in_the_workspace_is_not() {
    let rules = rules_with(json!({"ignoreFields": ["/spec/n", "/spec/later", "/spec/pools/*/n"]}));
    let first = json!({"n": 1, "pools": {"a": {"n": 1}}});
    let created = ModelCopy::created(&rules, &spec(first.clone()));
    let moved =
        created.clone().written("tuner", "/spec/n", json!(7)).written("tuner", "/spec/pools/a/n", json!(7));
    // What is merged into the source, and the words of the problem.
    let cases: [(Value, &[&str]); 6] = [
        (json!({"size": 2}), &[]),
        (json!({"n": 2}), &["/spec/n was changed", "ignoreFields"]),
        (json!({"pools": {"a": {"n": 2}}}), &["/spec/pools/a/n"]),
        (json!({"pools": {"new": {"n": 2}}}), &[]),
        (json!({"later": 1}), &["/spec/later"]),
        (json!({"compositionRef": {"name": "other"}}), &["/spec/compositionRef", "manageFields"]),
    ];
    for (edit, words) in cases {
        for mut copy in [created.clone(), moved.clone()] {
            let (mut edited, before) = (first.clone(), copy.0.clone());
            merge::overlay(&mut edited, &edit, None);
            let problem = copy.sync(&rules, &spec(edited)).unwrap_or_default();
            assert_eq!(problem.is_empty(), words.is_empty(), "{edit}: {problem}");
            assert!(words.iter().all(|word| problem.contains(word)), "{edit}: {problem}");
            if !words.is_empty() {
                assert_eq!(content::whole(&object(&copy.0)), content::whole(&object(&before)), "{edit}");
            }
            assert_eq!(copy.sync(&rules, &spec(first.clone())), None, "{edit} is undone");
        }
    }
    assert_eq!(moved.clone().sync(&rules, &spec(json!({"n": 7}))), None, "the source says what the copy has");

    let mut contested =
        ModelCopy::created(&widget_rules(), &spec(first.clone())).written("tuner", "/spec/n", json!(7));
    assert_eq!(contested.sync(&rules, &spec(first)), None, "the policy has only now ignored it");
}

#[test]
fn a_secret_has_no_digests_and_its_ignored_edit_is_still_named() {
    let rules = rules_with(json!({"apiVersion": "v1", "kind": "Secret", "ignoreFields": ["/data/password"]}));
    let with = |password: &str| json!({"data": {"password": password}});
    let mut copy = ModelCopy::created(&rules, &with("YQ=="));
    assert!(copy.sync(&rules, &with("Yg==")).unwrap().starts_with("/data/password was changed"));
    assert_eq!(object(&copy.0).annotation(marks::SOURCE_VALUES), None);
    assert_eq!(copy.written("rotator", "/data/password", json!("Yw==")).sync(&rules, &with("YQ==")), None);
}

#[test]
fn a_star_is_each_value_of_a_map_too() {
    let rules = rules_with(json!({"ignoreFields": ["/spec/pools/*/n"]}));
    let mut copy =
        ModelCopy::created(&rules, &spec(json!({"pools": {"a": {"n": 1, "x": 1}, "gone": {"n": 1}}})));
    copy = copy.written("tuner", "/spec/pools/a/n", json!(7));
    copy.sync(&rules, &spec(json!({"pools": {"a": {"n": 1, "x": 2}, "new": {"n": 1}}})));
    assert_eq!(copy.0["spec"]["pools"], json!({"a": {"n": 7, "x": 2}, "new": {"n": 1}}));
}

#[test]
fn displaced_content_can_remove_only_what_the_source_once_had() {
    let rules = widget_rules();
    let copy =
        ModelCopy::created(&rules, &spec(json!({"size": 1}))).written("provider", "/spec/zone", json!("a"));
    let shared = |adopted| {
        content::shared_on_adoption(&rules, &LiveCopy::new(&object(&copy.0)), adopted)["spec"].take()
    };
    assert_eq!(shared(AdoptedContent::Displaced), json!({"size": 1}));
    assert_eq!(shared(AdoptedContent::Workspace), json!({"size": 1, "zone": "a"}));
}

#[test]
fn every_kubectl_subcommand_is_an_edit_by_hand() {
    let by_hand = [
        "kubectl",
        "kubectl-edit",
        "kubectl-set",
        "kubectl-rollout",
        "kubectl-replace",
        "kubectl scale",
        "k9s",
    ];
    let others = ["kubectl-patch status", "kube-controller-manager scale", "helm"];
    for writer in by_hand.into_iter().chain(others) {
        let copy =
            object(&ModelCopy::created(&widget_rules(), &json!({})).written(writer, "/spec/n", json!(1)).0);
        assert_eq!(
            copy.meta.managed_fields.iter().any(fields::is_by_hand),
            by_hand.contains(&writer),
            "{writer}"
        );
    }
}

#[test]
fn a_bindings_subjects_are_translated_once_with_or_without_namespace_fields() {
    let subjects = |namespace: &str| {
        json!([
            {"kind": "ServiceAccount", "name": "app", "namespace": namespace},
            {"kind": "User", "name": format!("system:serviceaccount:{namespace}:app")},
            {"kind": "Group", "name": format!("system:serviceaccounts:{namespace}")},
            {"kind": "Group", "name": "system:serviceaccounts"},
            {"kind": "User", "name": "p-someone"},
        ])
    };
    let cases = [
        (Destination::NewCopy, "p-team", "team"),
        (Destination::NewCopy, "p-p-team", "p-team"),
        (Destination::NewCopy, "ops", "ops"),
        (Destination::Mirror, "p-team", "p-p-team"),
        (Destination::AdoptedSource, "team", "p-team"),
    ];
    for (kind, listed) in [
        ("RoleBinding", json!([])),
        ("RoleBinding", json!(["/subjects/*/namespace"])),
        ("ClusterRoleBinding", json!([])),
    ] {
        let entry =
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "namespaceFields": listed});
        let spec = json!({"kinds": [entry], "namespaces": {"include": ["*"], "controlPlanePrefix": "p-"}});
        let policy = SyncPolicy::new("p", serde_json::from_value(spec).unwrap());
        let clusters = ClusterIds { control_plane: "cp".into(), workspace: "ws".into() };
        let rules = compile(&policy, clusters, "syncer-system", &Peers::default()).unwrap().remove(0);
        for (destination, from, to) in cases {
            let content = content::desired(&rules, &source(json!({"subjects": subjects(from)})), destination);
            assert_eq!(content["subjects"], subjects(to), "{kind} {listed} {from}");
        }
    }
}

#[test]
fn no_annotation_brings_a_hidden_value_up() {
    let rules = rules_with(json!({"redact": ["/spec/password", "/spec/users/*", "/status/token"]}));
    let annotations = json!({
        "example.com/url": "postgres://app:a&b\"c@db",
        "example.com/json": r#"{"password":"a&b\"c"}"#,
        "example.com/go": r#"{"password":"a\u0026b\"c"}"#,
        "example.com/base64": "YSZiImM=",
        "example.com/nested": "hunter2",
        "example.com/status": "has t0ken",
        "example.com/harmless": "stays",
    });
    let hidden = json!({"password": "a&b\"c", "users": {"app": {"keys": ["hunter2", ""]}}});
    let workspace = source(
        json!({"metadata": {"annotations": annotations}, "spec": hidden, "status": {"token": "t0ken"}}),
    );
    let mut mirror =
        content::desired(&rules, &redact::with_hidden_status(&rules, &workspace), Destination::Mirror);
    assert_eq!(mirror["metadata"]["annotations"], json!({"example.com/harmless": "stays"}));

    let whole = content::desired(&rules, &workspace, Destination::AdoptedSource);
    redact::fill(&rules, &Object::default(), &mut mirror, &whole);
    assert_eq!(
        (&mirror["spec"], &mirror["metadata"]["annotations"]["example.com/url"]),
        (&hidden, &annotations["example.com/url"])
    );

    let rules = rules_with(json!({"apiVersion": "v1", "kind": "Secret", "redact": ["/data/*"]}));
    let secret = source(
        json!({"metadata": {"annotations": {"note": "it is hunter2"}}, "data": {"password": "aHVudGVyMgo="}}),
    );
    assert_eq!(content::desired(&rules, &secret, Destination::Mirror)["metadata"]["annotations"], json!({}));
}

#[test]
fn manifests_and_a_clusters_own_keys_never_cross() {
    let stay = [
        "kubectl.kubernetes.io/last-applied-configuration",
        "kapp.k14s.io/original",
        "kapp.k14s.io/original-diff-md5",
        "objectset.rio.cattle.io/applied",
        "banzaicloud.com/last-applied",
        "kopf.zalando.org/last-handled-configuration",
        "kcp.io/cluster",
        "claimed.internal.apis.kcp.io/x",
    ];
    for key in stay.into_iter().chain(["kapp.k14s.io/identity", "notkcp.io/x", "last-applied"]) {
        let object = source(
            json!({"metadata": {"annotations": {key: "{}", "ci.example.com/last-applied": "Monday"}}}),
        );
        for side in Side::BOTH {
            let content = content::of(&widget_rules().kind, &object, side);
            assert_eq!(content["metadata"]["annotations"]["ci.example.com/last-applied"], "Monday");
            assert_eq!(content["metadata"]["annotations"].get(key).is_none(), stay.contains(&key), "{key}");
        }
    }
}
