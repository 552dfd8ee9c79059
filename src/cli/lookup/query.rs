//! Finds the pairs that fit some kinds, names and a namespace, under every policy that could cover them.

use std::{collections::BTreeSet, rc::Rc};

use futures::future::{join_all, try_join_all};
use kube::ResourceExt;

use super::{policy_pair::PolicyPair, words::ObjectPattern};
use crate::{
    api::{KindRef, SyncPolicy},
    cli::{
        Failure,
        catalog::Catalog,
        home::{self, ConnectedPolicy, HOME, Home},
        work,
    },
    object::{Key, Side},
    plan::{KindRules, Scope},
    preview::KindSnapshot,
    sync::reconcile::PairObjects,
};

pub struct Query<'a> {
    pub policy: Option<&'a str>,
    pub patterns: Vec<ObjectPattern<'a>>,
    /// By its name on either side. `None` is all.
    pub namespace: Option<&'a str>,
    /// Use `namespace` only to choose the policies, and read all that they cover.
    pub whole_policies: bool,
}

#[derive(Default)]
pub struct QueryResult<'a> {
    /// Every pair that fits, once for each policy that names its kind and namespace.
    pub pairs: Vec<PolicyPair>,
    /// The patterns that nothing fits.
    pub unmatched: Vec<ObjectPattern<'a>>,
    pub errors: Vec<QueryError>,
}

/// A policy, or one of its kinds, could not be read.
#[derive(Debug, thiserror::Error)]
#[error("SyncPolicy {policy}: {cause}")]
pub struct QueryError {
    policy: String,
    pub cause: Failure,
}

/// A pattern, with the kind that its typed name stands for.
struct ResolvedPattern<'a> {
    typed: ObjectPattern<'a>,
    kind: Option<KindRef>,
}

impl ResolvedPattern<'_> {
    fn fits_kind(&self, kind: &KindRef) -> bool {
        self.kind.as_ref().is_none_or(|own| own.group_kind() == kind.group_kind())
    }

    fn fits(&self, rules: &KindRules, pair: &PairObjects) -> bool {
        self.fits_kind(&rules.kind)
            && self.typed.name.is_none_or(|name| workspace_name(rules, name) == pair.key.name())
    }
}

/// The part of a policy's namespaces that `-n` means.
enum Namespaces {
    All,
    /// By its name in the workspace.
    One(String),
    NotCovered,
}

impl<'a> Query<'a> {
    pub async fn run(&self, home: &Home, all: &[SyncPolicy]) -> Result<QueryResult<'a>, Failure> {
        let policies = home::select(all, self.policy)?;
        let kinds: Vec<_> = policies.iter().flat_map(|policy| policy.spec.synced_kinds()).collect();
        let mut catalog = Catalog::of_kinds(&kinds);
        let patterns = self.resolve_kinds(home, &policies, &mut catalog).await?;
        let is_wanted = |kind: &KindRef| patterns.iter().any(|pattern| pattern.fits_kind(kind));
        let wanted_kinds = |policy: &SyncPolicy| policy.spec.synced_kinds().into_iter().filter(is_wanted);
        let peers = home.peers(all);
        let read_policy = async |(policy, namespaces): (&SyncPolicy, Namespaces)| {
            let kinds = match home.connect_among(policy, peers.clone()).await {
                Ok(connected) => {
                    let wanted = connected.rules.iter().filter(|rules| is_wanted(&rules.kind));
                    join_all(wanted.map(|rules| read_kind(&connected, rules, &patterns, &namespaces))).await
                }
                Err(cause) => vec![Err(cause)],
            };
            let failed = |cause| QueryError { policy: policy.name_any(), cause };
            Vec::from_iter(kinds.into_iter().map(|pairs| pairs.map_err(failed)))
        };

        let with_kinds = policies.into_iter().filter(|policy| wanted_kinds(policy).next().is_some());
        let (mut elsewhere, covering): (Vec<_>, Vec<_>) = with_kinds
            .map(|policy| (policy, self.namespaces(policy, &home.namespace)))
            .partition(|(_, namespaces)| matches!(namespaces, Namespaces::NotCovered));
        // A policy for other namespaces need not be reachable, unless it may cover cluster-scoped objects.
        let find_cluster_scoped = async {
            if self.whole_policies || elsewhere.is_empty() {
                return Ok(Vec::new());
            }
            catalog.discover(home.cluster()).await.map_err(|error| error.not_ready(HOME))?;
            let is_namespaced = |kind| catalog.resource(&kind).is_some_and(|resource| resource.namespaced);
            elsewhere.retain(|(policy, _)| !wanted_kinds(policy).all(is_namespaced));
            Ok::<_, Failure>(elsewhere)
        };
        let (mut read, others) = tokio::join!(
            work::map_policies("Reading the objects", covering, &read_policy),
            find_cluster_scoped
        );
        read.extend(work::map_policies("Reading the objects", others?, &read_policy).await);

