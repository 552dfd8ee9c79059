//! A small fleet in memory, whose policies are played by [`FleetModel::sync`].

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::*;
use crate::{
    api::{KindRef, NotReady, ReadyReason, SyncFanOut, SyncPolicy, SyncPolicySet, marks},
    object::{Key, Object, Side, Write},
    operator::members,
};

const WORKSPACES: [(&str, &str); 3] = [("stage", "staging"), ("eu", "prod"), ("us", "prod")];

fn object(json: Value) -> Object {
    Object::parse(json.to_string().as_bytes()).unwrap()
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Objects are by control-plane namespace and name, on both sides.
struct FleetModel {
    spec: Value,
    from_uid: &'static str,
    templates: BTreeMap<&'static str, Value>,
    policies: Vec<SyncPolicy>,
    workspace_namespaces: BTreeSet<String>,
    sources: BTreeMap<String, Value>,
    copies: BTreeMap<String, Value>,
    unreachable: &'static str,
}

fn set() -> SyncPolicySet {
    let kinds = json!([{"apiVersion": "a.io/v1", "kind": "Db"}, {"apiVersion": "v1", "kind": "Secret"}]);
    let namespaces = json!({"include": ["*"], "exclude": ["team-x"], "controlPlanePrefix": "{workspace}-"});
    SyncPolicySet::new(
        "fleet",
        serde_json::from_value(json!({"template": {"kinds": kinds, "namespaces": namespaces}})).unwrap(),
    )
}

fn policy(name: &str, env: &str) -> SyncPolicy {
    members::policy_for(&set(), name, &object(json!({"metadata": {"labels": {"env": env}}}))).unwrap()
}

impl View for FleetModel {
    fn namespace(&self, side: Side, workspace: &Workspace, name: &str) -> Result<Option<Object>, NotReady> {
        if workspace.name == self.unreachable {
            return Err(NotReady::new(ReadyReason::ClusterUnreachable, "no answer"));
        }
        let exists = side == Side::ControlPlane
            || self.workspace_namespaces.contains(&[workspace.prefix(), name].concat());
        Ok(exists.then(Object::default))
    }

    fn object(
        &self,
        side: Side,
        workspace: &Workspace,
        _: &KindRef,
        key: &Key,
    ) -> Result<Option<Object>, NotReady> {
        let found = match side {
            Side::ControlPlane => self.sources.get(&key.to_string()),
            Side::Workspace => self.copies.get(&format!("{}{key}", workspace.prefix())),
        };
        Ok(found.cloned().map(object))
    }

    fn source(&self, _: &KindRef, key: &Key) -> Option<Object> {
        self.sources
            .get(&key.to_string())
            .cloned()
            .map(object)
            .filter(|found| found.label(marks::FAN_OUT) == Some("base"))
    }
}

impl FleetModel {
    fn new(spec: Value) -> Self {
        let usual = json!({
            "from": {"namespace": "templates"}, "to": {"set": "fleet", "namespaces": ["team-*"]},
            "waves": [{"matchLabels": {"env": "staging"}}],
        });
        Self {
            spec: merged(usual, spec),
            from_uid: "1",
            templates: BTreeMap::from([("db", json!({"spec": {"size": 1}}))]),
            policies: WORKSPACES.map(|(name, env)| policy(name, env)).into(),
            workspace_namespaces: ["stage-team-a", "eu-team-a", "us-team-a", "us-team-x", "us-other"]
                .map(String::from)
                .into(),
            sources: BTreeMap::new(),
            copies: BTreeMap::new(),
            unreachable: "",
        }
    }

    fn rolled_out(spec: Value) -> Self {
        let mut world = Self::new(spec);
        world.settle();
        world
    }

    fn survey<T>(&self, read: impl FnOnce(&Survey<'_, Self>, Rollout<'_>) -> T) -> Result<T, NotReady> {
        let fan_out = SyncFanOut::new("base", serde_json::from_value(self.spec.clone()).unwrap());
        let rules = FanOutRules::new(&fan_out, &set(), "syncer-system")?;
        let from = object(json!({"metadata": {"name": rules.from_namespace}}));
        let fleet = Fleet::new(&rules, &set(), &Vec::from_iter(&self.policies), &from, "syncer-system")?;
        let named = self
            .templates
            .iter()
            .map(|(name, fields)| object(merged(fields.clone(), json!({"metadata": {"name": name}}))));
        let templates =
            Vec::from_iter(named.filter_map(|template| Template::new(&rules, &rules.kinds[0], &template)));
        templates.iter().try_for_each(Template::check)?;
        let survey = Survey {
            rules: &rules,
            fleet: &fleet,
            templates: &templates,
            from_uid: self.from_uid,
            view: self,
        };

        let keys = Vec::from_iter(self.sources.values().map(|source| object(source.clone()).key()));
        let mut namespaces = self.workspace_namespaces.clone();
        namespaces.extend(keys.iter().map(|key| key.namespace().to_owned()));
        namespaces.extend(fleet.workspaces().flat_map(|workspace| workspace.target_namespaces(&rules, [])));
        let mut targets = Vec::new();
        for namespace in namespaces {
            let kind = &rules.kinds[0].kind;
            let sources =
                keys.iter().filter(|key| key.namespace() == namespace && self.source(kind, key).is_some());
            targets.extend(
                survey.namespace(&namespace, &Vec::from_iter(sources.map(|key| (kind.clone(), key.clone())))),
            );
        }
        let unseen = fleet.workspaces().filter_map(|workspace| {
            Some((&**workspace, self.namespace(Side::Workspace, workspace, "").err()?))
        });
        Ok(read(&survey, Rollout::new(targets.iter().collect(), unseen.collect())))
    }

    /// Makes the writes that are due, and returns them.
    fn write(&mut self) -> Vec<String> {
        let due = |survey: &Survey<'_, Self>, rollout: Rollout<'_>| {
            let write = |target: &FanOutTarget| {
                (target.change.unwrap(), target.object.key().to_string(), survey.write(target).unwrap())
            };
            Vec::from_iter(rollout.due().into_iter().map(write))
        };
        let mut made = Vec::new();
        for (change, key, write) in self.survey(due).unwrap() {
            made.push(format!("{} {key}", change.as_str()));
            match write {
                Write::Create(body) => assert_eq!(self.sources.insert(key, body), None),
                Write::Replace(body) => drop(self.sources.insert(key, body).unwrap()),
                Write::Patch(patch) => self.edit(&key, patch),
                _ => drop((self.sources.remove(&key).unwrap(), self.copies.remove(&key))),
            }
        }
        made
    }

    fn edit(&mut self, key: &str, patch: Value) {
        json_patch::merge(self.sources.get_mut(key).unwrap(), &patch);
    }

    /// Brings the sources down. A size of 0 is unhealthy.
    fn sync(&mut self) {
        for (key, source) in
            self.sources.iter().filter(|(_, source)| source["metadata"]["labels"][marks::FAN_OUT] == "base")
        {
            let ready = if source["spec"]["size"] == 0 { "False" } else { "True" };
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let labels = json!({marks::MANAGEMENT_POLICY: "full", marks::IGNORE: null});
            let marks = json!({"metadata": {"labels": labels}, "status": status});
            self.copies.insert(key.clone(), merged(source.clone(), marks));
        }
    }

    /// Each round of writes until there is none.
    fn settle(&mut self) -> Vec<String> {
        let round = || {
            self.sync();
            Some(self.write().join(", ")).filter(|writes| !writes.is_empty())
        };
        let rounds = Vec::from_iter(std::iter::from_fn(round).take(10));
        assert!(rounds.len() < 10, "{rounds:?}");
        rounds
    }

    fn state(&self, key: &str) -> String {
        let state = |_: &Survey<'_, Self>, rollout: Rollout<'_>| {
            rollout
                .targets
                .iter()
                .find(|target| target.object.key().to_string() == key)
                .map(|target| format!("{:?}", target.state))
        };
        self.survey(state).unwrap().unwrap_or_default()
    }

    fn set_size(&mut self, size: u32) {
        self.templates.insert("db", json!({"spec": {"size": size}}));
    }
}

fn eu_override(patch: Value) -> Value {
    json!({"overrides": [{"workspaces": {"matchLabels": {marks::WORKSPACE: "eu"}}, "target": {"kind": "Db"}, "patch": [patch]}]})
}

#[test]
fn a_change_goes_wave_by_wave_and_stops_at_an_unhealthy_copy() {
    let mut world = FleetModel::new(json!({}));
    assert_eq!(world.write(), ["create stage-team-a/db"]);
    assert_eq!(world.write(), [""; 0], "its content has not arrived");
    assert_eq!(world.settle(), ["create eu-team-a/db, create us-team-a/db"]);

    world.set_size(0);
    assert_eq!(world.settle(), ["update stage-team-a/db"]);
    assert!(world.state("stage-team-a/db").contains("Ready is False"));
    world.workspace_namespaces.insert("us-team-b".into());
    assert_eq!(world.settle(), [""; 0], "a new namespace must not get what staging has refused");
    world.set_size(2);
    assert_eq!(
        world.settle(),
        ["update stage-team-a/db", "update eu-team-a/db, update us-team-a/db, create us-team-b/db"]
    );
}

#[test]
fn an_unreachable_workspace_stops_changes_but_not_repairs_in_later_waves() {
    let mut world = FleetModel::rolled_out(json!({"prune": true}));
    world.unreachable = "stage";
    world.edit("eu-team-a/db", json!({"spec": {"size": 9}}));
    world.workspace_namespaces.insert("us-team-b".into());
    assert_eq!(world.settle(), ["set back eu-team-a/db, create us-team-b/db"]);
    assert!(world.state("stage-team-a/db").contains("ClusterUnreachable"));
    world.set_size(2);
    assert_eq!(world.settle(), [""; 0]);
    world.templates.clear();
    assert_eq!(world.settle(), [""; 0]);
}

#[test]
fn after_a_restore_a_source_only_catches_up_with_its_copy() {
    let mut world = FleetModel::rolled_out(json!({"prune": true}));
    let backup = world.sources.clone();
    world.set_size(2);
    world.settle();
    world.sources = backup;
    let paused = json!({
        "type": "Ready", "status": "False", "reason": "Restored", "message": "",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    for policy in &mut world.policies {
        policy.status = serde_json::from_value(json!({"conditions": [paused]})).unwrap();
    }
    for size in [1, 3] {
        world.set_size(size);
        assert_eq!(world.write(), [""; 0]);
    }
    world.templates.clear();
    assert_eq!(world.write(), [""; 0]);
    world.set_size(2);
    assert_eq!(world.write(), ["update eu-team-a/db", "update stage-team-a/db", "update us-team-a/db"]);
    assert!(world.state("eu-team-a/db").contains("Restored"));
}

#[test]
fn every_edit_to_a_source_is_set_back_and_the_policys_own_marks_are_not() {
    let metadata = |section: &str, key: &str, value: Value| json!({"metadata": {section: {key: value}}});
    let cases = [
        (json!({"spec": {"size": 5}}), true),
        (json!({"spec": {"more": 5}}), true),
        (metadata("labels", "tenant", json!("x")), true),
        (metadata("labels", marks::FAN_OUT, Value::Null), true),
        (metadata("labels", marks::IGNORE, json!("true")), true),
        (metadata("annotations", marks::RECONCILE_POLICY, json!("skip")), true),
        (metadata("labels", marks::STATE, json!("full")), false),
        (json!({"metadata": {"finalizers": [marks::OBJECT_FINALIZER]}, "status": {"phase": "Up"}}), false),
    ];
    for (edit, is_set_back) in cases {
        let mut world = FleetModel::rolled_out(json!({}));
        let before = world.sources["eu-team-a/db"].clone();
        world.edit("eu-team-a/db", edit.clone());
        assert_eq!(world.settle() == ["set back eu-team-a/db"], is_set_back, "{edit}");
        assert_eq!(world.sources["eu-team-a/db"] == before, is_set_back, "{edit}");
    }
}

#[test]
fn an_object_that_it_did_not_make_is_left_alone_and_holds_up_no_wave() {
    let named = json!({"metadata": {"name": "db", "namespace": "stage-team-a"}, "spec": {"size": 1}});
    let labelled =
        |key: &str, value: &str| merged(named.clone(), json!({"metadata": {"labels": {key: value}}}));
    let cases = [
        (Side::ControlPlane, named.clone()),
        (Side::ControlPlane, labelled(marks::FAN_OUT, "another")),
        (
            Side::ControlPlane,
            merged(
                labelled(marks::FAN_OUT, "base"),
                json!({"metadata": {"annotations": {marks::MIRRORED_UID: "1"}}}),
            ),
        ),
        (Side::Workspace, named.clone()),
        (Side::Workspace, labelled(marks::MANAGEMENT_POLICY, "full")),
    ];
    for (side, theirs) in cases {
        let mut world = FleetModel::new(json!({"prune": true}));
        let objects = if side == Side::Workspace { &mut world.copies } else { &mut world.sources };
        objects.insert("stage-team-a/db".into(), theirs.clone());
        assert_eq!(world.settle(), ["create eu-team-a/db, create us-team-a/db"], "{theirs}");
        assert!(world.state("stage-team-a/db").starts_with("Shadowed"), "{theirs}");
        world.templates.clear();
        assert!(!world.settle().concat().contains("delete stage"), "{theirs}");
    }
}

#[test]
fn a_source_that_is_no_longer_wanted_is_deleted_only_under_prune_and_for_a_reason() {
    type Edit = fn(&mut FleetModel);
    let cases: [(&str, Edit, &[&str], &[&str]); 6] = [
        (
            "no template",
            |world| world.templates.clear(),
            &[],
            &["delete stage-team-a/db", "delete eu-team-a/db, delete us-team-a/db"],
        ),
        (
            "not selected",
            |world| world.spec["to"]["workspaces"] = json!({"matchLabels": {"env": "prod"}}),
            &[],
            &["delete stage-team-a/db"],
        ),
        ("left the set", |world| drop(world.policies.remove(0)), &[], &[]),
        (
            "the workspace deleted the namespace",
            |world| world.workspace_namespaces.retain(|name| name != "eu-team-a"),
            &["skip eu-team-a/db"],
            &["skip eu-team-a/db", "delete eu-team-a/db"],
        ),
        (
            "another templates' namespace",
            |world| (world.templates, world.from_uid) = (BTreeMap::new(), "2"),
            &["release eu-team-a/db, release stage-team-a/db, release us-team-a/db"],
            &["release eu-team-a/db, release stage-team-a/db, release us-team-a/db"],
        ),
        (
            "exported under another name",
            |world| {
                let exported =
                    merged(world.sources["eu-team-a/db"].clone(), json!({"metadata": {"name": "mine"}}));
                world.sources.insert("eu-team-a/mine".into(), exported);
            },
            &["release eu-team-a/mine"],
            &["release eu-team-a/mine"],
        ),
    ];
    for (case, edit, kept, pruned) in cases {
        for (prune, expected) in [(false, kept), (true, pruned)] {
            let mut world = FleetModel::rolled_out(json!({"prune": prune}));
            edit(&mut world);
            assert_eq!(world.settle(), expected, "{case}, prune: {prune}");
        }
    }
}

#[test]
fn only_a_plain_name_within_the_scope_makes_a_namespace() {
    let mut world = FleetModel::new(
        json!({"to": {"namespaces": ["new", "gone-*", "team-x"], "workspaces": {"matchLabels": {"env": "staging"}}}}),
    );
    assert_eq!(world.settle(), ["create stage-new/db"]);
}

#[test]
fn a_source_never_goes_in_the_namespace_of_a_longer_prefix() {
    let mut world = FleetModel::new(json!({"waves": null, "to": {"namespaces": ["*-b"]}}));
    world.workspace_namespaces.extend(["eu-north-b", "eu-south-b"].map(String::from));
    let mut foreign = policy("eu-north", "prod");
    foreign.metadata.labels = None;
    world.policies.push(foreign);
    assert_eq!(world.settle(), ["create eu-south-b/db"]);
}

#[test]
fn an_override_changes_its_own_workspaces_and_a_bad_one_stops_only_those() {
    let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let world = FleetModel::rolled_out(eu_override(add("/spec/size", json!(7))));
    assert_eq!(
        ["eu", "us"].map(|name| world.copies[&format!("{name}-team-a/db")]["spec"]["size"].clone()),
        [7, 1]
    );

    let cases = [
        (json!({"op": "remove", "path": "/spec/missing"}), "does not apply"),
        (json!({"op": "test", "path": "/spec/size", "value": "hunter2"}), "does not apply"),
        (add("/metadata/name", json!("x")), "touches a name"),
        (add("/metadata/namespace", json!("x")), "touches a name"),
        (add("/metadata", json!({})), "touches a name"),
        (add("/kind", json!("x")), "touches a name"),
        (add("/metadata/labels/sync.entigo.com~1ignore", json!("true")), "a mark"),
        (add("/metadata/labels", json!({marks::MANAGEMENT_POLICY: "observed"})), "a mark"),
        (add("/metadata/labels/count", json!(1)), "no string"),
        (json!({"op": "move", "from": "/metadata", "path": "/spec/all"}), "touches a name"),
    ];
    for (patch, words) in cases {
        let mut world = FleetModel::new(eu_override(patch.clone()));
        assert_eq!(world.settle(), ["create stage-team-a/db", "create us-team-a/db"], "{patch}");
        let state = world.state("eu-team-a/db");
        assert!(
            state.contains(words) && state.contains("overrides[0]") && !state.contains("hunter2"),
            "{patch}: {state}"
        );
    }
}

#[test]
fn a_template_loses_the_marks_of_its_tool_and_a_secrets_revision_says_nothing_of_its_values() {
    let mut world = FleetModel::new(json!({}));
    let metadata = json!({"labels": {"app": "a", marks::MANAGED_BY: "Helm"}, "annotations": {"argocd.argoproj.io/tracking-id": "x", "meta.helm.sh/release-name": "x"}});
    world.templates.insert("db", json!({"metadata": metadata}));
    world.templates.insert("ignored", json!({"metadata": {"labels": {marks::IGNORE: "true"}}}));
    assert_eq!(world.write(), ["create stage-team-a/db"]);
    let source = object(world.sources["stage-team-a/db"].clone());
    assert_eq!(Vec::from_iter(source.meta.labels.keys()), ["app", marks::FAN_OUT]);
    assert_eq!(
        Vec::from_iter(source.meta.annotations.keys()),
        [marks::FAN_OUT_REVISION, marks::FAN_OUT_ORIGIN]
    );

    let revisions = world.survey(|survey, _| {
        [("a", "1"), ("b", "1"), ("b", "2")].map(|(value, version)| {
            let secret = object(json!({"metadata": {"resourceVersion": version}, "data": {"key": value}}));
            let template = Template::new(survey.rules, &survey.rules.kinds[1], &secret).unwrap();
            template.render(survey.rules, survey.fleet.workspaces().next().unwrap()).unwrap().revision.clone()
        })
    });
    let [a, b, later] = revisions.unwrap();
    assert!(a == b && b != later);
}

#[test]
fn bad_input_is_named() {
    let target =
        |target: Value| json!({"overrides": [{"target": target, "patch": [{"op": "remove", "path": "/a"}]}]});
    let cases = [
        (json!({"from": {"namespace": "eu-templates"}}), "spec.from.namespace: SyncPolicy fleet-eu syncs"),
        (
            json!({"from": {"namespace": "syncer-system"}}),
            "spec.from.namespace: syncer-system has the operator's",
        ),
        (json!({"to": {"workspaces": {"matchLabels": {"a b": "c"}}}}), "spec.to.workspaces: no label can"),
        (json!({"waves": [{"matchLabels": {"a.io/": "c"}}]}), "spec.waves[0]: no label can"),
        (json!({"to": {"namespaces": ["team-["]}}), "spec.to.namespaces"),
        (
            target(json!({"kind": "Job"})),
            "spec.overrides[0].target.kind: SyncPolicySet fleet has no kind Job",
        ),
        (
            eu_override(json!({"op": "add", "path": "/a"})),
            "spec.overrides[0].patch[0]: missing field `value`",
        ),
        (target(json!({"kind": "Db.a.io", "name": "other"})), "spec.overrides[0].target matches no template"),
        (
            merged(
                eu_override(json!({"op": "remove", "path": "/a"})),
                json!({"to": {"workspaces": {"matchLabels": {"env": "staging"}}}}),
            ),
            "spec.overrides[0].workspaces matches no workspace",
        ),
    ];
    for (spec, words) in cases {
        let said = FleetModel::new(spec)
            .survey(|survey, _| survey.unused_overrides().concat())
            .unwrap_or_else(|why| why.message);
        assert!(said.starts_with(words), "{said}");
    }
}

#[test]
fn an_object_that_an_agent_syncs_stops_the_fan_out_and_an_export_does_not() {
    for (sent_as, is_refused) in [(None, true), (Some("1/team-a/db"), false)] {
        let mut world = FleetModel::new(json!({}));
        let metadata = json!({"labels": {marks::POLICY: "edge"}, "annotations": {marks::SENT_AS: sent_as}});
        world.templates.insert("db", merged(json!({}), json!({"metadata": metadata})));
        let refusal = world.survey(|_, _| ()).err();
        assert_eq!(refusal.is_some_and(|why| why.message.contains("SyncPolicy edge syncs")), is_refused);
    }
}
