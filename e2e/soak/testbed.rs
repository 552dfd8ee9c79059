//! A world on real servers: its namespaces, its policies, and its operators behind links that can fail.

use std::collections::BTreeMap;

use super::fan_out;
use super::features::{Feature, Namespace};
use super::object::is_custom;
use super::servers::{OPERATOR, OPERATOR_NAMESPACE, USER};
use super::world::{ClusterRef, Collection, KINDS, Policy, SET_NAME, Side, World};
use crate::harness::prelude::*;
use crate::harness::{ApiError, Cluster, Kind, Launch, Operator};

/// One cluster, and the operators' way to it: through the relay, and then through the gate if there is one.
pub struct Endpoint {
    /// As the user, whom no fault of the link reaches.
    pub user: Cluster,
    pub relay: Relay,
    pub gate: Option<Gate>,
}

pub struct Testbed {
    pub world: World,
    endpoints: BTreeMap<ClusterRef, Endpoint>,
    /// By their home clusters.
    pub operators: BTreeMap<ClusterRef, Operator>,
}

impl Testbed {
    pub async fn start(world: World, clusters: &BTreeMap<ClusterRef, Cluster>) -> Result<Self> {
        let mut endpoints = BTreeMap::new();
        for (cluster, admin) in clusters {
            endpoints.insert(*cluster, Endpoint::start(admin, &world).await?);
        }
        let mut testbed = Self { world, endpoints, operators: BTreeMap::new() };
        // The servers have these already. Applying them as the user shows them to the judge.
        for cluster in testbed.world.clusters() {
            for kind in KINDS.into_iter().filter(|kind| is_custom(*kind)) {
                testbed.apply_crd(cluster, kind).await?;
            }
        }
        for policy in testbed.world.policies.clone() {
            for namespace in &testbed.world.namespaces {
                testbed.apply_namespaces(&policy, namespace).await?;
            }
            let kubeconfig = testbed.relay(policy.remote()).cluster.kubeconfig();
            let secrets = testbed.cluster(policy.home).objects(SECRET, OPERATOR_NAMESPACE);
            let secret = json!({"stringData": {"kubeconfig": kubeconfig}});
            secrets.apply(&policy.name, merged(secret, testbed.world.secret_labels(&policy))).await?;
            testbed.apply_policy(&policy, json!({})).await?;
        }
        if testbed.world.has(Feature::FanOut) {
            fan_out::apply(&testbed).await?;
        }
        for policy in &testbed.world.policies {
            if !testbed.operators.contains_key(&policy.home) {
                let launch = Launch::new(testbed.relay(policy.home).cluster.clone())
                    .args(&["--namespace", OPERATOR_NAMESPACE])
                    .env("RUST_LOG", "workspace_syncer=debug");
                testbed.operators.insert(policy.home, launch.start()?);
            }
        }
        Ok(testbed)
    }

    /// As the user.
    pub fn cluster(&self, cluster: ClusterRef) -> &Cluster {
        &self.endpoints[&cluster].user
    }

    pub fn relay(&self, cluster: ClusterRef) -> &Relay {
        &self.endpoints[&cluster].relay
    }

    pub fn gate(&self, cluster: ClusterRef) -> Result<&Gate> {
        self.endpoints[&cluster].gate.as_ref().context("this world has no proxy")
    }

    pub fn operator(&mut self, home: ClusterRef) -> Result<&mut Operator> {
        self.operators.get_mut(&home).with_context(|| format!("no operator runs in the {home}"))
    }

    pub fn objects(&self, collection: &Collection, side: Side) -> Objects {
        let cluster = self.cluster(collection.cluster(side));
        cluster.objects(collection.kind, &collection.namespace(side)).by("kubectl-edit")
    }

    /// The SyncPolicies in this policy's home cluster.
    pub fn policies(&self, policy: &Policy) -> Objects {
        self.cluster(policy.home).objects(SYNC_POLICY, "")
    }

    /// What the administrator edits to change a policy, by its name: the policy itself, or its set.
    pub fn definition<'a>(&self, policy: &'a Policy) -> (Objects, &'a str) {
        if self.world.has(Feature::PolicySet) {
            (self.cluster(policy.home).objects(SYNC_POLICY_SET, ""), SET_NAME)
        } else {
            (self.policies(policy), &policy.name)
        }
    }

    /// Applies the world's spec for the policy, with `edit` merged into it. In a set, all policies follow.
    pub async fn apply_policy(&self, policy: &Policy, edit: Value) -> Result<()> {
        let spec = if self.world.has(Feature::PolicySet) {
            self.world.set_spec(edit)
        } else {
            merged(self.world.spec(policy), edit)
        };
        let (objects, name) = self.definition(policy);
        objects.apply(name, json!({"spec": spec})).await?;
        Ok(())
    }

    /// The policy, once the operator has acted on the last edit of it or of its set.
    pub async fn current_policy(&self, policy: &Policy) -> Result<Value> {
        let (objects, name) = self.definition(policy);
        let (definition, live) = (objects.get(name).await?, self.policies(policy).get(&policy.name).await?);
        for object in [&definition, &live] {
            let status = &object["status"];
            let is_current = status["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current, "the operator has not seen the edit of {}: {status}", policy.name);
        }
        Ok(live)
    }

    /// Makes sure of a namespace on both sides, with all that the world's features need there.
    pub async fn apply_namespaces(&self, policy: &Policy, namespace: &str) -> Result<()> {
        let prefixed = policy.namespace_on(Side::ControlPlane, namespace);
        let control_plane = Namespace { cluster: self.cluster(ClusterRef::ControlPlane), name: &prefixed };
        let workspace = Namespace { cluster: self.cluster(policy.workspace), name: namespace };
        for Namespace { cluster, name } in [control_plane, workspace] {
            cluster.create_namespace(name).await?;
        }
        for feature in &self.world.features {
            feature.prepare_namespaces(control_plane, workspace).await?;
        }
        Ok(())
    }

    pub async fn apply_crd(&self, cluster: ClusterRef, kind: Kind) -> Result<()> {
        let crd = if kind.kind == GADGET.kind { kind.without_status() } else { kind.crd() };
        self.cluster(cluster).install_crds(&[crd]).await
    }

    /// All that the operators have logged.
    pub fn operator_logs(&self) -> String {
        self.operators.values().map(Operator::log).collect()
    }
}

impl Endpoint {
    async fn start(admin: &Cluster, world: &World) -> Result<Self> {
        let operator = admin.as_admin(OPERATOR)?;
        let gate = if world.has(Feature::Proxy) { Some(Gate::start(&operator).await?) } else { None };
        let relay = Relay::start(gate.as_ref().map_or(&operator, |gate| &gate.cluster)).await?;
        relay.set_delay(world.delay / 2);
        Ok(Self { user: admin.as_admin(USER)?, relay, gate })
    }
}

/// A race with the operator, a namespace or CRD that is being deleted, or a server that has just come back.
pub fn is_expected_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_none_or(|error| matches!(error.code, 403..=405 | 409 | 429 | 500..))
}