        let (mut result, is_covered) = (QueryResult::default(), !read.is_empty());
        for kind in read.into_iter().flatten() {
            match kind {
                Ok(pairs) => result.pairs.extend(pairs),
                Err(error) => result.errors.push(error),
            }
        }
        if !is_covered && let Some(namespace) = self.namespace {
            let kind = self.patterns.first().and_then(|pattern| pattern.kind).unwrap_or("anything");
            return Err(format!(
                "no SyncPolicy covers {kind} in namespace {namespace}; check -n and spec.namespaces"
            )
            .into());
        }
        for pattern in patterns {
            if !result.pairs.iter().any(|target| pattern.fits(target.snapshot.rules(), &target.pair)) {
                result.unmatched.push(pattern.typed);
            }
        }
        Ok(result)
    }

    fn namespaces(&self, policy: &SyncPolicy, operator_namespace: &str) -> Namespaces {
        let Some(typed) = self.namespace else { return Namespaces::All };
        // A policy whose globs are invalid says so when it is compiled.
        let Ok(scope) = Scope::new(policy.spec.namespaces.as_ref(), operator_namespace) else {
            return Namespaces::All;
        };
        match home::workspace_namespace(&scope, typed) {
            Some(_) if self.whole_policies => Namespaces::All,
            Some(name) => Namespaces::One(name.into()),
            None => Namespaces::NotCovered,
        }
    }

    async fn resolve_kinds(
        &self,
        home: &Home,
        policies: &[&SyncPolicy],
        catalog: &mut Catalog,
    ) -> Result<Vec<ResolvedPattern<'a>>, Failure> {
        let mut patterns = Vec::new();
        for pattern in &self.patterns {
            let Some(typed) = pattern.kind else {
                patterns.push(ResolvedPattern { typed: *pattern, kind: None });
                continue;
            };
            // As in kubectl, a kind's own name goes before the short names of others, which only discovery knows.
            if catalog.find(typed)?.is_none() {
                catalog.discover(home.cluster()).await.map_err(|error| error.not_ready(HOME))?;
            }
            // The home cluster may not serve the kind, and then only a workspace knows its other names.
            for policy in policies.iter().filter(|policy| policy.spec.workspace.is_some()) {
                let has_unknown_kind =
                    policy.spec.kinds.iter().any(|kind| catalog.resource(&kind.id).is_none());
                if has_unknown_kind
                    && catalog.find(typed)?.is_none()
                    && let Ok(workspace) = home.side(policy, Side::Workspace).await
                {
                    catalog.discover(&workspace).await?;
                }
            }
            let Some(kind) = catalog.find(typed)? else {
                return Err(format!("no SyncPolicy names the kind {typed}{}", catalog.hint(typed)).into());
            };
            patterns.push(ResolvedPattern { typed: *pattern, kind: Some(kind.clone()) });
        }
        Ok(patterns)
    }
}

/// Under `prefixNames`, an object may be typed as either side calls it.
fn workspace_name<'a>(rules: &KindRules, typed: &'a str) -> &'a str {
    typed.strip_prefix(rules.scope().name_prefix(Side::ControlPlane)).unwrap_or(typed)
}

async fn read_kind(
    policy: &ConnectedPolicy,
    rules: &KindRules,
    patterns: &[ResolvedPattern<'_>],
    namespaces: &Namespaces,
) -> Result<Vec<PolicyPair>, Failure> {
    let snapshot = Rc::new(KindSnapshot::open(rules.clone(), &policy.connection).await?);
    if let Some(not_ready) = snapshot.not_ready() {
        return Err(not_ready.into());
    }
    let patterns: Vec<_> = patterns.iter().filter(|pattern| pattern.fits_kind(&rules.kind)).collect();
    let is_namespaced = snapshot.resource().namespaced;
    let namespace = match namespaces {
        Namespaces::All => None,
        // As in kubectl, a namespace means nothing to a cluster-scoped kind that was asked for by name.
        _ if !is_namespaced && patterns.iter().any(|pattern| pattern.kind.is_some()) => None,
        Namespaces::One(name) if is_namespaced => Some(name.as_str()),
        Namespaces::One(_) | Namespaces::NotCovered => return Ok(Vec::new()),
    };

    let names: Option<BTreeSet<_>> = patterns.iter().map(|pattern| pattern.typed.name).collect();
    let mut pairs = match names {
        // Where the objects' whole keys are known, the kind need not be listed.
        Some(names) if namespace.is_some() || !is_namespaced => {
            let key = |name| Key::new(namespace.unwrap_or_default(), workspace_name(rules, name));
            try_join_all(names.into_iter().map(async |name| snapshot.pair(&key(name)).await)).await?
        }
        _ => snapshot.pairs(namespace).await?,
    };
    pairs.retain(|pair| {
        let exists = Side::BOTH.into_iter().any(|side| pair.object(side).is_some());
        exists && patterns.iter().any(|pattern| pattern.fits(rules, pair))
    });
    let workspace = policy.connection.clusters.cluster(Side::Workspace);
    let with_policy = |pair| PolicyPair { snapshot: snapshot.clone(), pair, workspace: workspace.clone() };
    Ok(pairs.into_iter().map(with_policy).collect())
}
