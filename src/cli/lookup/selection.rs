//! The arguments that name objects for `explain`, `adopt` and `observe`.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Selector;

use super::{
    application::Application,
    policy_pair::PolicyPair,
    query::Query,
    words::{self, ObjectPattern},
};
use crate::{
    api::{SyncPolicy, parse_selector},
    cli::{
        Failure,
        home::{Home, NoPolicies},
        output,
    },
    object::Side,
    plan::Label,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct ObjectArgs {
    /// KIND/NAME or KIND NAME; a kind goes by any name that kubectl takes
    #[arg(value_name = "KIND/NAME")]
    object: Vec<String>,
    /// The namespace, as either side calls it [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The SyncPolicy, where several could be meant
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
}

/// Selects objects in place of their names.
#[derive(clap::Args, Default)]
#[group(skip)]
pub struct BulkArgs {
    /// With KIND, KIND,KIND or all, and no name: the objects that have these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
    /// With one kind and no name: all of its objects
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// The objects of this Helm release in the workspace; -n is the release's namespace
    #[arg(long, value_name = "NAME", conflicts_with_all = ["argocd_app", "all_namespaces"])]
    helm_release: Option<String>,
    /// The objects of this Argo CD application in the workspace, in every namespace unless -n is given
    #[arg(long, value_name = "NAME")]
    argocd_app: Option<String>,
    /// With no name: in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl BulkArgs {
    fn has_application(&self) -> bool {
        self.helm_release.is_some() || self.argocd_app.is_some()
    }

    /// Refuses a selection that is probably not what was meant.
    fn check(&self, words: &[String], patterns: &[ObjectPattern<'_>]) -> Result<(), String> {
        let is_bulk = self.selector.is_some() || self.all || self.has_application();
        match patterns {
            _ if words.is_empty() && !self.has_application() => {
                Err("name objects as KIND/NAME, KIND,KIND or all, or pass --helm-release or --argocd-app"
                    .into())
            }
            [ObjectPattern { name: Some(_), .. }, ..] if is_bulk || self.all_namespaces => {
                Err("give names, or select with -l, -A, --all, --helm-release or --argocd-app, not both"
                    .into())
            }
            // `adopt postgres $UNSET` must not adopt every database.
            [ObjectPattern { kind: Some(kind), name: None }] if !is_bulk => {
                Err(format!("name an object, as in {kind}/NAME, or select with -l or --all"))
            }
            _ => Ok(()),
        }
    }
}

impl ObjectArgs {
    /// The kind and the name, if exactly one object is named.
    pub fn only_one(&self) -> Result<(&str, &str), String> {
        match words::parse(&self.object)?[..] {
            [ObjectPattern { kind: Some(kind), name: Some(name) }] => Ok((kind, name)),
            [ObjectPattern { kind: Some(kind), name: None }] => {
                Err(format!("name an object, as in {kind}/NAME"))
            }
            _ => Err("name one object, as KIND/NAME".into()),
        }
    }

    /// The named pairs, or those that `bulk` selects, each under the one policy that acts on it.
    pub async fn find(
        &self,
        home: &Home,
        policies: &[SyncPolicy],
        bulk: &BulkArgs,
    ) -> Result<Vec<PolicyPair>, Failure> {
        let patterns = words::parse(&self.object)?;
        bulk.check(&self.object, &patterns)?;
        let namespace = self.namespace.clone().unwrap_or_else(|| home.default_namespace());
        let application = match (&bulk.helm_release, &bulk.argocd_app) {
            (Some(name), _) => Some(Application::HelmRelease { name, namespace: &namespace }),
            (None, Some(name)) => {
                Some(Application::ArgoCd { name, only_namespace: self.namespace.as_deref() })
            }
            (None, None) => None,
        };
        let everywhere = bulk.all_namespaces || bulk.argocd_app.is_some() && self.namespace.is_none();
        let query = Query {
            policy: self.policy.as_deref(),
            patterns,
            namespace: if everywhere { None } else { Some(&namespace) },
            // A release may have objects in other namespaces, and cluster-scoped ones.
            whole_policies: bulk.helm_release.is_some(),
        };
        if policies.is_empty() {
            return Err(NoPolicies("SyncPolicies").into());
        }
        let mut result = query.run(home, policies).await?;
        // The object that was meant may be under a policy that cannot be read.
        if let Some(last) = result.errors.pop() {
            for error in result.errors {
                output::error(error);
            }
            return Err(last.into());
        }
        if let Some(ObjectPattern { kind, name: Some(name) }) = result.unmatched.first() {
            let kind = kind.unwrap_or("all");
            return Err(
                format!("{kind}/{name} is in neither cluster; check the name and -n ({namespace})").into()
            );
        }

        let mut pairs = result.pairs;
        let by_name = query.patterns.iter().any(|pattern| pattern.name.is_some());
        let one_kind_by_label =
            matches!(query.patterns[..], [ObjectPattern { kind: Some(_), .. }]) && bulk.selector.is_some();
        let is_sweeping = application.is_some() || !(by_name || one_kind_by_label);
        if !by_name {
            pairs.retain(|target| target.exclusion().is_none());
        }
        if let Some(application) = &application {
            pairs = application.select(home, policies, &query, pairs).await?;
        }
        if let Some(selector) = &bulk.selector {
            pairs.retain(|target| target.matches(selector));
        }
        if is_sweeping {
            pairs.retain(|target| !follows_an_owner(target));
        }
        if pairs.is_empty() {
            output::note("no object in scope matches the selection");
        }
        let pairs = one_policy_each(pairs, bulk.all_namespaces)?;
        if is_sweeping && !bulk.all_namespaces {
            require_one_workspace(&pairs)?;
        }
        Ok(pairs)
    }
}

/// A ReplicaSet has its Deployment's labels and annotations, but only the Deployment can be adopted.
fn follows_an_owner(target: &PolicyPair) -> bool {
    let [control_plane, workspace] = Side::BOTH.map(|side| target.pair.object(side));
    workspace.is_some_and(|object| object.controller().is_some())
        && Label::of_workspace(control_plane, workspace) != Label::Full
}

/// Where several policies see an object, keeps the one that covers and holds it.
fn one_policy_each(pairs: Vec<PolicyPair>, all_namespaces: bool) -> Result<Vec<PolicyPair>, String> {
    let mut by_object = BTreeMap::<_, Vec<_>>::new();
    for target in pairs {
        // Without -A, policies with different prefixes compete for the namespace that was typed.
        let key = if all_namespaces { target.control_plane_key() } else { target.pair.key.clone() };
        by_object.entry((target.kind().to_string(), key)).or_default().push(target);
    }
    let rank = |target: &PolicyPair| (target.exclusion().is_some(), target.foreign_claim().is_some());
    let mut chosen = Vec::new();
    for mut rivals in by_object.into_values() {
        rivals.sort_by_cached_key(rank);
        if let [first, second, ..] = &rivals[..]
            && rank(first) == rank(second)
            && first.exclusion().is_none()
        {
            let (one, other) = (first.policy(), second.policy());
            return Err(format!("SyncPolicies {one} and {other} both cover {first}; choose with --policy"));
        }
        chosen.extend(rivals.into_iter().next());
    }
    Ok(chosen)
}

/// On a hub, `team-a` or a release's name may exist in every workspace.
fn require_one_workspace(pairs: &[PolicyPair]) -> Result<(), String> {
    let workspaces: BTreeSet<_> = pairs.iter().map(PolicyPair::workspace_id).collect();
    if workspaces.len() <= 1 {
        return Ok(());
    }
    let policies = output::short_list(BTreeSet::from_iter(pairs.iter().map(PolicyPair::policy)), 5);
    Err(format!("the selection spans the workspaces of SyncPolicies {policies}; choose with --policy"))
}
