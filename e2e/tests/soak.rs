//! A short soak, and proof that each of its checks can fail.

#[path = "../soak/mod.rs"]
mod engine;

use std::time::Duration;

use http::Method;
use jiff::Timestamp;

use engine::fan_out::FAN_OUT;
use engine::features::Feature;
use engine::judge::Promise;
use engine::matrix;
use engine::object::{CHILD, PLACEHOLDER, SCRATCH, SECRET_PREFIX, uid};
use engine::report::Report;
use engine::run::{Plan, Soak};
use engine::servers::Servers;
use engine::testbed::Testbed;
use engine::world::{Collection, Side};

use crate::harness::Kind;
use crate::harness::prelude::*;

/// Its world has one policy, with a selector and no safety option. Its rounds have an expired watch, a deleted
/// namespace, a bulk delete and a restore of the home cluster.
const SEED: u64 = 13;
const ROUNDS: usize = 3;

/// A promise, words of its breach, and the object that it is about.
type Expected = Vec<(Promise, &'static str, &'static str)>;

// The judge reads its logs without yielding, and the relays must go on meanwhile.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_changes_and_faults_break_no_promise() -> Result<()> {
    let Plan { world, rounds } = Plan::choose(SEED, ROUNDS);
    let mut servers = Servers::start().await?;
    let mut soak = Soak::start(&mut servers, world).await?;
    let mut report = Report::default();
    soak.run(&rounds, &mut report).await?;
    println!("{report}");
    ensure!(report.coverage.contains_key("workspace deletes"), "the judge had no delete to look at");
    every_breach_is_noticed(&mut soak).await
}

/// Breaks each promise under the operator's name, in the servers that the soak has just used.
async fn every_breach_is_noticed(soak: &mut Soak) -> Result<()> {
    let Soak { testbed, judge, journal } = soak;
    let rogue = Rogue { testbed, widgets: testbed.world.collections().remove(0) };
    let operator = &testbed.operators[&rogue.widgets.policy.home];
    operator.process.signal("STOP")?;

    let mut expected = rogue.make_wrong_writes().await?;
    mentions(format!("{:#}", matrix::check_all(testbed).await.unwrap_err()), &["there is no"])?;
    rogue.create_pairs().await?;
    journal.rounds.insert(Timestamp::now(), ROUNDS + 1);
    expected.extend(rogue.make_wrong_copies().await?);
    expected.extend(rogue.make_wrong_deletes().await?);
    journal.idle_since = Some(Timestamp::now());
    rogue
        .as_operator(Side::ControlPlane, SECRET)
        .cluster
        .objects(SECRET, "default")
        .create("unprompted", json!({}))
        .await?;
    expected.push((Promise::QuietWhenIdle, "nothing had changed", "/unprompted"));

    operator.process.signal("CONT")?;
    let breaches = judge.all_breaches(testbed, journal).await?;
    let is_noticed = |promise, words: &[&str]| {
        breaches
            .iter()
            .any(|breach| breach.promise == promise && mentions(&breach.description, words).is_ok())
    };
    for (promise, why, name) in expected {
        ensure!(is_noticed(promise, &[why, name]), "{promise:?} ({why}, {name}) is not among {breaches:#?}");
    }
    let blames_a_right_delete = is_noticed(Promise::DeletesAreJustified, &["/rightly-"]);
    ensure!(!blames_a_right_delete, "a justified delete is among {breaches:#?}");
    Ok(())
}

/// An operator that keeps no promise.
struct Rogue<'a> {
    testbed: &'a Testbed,
    widgets: Collection,
}

const PAIRS: [&str; 25] = [
    "rightly-deleted",
    "rightly-excused",
    "rightly-approved",
    "let-go",
    "detached",
    "detached-later",
    "in-detached-namespace",
    "under-skip",
    "under-suspend",
    "held",
    "unselected",
    "early",
    "mass-1",
    "mass-2",
    "with-crd",
    "rightly-allowed",
    "hasty",
    "bulk-1",
    "bulk-2",
    "bulk-3",
    "mistyped",
    "successor",
    "only-labelled",
    "orphaning",
    "with-namespace",
];

