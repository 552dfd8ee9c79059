//! `syncer rbac`: the least that a policy's operator must be granted in one cluster.

mod grants;

use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::{Value, json};

use self::grants::{GrantOptions, Grants};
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
    plan::{self, Scope},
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
  syncer rbac -f policy.yaml --side workspace | kubectl --context workspace apply -f -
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
    #[command(flatten)]
    options: GrantOptions,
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
            let mut grants = grants(&home, manifest, side, self.options).await?;
            if self.options.renew_token {
                grants.for_token_renewal(&manifest.policy.spec, side, &home.namespace, &subjects)?;
            }
            objects.extend(grants.objects(&name, &subjects));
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
    options: GrantOptions,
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
    let mut namespaced_scope = None;
    for (index, rules) in rules.iter().enumerate() {
        let at = |message: String| manifest.at(&format!("spec.kinds[{index}].kind"), message);
        let resource =
            discover(home, policy, side, &rules.kind).await.map_err(|error| at(error.to_string()))?;
        if resource.namespaced && !rules.scope().is_set() {
            return Err(at(format!("{} is namespaced; set spec.namespaces", rules.kind)).into());
        }
        if resource.namespaced {
            namespaced_scope = Some(rules.scope());
        }
        grants.for_kind(side, rules, &resource, options);
    }
    if !options.cluster_wide
        && let Some(scope) = namespaced_scope
    {
        explain_reach(&policy.name_any(), scope, side);
    }
    Ok(grants)
}

/// Says where the rights reach further, or less far, than a reader of the policy would expect.
fn explain_reach(policy: &str, scope: &Scope, side: Side) {
    if scope.named().is_none() {
        output::warn(format_args!(
            "SyncPolicy {policy} chooses namespaces by a glob or a selector, which RBAC cannot express, so these \
             rights are cluster-wide; list plain names in namespaces.include to get Roles"
        ));
    } else if side == Side::ControlPlane {
        output::note(
            "a Role is deleted with its namespace, so the deletion of a namespace that holds full objects cannot \
             finish under these rights; --cluster-wide grants rights that outlast it",
        );
    }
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
