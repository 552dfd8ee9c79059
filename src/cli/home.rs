//! The home cluster's policies, and the way from a policy to its two clusters.

use std::sync::Arc;

use kube::ResourceExt;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use super::{Failure, connection, names};
use crate::{
    api::{ClusterIds, NotReady, ReadyReason, SecretRef, SyncPolicy},
    cluster::{Cluster, Error, Listing, Pool, Resource, Selection},
    object::{Key, Object, PerSide, Side},
    operator::connect,
    plan::{self, KindRules, Limits, Peers, Scope},
    preview::Connection,
};

pub const HOME: &str = "home cluster";

#[derive(Debug, thiserror::Error)]
#[error("this cluster has no {0}; use --context to name the one that the operator runs in")]
pub struct NoPolicies(pub &'static str);

#[derive(clap::Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Connection")]
pub struct Args {
    #[command(flatten)]
    connection: connection::Args,
    /// Where the kubeconfig Secrets are [default: the pod's own namespace, else syncer-system]
    #[arg(long, env = "SYNCER_OPERATOR_NAMESPACE", value_name = "NAME")]
    operator_namespace: Option<String>,
    /// Reach the control plane by this context of your kubeconfig, not as the policy says
    #[arg(long, env = "SYNCER_CONTROL_PLANE_CONTEXT", value_name = "NAME")]
    control_plane_context: Option<String>,
    /// Reach the workspace by this context of your kubeconfig, not as the policy says
    #[arg(long, env = "SYNCER_WORKSPACE_CONTEXT", value_name = "NAME")]
    workspace_context: Option<String>,
}

impl Args {
    pub async fn open(self) -> Result<Home, Failure> {
        let pool = self.connection.connect().await?;
        Ok(Home { pool, own: PerSide::default(), namespace: self.namespace(), args: self })
    }

    pub fn namespace(&self) -> String {
        self.operator_namespace.clone().unwrap_or_else(connection::default_operator_namespace)
    }

    /// A connection by the person's own context for `side`, if they named one.
    pub async fn own(&self, side: Side) -> Result<Option<Arc<Cluster>>, String> {
        let Some(context) = self.context(side) else { return Ok(None) };
        let cluster = self.connection.context(context).connect().await;
        cluster
            .map(Some)
            .map_err(|error| format!("cannot use --{}-context {context}: {error}", side.as_str()))
    }

    /// The same arguments, as if the person had named this context for `side`.
    pub fn with_context(mut self, side: Side, name: &str) -> Self {
        match side {
            Side::ControlPlane => self.control_plane_context = Some(name.into()),
            Side::Workspace => self.workspace_context = Some(name.into()),
        }
        self
    }

    /// The context that the person named for `side`.
    pub fn context(&self, side: Side) -> Option<&str> {
        match side {
            Side::ControlPlane => self.control_plane_context.as_deref(),
            Side::Workspace => self.workspace_context.as_deref(),
        }
    }
}

pub struct Home {
    pool: Pool,
    /// The connections by the person's own contexts, each opened on first use.
    own: PerSide<OnceCell<Option<Arc<Cluster>>>>,
    /// The operator's namespace.
    pub namespace: String,
    args: Args,
}

/// A valid policy whose two clusters answer.
pub struct ConnectedPolicy {
    pub connection: Connection,
    pub rules: Vec<KindRules>,
}

impl Home {
    pub fn cluster(&self) -> &Arc<Cluster> {
        self.pool.home()
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> String {
        self.cluster().default_namespace()
    }

    /// The context that the person named for `side`.
    pub fn own_context(&self, side: Side) -> Option<&str> {
        self.args.context(side)
    }

    /// A connection by any context of the person's kubeconfig.
    pub async fn context(&self, name: &str) -> Option<Arc<Cluster>> {
        self.args.connection.context(name).connect().await.ok()
    }

    /// The home cluster, as another user.
    pub async fn impersonating(&self, user: &str) -> Result<Arc<Cluster>, Failure> {
        Ok(self.args.connection.home().connect_as(user).await?)
    }

    pub fn has_own_context(&self, side: Side) -> bool {
        self.args.context(side).is_some()
    }

    async fn own(&self, side: Side) -> Result<Option<Arc<Cluster>>, String> {
        self.own[side].get_or_try_init(|| self.args.own(side)).await.cloned()
    }

    /// The control plane of somebody who cannot read the policies: the context that they named for it, or else
    /// their current one.
    pub async fn presumed_control_plane(&self) -> Result<Arc<Cluster>, Failure> {
        Ok(self.args.own(Side::ControlPlane).await?.unwrap_or_else(|| self.cluster().clone()))
    }

    /// Every policy, or `None` if their CRD is not installed.
    pub async fn installed_policies(&self) -> Result<Option<Vec<SyncPolicy>>, Failure> {
        match list_as(self.cluster(), &Resource::policies().within("")).await {
            Ok(policies) => Ok(Some(policies)),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error.not_ready(HOME).into()),
        }
    }

    pub async fn policies(&self) -> Result<Vec<SyncPolicy>, Failure> {
        Ok(self.installed_policies().await?.ok_or(NoPolicies("SyncPolicy CRD"))?)
    }

    /// A connection to one of the policy's clusters, which has not been asked anything yet.
    pub async fn dial(&self, policy: &SyncPolicy, side: Side) -> Result<Arc<Cluster>, Failure> {
        match self.own(side).await? {
            Some(cluster) => Ok(cluster),
            None => Ok(self.stored(policy, side).await?),
        }
    }

    /// One of the policy's clusters, known to answer and to be the right one.
    pub async fn side(&self, policy: &SyncPolicy, side: Side) -> Result<Arc<Cluster>, Failure> {
        let (flag, context) = (format!("--{}-context", side.as_str()), self.args.context(side));
        let with_advice = |error: NotReady| {
            if context.is_some() || policy.spec.kubeconfig(side).is_none() {
                return error;
            }
            let advice = format!("Check --operator-namespace, or use a context of your own with {flag}.");
            NotReady { message: format!("{error}\n{advice}"), ..error }
        };
        let cluster = match self.own(side).await? {
            Some(cluster) => cluster,
            None => self.stored(policy, side).await.map_err(with_advice)?,
        };
        let id = cluster.id().await.map_err(|error| with_advice(error.not_ready(side)))?;
        let Some(context) = context else { return Ok(cluster) };
        // In the wrong cluster every object would look like an orphan.
        let recorded =
            policy.status.as_ref().and_then(|status| status.clusters.as_ref()).map(|ids| match side {
                Side::ControlPlane => &ids.control_plane,
                Side::Workspace => &ids.workspace,
            });
        match recorded.filter(|recorded| *recorded != id && !policy.spec.take_over_from.contains(recorded)) {
            Some(recorded) => Err(format!(
                "{flag} {context} is cluster {id}, but the {side} of SyncPolicy {} is cluster {recorded}; check the context, \
                 or if that cluster was rebuilt, add its id to spec.takeOverFrom",
                policy.name_any()
            )
            .into()),
            None => Ok(cluster),
        }
    }

    /// A connection by the policy's own kubeconfig, whatever contexts the person named.
    pub async fn stored(&self, policy: &SyncPolicy, side: Side) -> Result<Arc<Cluster>, NotReady> {
        let Some(reference) = policy.spec.kubeconfig(side) else { return Ok(self.cluster().clone()) };
        let secret =
            self.cluster().get(&Resource::secrets(), &Key::new(&self.namespace, &reference.name)).await;
        self.by_secret(side, reference, secret.map_err(|error| error.not_ready(HOME))?.as_ref()).await
    }

    /// A connection by the kubeconfig in `secret`.
    pub async fn by_secret(
        &self,
        side: Side,
        reference: &SecretRef,
        secret: Option<&Object>,
    ) -> Result<Arc<Cluster>, NotReady> {
        let kubeconfig = connect::read(side, &self.namespace, reference, secret)?;
        let cluster = self.pool.cluster(Some(kubeconfig)).await;
        cluster.map_err(|error| connect::unusable(side, &self.namespace, Some(reference), &error))
    }

    /// Connects `policy`, one of `all`, and compiles it.
    pub async fn connect(&self, policy: &SyncPolicy, all: &[SyncPolicy]) -> Result<ConnectedPolicy, Failure> {
        self.connect_among(policy, self.peers(all)).await
    }

    pub fn peers(&self, all: &[SyncPolicy]) -> Arc<Peers> {
        Arc::new(Peers::new(&self.namespace, all))
    }

    /// Like [`Self::connect`], for a caller who connects many policies and makes their peers once.
    pub async fn connect_among(
        &self,
        policy: &SyncPolicy,
        peers: Arc<Peers>,
    ) -> Result<ConnectedPolicy, Failure> {
        let (control_plane, workspace) =
            tokio::try_join!(self.side(policy, Side::ControlPlane), self.side(policy, Side::Workspace))?;
        let ids = ClusterIds {
            control_plane: control_plane.id().await?.into(),
            workspace: workspace.id().await?.into(),
        };
        let rules = plan::compile(policy, ids, &self.namespace, &peers)?;
        Limits::of(&policy.spec)?;
        Ok(ConnectedPolicy { connection: Connection::new(control_plane, workspace, peers), rules })
    }

    /// `kubectl` with the flags that reach one of the policy's clusters. Where the person's own context for it
    /// is unknown there is a placeholder, so that a pasted command fails and cannot hit the wrong cluster.
    pub fn kubectl(&self, policy: &SyncPolicy, side: Side) -> String {
        let placeholder = match side {
            Side::ControlPlane => "CONTROL_PLANE_CONTEXT",
            Side::Workspace => "WORKSPACE_CONTEXT",
        };
        let context = match self.args.context(side) {
            None if policy.spec.kubeconfig(side).is_some() => Some(placeholder),
            context => context,
        };
        let flags = self.args.connection.kubectl_flags(context);
        flags.iter().fold("kubectl".into(), |line: String, flag| line + " " + &names::quoted(flag))
    }

    /// A command line that reaches the same clusters as this one.
    pub fn command<'a>(&self, words: impl IntoIterator<Item = &'a str>) -> String {
        let own = [
            ("operator-namespace", &self.args.operator_namespace),
            ("control-plane-context", &self.args.control_plane_context),
            ("workspace-context", &self.args.workspace_context),
        ];
        let own = own.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)));
        let words = words.into_iter().map(String::from).chain(self.args.connection.flags()).chain(own);
        words.fold(names::program().into(), |line: String, word| line + " " + &names::quoted(&word))
    }
}

