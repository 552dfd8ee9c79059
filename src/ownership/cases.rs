//! One table of marks × state × client × operation, with the verdict that each must get.
//!
//! The unit tests put it to the rules. The end-to-end tests include this file and put it to a real API
//! server, once with the admission policies and once with the webhook, so it uses nothing from the crate.

use Expect::{Allow, Deny, Setting};
use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub const ARGOCD_URL: &str = "https://argocd.example.com/";
pub const FLUX_URL_TEMPLATE: &str = "https://flux.example.com/{kind}/{namespace}?name={name}";
pub const SYNCER_GROUP: &str = "agents";
pub const WEB_UI_GROUP: &str = "portal";

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const MANAGEMENT_POLICY: &str = "entigo.com/management-policy";
const STATE: &str = "sync.entigo.com/state";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expect {
    Allow,
    Deny,
    /// Whatever the kubectl action is set to.
    Setting,
}

pub struct Case {
    pub title: String,
    /// Cases that start from the same object give it the same name.
    pub object: Value,
    /// The merge patch of an update; `None` for a delete.
    pub patch: Option<Value>,
    pub user: &'static str,
    pub group: &'static str,
    pub field_manager: &'static str,
    pub expect: Expect,
    /// What a denial or a warning must contain.
    pub says: Vec<&'static str>,
}

/// Labels, annotations, and what a denial says of them: nothing when no tool but the Web UI manages the object.
type ToolMarks = (Value, Value, &'static [&'static str]);

#[rustfmt::skip]
fn marks() -> Vec<ToolMarks> {
    let by = |value: &str| json!({MANAGED_BY: value});
    let none = || json!({});
    let release = || json!({"meta.helm.sh/release-name": "db", "meta.helm.sh/release-namespace": "data"});
    vec![
        (none(), none(), &[]),
        (none(), json!({TRACKING_ID: "shop:example.com/Widget:team/a"}),
            &["Argo CD (Application shop)", "in Git, see https://argocd.example.com/applications/shop"]),
        (json!({"app.kubernetes.io/instance": "shop"}), none(), &[]),
        (by(""), json!({TRACKING_ID: ""}), &[]),
        (by("Entigo-Web"), json!({TRACKING_ID: "shop:example.com/Widget:team/a"}), &[]),
        (by("Helm"), json!({TRACKING_ID: "apps_shop:example.com/Widget:team/a"}),
            &["Argo CD (Application apps/shop)", "https://argocd.example.com/applications/apps/shop"]),
        (json!({"argocd.argoproj.io/instance": "shop"}), none(), &["Argo CD (Application shop)"]),
        (none(), json!({"argocd.argoproj.io/instance": "shop"}), &["Argo CD (Application shop)"]),
        (none(), json!({TRACKING_ID: "two\nlines/../?#:x"}), &["Argo CD", "in Git"]),
        (by("ArgoCD"), none(), &["Argo CD manages", "in Git"]),
        (json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"}), none(),
            &["Flux (Kustomization flux/apps)", "https://flux.example.com/Kustomization/flux?name=apps"]),
        (json!({MANAGED_BY: "Helm", "helm.toolkit.fluxcd.io/name": "db", "helm.toolkit.fluxcd.io/namespace": "flux"}), release(),
            &["Flux (HelmRelease flux/db)", "https://flux.example.com/HelmRelease/flux?name=db"]),
        (none(), json!({"kustomize.toolkit.fluxcd.io/name": "apps"}), &["Flux (Kustomization apps)"]),
        (by("flux"), none(), &["Flux manages", "in Git"]),
        (none(), release(), &["Helm (Release data/db)", "with helm upgrade"]),
        (by("HELM"), none(), &["Helm manages"]),
        (by("kustomize"), none(), &["Kustomize manages", "in its kustomization"]),
        (by("kustomize-v5.8.1"), none(), &["Kustomize manages"]),
        (by("Terraform"), none(), &["Terraform manages", "change it there"]),
    ]
}

/// User, group, field manager, and the column of [`verdicts`] that applies; none for the exempt.
const CLIENTS: [(&str, &str, &str, Option<usize>); 10] = [
    ("entigo-web", "staff", "web", Some(0)),
    ("admin", "staff", "kubectl-edit", Some(1)),
    ("deployer", "staff", "argocd-controller", Some(2)),
    ("portal-backend", WEB_UI_GROUP, "kubectl", Some(0)),
    ("impostor", "staff", "syncer", Some(2)),
    ("agent-prod", SYNCER_GROUP, "syncer", None),
    ("system:apiserver", "staff", "kube-apiserver", None),
    ("system:serviceaccount:syncer-system:syncer", "staff", "syncer", None),
    ("system:serviceaccount:kube-system:namespace-controller", "staff", "controller", None),
    ("system:serviceaccount:kube-system:generic-garbage-collector", "staff", "controller", None),
];

