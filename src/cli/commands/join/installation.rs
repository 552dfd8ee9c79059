//! What `join` puts into one cluster: namespaces, a ServiceAccount, roles, and admission policies.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::admission::{self, BindingLimit};
use crate::{
    cli::{
        Failure,
        joined::{self, HomeTag, Place},
    },
    cluster::{ErrorKind, Resource, WriteMode},
    object::{Key, Object, Side, Write, pointer},
};

pub struct Installation {
    pub place: Place,
    role_name: String,
    /// The namespaces that the objects need and the cluster lacks. They are never deleted.
    pub namespaces: Vec<Value>,
    objects: Vec<Value>,
    limit: Option<BindingLimit>,
    /// The roles and bindings that an earlier run made.
    earlier: Vec<(Resource, Object)>,
}

fn key_of(manifest: &Value) -> Key {
    let text = |field| manifest["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

fn resource_of(manifest: &Value) -> Resource {
    let others = [joined::service_accounts(), Resource::secrets(), Resource::policies(), Resource::sets()];
    let mut known = joined::rbac_resources().into_iter().chain(joined::admission_resources()).chain(others);
    known.find(|resource| manifest["kind"] == *resource.kind.kind).unwrap_or_else(Resource::namespaces)
}

/// Applies one manifest with the person's own rights.
pub async fn apply(place: &Place, manifest: &Value, mode: WriteMode) -> Result<(), Failure> {
    let (resource, key) = (resource_of(manifest), key_of(manifest));
    let Err(error) = place.cluster.write(&resource, &key, &Write::Apply(manifest.clone()), mode).await else {
        return Ok(());
    };
    let remedy = match (error.kind(), error.code()) {
        // The operator holds on to what it needs there, and the namespace cannot be granted anything more.
        (ErrorKind::NamespaceTerminating, _) if joined::rbac_resources().contains(&resource) => return Ok(()),
        // In a dry run, its namespace or its role does not exist yet.
        (ErrorKind::NotFound, _) if mode == WriteMode::DryRun => return Ok(()),
        (ErrorKind::NoRoute, _) if joined::admission_resources().contains(&resource) => {
            "; admission policies need Kubernetes 1.30 or later"
        }
        (ErrorKind::NoRoute, _) => "; install the CRDs with: syncer crd | kubectl apply -f -",
        (_, Some(401 | 403)) => {
            "; join acts with your own rights, so use a context that has this one, and run it again"
        }
        _ => "",
    };
    Err(format!("{}{remedy}", error.on(place.name())).into())
}

/// Removes from an applied policy or set the fields that `manifest` lacks. An apply leaves those that kubectl
/// also wrote. `suspend` and `takeOverFrom` stay, since people set them by hand around a restore.
pub async fn replace_spec(place: &Place, manifest: &Value) -> Result<(), Failure> {
    let (resource, key) = (resource_of(manifest), key_of(manifest));
    let Some(live) = place.get(&resource, &key).await? else { return Ok(()) };
    let (mut spec, live_spec) = (manifest["spec"].clone(), live.body.get("spec").unwrap_or(&Value::Null));
    for field in ["/suspend", "/takeOverFrom", "/template/suspend", "/template/takeOverFrom"] {
        if let Some(value) = live_spec.pointer(field) {
            pointer::insert(&mut spec, field, value.clone());
        }
    }
    let patch = json!([
        {"op": "test", "path": "/metadata/generation", "value": live.meta.generation},
        {"op": "replace", "path": "/spec", "value": spec},
    ]);
    let answer = place.cluster.write(&resource, &key, &Write::JsonPatch(patch), WriteMode::Real).await;
    Ok(answer.map(drop).map_err(|error| error.not_ready(place.name()))?)
}

impl Installation {
    /// `objects` has the roles and bindings called `role_name`, and whatever else the cluster needs.
    pub async fn new(
        place: Place,
        tag: &HomeTag,
        role_name: String,
        mut objects: Vec<Value>,
        limit: Option<BindingLimit>,
    ) -> Result<Self, Failure> {
        if place.side == Some(Side::Workspace) {
            objects.extend(admission::protection(tag)?);
        }
        objects.splice(..0, limit.iter().flat_map(|limit| limit.objects.clone()));
        let needed = BTreeSet::from_iter(objects.iter().map(|object| key_of(object).namespace().to_owned()));
        for object in &mut objects {
            object["metadata"]["labels"] = tag.labels();
        }
        let earlier = place.roles(tag, &role_name).await?;
        let mut installation = Self { place, role_name, namespaces: Vec::new(), objects, limit, earlier };
        installation.add_missing_namespaces(needed).await?;
        Ok(installation)
    }

    pub async fn add_missing_namespaces(&mut self, names: BTreeSet<String>) -> Result<(), Failure> {
        for name in names.into_iter().filter(|name| !name.is_empty()) {
            let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            if !self.namespaces.contains(&manifest)
                && self.place.get(&Resource::namespaces(), &Key::new("", &name)).await?.is_none()
            {
                self.namespaces.push(manifest);
            }
        }
        Ok(())
    }

    pub fn manifests(&self) -> impl Iterator<Item = &Value> {
        self.namespaces.iter().chain(&self.objects)
    }

    /// Adds the rights, and keeps those of an earlier run, which a release may still need.
    pub async fn grant(&self, mode: WriteMode) -> Result<(), Failure> {
        if let (Some(limit), WriteMode::Real) = (&self.limit, mode) {
            for manifest in &self.objects[..limit.objects.len()] {
                apply(&self.place, manifest, mode).await?;
            }
            limit.wait_until_enforced(&self.place).await?;
        }
        for manifest in self.manifests() {
            let mut manifest = manifest.clone();
            let earlier = self.earlier.iter().find(|(resource, object)| is_same(resource, object, &manifest));
            if let (Some(Value::Array(earlier)), Some(Value::Array(rules))) =
                (earlier.and_then(|(_, role)| role.body.get("rules")), manifest.get_mut("rules"))
            {
                let missing: Vec<_> = earlier.iter().filter(|rule| !rules.contains(rule)).cloned().collect();
                rules.extend(missing);
            }
            apply(&self.place, &manifest, mode).await?;
        }
        Ok(())
    }

    /// Takes away the rights that the policy no longer needs.
    pub async fn narrow(&self) -> Result<(), Failure> {
        for (resource, object) in &self.earlier {
            match self.objects.iter().find(|manifest| is_same(resource, object, manifest)) {
                Some(manifest) => apply(&self.place, manifest, WriteMode::Real).await?,
                None => self.place.delete(resource, object).await?,
            }
        }
        Ok(())
    }

    /// A line for the person who is asked to agree.
    pub fn describe(&self) -> String {
        let named = |manifest: &Value| {
            format!("{} {}", manifest["kind"].as_str().unwrap_or_default(), key_of(manifest))
        };
        let mut parts: Vec<_> = self
            .manifests()
            .filter(|manifest| !joined::is_called(key_of(manifest).name(), &self.role_name))
            .map(named)
            .collect();
        parts.push(format!("roles and bindings called {}", self.role_name));
        format!("In the {} ({}): {}", self.place.name(), self.place.cluster.server(), parts.join(", "))
    }
}

fn is_same(resource: &Resource, object: &Object, manifest: &Value) -> bool {
    manifest["kind"] == *resource.kind.kind && key_of(manifest) == object.key()
}
