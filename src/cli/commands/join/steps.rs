//! All that joining one cluster makes, and the steps that make it.

use std::{collections::BTreeMap, time::Duration};

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Args,
    admission::BindingLimit,
    credential::{Credential, SecretOptions},
    installation::{self, Installation},
    namespaces, remembered, set,
    wait::{self, Expected},
};
use crate::{
    api::{SyncPolicySet, marks},
    cli::{
        Failure,
        home::Home,
        input::PolicyManifest,
        joined::{HomeTag, Place},
        output::{GOOD, PLAIN, Text},
        planning::Plan,
        rights::{self, GrantOptions},
        sets,
    },
    cluster::{Resource, WriteMode},
    object::{Key, Side, Write},
};

pub struct Join {
    home: Home,
    home_place: Place,
    /// The policy that will run: the one in the file, or a member of the set in it.
    manifest: PolicyManifest,
    /// The home cluster's comes last.
    installations: Vec<Installation>,
    credentials: Vec<Credential>,
    /// The policy or set, as the person wrote it.
    object: Value,
}

impl Join {
    /// Reads both clusters, and writes nothing.
    pub async fn prepare(
        args: &Args,
        written: &PolicyManifest,
        workspace: Option<&str>,
    ) -> Result<Self, Failure> {
        let home = remembered::open(args, written, workspace).await?;
        let (manifest, labels) = match (&written.set, workspace) {
            (Some(set), Some(workspace)) => {
                let (policy, labels) = set::member(&home, set, workspace, &args.label).await?;
                if !args.all && args.output.is_none() {
                    set::warn_of_other_workspaces(&home, set, &policy, workspace, &labels).await?;
                }
                (written.for_member(policy), labels)
            }
            (Some(_), None) => {
                return Err(
                    "name the workspace that joins the set, as in: syncer join NAME -f FILE; or pass --all"
                        .into(),
                );
            }
            (None, Some(name)) if name != written.policy.name_any() => {
                return Err(format!(
                    "{name} would name a workspace of a SyncPolicySet, but the file has a SyncPolicy"
                )
                .into());
            }
            (None, _) => (written.clone(), BTreeMap::new()),
        };
        let (home_place, object) = (Place::home(&home, &manifest.policy), as_applied(written));
        let mut join =
            Self { home, home_place, manifest, installations: Vec::new(), credentials: Vec::new(), object };
        join.add_clusters(args, &labels).await?;
        Ok(join)
    }

    async fn add_clusters(&mut self, args: &Args, labels: &BTreeMap<String, String>) -> Result<(), Failure> {
        let (home, manifest, home_side) = (&self.home, &self.manifest, self.home_place.side);
        let (name, tag) = (manifest.policy.name_any(), HomeTag::of(home).await?);
        let owner = manifest.set.as_ref().map_or(name.clone(), |set| sets::role_owner(&set.name_any()));
        let home_role = tag.role_name(&owner, home_side);
        let home_roles = self.home_place.roles(&tag, &home_role).await?;
        let options = remembered::options(args, &home_roles);
        // The live policy's status says which clusters it had, so that a wrong context is noticed.
        let mut known = manifest.policy.clone();
        let live = home.installed_policies().await?.unwrap_or_default();
        known.status = live.into_iter().find(|live| live.name_any() == name).and_then(|live| live.status);

        // A set's control plane is shared by all its workspaces, so it is not one workspace's to connect.
        for side in Side::BOTH.into_iter().filter(|side| manifest.set.is_none() || *side == Side::Workspace) {
            let Some(reference) = known.spec.kubeconfig(side) else { continue };
            let flag = format!("--{}-context", side.as_str());
            let context = home
                .own_context(side)
                .ok_or_else(|| format!("name your context for the {side} with {flag}"))?;
            let place = Place { cluster: home.side(&known, side).await?, side: Some(side) };
            if home_side.is_some() && place.cluster.id().await? == home.cluster().id().await? {
                return Err(format!(
                    "{flag} {context} is the cluster that the operator runs in; name the other one, or change --context"
                )
                .into());
            }
            let key = Key::new(&home.namespace, &reference.name);
            let secret = SecretOptions { context, server: args.server.as_deref(), labels };
            let mut credential =
                Credential::new(&self.home_place, place.clone(), &tag, &key, reference, secret).await?;
            let subjects = [rights::account(credential.account.namespace(), credential.account.name())];
            let role_name = tag.role_name(&sets::remote_role_owner(&known), Some(side));
            let there = GrantOptions { keeps_bindings: side == Side::ControlPlane, ..options.clone() };
            let mut grants = rights::grants(home, manifest, Some(side), there, &subjects).await?;
            let (mut limit, mut template) = (None, None);
            if let Some((binding, namespaces)) = grants.kept_binding(&role_name, &subjects) {
                limit = Some(BindingLimit::new(&role_name, &credential.account, &binding, namespaces));
                let mut manifest = json!(binding);
                manifest["metadata"]["labels"] = tag.labels();
                template = Some(manifest);
                grants.for_kept_binding(&role_name);
            }
            credential.record_binding(&name, template);
            let mut objects = vec![credential.account_manifest()];
            objects.extend(grants.objects(&role_name, &subjects));
            self.installations.push(Installation::new(place, &tag, role_name, objects, limit).await?);
            self.credentials.push(credential);
        }
        if args.server.is_some() && self.credentials.len() > 1 {
            return Err("--server fits one cluster, and this policy reaches two; correct the contexts' addresses instead".into());
        }

        // A Role would go with its namespace, while the sources there still wait for the hub.
        let cluster_wide = options.cluster_wide || home_side == Some(Side::ControlPlane);
        let subjects = remembered::subjects(args, home, &home_roles);
        let at_home = GrantOptions { cluster_wide, ..options.clone() };
        let grants = rights::grants(home, manifest, home_side, at_home, &subjects).await?;
        let mut objects = grants.objects(&home_role, &subjects);
        remembered::record(&options, &mut objects);
        let mut at_home = Installation::new(self.home_place.clone(), &tag, home_role, objects, None).await?;
        if home_side == Some(Side::ControlPlane) && !options.cluster_wide {
            at_home.add_missing_namespaces(namespaces::named_in_control_plane(home, &known)?).await?;
        }
        self.installations.push(at_home);
        namespaces::label(home, &known, &mut self.installations).await
    }

