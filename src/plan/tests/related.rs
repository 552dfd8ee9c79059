//! What a Secret is to the Widget that names it, and what that Widget makes of the Secret.

use serde_json::{Value, json};

use super::{compiled, object, with_input};
use crate::{
    api::{ProblemReason, SyncPolicy, marks},
    object::{Key, Object, PerSide, Side, merge},
    plan::{
        KindRules, Peers, PlanInput, Relative, Relatives, decide,
        manual::undo::SavedSource,
        parent::{self, Inputs},
        related::{self, InputUse, RelatedOutput, RelatedRole},
    },
};

/// A policy with Widgets that name Secrets, and what is in the namespace. Each object is called `a`.
#[derive(Clone)]
struct Family {
    kinds: Value,
    widget: PerSide<Value>,
    secret: PerSide<Value>,
    /// A workspace object of the kind in `via`.
    external: Value,
}

fn widget_entry(related: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "related": related})
}

fn owned_by(kind: &str, uid: &str) -> Value {
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": kind, "name": "a", "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn labelled(key: &str, value: &str) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

fn all(parts: &[Value]) -> Value {
    let mut whole = json!({"metadata": {"name": "a", "namespace": "ns"}});
    parts.iter().for_each(|part| drop(merge::overlay(&mut whole, part, None)));
    whole
}

fn held() -> Value {
    all(&[labelled(marks::POLICY, "p"), annotated(marks::RESOURCE_ID, "ws/ns/a")])
}

fn copy() -> Value {
    all(&[labelled(marks::MANAGEMENT_POLICY, "full"), annotated(marks::RESOURCE_ID, "cp/ns/a")])
}

fn mirror() -> Value {
    all(&[held(), annotated(marks::RELATED_TO, "Widget.example.com/a"), annotated(marks::MIRRORED_UID, "s")])
}

fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

impl Family {
    /// A full Widget whose field `input` or `output` names the Secret, which does not exist yet.
    fn naming(field: &str) -> Self {
        let via = json!([{"apiVersion": "example.com/v1", "kind": "External"}]);
        let related = json!([
            {"kind": "Secret", "direction": "down", "name": "{/spec/input}"},
            {"kind": "Secret", "direction": "up", "name": "{/spec/output}", "keys": ["password"], "via": via},
        ]);
        let spec = json!({"metadata": {"uid": "widget"}, "spec": {field: "a"}});
        Self {
            kinds: json!([widget_entry(related)]),
            widget: PerSide { control_plane: all(&[held(), spec.clone()]), workspace: all(&[copy(), spec]) },
            secret: PerSide::default(),
            external: Value::Null,
        }
    }

    fn secret(mut self, side: Side, parts: &[Value]) -> Self {
        self.secret[side] = all(parts);
        self
    }

    /// Merges `edit` into the Widget on `side`. Null removes the Widget.
    fn widget(mut self, side: Side, edit: Value) -> Self {
        merge::overlay(&mut self.widget[side], &edit, None);
        self
    }

    fn kinds(self, kinds: Value) -> Self {
        Self { kinds, ..self }
    }

    fn ask<T>(&self, kind: &str, question: impl FnOnce(&PlanInput<'_>) -> T) -> T {
        let parse = |json: &Value| (!json.is_null()).then(|| object(json));
        let pair = |pair: &PerSide<Value>| PerSide::from_fn(|side| parse(&pair[side]));
        let (rules, key) = (compiled(self.kinds.clone()).unwrap(), Key::new("ns", "a"));
        let of_kind =
            |kind: &str| -> &KindRules { rules.iter().find(|rules| rules.kind.kind == kind).unwrap() };
        let (objects, parents) = match kind {
            "Widget" => (pair(&self.widget), Vec::new()),
            _ => {
                let parent = Relative {
                    kind: of_kind("Widget").kind.clone(),
                    key: key.clone(),
                    objects: pair(&self.widget),
                };
                (pair(&self.secret), vec![parent])
            }
        };
        let relatives =
            Relatives::gather(of_kind(kind), &key, &objects, parents, |side, kind, _| -> Option<Object> {
                parse(if kind.kind == "Secret" { &self.secret[side] } else { &self.external })
            });
        let rival = SyncPolicy::new("rival", serde_json::from_value(json!({"kinds": []})).unwrap());
        let peers = Peers::new("syncer-system", [&rival]);
        with_input(of_kind(kind), objects.control_plane.as_ref(), objects.workspace.as_ref(), |input| {
            question(&PlanInput { relatives: &relatives, peers: &peers, ..input })
        })
    }
}

const ABOVE: Side = Side::ControlPlane;
const BELOW: Side = Side::Workspace;

#[test]
fn a_secret_is_an_input_while_a_full_parent_names_it_and_stays_one() {
    use RelatedRole::{Input, Unrelated};
    let named = Family::naming("input").secret(ABOVE, &[]);
    let was_sent = annotated(marks::INPUT, "Widget.example.com");
    let secrets = json!({"apiVersion": "v1", "kind": "Secret"});
    let cases = [
        ("named", named.clone(), Input),
        ("before the parent has a copy", named.clone().widget(BELOW, Value::Null), Input),
        ("not named", Family::naming("other").secret(ABOVE, &[]), Unrelated),
        ("named once", Family::naming("other").secret(ABOVE, &[held(), was_sent.clone()]), Input),
        (
            "a renamed export of one",
            Family::naming("other").secret(ABOVE, &[was_sent, annotated(marks::RESOURCE_ID, "ws/ns/b")]),
            Unrelated,
        ),
        (
            "by an observed parent",
            named.clone().widget(BELOW, labelled(marks::MANAGEMENT_POLICY, "observed")),
            Unrelated,
        ),
        (
            "by a skipped parent",
            named.clone().widget(ABOVE, annotated(marks::RECONCILE_POLICY, "skip")),
            Unrelated,
        ),
        ("by a deleted parent", named.clone().widget(ABOVE, deleted()), Unrelated),
        (
            "the parent's credential",
            named.clone().widget(ABOVE, annotated(marks::CREDENTIAL_FROM, "a")),
            Unrelated,
        ),
        ("kinds covers it", named.clone().kinds(json!([named.kinds[0], secrets])), Unrelated),
        ("its source is lost", Family::naming("input").secret(BELOW, &[copy()]), Input),
        ("the workspace's own", Family::naming("input").secret(BELOW, &[]), Unrelated),
    ];
    for (case, family, expected) in cases {
        assert_eq!(family.ask("Secret", related::role), expected, "{case}");
    }
}

#[test]
fn a_secret_comes_up_only_with_proof_and_its_mirror_goes_with_that_proof_or_its_entry() {
    use RelatedRole::{FormerOutput, Unrelated};
    let output = || {
        RelatedRole::Output(RelatedOutput {
            parents: "Widget.example.com/a".into(),
            keys: Some(["password".into()].into()),
        })
    };
    let owned = Family::naming("output").secret(BELOW, &[owned_by("Widget", "widget")]);
    let indirect = |owner: &str| Family {
        external: all(&[json!({"metadata": {"uid": "external"}}), owned_by("Widget", owner)]),
        ..Family::naming("output").secret(BELOW, &[owned_by("External", "external")])
    };
    let mirrored = owned.clone().secret(ABOVE, &[mirror()]);
    let (down_only, secrets) =
        (json!([owned.kinds[0]["related"][0]]), json!({"apiVersion": "v1", "kind": "Secret"}));
    let mut narrower = owned.kinds.clone();
    narrower[0]["selector"] = json!({"matchLabels": {"no": "match"}});
    let cases = [
        ("owned", owned.clone(), output()),
        ("owned through via", indirect("widget"), output()),
        ("another's, through via", indirect("other"), Unrelated),
        ("a predecessor's", owned.clone().secret(BELOW, &[owned_by("Widget", "earlier")]), Unrelated),
        ("nobody's", owned.clone().secret(BELOW, &[]), Unrelated),
        (
            "of an observed parent",
            owned.clone().widget(BELOW, labelled(marks::MANAGEMENT_POLICY, "observed")),
            Unrelated,
        ),
        ("the control plane has its own", owned.clone().secret(ABOVE, &[]), Unrelated),
        ("mirrored", mirrored.clone(), output()),
        (
            "labelled full",
            mirrored.clone().secret(ABOVE, &[mirror(), labelled(marks::MANAGEMENT_POLICY, "full")]),
            output(),
        ),
        ("it has lost its owner", mirrored.clone().secret(BELOW, &[]), FormerOutput),
        ("it is gone", Family::naming("output").secret(ABOVE, &[mirror()]), FormerOutput),
        ("its entry is gone", mirrored.clone().kinds(json!([widget_entry(down_only)])), FormerOutput),
        (
            "every entry is gone",
            mirrored.clone().kinds(json!([widget_entry(json!([])), secrets])),
            FormerOutput,
        ),
        ("its parent has left the selector", mirrored.clone().kinds(narrower), Unrelated),
        (
            "a tenant's backup of a mirror",
            Family::naming("other").secret(ABOVE, &[mirror(), annotated(marks::RESOURCE_ID, "ws/ns/b")]),
            Unrelated,
        ),
    ];
    for (case, family, expected) in cases {
        assert_eq!(family.ask("Secret", related::role), expected, "{case}");
    }
}

#[test]
fn a_deleted_input_waits_for_the_copies_that_use_it() {
    let sent = [held(), annotated(marks::INPUT, "Widget.example.com"), deleted()];
    let used = Family::naming("input").secret(ABOVE, &sent).secret(BELOW, &[copy()]);
    let cases = [
        ("a full copy uses it", used.clone(), InputUse::ByCopy(vec!["Widget a".into()])),
        ("that copy is gone", used.clone().widget(BELOW, Value::Null), InputUse::Unused),
        ("that copy has outlived its source", used.clone().widget(ABOVE, Value::Null), InputUse::ForGood),
        (
            "a kind that has left the policy may use it",
            used.widget(BELOW, Value::Null)
                .secret(ABOVE, &[all(&sent), annotated(marks::INPUT, "Other.example.com")]),
            InputUse::ForGood,
        ),
    ];
    for (case, family, expected) in cases {
        assert_eq!(family.ask("Secret", related::input_use), expected, "{case}");
    }
}

#[test]
fn an_undo_lets_an_input_go_before_its_parent_even_if_its_kind_is_listed() {
    let mut family = Family::naming("input").secret(ABOVE, &[held(), deleted()]).secret(BELOW, &[copy()]);
    family
        .kinds
        .as_array_mut()
        .unwrap()
        .push(json!({"apiVersion": "v1", "kind": "Secret", "modes": ["full"]}));
    json_patch::merge(&mut family.widget[ABOVE], &deleted());
    assert!(family.ask("Secret", SavedSource::new).unwrap().is_input);
}

#[test]
fn a_parents_copy_waits_for_its_input_and_is_blocked_by_that_inputs_problem() {
    let new = Family::naming("input").widget(BELOW, Value::Null);
    let with_source = new.clone().secret(ABOVE, &[]);
    let foreign = [copy(), annotated(marks::RESOURCE_ID, "other/ns/a")];
    let cases = [
        ("missing", new.clone(), "ready"),
        ("on its way", with_source.clone(), "pending"),
        ("arrived", with_source.clone().secret(BELOW, &[copy()]), "ready"),
        ("being deleted", new.clone().secret(ABOVE, &[deleted()]), "ready"),
        ("never synced", new.clone().secret(ABOVE, &[labelled(marks::IGNORE, "true")]), "ready"),
        ("a mirror", new.clone().secret(ABOVE, &[mirror()]), "ready"),
        (
            "it has a problem",
            new.clone().secret(ABOVE, &[annotated(marks::PROBLEM, "Rejected: no")]),
            "Rejected",
        ),
        (
            "another policy holds it",
            new.secret(ABOVE, &[labelled(marks::POLICY, "rival")]),
            "ClaimedElsewhere",
        ),
        ("the workspace has its own", with_source.clone().secret(BELOW, &[]), "ModeNotAllowed"),
        ("another control plane's copy", with_source.secret(BELOW, &foreign), "ClaimedElsewhere"),
    ];
    for (case, family, expected) in cases {
        let state = match family.ask("Widget", |input| parent::inputs(input, input.control_plane.unwrap())) {
            Inputs::Ready => "ready".into(),
            Inputs::Pending => "pending".into(),
            Inputs::Blocked(problem) => problem.reason.to_string(),
        };
        assert_eq!(state, expected, "{case}");
    }
}

#[test]
fn a_parent_says_why_a_secret_that_it_names_does_not_cross() {
    use ProblemReason::{ClaimedElsewhere, Rejected, RelatedNotOwned, Shadowed};
    let (input, output) = (Family::naming("input"), Family::naming("output"));
    let owned = output.clone().secret(BELOW, &[owned_by("Widget", "widget")]);
    let cases = [
        (owned.clone(), None),
        (owned.clone().secret(ABOVE, &[mirror()]), None),
        (owned.secret(ABOVE, &[]), Some((Shadowed, "of its own"))),
        (output.clone().secret(BELOW, &[]), Some((RelatedNotOwned, "has no controller owner"))),
        (
            output.secret(BELOW, &[owned_by("Widget", "other")]),
            Some((RelatedNotOwned, "belongs to Widget a")),
        ),
        (
            input.clone().secret(ABOVE, &[labelled(marks::POLICY, "rival")]),
            Some((ClaimedElsewhere, "SyncPolicy rival holds")),
        ),
        (input.widget(ABOVE, json!({"spec": {"input": "Not/Valid"}})), Some((Rejected, "not a valid name"))),
    ];
    for (index, (family, expected)) in cases.into_iter().enumerate() {
        let problem = family.ask("Widget", |input| parent::problem(input, input.control_plane.unwrap()));
        assert_eq!(
            problem.as_ref().map(|problem| problem.reason),
            expected.map(|(reason, _)| reason),
            "case {index}"
        );
        if let (Some(problem), Some((_, words))) = (problem, expected) {
            assert!(problem.message.contains(words), "{problem}");
        }
    }
}

#[test]
fn one_parents_credential_is_not_sent_as_anothers_input() {
    let family = Family::naming("other").secret(ABOVE, &[]);
    assert_eq!(family.ask("Secret", related::credential_problem), None);
    let problem = family
        .widget(ABOVE, annotated(marks::CREDENTIAL_FROM, "a"))
        .ask("Secret", related::credential_problem);
    assert!(problem.unwrap().message.contains("credential of Widget a"));
}

#[test]
fn a_released_mirror_never_becomes_a_source() {
    let released =
        [annotated(marks::RELATED_TO, "Widget.example.com/a"), labelled(marks::MANAGEMENT_POLICY, "full")];
    let kinds = json!([widget_entry(json!([])), {"apiVersion": "v1", "kind": "Secret"}]);
    let family = Family::naming("output").secret(ABOVE, &released).kinds(kinds);
    assert_eq!(family.ask("Secret", decide).step, None);
}