/// The policy with this name, or all.
pub fn select<'a>(all: &'a [SyncPolicy], name: Option<&str>) -> Result<Vec<&'a SyncPolicy>, Failure> {
    let Some(name) = name.map(policy_name) else { return Ok(all.iter().collect()) };
    if let Some(policy) = all.iter().find(|policy| policy.name_any() == name) {
        return Ok(vec![policy]);
    }
    let guess = names::closest(name, all.iter().filter_map(|policy| policy.metadata.name.as_deref()));
    Err(format!("there is no SyncPolicy {name}{}", names::hint(guess)).into())
}

/// Lists objects, and keeps of each only what `T` reads.
pub async fn list_as<T: DeserializeOwned>(cluster: &Cluster, selection: &Selection) -> Result<Vec<T>, Error> {
    collect(cluster.list(selection)).await
}

/// Like [`list_as`], but the server sends each object's metadata alone.
pub async fn list_metadata_as<T: DeserializeOwned>(
    cluster: &Cluster,
    selection: &Selection,
) -> Result<Vec<T>, Error> {
    collect(cluster.list(selection).metadata_only()).await
}

async fn collect<T: DeserializeOwned>(mut listing: Listing<'_>) -> Result<Vec<T>, Error> {
    let mut objects = Vec::new();
    let mut keep = |json: &[u8]| {
        objects.push(serde_json::from_slice(json)?);
        Ok(())
    };
    while listing.next_page(&mut keep).await? {}
    Ok(objects)
}

/// The workspace's name for a namespace that was typed as either side calls it, if `scope` admits it.
pub fn workspace_namespace<'a>(scope: &Scope, typed: &'a str) -> Option<&'a str> {
    let mut readings = Side::BOTH.into_iter().filter_map(|side| scope.namespace_of(side, typed));
    readings.find(|name| scope.admits_name(name))
}

/// A policy's name, without the type that `kubectl get -o name` puts before it.
pub fn policy_name(typed: &str) -> &str {
    typed.rsplit_once('/').map_or(typed, |(_, name)| name)
}

pub fn is_forbidden(error: &Failure) -> bool {
    error.downcast_ref::<NotReady>().is_some_and(|error| error.reason == ReadyReason::Forbidden)
}
