//! `syncer init`: a starter policy that observes what some workspace namespaces hold.

use std::{collections::BTreeMap, process::ExitCode};

use serde_json::json;

use crate::{
    api::KindRef,
    cli::{
        Failure,
        catalog::Catalog,
        home::{self, Home},
        kinds, names, output,
        scan::{self, ListedObject, MetadataOnly, ScanResult},
    },
    cluster::{Cluster, Resource},
    object::{Key, Object, Side, is_valid_name},
    plan::builtin,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    /// The operator runs in the workspace
    Agent,
    /// The operator runs in the control plane
    Hub,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer init --workspace-context prod -n team-a team-b > policy.yaml
  syncer init --workspace-context prod -n team-a --layout agent --name databases")]
pub struct Args {
    /// The workspace namespaces to cover
    #[arg(short, long, value_name = "NAME", required = true, num_args = 1.., value_delimiter = ',')]
    namespace: Vec<String>,
    /// The policy's name [default: the workspace context's, or else workspace]
    #[arg(long, value_name = "NAME", value_parser = policy_name)]
    name: Option<String>,
    /// Where the operator runs [default: agent if the current context is the workspace or has no Pods, else hub]
    #[arg(long, value_enum)]
    layout: Option<Layout>,
    #[command(flatten)]
    home: home::Args,
}

fn policy_name(text: &str) -> Result<String, &'static str> {
    if text.len() > 63 || !is_valid_name(text) {
        return Err("expected up to 63 lower-case letters and digits, with - or . between them");
    }
    Ok(text.into())
}

/// A kind that has objects in the namespaces.
struct KindInUse {
    resource: Resource,
    objects: usize,
    availability: Availability,
}

/// How the control plane comes to serve a kind.
#[derive(Clone, Copy, PartialEq)]
enum Availability {
    /// It is built in there, or bound as on kcp.
    Served,
    ByPublishedCrd,
    /// It is built into the workspace only.
    Missing,
}