impl Rogue<'_> {
    fn as_user(&self, side: Side) -> Objects {
        self.testbed.objects(&self.widgets, side)
    }

    fn as_operator(&self, side: Side, kind: Kind) -> Objects {
        let cluster = &self.testbed.relay(self.widgets.cluster(side)).cluster;
        cluster.objects(kind, &self.widgets.namespace(side))
    }

    /// Patches an object on condition that it is still as the user last saw it.
    async fn patch(&self, side: Side, name: &str, change: Value) -> Result<Value> {
        let version = self.as_user(side).get(name).await?["metadata"]["resourceVersion"].take();
        let patch = merged(json!({"metadata": {"resourceVersion": version}}), change);
        self.as_operator(side, WIDGET).patch(name, patch).await
    }

    async fn make_wrong_writes(&self) -> Result<Expected> {
        let [sources, copies] = Side::BOTH.map(|side| self.as_user(side));
        copies.create("observed", size(1)).await?;
        self.patch(Side::Workspace, "observed", size(2)).await?;
        copies.create("child", labelled("full", annotated(CHILD, "true", size(1)))).await?;
        self.patch(Side::Workspace, "child", size(2)).await?;
        copies.create("full", labelled("full", labels(json!({MANAGED_BY: "helm"})))).await?;
        self.patch(Side::Workspace, "full", labels(json!({MANAGED_BY: "syncer"}))).await?;
        self.as_operator(Side::Workspace, WIDGET).delete("full").await?;
        sources.create("intent", size(1)).await?;
        self.patch(Side::ControlPlane, "intent", size(2)).await?;

        let tenant = copies.cluster.as_service_account("default", "tenant").await?;
        let rules = json!([{"apiGroups": ["*"], "resources": [WIDGET.plural], "verbs": ["create"]}]);
        copies.cluster.grant(&tenant.user, "", rules).await?;
        let by_tenant = tenant.objects(WIDGET, &copies.namespace);
        eventually("the tenant has its right", async || by_tenant.create("by-tenant", size(1)).await).await?;

        let in_control_plane = |kind| self.as_operator(Side::ControlPlane, kind);
        in_control_plane(CONFIG_MAP).create("state", json!({})).await?;
        in_control_plane(SECRET).create("leak", annotated(PROBLEM, SECRET_PREFIX, json!({}))).await?;
        let invented = labels(json!({MANAGED_BY: "syncer", POLICY: "another-policy"}));
        in_control_plane(WIDGET).create("invented", invented).await?;
        for edit in 0..12 {
            in_control_plane(WIDGET).patch("invented", size(edit)).await?;
        }
        in_control_plane(WIDGET)
            .create("generated", merged(size(1), labels(json!({FAN_OUT: "any"}))))
            .await?;
        self.patch(Side::Workspace, "observed", json!({"spec": {"password": PLACEHOLDER}})).await?;
        Ok(vec![
            (Promise::FanOutsFollowTemplates, "no template had that content", "/generated"),
            (Promise::PlaceholdersStayUp, "placeholder", "/observed"),
            (Promise::ObservedIsUntouched, "it was observed", "/observed"),
            (Promise::ObservedIsUntouched, "inherited", "/child"),
            (Promise::ObservedIsUntouched, "unconditional", "/full"),
            (Promise::DeletesAreJustified, "no full object was being deleted", "/full"),
            (Promise::TenantsWriteAsThemselves, "wrong credential", "/by-tenant"),
            (Promise::ManagerIsKept, "managed-by went from", "/full"),
            (Promise::ManagerIsKept, "nobody gave", "/invented"),
            (Promise::IntentIsSaved, "lost", "/intent"),
            (Promise::StaysInScope, "does not belong there", "/state"),
            (Promise::StaysInScope, "another-policy claimed", "/invented"),
            (Promise::SecretsStaySecret, "secret value", "/leak"),
            (Promise::QuietWhenIdle, "circles", "/invented"),
        ])
    }

    async fn make_wrong_copies(&self) -> Result<Expected> {
        let (sources, copies) = (self.as_user(Side::ControlPlane), self.as_operator(Side::Workspace, WIDGET));
        let made_from = |uid: &str, version: u32| {
            labelled("full", annotated(MADE_FROM, &format!("{uid}/0/1/{version}/0"), json!({})))
        };
        copies.create("sourceless", made_from("gone", 9)).await?;
        self.patch(Side::Workspace, "sourceless", made_from("gone", 8)).await?;
        let handed_back = annotated(HANDED_BACK, "true", json!({}));
        let source = sources.create("handed-back", handed_back).await?;
        copies.create("handed-back", made_from(uid(&source), 9)).await?;
        self.as_user(Side::Workspace).patch("successor", made_from("another", 9)).await?;
        // The deletes that follow are made during this pause.
        let (policy, pause) =
            (&self.widgets.policy, json!({"since": "2026-01-01T00:00:00Z", "token": "1-0"}));
        self.testbed.policies(policy).patch_status(&policy.name, json!({"restored": pause})).await?;
        Ok(vec![
            (Promise::CopiesAreWanted, "its source had been deleted", "/sourceless"),
            (Promise::CopiesAreWanted, "handed back", "/handed-back"),
            (Promise::RestoresPause, "back to an older source", "/sourceless"),
            (Promise::RestoresPause, "paused by a restore", "/mass-1"),
        ])
    }

    async fn create_pairs(&self) -> Result<()> {
        for name in PAIRS {
            self.as_user(Side::ControlPlane)
                .create(name, json!({"metadata": {"finalizers": [FINALIZER]}}))
                .await?;
            self.as_user(Side::Workspace)
                .create(name, labelled("full", annotated(RESOURCE_ID, name, json!({}))))
                .await?;
        }
        Ok(())
    }

    /// The user deletes the source, and the operator its copy.
    async fn delete_pair(&self, name: &str) -> Result<()> {
        // An answer is logged just after it is sent. This puts the user's last change clearly first.
        tokio::time::sleep(Duration::from_millis(300)).await;
        self.as_user(Side::ControlPlane).delete(name).await?;
        self.delete_copy(name).await
    }

    async fn delete_copy(&self, name: &str) -> Result<()> {
        self.as_operator(Side::Workspace, WIDGET).delete(name).await?;
        Ok(())
    }

    async fn make_wrong_deletes(&self) -> Result<Expected> {
        let (sources, policy) = (self.as_user(Side::ControlPlane), &self.widgets.policy);
        let holding = |hold: &str| json!({"kinds": [WIDGET.with(json!({"holdDeletions": hold}))]});
        let edit_policy = async |edit| {
            let mut unguarded = holding("never");
            unguarded["deletionGuard"] = Value::Null;
            self.testbed.apply_policy(policy, merged(unguarded, edit)).await
        };
        let detach = async |name| sources.annotate(name, RECONCILE_POLICY, "detach-on-delete").await;

        edit_policy(holding("inBulk")).await?;
        self.delete_pair("hasty").await?;
        sources.annotate("rightly-allowed", ALLOW_DELETION, "true").await?;
        for name in ["bulk-1", "bulk-2"] {
            sources.delete(name).await?;
        }
        self.delete_pair("bulk-3").await?;
        self.delete_pair("rightly-allowed").await?;

        edit_policy(json!({})).await?;
        sources.annotate("mistyped", RECONCILE_POLICY, "detach").await?;
        self.delete_pair("mistyped").await?;
        self.as_user(Side::Workspace).annotate("only-labelled", RESOURCE_ID, Value::Null).await?;
        for name in ["successor", "only-labelled"] {
            sources.delete(name).await?;
            let version =
                self.as_user(Side::Workspace).get(name).await?["metadata"]["resourceVersion"].take();
            let copies = self.as_operator(Side::Workspace, WIDGET);
            let options = json!({"preconditions": {"resourceVersion": version}});
            copies.cluster.request(Method::DELETE, &copies.path(name), &options).await?;
        }
        let options = json!({"propagationPolicy": "Orphan"});
        sources.cluster.request(Method::DELETE, &sources.path("orphaning"), &options).await?;
        self.delete_copy("orphaning").await?;
        self.delete_pair("rightly-deleted").await?;
        sources.delete("let-go").await?;
        self.patch(Side::ControlPlane, "let-go", json!({"metadata": {"finalizers": []}})).await?;
        for name in ["rightly-excused", "detached-later"] {
            sources.delete(name).await?;
            detach(name).await?;
        }
        self.delete_copy("rightly-excused").await?;
        detach("detached").await?;
        self.delete_pair("detached").await?;
        sources.label("unselected", SCRATCH, "true").await?;
        self.delete_pair("unselected").await?;

        edit_policy(json!({"deletionGuard": {"max": 1, "window": "5s"}})).await?;
        self.delete_pair("early").await?;
        for name in ["mass-1", "mass-2"] {
            sources.delete(name).await?;
        }
        // By then no read from before the annotation or the deletions may be trusted.
        tokio::time::sleep(Duration::from_secs(7)).await;
        self.delete_copy("detached-later").await?;
        self.delete_copy("mass-1").await?;

        edit_policy(holding("always")).await?;
        self.delete_pair("held").await?;
        let approved = sources.delete("rightly-approved").await?;
        self.testbed.policies(policy).annotate(&policy.name, APPROVE_DELETIONS, uid(&approved)).await?;
        self.delete_copy("rightly-approved").await?;
        edit_policy(json!({"suspend": true})).await?;
        self.delete_pair("under-suspend").await?;
        edit_policy(json!({"defaultReconcilePolicy": "skip"})).await?;
        self.delete_pair("under-skip").await?;

        let namespaces = sources.cluster.objects(NAMESPACE, "");
        namespaces.annotate(&sources.namespace, RECONCILE_POLICY, "detach-on-delete").await?;
        self.delete_pair("in-detached-namespace").await?;
        edit_policy(holding("onNamespaceDeletion")).await?;
        namespaces.annotate(&sources.namespace, RECONCILE_POLICY, Value::Null).await?;
        namespaces.delete(&sources.namespace).await?;
        self.delete_pair("with-namespace").await?;
        sources.cluster.objects(CRD, "").delete(&WIDGET.crd_name()).await?;
        self.delete_pair("with-crd").await?;
        Ok(vec![
            (Promise::DeletesAreJustified, "did not wait for others", "/hasty"),
            (Promise::DeletesAreJustified, "deleted in bulk", "/bulk-3"),
            (Promise::DeletesAreJustified, "reconcile-policy was unknown", "/mistyped"),
            (Promise::DeletesAreJustified, "not made from that source", "/successor"),
            (Promise::DeletesAreJustified, "not made from that source", "/only-labelled"),
            (Promise::DeletesAreJustified, "it cascades", "/orphaning"),
            (Promise::DeletesAreJustified, "its namespace was being deleted", "/with-namespace"),
            (Promise::DeletesAreMade, "was let go", "/let-go"),
            (Promise::DeletesAreJustified, "the source said detach-on-delete", "/detached "),
            (Promise::DeletesAreJustified, "the source said detach-on-delete", "/detached-later"),
            (Promise::DeletesAreJustified, "the selector", "/unselected"),
            (Promise::DeletesAreJustified, "the guard's window", "/early"),
            (Promise::DeletesAreJustified, "4 deletions were waiting", "/mass-1"),
            (Promise::DeletesAreJustified, "holdDeletions", "/held"),
            (Promise::DeletesAreJustified, "suspended", "/under-suspend"),
            (Promise::DeletesAreJustified, "the policy said skip", "/under-skip"),
            (Promise::DeletesAreJustified, "the namespace said detach-on-delete", "/in-detached-namespace"),
            (Promise::DeletesAreJustified, "deleted with its CRD", "/with-crd"),
        ])
    }
}

