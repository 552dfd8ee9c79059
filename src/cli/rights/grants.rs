//! Every request that the operator makes, as RBAC rules. A test holds the chart's `rbac.yaml` to the same.

use k8s_openapi::api::rbac::v1::Subject;

use super::{
    options::GrantOptions,
    roles::{EVERYWHERE, Grants, RBAC, RuleTarget, WHERE_KEPT, kept_binding_name},
};
use crate::{
    api::{Events, Mode, ReportRef, SyncPolicySpec},
    cluster::Resource,
    object::Side,
    plan::{KindRules, Scope},
};

const READ: &[&str] = &["get", "list", "watch"];
const CONTROL_PLANE_WRITES: &[&str] = &["create", "update", "patch", "delete"];
/// An apply that creates needs `create` as well as `patch`.
const WORKSPACE_WRITES: &[&str] = &["create", "patch", "delete"];

fn all(resource: &Resource) -> RuleTarget {
    RuleTarget::new(resource.kind.group(), &resource.plural)
}

fn one(resource: &Resource, name: &str) -> RuleTarget {
    all(resource).named(name)
}

fn status(resource: &Resource) -> RuleTarget {
    RuleTarget::new(resource.kind.group(), &format!("{}/status", resource.plural))
}

/// The namespaces to which the rights on `side` are limited, if they are.
pub fn named_namespaces(side: Side, scope: &Scope, options: &GrantOptions) -> Option<Vec<String>> {
    let names = scope.named().filter(|_| !options.cluster_wide)?;
    Some(names.iter().map(|name| scope.name_on(side, name)).collect())
}

/// Where a namespaced kind's rights are granted on `side`.
fn granted_namespaces(side: Side, scope: &Scope, options: &GrantOptions) -> Vec<String> {
    match named_namespaces(side, scope, options) {
        Some(names) if options.keeps_bindings && !names.is_empty() => vec![WHERE_KEPT.into()],
        Some(names) => names,
        None => vec![EVERYWHERE.into()],
    }
}

impl Grants {
    pub fn at_home(&mut self, operator_namespace: &str) {
        self.allow(EVERYWHERE, all(&Resource::policies()), &["get", "list", "watch", "patch"]);
        self.allow(EVERYWHERE, status(&Resource::policies()), &["patch"]);
        for resource in [Resource::policies(), Resource::sets(), Resource::fan_outs()] {
            self.allow(EVERYWHERE, all(&resource), READ);
            self.for_watch(&resource);
        }
        // Where the events of cluster-scoped objects go.
        self.allow("default", all(&Resource::events()), &["create"]);
        self.allow(operator_namespace, all(&Resource::leases()), &["get", "create", "update"]);
    }

    /// A watch that has broken reads its kind's CRD, to learn whether the schema changed. So does a delete.
    fn for_watch(&mut self, resource: &Resource) {
        if let Some(crd) = resource.crd() {
            self.allow(EVERYWHERE, one(&Resource::crds(), crd.name()), &["get"]);
        }
    }

    pub fn for_kubeconfigs(
        &mut self,
        spec: &SyncPolicySpec,
        operator_namespace: &str,
        options: &GrantOptions,
    ) {
        for secret in Side::BOTH.into_iter().filter_map(|side| spec.kubeconfig(side)) {
            self.on_secrets(operator_namespace, one(&Resource::secrets(), &secret.name), options);
        }
    }

    pub fn for_set(&mut self, operator_namespace: &str, options: &GrantOptions) {
        for resource in [Resource::sets(), Resource::fan_outs()] {
            self.allow(EVERYWHERE, all(&resource), &["patch"]);
            self.allow(EVERYWHERE, status(&resource), &["patch"]);
        }
        self.allow(EVERYWHERE, all(&Resource::policies()), &["create", "update", "delete"]);
        self.on_secrets(operator_namespace, all(&Resource::secrets()), options);
    }

    /// A fan-out makes the control-plane namespaces for its sources.
    pub fn for_fan_outs(&mut self, scope: &Scope) {
        if scope.creates_namespaces() {
            self.allow(EVERYWHERE, all(&Resource::namespaces()), &["create"]);
        }
    }