impl Args {
    pub async fn run(mut self) -> Result<ExitCode, Failure> {
        self.namespace.sort();
        self.namespace.dedup();
        let workspace = self.home.own(Side::Workspace).await?;
        let workspace = workspace.ok_or("name the cluster to look at with --workspace-context")?;
        require_namespaces(&workspace, &self.namespace).await?;
        let home = self.home.clone().open().await.ok();
        let layout = match self.layout {
            Some(layout) => layout,
            None => default_layout(&workspace, home.as_ref()).await,
        };
        let mut control_plane = self.home.own(Side::ControlPlane).await?;
        if let (None, Some(home)) = (&control_plane, &home)
            && !is_same_cluster(&workspace, home.cluster()).await
        {
            control_plane = Some(home.cluster().clone());
        }
        let in_use = kinds_in_use(&workspace, control_plane.as_deref(), &self.namespace).await?;
        let from_context = self.home.context(Side::Workspace).and_then(|context| policy_name(context).ok());
        let name = self.name.or(from_context).unwrap_or_else(|| "workspace".into());
        output::print(policy_yaml(&name, layout, &self.namespace, &in_use)?.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn is_same_cluster(one: &Cluster, other: &Cluster) -> bool {
    matches!(tokio::join!(one.id(), other.id()), (Ok(one), Ok(other)) if one == other)
}

async fn default_layout(workspace: &Cluster, home: Option<&Home>) -> Layout {
    let Some(home) = home.map(Home::cluster) else { return Layout::Hub };
    // A control plane without Pods, as kcp is, cannot run a hub.
    let has_no_pods = matches!(home.discover(&KindRef::new("v1", "Pod")).await, Ok(None));
    if has_no_pods || is_same_cluster(workspace, home).await { Layout::Agent } else { Layout::Hub }
}

async fn require_namespaces(workspace: &Cluster, wanted: &[String]) -> Result<(), Failure> {
    let namespaces = Resource::namespaces();
    for name in wanted {
        match workspace.get(&namespaces, &Key::new("", name)).await {
            Ok(Some(_)) => {}
            Ok(None) => {
                let all: Vec<ListedObject> =
                    home::list_as(workspace, &namespaces.within("")).await.unwrap_or_default();
                let guess =
                    names::closest(name, all.iter().filter_map(|other| other.metadata.name.as_deref()));
                return Err(format!("the workspace has no namespace {name}{}", names::hint(guess)).into());
            }
            // A team may be allowed to read what is in its namespace, and not the namespace itself.
            Err(error) if error.code() == Some(403) => {}
            Err(error) => return Err(error.not_ready(Side::Workspace).into()),
        }
    }
    Ok(())
}

async fn kinds_in_use(
    workspace: &Cluster,
    control_plane: Option<&Cluster>,
    namespaces: &[String],
) -> Result<Vec<KindInUse>, Failure> {
    let catalog = Catalog::of_cluster(workspace, Side::Workspace).await?;
    let mut selections = Vec::new();
    for resource in
        catalog.resources().filter(|resource| resource.namespaced && !kinds::is_noise(&resource.kind))
    {
        selections.extend(namespaces.iter().map(|name| resource.within(name)));
    }
    let scan = ScanResult::<MetadataOnly>::run(workspace, Side::Workspace, selections).await;
    if !scan.forbidden.is_empty() {
        output::warn(format_args!(
            "you may not list {}, so those are left out",
            scan::kind_names(&scan.forbidden)
        ));
    }
    for error in scan.errors {
        output::warn(error);
    }

    let mut counts = BTreeMap::<KindRef, usize>::new();
    for (kind, objects) in scan.lists {
        let objects = objects.into_iter().map(Object::from);
        let count = objects.filter(|object| !builtin::is_cluster_own(&kind, object)).count();
        if count > 0 {
            *counts.entry(kind).or_default() += count;
        }
    }
    let mut in_use = Vec::new();
    for (kind, objects) in counts {
        let Some(resource) = catalog.resource(&kind) else { continue };
        let availability = availability(workspace, control_plane, &resource).await;
        in_use.push(KindInUse { resource, objects, availability });
    }
    Ok(in_use)
}

/// A control plane that is unknown, or does not answer, is taken to be an ordinary cluster.
async fn availability(
    workspace: &Cluster,
    control_plane: Option<&Cluster>,
    resource: &Resource,
) -> Availability {
    let is_custom = has_crd(workspace, resource).await;
    let ordinary = if is_custom { Availability::ByPublishedCrd } else { Availability::Served };
    let Some(control_plane) = control_plane else { return ordinary };
    match control_plane.discover_any_version(&resource.kind).await {
        Ok(Some(_)) if !has_crd(control_plane, resource).await => Availability::Served,
        Ok(None) if !is_custom => Availability::Missing,
        _ => ordinary,
    }
}

async fn has_crd(cluster: &Cluster, resource: &Resource) -> bool {
    let Some(key) = resource.crd() else { return false };
    match cluster.get(&Resource::crds(), &key).await {
        Ok(crd) => crd.is_some(),
        // Without the right to read CRDs, the group's name is the best evidence.
        Err(_) => !resource.kind.group().ends_with(".k8s.io"),
    }
}

fn reason_to_leave_out(kind: &KindRef, availability: Availability) -> Option<String> {
    if availability == Availability::Missing {
        return Some("the control plane does not serve it; on kcp, bind an API that has it".into());
    }
    if kind.group_kind() == builtin::SECRET {
        return Some("a mirror shows its values to whoever can read it in the control plane".into());
    }
    if kind.group() == "sync.entigo.com" {
        return Some("it is the syncer's own".into());
    }
    kinds::effect_in_control_plane(kind).map(|effect| format!("a mirror in the control plane {effect}"))
}

/// The text is put together by hand, because a YAML encoder cannot write comments.
fn policy_yaml(
    name: &str,
    layout: Layout,
    namespaces: &[String],
    in_use: &[KindInUse],
) -> Result<String, String> {
    let (mut entries, mut left_out) = (String::new(), String::new());
    for KindInUse { resource, objects, availability } in in_use {
        let kind = &resource.kind;
        if let Some(reason) = reason_to_leave_out(kind, *availability) {
            left_out += &format!("  # {kind} is left out: {reason}.\n");
            continue;
        }
        entries += &format!("    - apiVersion: {}\n", kind.api_version);
        entries += &format!("      kind: {}  # {}\n", kind.kind, output::count(*objects, "object"));
        entries += "      modes: [observed]\n";
        if *availability == Availability::ByPublishedCrd {
            entries += "      publishCRD: true  # Copies the CRD to the control plane, unless it has one.\n";
        }
    }
    if entries.is_empty() {
        let namespaces = namespaces.join(", ");
        return Err(format!("there is nothing to observe in {namespaces}; check -n and --workspace-context"));
    }
    let (home, remote, field, secret) = match layout {
        Layout::Agent => (Side::Workspace, Side::ControlPlane, "controlPlane", "control-plane"),
        Layout::Hub => (Side::ControlPlane, Side::Workspace, "workspace", name),
    };
    let remote_flag = remote.as_str();
    // In JSON's quotes, a name such as `no` or `1` stays text.
    let (name, quoted_secret, include) = (json!(name), json!(secret), json!(namespaces));
    Ok(format!(
        "\
# This policy only observes: the control plane gets read-only mirrors, and the workspace is not written to.
# It belongs in the {home}, where the operator runs. This shows the plan, connects the {remote} and applies it:
#   syncer join -f FILE --{remote_flag}-context CONTEXT
apiVersion: sync.entigo.com/v1alpha1
kind: SyncPolicy
metadata:
  name: {name}
spec:
  {field}:
    kubeconfigSecretRef: {{name: {quoted_secret}}}
  namespaces:
    include: {include}
  # Before you adopt a kind's objects, add full to its modes.
  kinds:
{entries}{left_out}  # Events, Pods, ReplicaSets, Endpoints and others that controllers churn are left out.
"
    ))
}
