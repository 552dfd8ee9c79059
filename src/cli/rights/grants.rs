//! Every request that the operator makes, as RBAC rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    api::{Events, Mode, ReportRef, SyncPolicySpec, marks},
    cluster::Resource,
    object::Side,
    plan::{KindRules, Scope},
};

pub const RBAC: &str = "rbac.authorization.k8s.io";
const READ: &[&str] = &["get", "list", "watch"];
/// Stands in for a namespace where a right is cluster-wide.
const EVERYWHERE: &str = "";

/// An API group, a resource and, if the right is to only one object, its name.
type RuleTarget = (String, String, Option<String>);

/// Rights that the policy alone does not call for.
#[derive(clap::Args, Clone, Copy, Default)]
#[group(skip)]
pub struct GrantOptions {
    /// Allow reading any Secret in the synced namespaces, which the credential-from annotation needs
    #[arg(long)]
    pub credential_from: bool,
    /// Grant the kinds in every namespace, so that the rights outlast a namespace that is being deleted
    #[arg(long)]
    pub cluster_wide: bool,
    /// Allow renewing the kubeconfig's ServiceAccount token, which the renew-token annotation needs
    #[arg(long)]
    pub renew_token: bool,
}

/// Verbs, by namespace and target.
#[derive(Default)]
pub struct Grants(BTreeMap<String, BTreeMap<RuleTarget, BTreeSet<&'static str>>>);

fn all(resource: &Resource) -> RuleTarget {
    (resource.kind.group().into(), resource.plural.clone(), None)
}

fn one(resource: &Resource, name: &str) -> RuleTarget {
    (resource.kind.group().into(), resource.plural.clone(), Some(name.into()))
}

fn status(resource: &Resource) -> RuleTarget {
    (resource.kind.group().into(), format!("{}/status", resource.plural), None)
}

/// Where a namespaced kind's rights are granted on `side`.
fn granted_namespaces(side: Side, scope: &Scope, options: GrantOptions) -> Vec<String> {
    match scope.named() {
        Some(names) if !options.cluster_wide => names.iter().map(|name| scope.name_on(side, name)).collect(),
        _ => vec![EVERYWHERE.into()],
    }
}

impl Grants {
    fn allow(&mut self, namespace: &str, target: RuleTarget, verbs: &[&'static str]) {
        self.0.entry(namespace.into()).or_default().entry(target).or_default().extend(verbs);
    }

    pub fn at_home(&mut self, operator_namespace: &str) {
        self.allow(EVERYWHERE, all(&Resource::policies()), &["list", "watch", "patch"]);
        self.allow(EVERYWHERE, status(&Resource::policies()), &["patch"]);
        // The operator looks for sets wherever their CRD is installed.
        self.allow(EVERYWHERE, all(&Resource::sets()), &["list", "watch"]);
        // Where the events of cluster-scoped objects go.
        self.allow("default", all(&Resource::events()), &["create"]);
        self.allow(operator_namespace, all(&Resource::leases()), &["get", "create", "update"]);
    }

    pub fn for_kubeconfigs(
        &mut self,
        spec: &SyncPolicySpec,
        operator_namespace: &str,
        options: GrantOptions,
    ) {
        for secret in Side::BOTH.into_iter().filter_map(|side| spec.kubeconfig(side)) {
            self.on_secrets(operator_namespace, one(&Resource::secrets(), &secret.name), options);
        }
    }

    pub fn for_set(&mut self, operator_namespace: &str, options: GrantOptions) {
        self.allow(EVERYWHERE, all(&Resource::sets()), &["patch"]);
        self.allow(EVERYWHERE, status(&Resource::sets()), &["patch"]);
        self.allow(EVERYWHERE, all(&Resource::policies()), &["create", "update", "delete"]);
        self.on_secrets(operator_namespace, all(&Resource::secrets()), options);
    }

    fn on_secrets(&mut self, namespace: &str, secrets: RuleTarget, options: GrantOptions) {
        self.allow(namespace, secrets.clone(), READ);
        if options.renew_token {
            self.allow(namespace, secrets, &["patch"]);
        }
    }

    /// `None` stands for any report, as a set's policies need.
    pub fn for_report(&mut self, report: Option<&ReportRef>) {
        // An apply names its object, so even its right to create can be limited to that name.
        let (reports, verbs) = (Resource::reports(), &["create", "patch", "delete"]);
        match report {
            Some(report) => self.allow(&report.namespace, one(&reports, &report.name), verbs),
            None => self.allow(EVERYWHERE, all(&reports), verbs),
        }
    }

    pub fn for_namespace_labels(&mut self, side: Side, scope: &Scope, options: GrantOptions) {
        if !scope.syncs_labels() {
            return;
        }
        let namespaces = Resource::namespaces();
        self.allow(EVERYWHERE, all(&namespaces), READ);
        for name in granted_namespaces(side, scope, options) {
            self.allow(
                EVERYWHERE,
                if name == EVERYWHERE { all(&namespaces) } else { one(&namespaces, &name) },
                &["patch"],
            );
        }
    }

    /// For a kind in `via`, in the workspace.
    pub fn for_owner(&mut self, scope: &Scope, resource: &Resource, options: GrantOptions) {
        for namespace in granted_namespaces(Side::Workspace, scope, options) {
            self.allow(&namespace, all(resource), READ);
        }
    }

    /// Lets the operator ask for the successor of the token that it uses.
    pub fn for_own_token(&mut self, subjects: &[Value]) -> Result<(), &'static str> {
        // The subjects share one role, so each of several could act as the others.
        let [account] = subjects else { return Err("--renew-token takes exactly one --service-account") };
        let (Some(namespace), Some(name)) = (account["namespace"].as_str(), account["name"].as_str()) else {
            return Err("only a ServiceAccount's token can be renewed; pass --service-account");
        };
        self.allow(
            namespace,
            (String::new(), "serviceaccounts/token".into(), Some(name.into())),
            &["create"],
        );
        Ok(())
    }

    pub fn for_kind(&mut self, side: Side, rules: &KindRules, resource: &Resource, options: GrantOptions) {
        let (scope, namespaces) = (rules.scope(), Resource::namespaces());
        let named = if resource.namespaced && !options.cluster_wide { scope.named() } else { None };
        // The cluster's id is the UID of one of these.
        for name in ["kube-system", "default"] {
            self.allow(EVERYWHERE, one(&namespaces, name), &["get"]);
        }
        if resource.namespaced {
            self.allow(EVERYWHERE, all(&namespaces), READ);
            let arrives = if side == Side::Workspace { Mode::Full } else { Mode::Observed };
            // A named namespace must exist already, to hold its Role.
            if named.is_none() && rules.may_be(arrives) && scope.creates_namespaces() {
                self.allow(EVERYWHERE, all(&namespaces), &["create"]);
            }
        }
        self.for_crd(side, rules, resource);
        for namespace in named.unwrap_or_else(|| vec![EVERYWHERE.into()]) {
            let namespace = scope.name_on(side, &namespace);
            self.allow(&namespace, all(resource), READ);
            if rules.events != Events::None && !rules.is_secret() {
                let verbs: &[_] =
                    if side == Side::Workspace { &["list", "watch"] } else { &["get", "create", "patch"] };
                self.allow(
                    if resource.namespaced { &namespace } else { "default" },
                    all(&Resource::core_events()),
                    verbs,
                );
            }
            match side {
                Side::ControlPlane => {
                    self.in_control_plane(&namespace, rules, resource, options.credential_from)
                }
                Side::Workspace => self.in_workspace(&namespace, rules, resource),
            }
        }
    }

    fn for_crd(&mut self, side: Side, rules: &KindRules, resource: &Resource) {
        let Some(crd) = resource.crd() else { return };
        let (crds, crd) = (Resource::crds(), crd.name());
        self.allow(EVERYWHERE, one(&crds, crd), &["get"]);
        if !rules.publish_crd {
            return;
        }
        match side {
            Side::Workspace => self.allow(EVERYWHERE, one(&crds, crd), READ),
            Side::ControlPlane => {
                self.allow(EVERYWHERE, one(&crds, crd), &["update"]);
                // RBAC cannot limit a create to a name.
                self.allow(EVERYWHERE, all(&crds), &["create"]);
            }
        }
    }

    fn in_control_plane(
        &mut self,
        namespace: &str,
        rules: &KindRules,
        resource: &Resource,
        credential_from: bool,
    ) {
        self.allow_writes(namespace, resource, &["create", "update", "patch", "delete"]);
        // The cluster that was asked about the kind may not be this one, so its subresources do not count.
        if resource.status_subresource || resource.crd().is_some() {
            self.allow(namespace, status(resource), &["update"]);
        }
        self.allow(
            if resource.namespaced { namespace } else { "default" },
            all(&Resource::events()),
            &["create"],
        );
        if resource.namespaced && rules.may_be(Mode::Full) {
            if credential_from {
                self.allow(namespace, all(&Resource::secrets()), &["get"]);
            } else if let Some(name) = &rules.namespace_secret {
                self.allow(namespace, one(&Resource::secrets(), name), &["get"]);
            }
        }
    }

    fn in_workspace(&mut self, namespace: &str, rules: &KindRules, resource: &Resource) {
        let tenants_write = resource.namespaced && rules.namespace_secret.is_some();
        if rules.may_be(Mode::Full) && !tenants_write {
            // An apply that creates needs `create` as well as `patch`.
            self.allow_writes(namespace, resource, &["create", "patch", "delete"]);
        }
    }

    /// Nobody may write a role or binding that grants more than they hold, without these further verbs.
    fn allow_writes(&mut self, namespace: &str, resource: &Resource, verbs: &[&'static str]) {
        self.allow(namespace, all(resource), verbs);
        let (roles, verb): (&[&str], _) = match resource.kind.group_kind() {
            (RBAC, "Role") => (&["roles"], "escalate"),
            (RBAC, "ClusterRole") => (&["clusterroles"], "escalate"),
            (RBAC, "RoleBinding") => (&["roles", "clusterroles"], "bind"),
            (RBAC, "ClusterRoleBinding") => (&["clusterroles"], "bind"),
            _ => return,
        };
        for resource in roles {
            self.allow(namespace, (RBAC.into(), (*resource).into(), None), &[verb]);
        }
    }

    /// Whether another rule, for every name or for every namespace, allows the verb already.
    fn is_redundant(&self, namespace: &str, target: &RuleTarget, verb: &str) -> bool {
        let any_name = (target.0.clone(), target.1.clone(), None);
        let wider = [(namespace, &any_name), (EVERYWHERE, &any_name), (EVERYWHERE, target)];
        let mut others = wider.into_iter().filter(|wider| *wider != (namespace, target));
        others.any(|(namespace, target)| {
            let verbs = self.0.get(namespace).and_then(|targets| targets.get(target));
            verbs.is_some_and(|verbs| verbs.contains(verb))
        })
    }

    /// The rules for one namespace, less what a wider rule allows.
    fn rules(&self, namespace: &str) -> Vec<Value> {
        let mut rules = Vec::new();
        for (target, verbs) in &self.0[namespace] {
            let verbs: Vec<_> =
                verbs.iter().filter(|verb| !self.is_redundant(namespace, target, verb)).collect();
            if verbs.is_empty() {
                continue;
            }
            let (group, resource, name) = target;
            let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
            if let Some(name) = name {
                rule["resourceNames"] = json!([name]);
            }
            rules.push(rule);
        }
        rules
    }

    /// A role and its binding for the cluster, and for each namespace that needs more.
    pub fn objects(&self, name: &str, subjects: &[Value]) -> Vec<Value> {
        let mut objects = Vec::new();
        for namespace in self.0.keys() {
            let rules = self.rules(namespace);
            if rules.is_empty() {
                continue;
            }
            let (kind, mut metadata) = match namespace.as_str() {
                EVERYWHERE => ("ClusterRole", json!({"name": name})),
                _ => ("Role", json!({"name": name, "namespace": namespace})),
            };
            // A policy that syncs roles would otherwise copy one side's rights to the other.
            metadata["labels"] = json!({marks::IGNORE: "true"});
            let version = format!("{RBAC}/v1");
            objects.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
            objects.push(json!({
                "apiVersion": version,
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": subjects,
            }));
        }
        objects
    }
}