    fn on_secrets(&mut self, namespace: &str, secrets: RuleTarget, options: &GrantOptions) {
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

    pub fn for_namespace_labels(&mut self, side: Side, scope: &Scope, options: &GrantOptions) {
        if !scope.syncs_labels() {
            return;
        }
        let namespaces = Resource::namespaces();
        self.allow(EVERYWHERE, all(&namespaces), READ);
        for name in named_namespaces(side, scope, options).unwrap_or_else(|| vec![EVERYWHERE.into()]) {
            self.allow(
                EVERYWHERE,
                if name == EVERYWHERE { all(&namespaces) } else { one(&namespaces, &name) },
                &["patch"],
            );
        }
    }

    /// For a kind in `via`, in the workspace.
    pub fn for_owner(&mut self, scope: &Scope, resource: &Resource, options: &GrantOptions) {
        self.for_watch(resource);
        for namespace in granted_namespaces(Side::Workspace, scope, options) {
            self.allow(&namespace, all(resource), READ);
        }
    }

    /// Lets the operator ask for the successor of the token that it uses.
    pub fn for_own_token(&mut self, subjects: &[Subject]) -> Result<(), &'static str> {
        // The subjects share one role, so each of several could act as the others.
        let [account] = subjects else { return Err("--renew-token takes exactly one --service-account") };
        let Some(namespace) = &account.namespace else {
            return Err("only a ServiceAccount's token can be renewed; pass --service-account");
        };
        self.allow(namespace, RuleTarget::new("", "serviceaccounts/token").named(&account.name), &["create"]);
        Ok(())
    }

    /// Lets the operator keep its binding in the control plane's namespaces. RBAC cannot limit that to namespaces
    /// that may not exist, so these rights are safe only beside the admission policy that `join` installs.
    pub fn for_kept_binding(&mut self, role_name: &str) {
        let name = kept_binding_name(role_name);
        self.allow(
            EVERYWHERE,
            one(&Resource::role_bindings(), &name),
            &["get", "list", "watch", "create", "patch"],
        );
        self.allow(EVERYWHERE, RuleTarget::new(RBAC, "clusterroles").named(&name), &["bind"]);
    }

    /// Lets the operator tell whether the workspace has the protection policy.
    pub fn for_protection(&mut self) {
        for resource in [Resource::admission_policies(), Resource::admission_bindings()] {
            self.allow(EVERYWHERE, all(&resource), READ);
            self.for_watch(&resource);
        }
    }

    /// Every kind that the groups of `--api-group` have now or gain later.
    pub fn for_api_groups(
        &mut self,
        side: Side,
        spec: &SyncPolicySpec,
        scope: &Scope,
        options: &GrantOptions,
    ) {
        let writes = match side {
            Side::ControlPlane => CONTROL_PLANE_WRITES,
            Side::Workspace if spec.namespace_secret().is_some() => &[],
            Side::Workspace => WORKSPACE_WRITES,
        };
        // RBAC cannot choose CRDs by their group. In a control plane that others share, the right to write any CRD
        // is granted only to a policy that publishes some already.
        let may_publish = spec.control_plane.is_none() || spec.kinds.iter().any(|kind| kind.publish_crd);
        let on_crds: &[_] = match side {
            Side::Workspace => READ,
            Side::ControlPlane if may_publish => &["get", "create", "update"],
            Side::ControlPlane => &["get"],
        };
        for group in &options.api_groups {
            for namespace in granted_namespaces(side, scope, options) {
                self.allow(&namespace, RuleTarget::new(group, "*"), &[READ, writes].concat());
            }
            self.allow(EVERYWHERE, all(&Resource::crds()), on_crds);
            self.allow(EVERYWHERE, all(&Resource::namespaces()), READ);
            if options.cluster_wide && scope.creates_namespaces() {
                self.allow(EVERYWHERE, all(&Resource::namespaces()), &["create"]);
            }
        }
    }

    pub fn for_kind(&mut self, side: Side, rules: &KindRules, resource: &Resource, options: &GrantOptions) {
        let (scope, namespaces) = (rules.scope(), Resource::namespaces());
        let places = if resource.namespaced {
            granted_namespaces(side, scope, options)
        } else {
            vec![EVERYWHERE.into()]
        };
        // The cluster's id is the UID of one of these.
        for name in ["kube-system", "default"] {
            self.allow(EVERYWHERE, one(&namespaces, name), &["get"]);
        }
        if resource.namespaced {
            self.allow(EVERYWHERE, all(&namespaces), READ);
            let arrives = if side == Side::Workspace { Mode::Full } else { Mode::Observed };
            // A named namespace must exist already, to hold its Role.
            if places == [EVERYWHERE] && rules.may_be(arrives) && scope.creates_namespaces() {
                self.allow(EVERYWHERE, all(&namespaces), &["create"]);
            }
        }
        self.for_watch(resource);
        if rules.publish_crd {
            self.for_publishing(side, resource);
        }
        for namespace in places {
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

    fn for_publishing(&mut self, side: Side, resource: &Resource) {
        let Some(crd) = resource.crd() else { return };
        let (crds, crd) = (Resource::crds(), crd.name());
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
        self.allow_writes(namespace, resource, CONTROL_PLANE_WRITES);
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
            self.allow_writes(namespace, resource, WORKSPACE_WRITES);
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
            self.allow(namespace, RuleTarget::new(RBAC, resource), &[verb]);
        }
    }
}
