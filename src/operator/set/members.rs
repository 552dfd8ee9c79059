//! Which policies a SyncPolicySet should have, given the kubeconfig Secrets and the policies that exist.

use std::collections::BTreeMap;

use kube::{ResourceExt, core::SelectorExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    api::{ClusterRef, FORMER_PREFIX, SecretRef, SyncPolicy, SyncPolicySet, WORKSPACE_PLACEHOLDER, marks},
    object::{Object, is_dns_label},
};

/// A tool that saw its own tracking marks on an object that we made would prune it, or take it over.
const TRACKING_KEYS: [&str; 11] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "helm.sh/",
    "meta.helm.sh/",
    "config.k8s.io/owning-inventory",
    "applyset.kubernetes.io/",
    "kapp.k14s.io/",
    "objectset.rio.cattle.io/",
];

pub fn is_tracking_key(key: &str) -> bool {
    TRACKING_KEYS.iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Default)]
pub struct SetPlan<'a> {
    /// The policies to create, which have no UID, or to update.
    pub writes: Vec<SyncPolicy>,
    /// The policies to delete, each with the Secret that has stopped matching.
    pub removals: Vec<(&'a SyncPolicy, &'a Object)>,
    /// What is wrong, by workspace. Nothing is changed for those.
    pub faults: BTreeMap<String, String>,
}

pub fn is_member(set: &SyncPolicySet, policy: &SyncPolicy) -> bool {
    policy.labels().get(marks::SET) == set.metadata.name.as_ref()
}

/// The workspace that `secret` leads to, if the set selects it.
pub fn workspace_of<'a>(set: &SyncPolicySet, secret: &'a Object) -> Option<&'a str> {
    let selector =
        set.spec.workspaces.selector.as_ref().map(|selector| selector.compile()).unwrap_or_default();
    let has_left =
        secret.annotation(marks::LEFT).is_some_and(|sets| sets.split(',').any(|name| name == set.name_any()));
    if has_left || !selector.matches(&secret.meta.labels) {
        return None;
    }
    secret.label(marks::WORKSPACE)
}

/// The policy that the set makes for `workspace`, or why it cannot make one.
pub fn policy_for(set: &SyncPolicySet, workspace: &str, secret: &Object) -> Result<SyncPolicy, String> {
    let name = format!("{}-{workspace}", set.name_any());
    let mut spec = set.spec.template.clone();
    let reference = SecretRef { name: secret.meta.name.clone(), key: set.spec.workspaces.key.clone() };
    spec.workspace = Some(ClusterRef { kubeconfig_secret_ref: reference });
    let prefix = spec.namespaces.iter_mut().map(|namespaces| &mut namespaces.control_plane_prefix);
    for text in
        prefix.chain(spec.report.iter_mut().flat_map(|report| [&mut report.namespace, &mut report.name]))
    {
        *text = text.replace(WORKSPACE_PLACEHOLDER, workspace);
    }
    if !is_dns_label(workspace) {
        return Err(format!(
            "{workspace:?} cannot be part of a namespace's name; use lower-case letters, digits and -"
        ));
    }
    if name.len() > 63 || spec.prefix().len() > 62 {
        return Err(format!(
            "the name is too long for the policy {name} or its prefix, which must fit in 63 characters; shorten it"
        ));
    }

    let mut policy = SyncPolicy::new(&name, spec);
    let is_passed_on = |key: &String| !key.starts_with(marks::PREFIX) && !is_tracking_key(key);
    let labels = set.labels().iter().chain(&secret.meta.labels).filter(|(key, _)| is_passed_on(key));
    policy.labels_mut().extend(labels.map(|(key, value)| (key.clone(), value.clone())));
    policy
        .labels_mut()
        .extend([(marks::SET.into(), set.name_any()), (marks::WORKSPACE.into(), workspace.into())]);
    policy.annotations_mut().insert(marks::WORKSPACE_UID.into(), secret.meta.uid.clone());
    let from_set = FromSet {
        labels: policy.labels().keys().cloned().collect(),
        secret_labels: secret.meta.labels.keys().filter(|key| is_passed_on(key)).cloned().collect(),
        suspend: policy.spec.suspend,
        take_over_from: policy.spec.take_over_from.clone(),
    };
    from_set.record(&mut policy);
    Ok(policy)
}

