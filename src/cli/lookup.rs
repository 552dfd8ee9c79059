//! From a kind and a namespace, as a person gives them, to the policies and pairs that they mean.

use std::{
    collections::{BTreeSet, HashMap},
    fmt::{self, Display},
    rc::Rc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{
    Failure,
    home::{self, ConnectedPolicy, HOME, Home},
    names, output,
};
use crate::{
    api::{KindRef, ProblemReason, SyncPolicy, parse_selector},
    object::{Key, Side},
    plan::{self, Scope},
    sync::{KindSnapshot, PairObjects},
};

/// A pair, as one policy sees it.
#[derive(Clone)]
pub struct PolicyPair {
    pub snapshot: Rc<KindSnapshot>,
    pub pair: PairObjects,
}

impl PolicyPair {
    pub fn policy(&self) -> &str {
        &self.snapshot.rules().identity.policy
    }

    pub fn kind(&self) -> &KindRef {
        &self.snapshot.rules().kind
    }

    pub fn place(&self) -> Key {
        self.snapshot.place(&self.pair)
    }

    /// Why the policy does not cover the pair.
    pub fn exclusion(&self) -> Option<&'static str> {
        match self.snapshot.ask(&self.pair, plan::check_scope) {
            plan::ScopeCheck::InScope => None,
            plan::ScopeCheck::Excluded(why) => Some(why),
            plan::ScopeCheck::NamespaceNotCached => Some("its namespace could not be read"),
        }
    }

    /// Lowest for the policy that has the say.
    fn rank(&self) -> (bool, bool) {
        let problem = self.snapshot.ask(&self.pair, plan::decide).pair_status.problem;
        (
            self.exclusion().is_some(),
            problem.is_some_and(|problem| problem.reason == ProblemReason::ClaimedElsewhere),
        )
    }

    /// Whether either side has these labels.
    pub fn matches(&self, selector: &Selector) -> bool {
        self.pair.objects.iter().flatten().any(|object| selector.matches(&object.meta.labels))
    }
}

impl Display for PolicyPair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind().kind, self.place())
    }
}

#[derive(Default)]
pub struct Query<'a> {
    pub policy: Option<&'a str>,
    /// One kind, by each name that was typed for it. Empty for all.
    pub kind: &'a [&'a str],
    /// By its name on either side. `None` is all.
    pub namespace: Option<&'a str>,
    /// Empty for all.
    pub names: &'a [&'a str],
}