#[derive(Clone, Copy, Debug)]
enum Operation {
    Edit,
    Relabel,
    Touch,
    /// Sets the annotation that lifts a hold.
    AllowDeletion,
    Delete,
    /// Deletes an object that has this annotation of ours.
    DeleteWith(&'static str),
}

#[rustfmt::skip]
fn operations() -> Vec<(Operation, Option<Value>)> {
    let metadata = |metadata: Value| Some(json!({"metadata": metadata}));
    vec![
        (Operation::Edit, Some(json!({"spec": {"size": 2}}))),
        (Operation::Delete, None),
        (Operation::DeleteWith("displaced"), None),
        (Operation::DeleteWith("inherited"), None),
        (Operation::Edit, Some(json!({"spec": null}))),
        (Operation::Edit, Some(json!({"data": {"new": "field"}}))),
        (Operation::Edit, Some(json!({"status": {"phase": "Forged"}}))),
        (Operation::Edit, metadata(json!({"labels": null, "annotations": null}))),
        (Operation::Edit, metadata(json!({"labels": {STATE: null}}))),
        (Operation::Edit, metadata(json!({"labels": {"sync.entigo.com/ignore": "true"}}))),
        (Operation::Edit, metadata(json!({"labels": {MANAGED_BY: "entigo-web"}}))),
        (Operation::Edit, metadata(json!({"annotations": {"sync.entigo.com/displaced": "{}"}}))),
        (Operation::Edit, metadata(json!({"finalizers": ["sync.entigo.com/workspace-object"]}))),
        (Operation::Edit, Some(json!({"metadata": {"labels": {MANAGEMENT_POLICY: "full"}}, "spec": {"size": 2}}))),
        (Operation::Relabel, metadata(json!({"labels": {MANAGEMENT_POLICY: "full"}}))),
        (Operation::Relabel, metadata(json!({"labels": {MANAGEMENT_POLICY: null}}))),
        (Operation::AllowDeletion, metadata(json!({"annotations": {"sync.entigo.com/allow-deletion": "true"}}))),
        (Operation::Touch, Some(json!({"spec": {"size": 1}}))),
        (Operation::Touch, metadata(json!({
            "finalizers": ["example.com/backup"],
            "labels": {"applyset.kubernetes.io/part-of": "set"},
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
        }))),
    ]
}

/// The verdicts for the Web UI, kubectl and other clients.
#[rustfmt::skip]
fn verdicts(state: &str, other_tool: bool, operation: Operation) -> [Expect; 3] {
    use Operation::{AllowDeletion, Delete, DeleteWith, Edit, Relabel, Touch};
    match (state, other_tool, operation) {
        (_,          _,     Touch)                   => [Allow, Allow,   Allow],
        (_,          _,     DeleteWith("displaced")) => [Allow, Allow,   Allow],
        ("observed", _,     DeleteWith("inherited")) => [Allow, Allow,   Allow],
        ("full",     _,     AllowDeletion)           => [Allow, Allow,   Allow],
        ("full",     false, _)                       => [Allow, Allow,   Allow],
        ("full",     true,  Edit | Relabel)          => [Deny,  Setting, Allow],
        ("full",     true,  Delete | DeleteWith(_))  => [Deny,  Allow,   Allow],
        ("observed", _,     _)                       => [Deny,  Deny,    Deny],
        ("orphaned", _,     Edit | AllowDeletion)    => [Deny,  Deny,    Deny],
        ("orphaned", _,     Relabel | Delete)        => [Allow, Allow,   Allow],
        _                                            => [Allow, Allow,   Allow],
    }
}

fn object(row: usize, (labels, annotations, _): &ToolMarks, state: &str, operation: Operation) -> Value {
    let mut metadata =
        json!({"name": format!("{state}-{row}"), "labels": labels, "annotations": annotations});
    metadata["labels"][MANAGEMENT_POLICY] = json!("observed");
    if state != "unsynced" {
        metadata["labels"][STATE] = json!(state);
    }
    if let Operation::DeleteWith(annotation) = operation {
        metadata["name"] = json!(format!("{state}-{row}-{annotation}"));
        metadata["annotations"][format!("sync.entigo.com/{annotation}")] = json!(r#"{"spec":{}}"#);
    }
    json!({"metadata": metadata, "spec": {"size": 1}})
}

/// The first two rows of marks meet every client and operation. The rest differ only in the manager that
/// they name, so they meet one client of each column, with an edit and a delete.
pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for (row, marks) in marks().iter().enumerate() {
        let (clients, kinds_of_operation) = if row < 2 { (usize::MAX, usize::MAX) } else { (3, 2) };
        for state in ["full", "observed", "orphaned", "unsynced"] {
            let says = match state {
                "observed" => [marks.2, &["read-only mirror", "workspace"]].concat(),
                "orphaned" => vec!["gone from the workspace", "management-policy=full"],
                _ => marks.2.to_vec(),
            };
            for (operation, patch) in operations().into_iter().take(kinds_of_operation) {
                let object = object(row, marks, state, operation);
                let verdicts = verdicts(state, !marks.2.is_empty(), operation);
                for (user, group, field_manager, column) in CLIENTS.into_iter().take(clients) {
                    // It may be an agent that the settings lack, which advice for people would not help.
                    let says = if field_manager == "syncer" && patch.is_some() {
                        vec!["read-only mirror", user, "add it to syncerUsers"]
                    } else {
                        says.clone()
                    };
                    cases.push(Case {
                        title: format!("{user}: {operation:?} {} on {}", json!(patch), object["metadata"]),
                        object: object.clone(),
                        patch: patch.clone(),
                        user,
                        group,
                        field_manager,
                        expect: column.map_or(Allow, |column| verdicts[column]),
                        says,
                    });
                }
            }
        }
    }
    cases.extend(adoption_cases());
    cases.extend(fan_out_cases());
    cases
}

/// A tool's marks that the syncer wrote came from the workspace, where using that tool would not last.
fn adoption_cases() -> Vec<Case> {
    let adopted = ["adopted from Helm (Release data/db)", "take its marks off"];
    let histories: [(&[&str], &[&str]); 2] =
        [(&["syncer"], &adopted), (&["syncer", "helm"], &["with helm upgrade"])];
    let mut cases = Vec::new();
    for (writers, says) in histories {
        let owned = json!({"f:metadata": {"f:annotations": {"f:meta.helm.sh/release-name": {}}}});
        let entries: Vec<_> =
            writers.iter().map(|writer| json!({"manager": writer, "fieldsV1": owned})).collect();
        let metadata = json!({
            "name": format!("written-by-{}", writers.join("-")),
            "labels": {STATE: "full"},
            "annotations": {"meta.helm.sh/release-name": "db", "meta.helm.sh/release-namespace": "data"},
            "managedFields": entries,
        });
        for ((user, group, field_manager, _), expect) in CLIENTS.into_iter().zip([Deny, Setting, Allow]) {
            cases.push(Case {
                title: format!("{user}: Edit on {}", metadata["name"]),
                object: json!({"metadata": metadata, "spec": {"size": 1}}),
                patch: Some(json!({"spec": {"size": 2}})),
                user,
                group,
                field_manager,
                expect,
                says: says.to_vec(),
            });
        }
    }
    cases
}

/// Only the exempt may change a source that a fan-out writes, whatever other marks it has.
fn fan_out_cases() -> Vec<Case> {
    let labels = json!({STATE: "full", "sync.entigo.com/fan-out": "baseline", MANAGED_BY: "Helm"});
    let unlabel = json!({"metadata": {"labels": {"sync.entigo.com/fan-out": null}}});
    let requests = [
        (Some(json!({"spec": {"size": 2}})), Deny),
        (Some(unlabel), Deny),
        (None, Deny),
        (Some(json!({})), Allow),
    ];
    let mut cases = Vec::new();
    for (patch, expect) in requests {
        for (user, group, field_manager, column) in CLIENTS {
            cases.push(Case {
                title: format!("{user}: {} on a fan-out's source", json!(patch)),
                object: json!({"metadata": {"name": "fanned-out", "labels": labels}, "spec": {"size": 1}}),
                patch: patch.clone(),
                user,
                group,
                field_manager,
                expect: column.map_or(Allow, |_| expect),
                says: vec!["SyncFanOut baseline writes this object"],
            });
        }
    }
    cases
}

impl Case {
    /// Whether `verdict` (`Allow`, `Warn` or `Deny`) and its message are right for this kubectl action.
    pub fn check(&self, kubectl_action: &str, verdict: &str, message: &str) -> Result<()> {
        let expected = match self.expect {
            Allow => "Allow",
            Deny => "Deny",
            Setting => kubectl_action,
        };
        ensure!(verdict == expected, "{}: expected {expected}, got {verdict} {message}", self.title);
        if verdict == "Allow" {
            return Ok(());
        }
        for phrase in self.says.iter() {
            ensure!(message.contains(phrase), "{}: {message:?} lacks {phrase:?}", self.title);
        }
        Ok(())
    }
}
