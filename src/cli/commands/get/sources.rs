//! What `get` has to list. The policies say so; for somebody who cannot read them, discovery does.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use kube::ResourceExt;

use crate::{
    api::{KindRef, ObjectRef, SyncPolicy},
    cli::{
        Failure,
        catalog::Catalog,
        home::{self, Home},
        output,
    },
    cluster::{Cluster, Resource, Selection},
    object::Side,
    plan::Scope,
    sync,
};

pub struct Search<'a> {
    /// As they were typed. Empty for all.
    pub kinds: &'a [String],
    /// `None` for all.
    pub namespace: Option<&'a str>,
    pub policy: Option<&'a str>,
}

#[derive(Default)]
pub struct Sources {
    pub control_planes: Vec<(Arc<Cluster>, Vec<Selection>)>,
    /// The orphans and problems that the policies report among these kinds and namespaces.
    pub troubled: Vec<ObjectRef>,
    /// Why some policies' objects cannot be listed.
    pub errors: Vec<String>,
}

/// A control plane, and the policies that use it.
struct ControlPlane<'a> {
    cluster: Arc<Cluster>,
    policies: Vec<&'a SyncPolicy>,
    catalog: Catalog,
}

impl Search<'_> {
    pub async fn sources(&self, home: &Home) -> Result<Sources, Failure> {
        let why = match home.installed_policies().await {
            Ok(Some(policies)) if !policies.is_empty() => return self.by_policies(home, &policies).await,
            Ok(_) => "this cluster has no SyncPolicies".into(),
            Err(error) if home::is_forbidden(&error) => "you may not read the SyncPolicies".into(),
            Err(error) if home.has_own_context(Side::ControlPlane) => error.to_string(),
            Err(error) => return Err(error),
        };
        output::note(format_args!("{why}, so only the marks on the control plane's objects were read"));
        self.by_discovery(home.presumed_control_plane().await?).await
    }

    async fn by_discovery(&self, cluster: Arc<Cluster>) -> Result<Sources, Failure> {
        let catalog = Catalog::of_cluster(&cluster, Side::ControlPlane).await?;
        let named = self.named_kinds(&[&catalog], "the control plane serves no kind")?;
        let mut selections = Vec::new();
        for resource in catalog.resources().filter(|resource| self.wants(resource, named.as_ref())) {
            let namespace = if resource.namespaced { self.namespace } else { None };
            selections.push(resource.within(namespace.unwrap_or_default()));
        }
        Ok(Sources { control_planes: vec![(cluster, selections)], ..Sources::default() })
    }

    async fn by_policies(&self, home: &Home, all: &[SyncPolicy]) -> Result<Sources, Failure> {
        let mut by_secret = BTreeMap::<_, Vec<_>>::new();
        for policy in home::select(all, self.policy)? {
            let secret = policy.spec.kubeconfig(Side::ControlPlane).map(|secret| (&secret.name, &secret.key));
            by_secret.entry(secret).or_default().push(policy);
        }
        let (mut sources, mut control_planes) = (Sources::default(), Vec::new());
        for policies in by_secret.into_values() {
            let name = policies[0].name_any();
            match ControlPlane::open(home, policies).await {
                Ok(control_plane) => control_planes.push(control_plane),
                Err(error) => sources.errors.push(format!("SyncPolicy {name}: {error}")),
            }
        }
        if control_planes.is_empty() {
            return Err(sources.errors.join("\n").into());
        }

        let catalogs: Vec<_> = control_planes.iter().map(|control_plane| &control_plane.catalog).collect();
        let named = self.named_kinds(&catalogs, "no SyncPolicy names the kind")?;
        for ControlPlane { cluster, policies, catalog } in control_planes {
            let mut namespaces_by_kind = BTreeMap::<&KindRef, BTreeSet<String>>::new();
            for policy in policies {
                let scope = Scope::new(policy.spec.namespaces.as_ref(), &home.namespace).unwrap_or_default();
                // A kind that the control plane does not serve has no objects there.
                for (kind, resource) in
                    kinds_of(policy).filter_map(|kind| Some((kind, catalog.resource(kind)?)))
                {
                    if self.wants(&resource, named.as_ref()) {
                        namespaces_by_kind
                            .entry(kind)
                            .or_default()
                            .extend(self.namespaces(&scope, &resource));
                    }
                }
                let is_in_spec = |object: &&ObjectRef| {
                    let in_control_plane = scope.name_on(Side::ControlPlane, &object.namespace);
                    let listed = namespaces_by_kind.get(&object.kind);
                    listed.is_some_and(|names| {
                        ["", &object.namespace, &in_control_plane].iter().any(|name| names.contains(*name))
                    })
                };
                if let Some(status) = &policy.status {
                    let problems = status.problems.iter().map(|entry| &entry.object);
                    let orphans = status.orphans.iter().map(|entry| &entry.object);
                    sources.troubled.extend(problems.chain(orphans).filter(is_in_spec).cloned());
                }
            }
            let mut selections = Vec::new();
            for (kind, namespaces) in namespaces_by_kind {
                let Some(resource) = catalog.resource(kind) else { continue };
                if namespaces.contains("") {
                    selections.push(resource.within(""));
                } else {
                    selections.extend(namespaces.iter().map(|name| resource.within(name)));
                }
            }
            sources.control_planes.push((cluster, selections));
        }
        Ok(sources)
    }

    /// The control-plane namespaces to list one policy's resource in. An empty name stands for all.
    fn namespaces(&self, scope: &Scope, resource: &Resource) -> Vec<String> {
        let in_workspace = match self.namespace {
            Some(typed) if resource.namespaced => {
                home::workspace_namespace(scope, typed).map(String::from).into_iter().collect()
            }
            _ => sync::namespaces_to_read(scope, resource),
        };
        in_workspace.iter().map(|name| scope.name_on(Side::ControlPlane, name)).collect()
    }

    /// The kinds that were typed, as `Kind.group`. `None` for all.
    fn named_kinds(&self, catalogs: &[&Catalog], unknown: &str) -> Result<Option<BTreeSet<String>>, String> {
        if self.kinds.is_empty() || self.kinds.iter().any(|typed| typed == "all") {
            return Ok(None);
        }
        let mut kinds = BTreeSet::new();
        for typed in self.kinds {
            if typed.contains('/') {
                return Err(format!("get takes kinds; for one object, run: syncer explain {typed}"));
            }
            let mut found = Vec::new();
            for catalog in catalogs {
                found.extend(catalog.find(typed)?);
            }
            if found.is_empty() {
                let hint = catalogs.iter().map(|catalog| catalog.hint(typed)).max().unwrap_or_default();
                return Err(format!("{unknown} {typed}{hint}"));
            }
            kinds.extend(found.into_iter().map(ToString::to_string));
        }
        Ok(Some(kinds))
    }

    /// As in kubectl, a cluster-scoped kind that is asked for by name is listed whatever the namespace.
    fn wants(&self, resource: &Resource, named: Option<&BTreeSet<String>>) -> bool {
        match named {
            Some(kinds) => kinds.contains(&resource.kind.to_string()),
            None => resource.namespaced || self.namespace.is_none(),
        }
    }
}

impl<'a> ControlPlane<'a> {
    async fn open(home: &Home, policies: Vec<&'a SyncPolicy>) -> Result<Self, Failure> {
        // The cluster's id is not checked, because a tenant may not read it and nothing is written.
        let cluster = home.dial(policies[0], Side::ControlPlane).await?;
        let mut catalog = Catalog::of_kinds(policies.iter().flat_map(|policy| kinds_of(policy)));
        catalog.discover(&cluster).await.map_err(|error| error.not_ready(Side::ControlPlane))?;
        Ok(Self { cluster, policies, catalog })
    }
}

/// The status also has the kinds that the operator has yet to release.
fn kinds_of(policy: &SyncPolicy) -> impl Iterator<Item = &KindRef> {
    let recorded = policy.status.iter().flat_map(|status| &status.kinds).map(|kind| &kind.id);
    policy.spec.kinds.iter().map(|kind| &kind.id).chain(recorded)
}