impl Query<'_> {
    /// Every pair that fits, once for each policy that names its kind and namespace, and why any
    /// policy or kind could not be read.
    pub async fn find(
        &self,
        home: &Home,
        all: &[SyncPolicy],
    ) -> Result<(Vec<PolicyPair>, Vec<String>), Failure> {
        let (mut found, mut failures) = (Vec::new(), Vec::new());
        let mut covered = false;
        for (policy, kinds) in self.kinds(home, home::select(all, self.policy)?).await? {
            let failed = |error: &dyn Display| format!("SyncPolicy {}: {error}", policy.name_any());
            let scope = Scope::new(policy.spec.namespaces.as_ref(), &home.namespace);
            // A policy whose globs are invalid says so when it is compiled.
            let namespaces = scope.map_or_else(|_| vec![None], |scope| self.namespaces(&scope));
            // A policy that cannot cover the object need not be reachable.
            if namespaces.is_empty() && kinds.iter().all(|(_, namespaced)| *namespaced) {
                continue;
            }
            covered = true;
            let connected = home.connect(policy, all).await;
            let Ok(ConnectedPolicy { cluster_pair, rules }) =
                connected.map_err(|error| failures.push(failed(&error)))
            else {
                continue;
            };
            for rules in rules.into_iter().filter(|rules| kinds.iter().any(|(kind, _)| **kind == rules.kind))
            {
                let search = async {
                    let snapshot = Rc::new(KindSnapshot::open(rules, cluster_pair.clone()).await?);
                    snapshot.not_ready().map_or(Ok(()), Err)?;
                    let pairs = self.pairs(&snapshot, &namespaces).await?;
                    found.extend(
                        pairs.into_iter().map(|pair| PolicyPair { snapshot: snapshot.clone(), pair }),
                    );
                    Ok::<_, Failure>(())
                };
                failures.extend(search.await.err().map(|error| failed(&error)));
            }
        }
        match self.namespace.filter(|_| !covered) {
            Some(namespace) => {
                let kind = self.kind.first().unwrap_or(&"anything");
                Err(format!(
                    "no SyncPolicy covers {kind} in namespace {namespace}; check -n and spec.namespaces"
                )
                .into())
            }
            None => Ok((found, failures)),
        }
    }

    /// The workspace namespaces that `-n` can mean; `None` stands for all.
    fn namespaces(&self, scope: &Scope) -> Vec<Option<String>> {
        let Some(typed) = self.namespace else { return vec![None] };
        let mut meant = [Side::ControlPlane, Side::Workspace]
            .into_iter()
            .filter_map(|side| scope.namespace_of(side, typed));
        meant.find(|name| scope.admits_name(name)).map(|name| Some(name.into())).into_iter().collect()
    }

    async fn pairs(
        &self,
        snapshot: &KindSnapshot,
        namespaces: &[Option<String>],
    ) -> Result<Vec<PairObjects>, Failure> {
        // As in kubectl, a namespace means nothing to a cluster-scoped kind that was asked for by name.
        let namespaces = match (snapshot.resource().namespaced, self.kind.first()) {
            (false, Some(_)) => &[None],
            _ => namespaces,
        };
        let mut pairs = Vec::new();
        for namespace in namespaces.iter().map(Option::as_deref) {
            if self.names.is_empty() || namespace.is_some() != snapshot.resource().namespaced {
                pairs.extend(snapshot.pairs(namespace).await?);
                continue;
            }
            for name in self.names {
                pairs.push(snapshot.pair(&Key::new(namespace.unwrap_or_default(), name)).await?);
            }
        }
        let named = |pair: &PairObjects| self.names.is_empty() || self.names.contains(&pair.key.name());
        pairs.retain(|pair| named(pair) && pair.objects.iter().any(Option::is_some));
        Ok(pairs)
    }

    /// Each policy's kinds that fit, with whether the kind is known to be namespaced.
    async fn kinds<'a>(
        &self,
        home: &Home,
        policies: Vec<&'a SyncPolicy>,
    ) -> Result<Vec<(&'a SyncPolicy, Vec<(&'a KindRef, bool)>)>, Failure> {
        let named = || {
            policies.iter().flat_map(|policy| policy.spec.kinds.iter().map(move |kind| (*policy, &kind.id)))
        };
        let mut served = HashMap::<&str, Vec<APIResource>>::new();
        for (_, kind) in named() {
            if !served.contains_key(kind.api_version.as_str()) {
                let resources = home.cluster().served_beside(kind).await;
                // One API group that is down must not hide the others.
                let resources = resources
                    .or_else(|error| error.code().map(|_| Vec::new()).ok_or(error.not_ready(HOME)))?;
                served.insert(&kind.api_version, resources);
            }
        }
        let mut meant = None::<&KindRef>;
        for typed in self.kind {
            let fits = |served: &HashMap<&str, Vec<_>>, kind: &KindRef| {
                names::is_called(kind, &served[kind.api_version.as_str()], typed)
            };
            // The home cluster may be neither side, and know none of the kind's other names.
            for (policy, kind) in named().filter(|(policy, _)| policy.spec.workspace.is_some()) {
                let known =
                    served[kind.api_version.as_str()].iter().any(|resource| resource.kind == kind.kind);
                if !known
                    && !named().any(|(_, kind)| fits(&served, kind))
                    && let Ok(workspace) = home.side(policy, Side::Workspace).await
                {
                    served.entry(&kind.api_version).or_default().extend(workspace.served_beside(kind).await?);
                }
            }
            let (all, fitting) = (named().map(|(_, kind)| kind), named().map(|(_, kind)| kind));
            let kind = one_kind(typed, all, fitting.filter(|kind| fits(&served, kind)))?;
            if let Some(other) = meant.replace(kind).filter(|other| other.group_kind() != kind.group_kind()) {
                return Err(format!("{other} and {kind} are different kinds; name one at a time").into());
            }
        }
        let namespaced = |kind: &KindRef| {
            served[kind.api_version.as_str()]
                .iter()
                .any(|resource| resource.kind == kind.kind && resource.namespaced)
        };
        let kinds = policies.iter().map(|policy| {
            let kinds = policy.spec.kinds.iter().map(|kind| &kind.id);
            let kinds =
                kinds.filter(|kind| meant.is_none_or(|meant| meant.group_kind() == kind.group_kind()));
            (*policy, kinds.map(|kind| (kind, namespaced(kind))).collect::<Vec<_>>())
        });
        Ok(kinds.filter(|(_, kinds)| !kinds.is_empty()).collect())
    }
}

