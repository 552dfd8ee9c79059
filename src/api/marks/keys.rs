//! The keys of the marks.

pub use crate::object::fields::FIELD_MANAGER;

/// Keys with this prefix belong to the syncer and never cross between the clusters.
pub const PREFIX: &str = "sync.entigo.com/";

/// Label: which side is the truth, `full` or `observed`.
pub const MANAGEMENT_POLICY: &str = "entigo.com/management-policy";
/// Label: the tool that manages an object. The syncer copies it and never invents it.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Label: `true` on either side takes the pair out of scope.
pub const IGNORE: &str = "sync.entigo.com/ignore";
/// Label on the control plane: the behaviour in force.
pub const STATE: &str = "sync.entigo.com/state";
/// Label on the control plane: the SyncPolicy that holds the object.
pub const POLICY: &str = "sync.entigo.com/policy";
/// Label on the control plane: the reason of the object's problem, while that lasts.
pub const PROBLEM_REASON: &str = "sync.entigo.com/problem-reason";
/// Label that users put on a kubeconfig Secret: the workspace that it leads to, by name.
pub const WORKSPACE: &str = "sync.entigo.com/workspace";
/// Label on a SyncPolicy: the SyncPolicySet that made it.
pub const SET: &str = "sync.entigo.com/set";
/// Label on a source: the SyncFanOut that writes it.
pub const FAN_OUT: &str = "sync.entigo.com/fan-out";
/// Label on what `syncer join` made: the start of the home cluster's id.
pub const JOINED: &str = "sync.entigo.com/joined";
/// Label on a copy: `true` has the workspace's admission policy refuse to delete it.
pub const PROTECTED: &str = "sync.entigo.com/protected";
/// Label on a copy: the name of the source's owner.
pub const OWNER_NAME: &str = "sync.entigo.com/owner-name";
/// Label on a copy: `Kind.group` of the source's owner.
pub const OWNER_GROUP_KIND: &str = "sync.entigo.com/owner-group-kind";
/// Label on a copy: the UID of the source's owner.
pub const OWNER_UID: &str = "sync.entigo.com/owner-uid";

