//! What is risky about a policy, whatever objects exist today.

use kube::ResourceExt;

use crate::{
    api::{Events, HoldDeletions, Mode, SyncPolicy},
    cli::kinds,
    cluster::{Cluster, Resource},
    ownership::protection,
    plan::KindRules,
};

pub fn of_policy(policy: &SyncPolicy, rules: &[KindRules]) -> Vec<String> {
    let mut warnings = Vec::new();
    // An object's annotation can override defaultReconcilePolicy, so only the modes rule deletes out.
    let is_unheld =
        |rules: &&KindRules| rules.may_be(Mode::Full) && rules.hold_deletions == HoldDeletions::Never;
    let unheld: Vec<_> = rules.iter().filter(is_unheld).map(|rules| rules.kind.kind.as_str()).collect();
    if !unheld.is_empty() && policy.spec.deletion_guard.is_none() {
        warnings.push(format!(
            "SyncPolicy {} has no deletionGuard, and sets holdDeletions: never for {}: deleting a control-plane \
             namespace would delete all those workspace copies at once",
            policy.name_any(),
            unheld.join(", ")
        ));
    }
    for rules in rules {
        let kind = &rules.kind;
        if rules.events != Events::None && rules.is_secret() {
            warnings.push(
                "events has no effect on Secrets, because an Event about one may quote its values".into(),
            );
        }
        if let Some(effect) = kinds::effect_in_control_plane(kind) {
            warnings.push(format!("{kind} acts in the control plane too: a source or a mirror {effect}"));
        }
    }
    warnings
}

/// False where the person may not read admission policies, since nothing is known then.
pub async fn lacks_protection(rules: &[KindRules], workspace: &Cluster) -> bool {
    if !rules.iter().any(|rules| rules.protect_copies == Some(true) && rules.may_be(Mode::Full)) {
        return false;
    }
    let list = async |resource: Resource| workspace.list(&resource.within("")).all().await;
    let listed = tokio::try_join!(list(Resource::admission_policies()), list(Resource::admission_bindings()));
    listed.is_ok_and(|(policies, bindings)| !protection::is_enforced(&policies, &bindings))
}