    pub fn policy_name(&self) -> String {
        self.manifest.policy.name_any()
    }

    /// What Git can own in one cluster. The Secret is not among it, because the operator renews its token.
    pub fn manifests(&self, side: Option<Side>) -> Result<Vec<Value>, Failure> {
        let Some(installation) =
            self.installations.iter().find(|installation| installation.place.side == side)
        else {
            return Err(match side {
                Some(side) => format!("join makes nothing in a set's {side}; use syncer rbac").into(),
                None => "the operator runs in one of the two sides; name that one with --side".into(),
            });
        };
        let mut objects: Vec<_> = installation.manifests().cloned().collect();
        if side == self.home_place.side {
            objects.push(self.object.clone());
        }
        Ok(objects)
    }

    /// Finds a right that the person lacks before anything is made.
    pub async fn dry_run(&self) -> Result<(), Failure> {
        for installation in &self.installations {
            installation.grant(WriteMode::DryRun).await?;
        }
        for credential in &self.credentials {
            installation::apply(&self.home_place, &credential.secret_without_token(), WriteMode::DryRun)
                .await?;
        }
        installation::apply(&self.home_place, &self.object, WriteMode::DryRun).await
    }

    /// Prints what the policy would do and what would be made. Fails if a kind could not be synced.
    pub async fn show_plan(&self) -> Result<(), Failure> {
        let plan = Plan::of(&self.home, std::slice::from_ref(&self.manifest), false).await?;
        let mut text = plan.table();
        text.gap();
        for installation in &self.installations {
            text.line(PLAIN, installation.describe());
        }
        text.print()?;
        plan.check()
    }

    /// Grants the rights, and stores the kubeconfigs that have them.
    pub async fn connect(&self) -> Result<(), Failure> {
        for installation in &self.installations {
            installation.grant(WriteMode::Real).await?;
        }
        for credential in &self.credentials {
            let secret = credential.secret(&self.home).await?;
            installation::apply(&self.home_place, &secret, WriteMode::Real).await?;
            if let Some(set) = &self.manifest.set {
                self.forget_leaving(set, &secret).await?;
            }
        }
        Ok(())
    }

    pub async fn apply_policy(&self) -> Result<(), Failure> {
        installation::apply(&self.home_place, &self.object, WriteMode::Real).await?;
        installation::replace_spec(&self.home_place, &self.object).await
    }

    /// Waits until the policy is Ready, and then takes away the rights that it no longer needs.
    pub async fn finish(&self, timeout: Duration) -> Result<(), Failure> {
        let set = self.manifest.set.as_deref();
        let servers = self.credentials.iter().filter_map(Credential::chosen_server).collect();
        wait::until_ready(&self.home, &Expected { policy: &self.manifest.policy, set, servers }, timeout)
            .await?;
        // A set's other policies may still be releasing under the rights that they share at home.
        let is_home_done = match set {
            Some(set) => wait::have_all_released(&self.home, set).await?,
            None => true,
        };
        for installation in &self.installations {
            if is_home_done || installation.place.side == Some(Side::Workspace) {
                installation.narrow().await?;
            }
        }
        Text::default()
            .line(GOOD, format_args!("SyncPolicy {} is Ready", self.policy_name()))
            .print()
            .map(drop)
    }

    /// Undoes a `syncer leave` that took the workspace out of the set and kept its Secret.
    async fn forget_leaving(&self, set: &SyncPolicySet, secret: &Value) -> Result<(), Failure> {
        let text = |field| secret["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        let Some(live) = self.home_place.get(&Resource::secrets(), &key).await? else { return Ok(()) };
        let Some(left) = live.annotation(marks::LEFT) else { return Ok(()) };
        let others: Vec<_> = left.split(',').filter(|name| *name != set.name_any()).collect();
        let value = if others.is_empty() { Value::Null } else { others.join(",").into() };
        let patch = Write::Patch(json!({"metadata": {"annotations": {marks::LEFT: value}}}));
        let answer = self.home_place.cluster.write(&Resource::secrets(), &key, &patch, WriteMode::Real).await;
        Ok(answer.map(drop).map_err(|error| error.not_ready(self.home_place.name()))?)
    }
}

/// The policy or set in the file, without the metadata that an exported one has.
fn as_applied(written: &PolicyManifest) -> Value {
    let as_written = written.as_written();
    let metadata = &as_written["metadata"];
    let mut object = json!({});
    let kind = if written.set.is_some() { Resource::sets().kind } else { Resource::policies().kind };
    // A merge leaves out the fields that the file lacks.
    json_patch::merge(
        &mut object,
        &json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"name": metadata["name"], "labels": metadata["labels"], "annotations": metadata["annotations"]},
            "spec": as_written["spec"],
        }),
    );
    object
}