/// Annotation that users write: `manage`, `skip` or `detach-on-delete`.
pub const RECONCILE_POLICY: &str = "sync.entigo.com/reconcile-policy";
/// Annotation that users write: the Secret whose credential makes this object's workspace writes.
pub const CREDENTIAL_FROM: &str = "sync.entigo.com/credential-from";
/// Annotation that users write on a source or its namespace: `true` confirms its deletion.
pub const ALLOW_DELETION: &str = "sync.entigo.com/allow-deletion";
/// Annotation that users write on a SyncPolicy: the token that ends the pause after a restore.
pub const RESUME: &str = "sync.entigo.com/resume";
/// Annotation that users write on a SyncPolicy: the token, or the sources' UIDs, that let held deletions go.
pub const APPROVE_DELETIONS: &str = "sync.entigo.com/approve-deletions";
/// Annotation that users write on a kubeconfig Secret: `true` has its ServiceAccount token renewed.
pub const RENEW_TOKEN: &str = "sync.entigo.com/renew-token";
/// Annotation: the counterpart, as `<cluster id>/<namespace>/<name>`.
pub const RESOURCE_ID: &str = "sync.entigo.com/resource-id";
/// Annotation on a mirror: the UID of the workspace object.
pub const MIRRORED_UID: &str = "sync.entigo.com/mirrored-uid";
/// Annotation on a mirror: the content that it replaced, as JSON.
pub const DISPLACED: &str = "sync.entigo.com/displaced";
/// Annotation on a mirror: the workspace object has its `full` label from another object.
pub const INHERITED: &str = "sync.entigo.com/inherited";
/// Annotation on a deleted source: why its deletion awaits approval.
pub const DELETION_HELD: &str = "sync.entigo.com/deletion-held";
/// Annotation on a deleted source: `orphan` if it was deleted with `--cascade=orphan`.
pub const CASCADE: &str = "sync.entigo.com/cascade";
/// Annotation on a source: its own `<uid>/<namespace>/<name>`, when it was sent.
pub const SENT_AS: &str = "sync.entigo.com/sent-as";
/// Annotation on a full copy: the source from which it was last written, and that source's version.
pub const MADE_FROM: &str = "sync.entigo.com/made-from";
/// Annotation on a former source: the workspace took its copy back, so it provisions nothing.
pub const HANDED_BACK: &str = "sync.entigo.com/handed-back";
/// Label on a Secret in the operator's namespace: it holds a source that `syncer deletions --undo` is putting back.
pub const UNDO: &str = "sync.entigo.com/undo";
/// Annotation on a marked source: no copy of it has ever been sent to the workspace.
pub const NEVER_SENT: &str = "sync.entigo.com/never-sent";
/// Annotation on a full copy: digests of the keys in the source's lists, as they were last applied.
pub const APPLIED_GENERATION: &str = "sync.entigo.com/applied-generation";
/// Annotation on a full copy: digests of those of the source's values for which the workspace may have its own.
pub const SOURCE_VALUES: &str = "sync.entigo.com/source-values";
/// Annotation on a source: the `crossplane.io/external-name` of its copy, for making that copy again.
pub const EXTERNAL_NAME: &str = "sync.entigo.com/external-name";
/// Annotation on a published CRD: `hub`, if the policy that keeps it current is in the control plane.
pub const PUBLISHED_BY: &str = "sync.entigo.com/published-by";
/// Annotation on a Service's mirror or adopted source: the workspace's `<ipFamilyPolicy>:<ipFamilies>`.
pub const IP_FAMILIES: &str = "sync.entigo.com/ip-families";
/// Annotation on a mirror: the pointers at which `redact` has hidden something, with commas between them.
pub const REDACTED: &str = "sync.entigo.com/redacted";
/// Annotation on the mirror of a related object: its parents. Such an object never becomes a source.
pub const RELATED_TO: &str = "sync.entigo.com/related-to";
/// Annotation on a source: the kinds of the parents that have named it as an input. It stays full until it is deleted.
pub const INPUT: &str = "sync.entigo.com/input";
/// Annotation on both objects of a pair under `prefixNames`: what the control plane's name begins with.
pub const NAME_PREFIX: &str = "sync.entigo.com/name-prefix";
/// Annotation on a set's policy: the UID of the kubeconfig Secret that last matched the set.
pub const WORKSPACE_UID: &str = "sync.entigo.com/workspace-uid";
/// Annotation on a set's policy: what the set put there beside what people may, so that it can take that away again.
pub const FROM_SET: &str = "sync.entigo.com/from-set";
/// Annotation on a kubeconfig Secret: the sets that `syncer leave` took it out of, with commas between them.
pub const LEFT: &str = "sync.entigo.com/left";
/// Annotation on a Secret that `syncer join` made: the id of the cluster that it leads to.
pub const JOINED_CLUSTER: &str = "sync.entigo.com/joined-cluster";
/// Annotation on such a Secret: the kubeconfig context by which that cluster was reached.
pub const JOINED_CONTEXT: &str = "sync.entigo.com/joined-context";
/// Annotation on the home cluster's ClusterRole that `syncer join` made: the flags that widened its rights, as JSON.
pub const JOINED_OPTIONS: &str = "sync.entigo.com/joined-options";
/// Annotation on an agent's Secret that `syncer join` made: the RoleBinding that each policy keeps, as JSON.
pub const JOINED_BINDINGS: &str = "sync.entigo.com/joined-bindings";
/// Annotation on a fan-out's source: the UID of its templates' namespace, and its own namespace and name.
pub const FAN_OUT_ORIGIN: &str = "sync.entigo.com/fan-out-origin";
/// Annotation on a fan-out's source: the revision of its content. It lacks [`PREFIX`], so it goes down with
/// the content, and shows on the copy what has arrived.
pub const FAN_OUT_REVISION: &str = "fan-out.sync.entigo.com/revision";
/// Annotation on an orphan: when it became one, in RFC 3339.
pub const ORPHANED_AT: &str = "sync.entigo.com/orphaned-at";
/// Annotation on the control plane: `Reason: message`, while the problem lasts.
pub const PROBLEM: &str = "sync.entigo.com/problem";

/// Finalizer on a full control-plane object: its workspace copy must go first.
pub const OBJECT_FINALIZER: &str = "sync.entigo.com/workspace-object";
/// Finalizer on a SyncPolicy: its objects must be released first.
pub const POLICY_FINALIZER: &str = "sync.entigo.com/release";
/// Finalizer on a SyncFanOut: its sources must be released first.
pub const FAN_OUT_FINALIZER: &str = "sync.entigo.com/sources";
/// Finalizer on a SyncPolicySet: its policies must go first.
pub const SET_FINALIZER: &str = "sync.entigo.com/policies";
/// Finalizer on an agent's RoleBinding: the sources in its namespace must go first.
pub const BINDING_FINALIZER: &str = "sync.entigo.com/sources";

/// Whether a label or annotation is one that the syncer writes, as opposed to one that it only reads.
pub fn is_written_by_syncer(key: &str) -> bool {
    key.starts_with(PREFIX) && ![IGNORE, RECONCILE_POLICY, CREDENTIAL_FROM, ALLOW_DELETION].contains(&key)
}
