//! `--helm-release` and `--argocd-app`: the objects that a tool deployed to the workspace as one unit.
//!
//! Both tools mark their objects, so neither needs to be reachable.

use std::{collections::BTreeSet, fmt, sync::Arc};

use super::{policy_pair::PolicyPair, query::Query};
use crate::{
    api::{KindRef, SyncPolicy, marks},
    cli::{
        Failure,
        catalog::Catalog,
        home::{self, Home},
        kinds, names, output,
        scan::{self, ListedObject, ScanResult},
    },
    cluster::{Cluster, Selection},
    object::{Key, Side},
    ownership::{self, Metadata},
    plan::Scope,
};

pub enum Application<'a> {
    HelmRelease { name: &'a str, namespace: &'a str },
    ArgoCd { name: &'a str, only_namespace: Option<&'a str> },
}

/// A workspace to look in, with its own name for the namespace that was typed.
struct SearchedWorkspace {
    cluster: Arc<Cluster>,
    namespace: Option<String>,
}

impl Application<'_> {
    /// Keeps those of `covered` that belong to the application, and warns of its other objects.
    pub async fn select(
        &self,
        home: &Home,
        policies: &[SyncPolicy],
        query: &Query<'_>,
        covered: Vec<PolicyPair>,
    ) -> Result<Vec<PolicyPair>, Failure> {
        let (mut members, mut seen) = (Vec::new(), BTreeSet::new());
        for target in covered {
            let object = target.pair.object(Side::Workspace).map(Metadata::from);
            let Some(id) = object.and_then(|object| self.id_on(&object)) else { continue };
            if self.is(&id, self.workspace_namespace(target.snapshot.rules().scope())) {
                members.push(target);
            }
            seen.insert(id);
        }
        if let Self::ArgoCd { name, .. } = self {
            let namesakes: Vec<_> = seen.iter().filter(|id| self.is(id, None)).collect();
            if namesakes.len() > 1 {
                let namesakes = output::short_list(namesakes, 5);
                return Err(format!("{name} may be any of {namesakes}; write it as NAMESPACE/NAME, or as /NAME if it is in Argo CD's own namespace").into());
            }
        }

        let is_member: BTreeSet<_> =
            members.iter().map(|target| (target.kind().to_string(), target.pair.key.clone())).collect();
        let mut others = BTreeSet::new();
        for workspace in self.workspaces(home, policies, query, &members).await? {
            for (kind, object) in self.scan(&workspace, &members).await? {
                let Some(id) = self.id_on(&object) else { continue };
                let key = Key::new(&object.namespace.unwrap_or_default(), &object.name.unwrap_or_default());
                if self.is(&id, workspace.namespace.as_deref())
                    && !is_member.contains(&(kind.to_string(), key.clone()))
                {
                    others.insert(format!("\n  {} {key}", kind.kind));
                }
                seen.insert(id);
            }
        }

        let (count, list) = (output::count(others.len(), "object"), String::from_iter(others));
        if members.is_empty() && list.is_empty() {
            return Err(self.not_found(&seen).into());
        }
        let by_kind = query.patterns.iter().any(|pattern| pattern.kind.is_some());
        let why =
            if by_kind { "of another kind, or covered by no SyncPolicy" } else { "covered by no SyncPolicy" };
        if members.is_empty() {
            return Err(format!(
                "every object of {self} is {why}; add the kinds and namespaces to one:{list}"
            )
            .into());
        }
        if !list.is_empty() {
            output::warn(format_args!("this leaves out {count} of {self}, {why}:{list}"));
        }
        Ok(members)
    }

    /// The namespace and name of the release or application that an object belongs to.
    fn id_on(&self, object: &Metadata) -> Option<Key> {
        let reference = match self {
            Self::HelmRelease { .. } => ownership::helm_release(object)?,
            Self::ArgoCd { .. } => ownership::argocd_application(object)?,
        };
        Some(Key::new(reference.namespace.unwrap_or_default(), reference.name))
    }

    fn is(&self, id: &Key, workspace_namespace: Option<&str>) -> bool {
        match self {
            Self::HelmRelease { name, .. } => {
                id.name() == *name && Some(id.namespace()) == workspace_namespace
            }
            Self::ArgoCd { name, .. } => {
                // An application in Argo CD's own namespace has none in its marks, and is written `/NAME`.
                id.name() == *name
                    || format!("{}/{}", id.namespace(), id.name()) == name.replacen('_', "/", 1)
            }
        }
    }

    fn typed_namespace(&self) -> Option<&str> {
        match self {
            Self::HelmRelease { namespace, .. } => Some(namespace),
            Self::ArgoCd { only_namespace, .. } => *only_namespace,
        }
    }

    fn workspace_namespace(&self, scope: &Scope) -> Option<&str> {
        home::workspace_namespace(scope, self.typed_namespace()?)
    }

    /// The workspace that the members are in. With no member, every workspace that could be meant.
    async fn workspaces(
        &self,
        home: &Home,
        policies: &[SyncPolicy],
        query: &Query<'_>,
        members: &[PolicyPair],
    ) -> Result<Vec<SearchedWorkspace>, Failure> {
        let (mut workspaces, mut ids) = (Vec::new(), BTreeSet::new());
        for target in members {
            if ids.insert(target.workspace_id().to_owned()) {
                let namespace = self.workspace_namespace(target.snapshot.rules().scope());
                workspaces.push(SearchedWorkspace {
                    cluster: target.workspace.clone(),
                    namespace: namespace.map(Into::into),
                });
            }
        }
        if !members.is_empty() {
            return Ok(workspaces);
        }
        for policy in home::select(policies, query.policy)? {
            let Ok(scope) = Scope::new(policy.spec.namespaces.as_ref(), &home.namespace) else { continue };
            let Some(namespace) = self.workspace_namespace(&scope) else { continue };
            let cluster = home.side(policy, Side::Workspace).await?;
            if ids.insert(cluster.id().await?.to_owned()) {
                workspaces.push(SearchedWorkspace { cluster, namespace: Some(namespace.into()) });
            }
        }
        Ok(workspaces)
    }

    /// The objects of every kind that may belong to the application, whether or not a policy names the kind.
    async fn scan(
        &self,
        workspace: &SearchedWorkspace,
        members: &[PolicyPair],
    ) -> Result<Vec<(KindRef, Metadata)>, Failure> {
        let mut namespaces: BTreeSet<_> = members.iter().map(|target| target.pair.key.namespace()).collect();
        namespaces.extend(workspace.namespace.as_deref());
        namespaces.remove("");
        let in_each_namespace = |selection: &Selection| -> Vec<_> {
            namespaces
                .iter()
                .map(|name| Selection { namespace: name.to_string(), ..selection.clone() })
                .collect()
        };

        let catalog = Catalog::of_cluster(&workspace.cluster, Side::Workspace).await?;
        let mut selections = Vec::new();
        for resource in catalog.resources().filter(|resource| !kinds::is_noise(&resource.kind)) {
            let everywhere = resource.within("");
            match self {
                // Helm labels what it installs, which makes a search of the whole cluster cheap.
                Self::HelmRelease { .. } => {
                    selections.push(Selection {
                        labels: Some(format!("{}=Helm", marks::MANAGED_BY)),
                        ..everywhere
                    });
                }
                Self::ArgoCd { .. } if resource.namespaced => {
                    selections.extend(in_each_namespace(&everywhere))
                }
                Self::ArgoCd { only_namespace: None, .. } => selections.push(everywhere),
                Self::ArgoCd { .. } => {}
            }
        }
        let first = ScanResult::<ListedObject>::run(&workspace.cluster, Side::Workspace, selections).await;
        // A credential that has only Roles can still list the namespaces one by one.
        let (narrowable, mut forbidden): (Vec<_>, Vec<_>) = (first.forbidden.into_iter())
            .partition(|selection| selection.resource.namespaced && selection.namespace.is_empty());
        let narrowed = narrowable.iter().flat_map(in_each_namespace).collect();
        let second = ScanResult::<ListedObject>::run(&workspace.cluster, Side::Workspace, narrowed).await;
        forbidden.extend(second.forbidden);
        if !forbidden.is_empty() {
            output::warn(format_args!(
                "{self} may have more objects, because the workspace's credential may not list {}; \
                 to look with other rights, pass --workspace-context",
                scan::kind_names(&forbidden)
            ));
        }
        for error in first.errors.iter().chain(&second.errors) {
            output::warn(format_args!("{self} may have more objects: {error}"));
        }

        let mut objects = Vec::new();
        for (kind, list) in first.lists.into_iter().chain(second.lists) {
            // Controllers copy their marks to what they make, and that is no part of the application.
            let declared = list.into_iter().filter(|object| object.metadata.owner_references.is_empty());
            objects.extend(declared.map(|object| (kind.clone(), object.metadata)));
        }
        Ok(objects)
    }

    fn not_found(&self, seen: &BTreeSet<Key>) -> String {
        let (Self::HelmRelease { name, .. } | Self::ArgoCd { name, .. }) = self;
        let place = self.typed_namespace().map(|name| format!(" in namespace {name}")).unwrap_or_default();
        let guess = names::closest(name, seen.iter().map(Key::name));
        let near: Vec<_> = seen.iter().filter(|id| guess.is_none_or(|guess| id.name() == guess)).collect();
        let hint = match (guess, near.is_empty()) {
            (_, true) => String::new(),
            (Some(_), false) => format!("; did you mean {}?", output::short_list(near, 5)),
            (None, false) => format!("; it has {}", output::short_list(near, 10)),
        };
        format!("the workspace has no object of {self}{place}{hint}")
    }
}

impl fmt::Display for Application<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HelmRelease { name, .. } => write!(f, "Helm release {name}"),
            Self::ArgoCd { name, .. } => write!(f, "Argo CD application {name}"),
        }
    }
}