fn one_kind<'a>(
    typed: &str,
    all: impl Iterator<Item = &'a KindRef>,
    mut fitting: impl Iterator<Item = &'a KindRef>,
) -> Result<&'a KindRef, String> {
    let Some(first) = fitting.next() else {
        let guess = names::closest(typed, all.map(|kind| kind.kind.as_str()));
        return Err(format!("no SyncPolicy names the kind {typed}{}", names::hint(guess)));
    };
    match fitting.find(|other| other.group_kind() != first.group_kind()) {
        Some(other) => {
            Err(format!("{typed} may be {first} or {other}; write it with its group, as in {}", {
                let kind = if first.group().is_empty() { other } else { first };
                kind.to_string()
            }))
        }
        None => Ok(first),
    }
}

/// Names objects of one kind.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// KIND/NAME or KIND NAME; a kind goes by any name that kubectl takes
    #[arg(value_name = "KIND/NAME", required = true, num_args = 1..)]
    object: Vec<String>,
    /// The object's namespace, as either side calls it [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The SyncPolicy, where several could be meant
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
}

/// Selects objects in place of their names.
#[derive(clap::Args, Default)]
pub struct Many {
    /// With a kind and no name: every object that has these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
    /// With -l: in every namespace
    #[arg(short = 'A', long, requires = "selector", conflicts_with = "namespace")]
    all_namespaces: bool,
}

impl Args {
    /// The kind, by each name that was typed for it, and the objects' names.
    fn kind_and_names(&self) -> Result<(Vec<&str>, Vec<&str>), String> {
        let (first, rest) = self.object.split_first().ok_or("name an object as KIND/NAME")?;
        let (kind, name) =
            first.split_once('/').map_or((first.as_str(), None), |(kind, name)| (kind, Some(name)));
        let (mut kinds, mut names) = (vec![kind], BTreeSet::from_iter(name));
        for word in rest {
            // After a bare kind, `a/b` is more likely a namespace and a name.
            let typed = word.split_once('/').filter(|(other, _)| name.is_some() || *other == kind);
            kinds.extend(typed.map(|(kind, _)| kind));
            names.insert(typed.map_or(word.as_str(), |(_, name)| name));
        }
        match names.iter().find(|name| matches!(**name, "" | "." | "..") || name.contains('/')) {
            Some(name) => Err(format!(
                "{name:?} is not the name of a {kind}; write KIND/NAME, and the namespace with -n"
            )),
            None => Ok((kinds, Vec::from_iter(names))),
        }
    }

    /// The named pairs, or those that `many` selects, each under the policy that has the say.
    pub async fn find(&self, home: &Home, many: &Many) -> Result<Vec<PolicyPair>, Failure> {
        let selector = many.selector.as_ref();
        let (kinds, names) = self.kind_and_names()?;
        let kind = kinds[0];
        match (names.is_empty(), selector) {
            (true, None) => return Err(format!("name an object, as in {kind}/NAME").into()),
            (false, Some(_)) => return Err("give names or -l, not both".into()),
            _ => {}
        }
        let namespace =
            self.namespace.clone().unwrap_or_else(|| home.cluster().client().default_namespace().into());
        let query = Query {
            policy: self.policy.as_deref(),
            kind: &kinds,
            namespace: Some(namespace.as_str()).filter(|_| !many.all_namespaces),
            names: &names,
        };
        let (mut found, failures) = query.find(home, &home.policies().await?).await?;
        // The object that was meant may be under the policy that cannot be read.
        if !failures.is_empty() {
            return Err(failures.join("\n").into());
        }
        found.retain(|found| {
            selector.is_none_or(|selector| found.matches(selector) && found.exclusion().is_none())
        });
        if let Some(name) =
            names.iter().find(|name| !found.iter().any(|found| found.pair.key.name() == **name))
        {
            return Err(
                format!("{kind}/{name} is in neither cluster; check the name and -n ({namespace})").into()
            );
        }
        if found.is_empty() {
            output::note("no object in scope matches the selector");
        }
        // Within one namespace, policies with different prefixes are rivals for the name that was typed.
        let identity = |found: &PolicyPair| match many.all_namespaces {
            true => found.snapshot.rules().scope().key_on(Side::ControlPlane, &found.pair.key),
            false => Key::new("", found.pair.key.name()),
        };
        found.sort_by_cached_key(|found| (identity(found), found.rank()));
        let mut chosen = Vec::new();
        for rivals in found.chunk_by(|a, b| identity(a) == identity(b)) {
            match rivals {
                [first, second, ..] if first.rank() == second.rank() && first.exclusion().is_none() => {
                    let (one, other) = (first.policy(), second.policy());
                    return Err(format!(
                        "SyncPolicies {one} and {other} both cover {first}; choose with --policy"
                    )
                    .into());
                }
                _ => chosen.extend(rivals.first().cloned()),
            }
        }
        Ok(chosen)
    }
}