/// The parts of a policy that both the set and people write, as far as they came from the set.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FromSet {
    labels: Vec<String>,
    /// Those of `labels` that are the Secret's.
    secret_labels: Vec<String>,
    suspend: bool,
    take_over_from: Vec<String>,
}

impl FromSet {
    fn of(policy: &SyncPolicy) -> Self {
        let recorded = policy.annotations().get(marks::FROM_SET);
        recorded.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    fn record(&self, policy: &mut SyncPolicy) {
        policy.annotations_mut().insert(marks::FROM_SET.into(), json!(self).to_string());
    }
}

fn is_suspended_by_person(policy: &SyncPolicy) -> bool {
    policy.spec.suspend && !FromSet::of(policy).suspend
}

/// `live` with the template's spec and labels. What a person or admission has set on it stays.
pub fn updated(live: &SyncPolicy, mut desired: SyncPolicy) -> SyncPolicy {
    if is_suspended_by_person(live) {
        FromSet { suspend: false, ..FromSet::of(&desired) }.record(&mut desired);
    }
    let earlier = FromSet::of(live);
    let mut policy = live.clone();
    policy.annotations_mut().extend(desired.annotations().clone());
    policy.labels_mut().retain(|key, _| !earlier.labels.contains(key));
    policy.labels_mut().extend(desired.labels().clone());

    let wanted_ids = std::mem::take(&mut desired.spec.take_over_from);
    policy.spec = desired.spec;
    policy.spec.suspend |= is_suspended_by_person(live);
    let ids = &mut policy.spec.take_over_from;
    ids.clone_from(&live.spec.take_over_from);
    ids.retain(|id| wanted_ids.contains(id) || !earlier.take_over_from.contains(id));
    ids.extend(wanted_ids.into_iter().filter(|id| !live.spec.take_over_from.contains(id)));
    policy
}

pub fn plan<'a>(set: &SyncPolicySet, secrets: &'a [Object], policies: &[&'a SyncPolicy]) -> SetPlan<'a> {
    let mut matching = BTreeMap::<&str, Vec<&Object>>::new();
    for secret in secrets {
        if let Some(workspace) = workspace_of(set, secret) {
            matching.entry(workspace).or_default().push(secret);
        }
    }
    let by_name: BTreeMap<_, _> =
        policies.iter().map(|policy| (policy.metadata.name.as_deref(), *policy)).collect();
    let policy_of = |workspace: &str| by_name.get(&Some(&format!("{}-{workspace}", set.name_any()))).copied();
    let mut plan = SetPlan::default();
    for (workspace, secrets) in &matching {
        let live = policy_of(workspace);
        match write_for(set, workspace, secrets, live) {
            Ok(Some(new)) if live.is_none() => plan.writes.push(with_former_name(set, new, policies)),
            Ok(write) => plan.writes.extend(write),
            Err(fault) => drop(plan.faults.insert((*workspace).into(), fault)),
        }
    }
    for policy in policies
        .iter()
        .filter(|policy| is_member(set, policy) && policy.metadata.deletion_timestamp.is_none())
    {
        let Some(workspace) = policy.labels().get(marks::WORKSPACE) else { continue };
        if matching.contains_key(workspace.as_str()) {
            continue;
        }
        // A Secret that is made again is often labelled only afterwards. It has not stopped matching.
        let last_matched = policy.annotations().get(marks::WORKSPACE_UID);
        let has_no_policy_yet = |name: &str| {
            plan.faults.contains_key(name)
                || policy_of(name).is_none_or(|new| new.metadata.deletion_timestamp.is_some())
        };
        match secrets.iter().find(|secret| Some(&secret.meta.uid) == last_matched) {
            // It has been renamed. The policy for the new name is made from this one, so that comes first.
            Some(secret) if workspace_of(set, secret).is_some_and(has_no_policy_yet) => {}
            Some(secret) => plan.removals.push((policy, secret)),
            None => plan.writes.extend(write_without_secret(set, workspace, policy)),
        }
    }
    plan
}

/// If the Secret of the `new` policy has one under another name, the workspace has been renamed. The new policy
/// then takes over that one's copies, and keeps what a person had set on it.
fn with_former_name(set: &SyncPolicySet, mut new: SyncPolicy, policies: &[&SyncPolicy]) -> SyncPolicy {
    let secret_uid = |policy: &SyncPolicy| policy.annotations().get(marks::WORKSPACE_UID).cloned();
    let uid = secret_uid(&new);
    for former in policies.iter().filter(|policy| is_member(set, policy) && secret_uid(policy) == uid) {
        let from_set = FromSet::of(former).take_over_from;
        let by_person = former.spec.take_over_from.iter().filter(|entry| !from_set.contains(entry)).cloned();
        let own = format!("{FORMER_PREFIX}{}", new.spec.prefix());
        for entry in by_person.chain([format!("{FORMER_PREFIX}{}", former.spec.prefix())]) {
            if entry != own && !new.spec.take_over_from.contains(&entry) {
                new.spec.take_over_from.push(entry);
            }
        }
        new.spec.suspend |= is_suspended_by_person(former);
    }
    new
}

/// A policy whose Secret has gone must still follow the template, since it runs again as soon as that is back.
fn write_without_secret(set: &SyncPolicySet, workspace: &str, live: &SyncPolicy) -> Option<SyncPolicy> {
    let from_set = FromSet::of(live);
    let mut last_seen = Object::default();
    last_seen.meta.uid = live.annotations().get(marks::WORKSPACE_UID).cloned().unwrap_or_default();
    last_seen.meta.labels = live.labels().clone();
    last_seen.meta.labels.retain(|key, _| from_set.secret_labels.contains(key));
    let mut desired = policy_for(set, workspace, &last_seen).ok()?;
    desired.spec.workspace.clone_from(&live.spec.workspace);
    changed(live, desired)
}

fn changed(live: &SyncPolicy, desired: SyncPolicy) -> Option<SyncPolicy> {
    let updated = updated(live, desired);
    let is_current = updated.spec == live.spec
        && updated.labels() == live.labels()
        && updated.annotations() == live.annotations();
    if is_current { None } else { Some(updated) }
}

fn write_for(
    set: &SyncPolicySet,
    workspace: &str,
    secrets: &[&Object],
    live: Option<&SyncPolicy>,
) -> Result<Option<SyncPolicy>, String> {
    let [secret] = secrets else {
        let names: Vec<_> = secrets.iter().map(|secret| secret.meta.name.as_str()).collect();
        return Err(format!(
            "the Secrets {} all have this name; keep the label {} on one",
            names.join(" and "),
            marks::WORKSPACE
        ));
    };
    let desired = policy_for(set, workspace, secret)?;
    let Some(live) = live else { return Ok(Some(desired)) };
    let name = live.name_any();
    if !is_member(set, live) {
        return Err(format!(
            "SyncPolicy {name} exists, and this set did not make it; delete it, or rename the workspace"
        ));
    }
    if live.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    if live.spec.workspace != desired.spec.workspace {
        return Err(format!(
            "SyncPolicy {name} uses another Secret or key than {}, which it cannot change; restore the old one, or \
             delete the policy to have it made again",
            secret.meta.name
        ));
    }
    Ok(changed(live, desired))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn set(suspend: bool) -> SyncPolicySet {
        let template =
            json!({"kinds": [], "suspend": suspend, "namespaces": {"controlPlanePrefix": "{workspace}-"}});
        let spec =
            json!({"workspaces": {"selector": {"matchLabels": {"env": "prod"}}}, "template": template});
        SyncPolicySet::new("db", serde_json::from_value(spec).unwrap())
    }

    fn secret(name: &str, uid: &str, labels: Value) -> Object {
        Object::parse(
            json!({"metadata": {"name": name, "uid": uid, "labels": labels}}).to_string().as_bytes(),
        )
        .unwrap()
    }

    #[test]
    fn only_the_secret_that_matched_can_remove_a_policy_and_faults_change_nothing() {
        let matching = |workspace: &str| json!({"env": "prod", marks::WORKSPACE: workspace});
        let member = policy_for(&set(false), "a", &secret("a", "1", matching("a"))).unwrap();
        // The Secrets, and how many writes, removals and faults they call for.
        let cases = [
            ("as it was", vec![secret("a", "1", matching("a"))], (0, 0, 0)),
            ("missing", vec![], (0, 0, 0)),
            ("no longer matching", vec![secret("a", "1", json!({marks::WORKSPACE: "a"}))], (0, 1, 0)),
            ("made again, not yet labelled", vec![secret("a", "2", json!({}))], (0, 0, 0)),
            ("renamed", vec![secret("b", "2", matching("a"))], (0, 0, 1)),
            ("twice", vec![secret("a", "1", matching("a")), secret("b", "2", matching("a"))], (0, 0, 1)),
            ("a name that is too long", vec![secret("b", "2", matching(&"b".repeat(61)))], (0, 0, 1)),
            ("a name that no namespace has", vec![secret("b", "2", matching("B.1"))], (0, 0, 1)),
            ("relabelled with such a name", vec![secret("a", "1", matching("B.1"))], (0, 0, 1)),
            ("relabelled with a new name", vec![secret("a", "1", matching("b"))], (1, 0, 0)),
            ("a new workspace", vec![secret("b", "2", matching("b"))], (1, 0, 0)),
        ];
        for (case, secrets, expected) in cases {
            let plan = plan(&set(false), &secrets, &[&member]);
            assert_eq!((plan.writes.len(), plan.removals.len(), plan.faults.len()), expected, "{case}");
        }
    }

    #[test]
    fn a_renamed_workspace_loses_its_policy_only_once_the_new_one_has_its_prefix() {
        let mut policy = policy_for(&set(false), "a", &secret("a", "1", json!({}))).unwrap();
        policy.spec.suspend = true;
        let renames = [
            ("b", ["prefix:a-"].as_slice()),
            ("c", &["prefix:a-", "prefix:b-"]),
            ("a", &["prefix:b-", "prefix:c-"]),
        ];
        for (name, former) in renames {
            let secrets = [secret("a", "1", json!({"env": "prod", marks::WORKSPACE: name}))];
            let [new] = <[_; 1]>::try_from(plan(&set(false), &secrets, &[&policy]).writes).unwrap();
            assert!(new.spec.suspend);
            assert_eq!(new.spec.take_over_from, former);
            let next = plan(&set(false), &secrets, &[&policy, &new]);
            assert!(next.writes.is_empty());
            assert_eq!(
                Vec::from_iter(next.removals.iter().map(|(old, _)| old.name_any())),
                [policy.name_any()]
            );
            policy = new;
        }
    }

    #[test]
    fn a_policy_follows_the_template_while_its_secret_is_missing() {
        let member = policy_for(&set(false), "a", &secret("a", "1", json!({"env": "prod"}))).unwrap();
        let [written] = <[_; 1]>::try_from(plan(&set(true), &[], &[&member]).writes).unwrap();
        assert!(written.spec.suspend);
        assert_eq!((written.labels(), &written.spec.workspace), (member.labels(), &member.spec.workspace));
    }

    #[test]
    fn the_set_takes_away_only_the_labels_and_ids_that_it_gave() {
        let mut with_id = set(false);
        with_id.spec.template.take_over_from.push("by-template".into());
        let mut live = policy_for(&with_id, "a", &secret("a", "1", json!({"from-secret": "x"}))).unwrap();
        live.labels_mut().insert("by-admission".into(), "x".into());
        live.spec.take_over_from.push("by-person".into());
        let desired = || policy_for(&set(false), "a", &secret("a", "1", json!({}))).unwrap();
        let after = updated(&live, desired());
        assert_eq!(Vec::from_iter(after.labels().keys()), ["by-admission", marks::SET, marks::WORKSPACE]);
        assert_eq!(after.spec.take_over_from, ["by-person"]);
        assert!(changed(&after, desired()).is_none());
    }

    #[test]
    fn the_template_resumes_only_what_it_suspended() {
        let desired = |suspend| policy_for(&set(suspend), "a", &secret("a", "1", json!({}))).unwrap();
        for by_person in [false, true] {
            let mut live = desired(false);
            live.spec.suspend = by_person;
            let suspended = updated(&live, desired(true));
            assert!(suspended.spec.suspend);
            assert_eq!(updated(&suspended, desired(false)).spec.suspend, by_person);
        }
    }
}