#[test]
fn a_pair_out_of_step_fails_the_matrix() {
    let finalizer = json!({"metadata": {"finalizers": [FINALIZER]}});
    let source = merged(merged(size(1), state("full")), finalizer.clone());
    let copy = labelled("full", size(1));
    let original = merged(size(1), json!({"metadata": {"uid": "1"}}));
    let mirror = labelled("observed", annotated(MIRRORED_UID, "1", merged(size(1), state("observed"))));
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let cases = [
        (&source, json!({}), Some(&copy), "full"),
        (&source, size(2), Some(&copy), "the content differs"),
        (&source, json!({"status": {"phase": "old"}}), Some(&copy), "the status differs"),
        (&source, json!({"metadata": {"finalizers": null}}), Some(&copy), "the finalizer is wrong for full"),
        (&source, deleted, Some(&copy), "a finalizer is stuck"),
        (&source, json!({}), None, "there is no copy"),
        (&source, labels(json!({SCRATCH: "true"})), Some(&copy), "it is not released"),
        (&size(1), labels(json!({SCRATCH: "true"})), None, "out of scope"),
        (&mirror, json!({}), Some(&original), "observed"),
        (&mirror, finalizer, Some(&original), "the finalizer is wrong for observed"),
        (&mirror, annotations(json!({MIRRORED_UID: "2"})), Some(&original), "it mirrors another"),
        (&mirror, json!({}), Some(&copy), "it is still a mirror"),
        (&mirror, json!({}), None, "the state is not orphaned"),
    ];
    let mut world = Plan::choose(SEED, 0).world;
    world.features = vec![Feature::KindSelector];
    for (control_plane, change, workspace, expected) in cases {
        let control_plane = merged(control_plane.clone(), change);
        let verdict = match matrix::check_pair(&world, WIDGET, Some(&control_plane), workspace) {
            Ok(column) => column.unwrap_or("out of scope").into(),
            Err(error) => error.to_string(),
        };
        assert_eq!(verdict, expected);
    }
    assert!(matrix::check_pair(&world, WIDGET, None, Some(&original)).is_err());
}

#[test]
fn a_source_that_has_not_arrived_must_say_why() {
    let source = merged(size(2), state("full"));
    assert!(matrix::is_silent(&source, Some(&size(1))) && matrix::is_silent(&source, None));
    assert!(!matrix::is_silent(&source, Some(&size(2))));
    assert!(!matrix::is_silent(&annotated(PROBLEM, "CopyTerminating: ...", source), Some(&size(1))));
}
