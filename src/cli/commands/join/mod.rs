//! `syncer join`: connects a cluster in one step, with the person's own rights in both.

mod credential;
mod installation;
mod namespaces;
mod set;
mod wait;

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use kube::ResourceExt;
use serde_json::{Value, json};

use self::{
    credential::{Credential, SecretOptions},
    installation::Installation,
    wait::Expected,
};
use crate::{
    api::{SyncPolicySet, marks},
    cli::{
        Failure, confirm,
        home::{self, Home},
        input::{self, PolicyManifest},
        joined::{HomeTag, Place},
        operation::parse_duration,
        output::{self, GOOD, ManifestFormat, PLAIN, Text},
        planning::Plan,
        rights::{self, GrantOptions, SubjectArgs},
        sets,
    },
    cluster::{Resource, WriteMode},
    object::{Key, Side, Write},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer join -f policy.yaml --workspace-context prod
  syncer join -f policy.yaml --control-plane-context control-plane --server https://api.example.com
  syncer join prod-eu -f set.yaml --workspace-context prod-eu --label env=prod
  syncer join -f policy.yaml --workspace-context prod --dry-run -o yaml")]
#[command(mut_arg("renew_token", |arg| arg.hide(true)))]
pub struct Args {
    /// With a SyncPolicySet: the workspace's name
    name: Option<String>,
    #[command(flatten)]
    input: input::Args,
    /// With a SyncPolicySet: a label for the workspace's Secret; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, requires = "name")]
    label: Vec<(String, String)>,
    /// The other cluster's address, as the operator reaches it [default: the last run's, else your context's]
    #[arg(long, value_name = "URL", value_parser = server)]
    server: Option<String>,
    /// How long to wait for the policy to be Ready
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    /// With --dry-run: print the manifests, with no token, in place of the plan
    #[arg(short, long, value_enum, value_name = "FORMAT", ignore_case = true, requires = "dry_run")]
    output: Option<ManifestFormat>,
    #[command(flatten)]
    confirm: confirm::Args,
    #[command(flatten, next_help_heading = "The operator's rights in its own cluster")]
    subjects: SubjectArgs,
    #[command(flatten)]
    options: GrantOptions,
    #[command(flatten)]
    home: home::Args,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

fn server(text: &str) -> Result<String, &'static str> {
    match text.parse::<http::Uri>() {
        Ok(url) if url.scheme_str() == Some("https") && url.host().is_some() => Ok(text.into()),
        _ => Err("expected a URL such as https://api.example.com:6443"),
    }
}

/// All that one run makes.
struct Join {
    home: Place,
    /// The home cluster's comes last.
    installations: Vec<Installation>,
    credentials: Vec<Credential>,
    /// The policy or set, as the person wrote it.
    object: Value,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let Ok([written]) = <[PolicyManifest; 1]>::try_from(self.input.read()?) else {
            return Err("join takes one SyncPolicy or SyncPolicySet; pass a file with only that one".into());
        };
        let home = self.home.clone().open().await?;
        let (manifest, labels) = match (&written.set, &self.name) {
            (Some(set), Some(workspace)) => {
                let (policy, labels) = set::member(&home, set, workspace, &self.label).await?;
                (written.for_member(policy), labels)
            }
            (Some(_), None) => {
                return Err("name the workspace that joins the set, as in: syncer join NAME -f FILE".into());
            }
            (None, Some(name)) if *name != written.policy.name_any() => {
                return Err(format!(
                    "{name} would name a workspace of a SyncPolicySet, but the file has a SyncPolicy"
                )
                .into());
            }
            (None, _) => (written.clone(), BTreeMap::new()),
        };
        let join = self.prepare(&home, &written, &manifest, &labels).await?;
        if let (Some(format), true) = (self.output, self.confirm.is_dry_run()) {
            join.manifests(format)?.print()?;
            return Ok(ExitCode::SUCCESS);
        }

        join.dry_run().await?;
        let plan = Plan::of(&home, std::slice::from_ref(&manifest), false).await?;
        let mut text = plan.table();
        text.gap();
        for installation in &join.installations {
            text.line(PLAIN, installation.describe());
        }
        text.print()?;
        plan.check()?;
        let name = manifest.policy.name_any();
        if !self.confirm.ask(&format!("Make these, and a kubeconfig Secret, and start SyncPolicy {name}?"))? {
            return Ok(ExitCode::SUCCESS);
        }
        join.carry_out(written.set.as_deref()).await?;
        let expected = Expected {
            policy: &manifest.policy,
            set: written.set.as_deref(),
            servers: join.credentials.iter().filter_map(Credential::chosen_server).collect(),
        };
        wait::until_ready(&home, &expected, self.timeout).await?;
        for installation in &join.installations {
            // A set's other policies may still be releasing under the rights that they share at home.
            if written.set.is_none() || installation.place.side == Some(Side::Workspace) {
                installation.narrow().await?;
            }
        }
        Text::default().line(GOOD, format_args!("SyncPolicy {name} is Ready")).print()?;
        Ok(ExitCode::SUCCESS)
    }

    /// `manifest` is the policy that will run: `written` itself, or a member of it.
    async fn prepare(
        &self,
        home: &Home,
        written: &PolicyManifest,
        manifest: &PolicyManifest,
        labels: &BTreeMap<String, String>,
    ) -> Result<Join, Failure> {
        let (spec, tag) = (&manifest.policy.spec, HomeTag::of(home).await?);
        let home_side = Side::BOTH.into_iter().find(|side| spec.kubeconfig(*side).is_none());
        let home_place = Place { cluster: home.cluster().clone(), side: home_side };
        let options = GrantOptions { renew_token: true, ..self.options };
        let live = home.installed_policies().await?.unwrap_or_default();
        // Its status says which clusters it had, so that a wrong context is noticed.
        let mut known = manifest.policy.clone();
        let live = live.into_iter().find(|live| live.name_any() == known.name_any());
        known.status = live.and_then(|live| live.status);

        let (mut installations, mut credentials) = (Vec::new(), Vec::new());
        // A set's control plane is shared by all its workspaces, so it is not one workspace's to connect.
        for side in Side::BOTH.into_iter().filter(|side| written.set.is_none() || *side == Side::Workspace) {
            let Some(reference) = spec.kubeconfig(side) else { continue };
            let flag = format!("--{}-context", side.as_str());
            let context = home
                .own_context(side)
                .ok_or_else(|| format!("name your context for the {side} with {flag}"))?;
            let place = Place { cluster: home.side(&known, side).await?, side: Some(side) };
            if home_side.is_some() && place.cluster.id().await? == home.cluster().id().await? {
                return Err(format!("{flag} {context} is the cluster that the operator runs in; name the other one, or change --context").into());
            }
            let key = Key::new(&home.namespace, &reference.name);
            let secret = SecretOptions { context, server: self.server.as_deref(), labels };
            let credential =
                Credential::new(&home_place, place.clone(), &tag, &key, reference, secret).await?;
            let subjects = [rights::account(credential.account.namespace(), credential.account.name())];
            let role_name = tag.role_name(&manifest.policy.name_any(), Some(side));
            let mut objects = vec![credential.account_manifest()];
            objects.extend(
                rights::grants(home, manifest, Some(side), options, &subjects)
                    .await?
                    .objects(&role_name, &subjects),
            );
            installations.push(Installation::new(place, &tag, role_name, objects).await?);
            credentials.push(credential);
        }
        if self.server.is_some() && credentials.len() > 1 {
            return Err("--server fits one cluster, and this policy reaches two; correct the contexts' addresses instead".into());
        }
        let name = written.policy.name_any();
        let owner = if written.set.is_some() { sets::role_owner(&name) } else { name };
        let (subjects, role_name) =
            (self.subjects.subjects(&home.namespace), tag.role_name(&owner, home_side));
        let objects = rights::grants(home, manifest, home_side, options, &subjects)
            .await?
            .objects(&role_name, &subjects);
        installations.push(Installation::new(home_place.clone(), &tag, role_name, objects).await?);
        namespaces::label(home, &known, &mut installations).await?;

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
        Ok(Join { home: home_place, installations, credentials, object })
    }
}

