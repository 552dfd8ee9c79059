//! `syncer rbac`: the least that a policy's operator must be granted in one cluster.

mod grants;

use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::{Value, json};

use self::grants::Grants;
use crate::cli::{
    Failure,
    home::{self, Home},
    input::{self, PolicyManifest},
    names,
    output::{self, PLAIN, Text},
};
use crate::{
    api::{ClusterIds, KindRef, SyncPolicy},
    cluster::Resource,
    object::Side,
    plan,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum RbacSide {
    ControlPlane,
    Workspace,
    /// The operator's own cluster, where that is neither side
    Home,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ManifestFormat {
    Yaml,
    Json,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer rbac -f policy.yaml --side workspace | kubectl apply -f -
  syncer rbac -f policy.yaml --side control-plane --user agent-prod | kubectl --context control-plane apply -f -")]
pub struct Args {
    #[command(flatten)]
    input: input::Args,
    /// The cluster that the rights are for
    #[arg(long, value_enum)]
    side: RbacSide,
    /// Bind the rights to this ServiceAccount [default: syncer in the operator's namespace]
    #[arg(long, visible_alias = "serviceaccount", value_name = "NAMESPACE:NAME", value_parser = service_account)]
    service_account: Vec<Value>,
    /// Bind the rights to this user
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// Bind the rights to this group
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// Allow reading any Secret in the synced namespaces, which the credential-from annotation needs
    #[arg(long)]
    credential_from: bool,
    /// The form of the output
    #[arg(short, long, value_enum, value_name = "FORMAT", default_value = "yaml", ignore_case = true)]
    output: ManifestFormat,
    #[command(flatten)]
    home: home::Args,
}

fn service_account(text: &str) -> Result<Value, &'static str> {
    let parts =
        text.split_once([':', '/']).filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    let (namespace, name) =
        parts.filter(|(_, name)| !name.contains([':', '/'])).ok_or("expected NAMESPACE:NAME")?;
    Ok(json!({"kind": "ServiceAccount", "namespace": namespace, "name": name}))
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let manifests = self.input.read()?;
        let home = self.home.open().await?;
        let named = |kind| move |name| json!({"apiGroup": grants::RBAC, "kind": kind, "name": name});
        let mut subjects = self.service_account;
        subjects.extend(self.user.iter().map(named("User")).chain(self.group.iter().map(named("Group"))));
        if subjects.is_empty() {
            subjects.push(service_account(&format!("{}:syncer", home.namespace))?);
        }
        let side = match self.side {
            RbacSide::ControlPlane => Some(Side::ControlPlane),
            RbacSide::Workspace => Some(Side::Workspace),
            RbacSide::Home => None,
        };
        let mut objects = Vec::new();
        for manifest in &manifests {
            let name = format!("syncer-{}-{}", manifest.policy.name_any(), side.map_or("home", Side::as_str));
            objects
                .extend(grants(&home, manifest, side, self.credential_from).await?.objects(&name, &subjects));
        }
        let mut text = Text::default();
        match self.output {
            ManifestFormat::Json => {
                text = output::json(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))?
            }
            ManifestFormat::Yaml => {
                for object in &objects {
                    text.line(PLAIN, "---").append(&output::yaml(object)?);
                }
            }
        }
        text.print()?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn grants(
    home: &Home,
    manifest: &PolicyManifest,
    side: Option<Side>,
    credential_from: bool,
) -> Result<Grants, Failure> {
    let (policy, mut grants) = (&manifest.policy, Grants::default());
    if side.is_none_or(|side| policy.spec.kubeconfig(side).is_none()) {
        grants.at_home(&policy.spec, &home.namespace);
    }
    let Some(side) = side else { return Ok(grants) };
    // Rights do not depend on which clusters these are, as long as they are two.
    let ids = ClusterIds { control_plane: "control-plane".into(), workspace: "workspace".into() };
    let rules = plan::compile(policy, ids, &home.namespace, &plan::Peers::default())
        .map_err(|not_ready| manifest.locate(not_ready))?;
    for (index, rules) in rules.iter().enumerate() {
        let at = |message: String| manifest.at(&format!("spec.kinds[{index}].kind"), message);
        let resource =
            discover(home, policy, side, &rules.kind).await.map_err(|error| at(error.to_string()))?;
        if resource.namespaced && !rules.scope().is_set() {
            return Err(at(format!("{} is namespaced; set spec.namespaces", rules.kind)).into());
        }
        grants.for_kind(side, rules, &resource, credential_from);
    }
    Ok(grants)
}

/// Rights come before the kubeconfig that uses them, so any cluster that serves the kind will do.
async fn discover(home: &Home, policy: &SyncPolicy, side: Side, kind: &KindRef) -> Result<Resource, Failure> {
    let (mut served, mut failure) = (Vec::new(), None);
    let other = if side == Side::Workspace { Side::ControlPlane } else { Side::Workspace };
    for place in [None, Some(side), Some(other)] {
        let search = async {
            let cluster = match place {
                Some(side) => home.dial(policy, side).await?,
                None => home.cluster().clone(),
            };
            served.extend(cluster.served_beside(kind).await?);
            Ok::<_, Failure>(cluster.discover(kind).await?)
        };
        match search.await {
            Ok(Some(resource)) => return Ok(resource),
            Ok(None) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    let guess = names::closest(&kind.kind, served.iter().map(|resource| resource.kind.as_str()));
    let cause = match failure {
        Some(error) if guess.is_none() => format!("; {error}"),
        _ => String::new(),
    };
    Err(format!(
        "no cluster within reach serves {} in {}{}{cause}",
        kind.kind,
        kind.api_version,
        names::hint(guess)
    )
    .into())
}