impl Join {
    fn manifests(&self, format: ManifestFormat) -> Result<Text, Failure> {
        let (mut text, mut all) = (Text::default(), Vec::new());
        for (index, installation) in self.installations.iter().enumerate() {
            let mut objects: Vec<_> = installation.manifests().cloned().collect();
            if index + 1 == self.installations.len() {
                objects.extend(
                    self.credentials
                        .iter()
                        .map(Credential::secret_without_token)
                        .chain([self.object.clone()]),
                );
            }
            text.line(PLAIN, format_args!("# For the {}:", installation.place.name()))
                .append(&output::manifests(&objects, format)?);
            all.extend(objects);
        }
        for Credential { remote, account, .. } in &self.credentials {
            output::note(format_args!(
                "the Secret has no token; get the first one in the {} with: kubectl -n {} create token {} --duration=720h",
                remote.name(),
                account.namespace(),
                account.name()
            ));
        }
        match format {
            ManifestFormat::Yaml => Ok(text),
            ManifestFormat::Json => output::manifests(&all, format),
        }
    }

    /// Finds a right that the person lacks before anything is made.
    async fn dry_run(&self) -> Result<(), Failure> {
        for installation in &self.installations {
            installation.grant(WriteMode::DryRun).await?;
        }
        for credential in &self.credentials {
            installation::apply(&self.home, &credential.secret_without_token(), WriteMode::DryRun).await?;
        }
        installation::apply(&self.home, &self.object, WriteMode::DryRun).await
    }

    async fn carry_out(&self, set: Option<&SyncPolicySet>) -> Result<(), Failure> {
        for installation in &self.installations {
            installation.grant(WriteMode::Real).await?;
        }
        for credential in &self.credentials {
            let secret = credential.secret().await?;
            installation::apply(&self.home, &secret, WriteMode::Real).await?;
            if let Some(set) = set {
                self.forget_leaving(set, &secret).await?;
            }
        }
        installation::apply(&self.home, &self.object, WriteMode::Real).await?;
        installation::replace_spec(&self.home, &self.object).await
    }

    /// Undoes a `syncer leave` that took the workspace out of the set and kept its Secret.
    async fn forget_leaving(&self, set: &SyncPolicySet, secret: &Value) -> Result<(), Failure> {
        let text = |field| secret["metadata"][field].as_str().unwrap_or_default();
        let key = Key::new(text("namespace"), text("name"));
        let Some(live) = self.home.get(&Resource::secrets(), &key).await? else { return Ok(()) };
        let Some(left) = live.annotation(marks::LEFT) else { return Ok(()) };
        let others: Vec<_> = left.split(',').filter(|name| *name != set.name_any()).collect();
        let value = if others.is_empty() { Value::Null } else { others.join(",").into() };
        let patch = Write::Patch(json!({"metadata": {"annotations": {marks::LEFT: value}}}));
        let answer = self.home.cluster.write(&Resource::secrets(), &key, &patch, WriteMode::Real).await;
        Ok(answer.map(drop).map_err(|error| error.not_ready(self.home.name()))?)
    }
}
