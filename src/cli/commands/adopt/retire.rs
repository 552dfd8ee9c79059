//! The steps that make Helm, Flux or Argo CD let go of adopted objects without deleting them.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use crate::{
    api::{SyncPolicy, marks},
    cli::{
        home::Home,
        lookup::PolicyPair,
        names::quoted,
        output::{self, BOLD, PLAIN, Text},
    },
    object::{Object, Side, fields},
    ownership::{self, Manager, ManagerRef, Metadata},
    plan::vendors::{self, flux},
};

/// The pairs that one release or application manages in one workspace.
struct ToolGroup<'a> {
    /// The marks of one of their workspace objects.
    metadata: Metadata,
    targets: Vec<&'a PolicyPair>,
}

/// Groups by the tool's description and the workspace's id.
fn by_tool<'a>(
    targets: impl IntoIterator<Item = &'a PolicyPair>,
) -> BTreeMap<(String, &'a str), ToolGroup<'a>> {
    let mut groups = BTreeMap::new();
    for target in targets {
        let Some(object) = target.pair.object(Side::Workspace) else { continue };
        let metadata = Metadata::from(object);
        // A copy also has the marks of a tool that applies its source, and that tool must not be retired.
        let has_only_managed_by = Manager::of(&metadata).is_some_and(|tool| tool.reference().is_none())
            && !fields::is_only_by_syncer(object, &["metadata", "labels", marks::MANAGED_BY]);
        if !vendors::is_deployed_by_a_tool(object) && !has_only_managed_by {
            continue;
        }
        let Some(tool @ (Manager::ArgoCd(_) | Manager::Flux(_) | Manager::Helm(_))) = Manager::of(&metadata)
        else {
            continue;
        };
        let key = (tool.to_string(), target.workspace_id());
        groups.entry(key).or_insert(ToolGroup { metadata, targets: Vec::new() }).targets.push(target);
    }
    groups
}

pub fn warnings(targets: &[&PolicyPair]) -> Vec<String> {
    let mut warnings = Vec::new();
    for ((tool, _), group) in by_tool(targets.iter().copied()) {
        let objects = match group.targets[..] {
            [only] => only.to_string(),
            _ => output::count(group.targets.len(), "object"),
        };
        warnings.push(format!(
            "{tool} still manages {objects} in the workspace. It can undo changes from the control plane until \
             it is retired"
        ));
    }
    warnings
}

/// Shell commands for each tool that the adopted objects name. `keeps_managed_by` leaves that label alone.
pub fn steps(home: &Home, policies: &[SyncPolicy], adopted: &[PolicyPair], keeps_managed_by: bool) -> Text {
    let mut text = Text::default();
    for ((description, _), group) in by_tool(adopted) {
        let policy = policies.iter().find(|policy| policy.name_any() == group.targets[0].policy());
        let (Some(policy), Some(tool)) = (policy, Manager::of(&group.metadata)) else { continue };
        let Some(reference) = tool.reference() else { continue };
        let workspace = home.kubectl(policy, Side::Workspace);
        let mut lines = match tool {
            Manager::ArgoCd(_) => argocd_steps(reference),
            Manager::Flux(_) => flux_steps(&workspace, reference, ownership::helm_release(&group.metadata)),
            _ => helm_steps(&workspace, reference),
        };
        lines.push("# Take its marks off the adopted objects in the control plane.".into());
        lines.extend(unmark(&home.kubectl(policy, Side::ControlPlane), &group.targets, keeps_managed_by));
        text.gap().line(
            BOLD,
            format_args!(
                "To retire {description} without deleting anything, once all that it manages is adopted:"
            ),
        );
        for line in lines {
            text.line(PLAIN, format_args!("  {line}"));
        }
    }
    text
}

fn helm_steps(kubectl: &str, release: ManagerRef<'_>) -> Vec<String> {
    let namespace = quoted(release.namespace.unwrap_or("default"));
    let selector = quoted(&format!("owner=helm,name={}", release.name));
    vec![
        "# Make Helm forget the release. Do not run `helm uninstall`, which deletes its objects.".into(),
        format!("{kubectl} -n {namespace} delete secret -l {selector}"),
    ]
}

fn flux_steps(kubectl: &str, source: ManagerRef<'_>, release: Option<ManagerRef<'_>>) -> Vec<String> {
    let is_helm_release = source.kind == flux::HELM_RELEASE.kind;
    let deployer = if is_helm_release { flux::HELM_RELEASE } else { flux::KUSTOMIZATION };
    let object = quoted(&format!("{}/{}", deployer.resource, source.name));
    let namespace = source.namespace.unwrap_or("flux-system");
    let in_namespace = format!("{kubectl} -n {}", quoted(namespace));
    let mut lines = vec![
        format!(
            "# Flux deletes nothing for a suspended {}. If Git has it, set spec.suspend there too.",
            source.kind
        ),
        format!(r#"{in_namespace} patch {object} --type=merge -p '{{"spec":{{"suspend":true}}}}'"#),
        "# Remove it from Git, or else:".into(),
        format!("{in_namespace} delete {object}"),
    ];
    if let Some(mut release) = release {
        if is_helm_release {
            lines.push(
                "# Flux keeps Helm's records beside the HelmRelease, unless that sets spec.storageNamespace."
                    .into(),
            );
            release.namespace = Some(namespace);
        }
        lines.extend(helm_steps(kubectl, release));
    }
    lines
}

fn argocd_steps(application: ManagerRef<'_>) -> Vec<String> {
    // Argo CD often runs in a cluster that no policy knows.
    let kubectl =
        format!("kubectl --context=ARGOCD_CONTEXT -n {}", quoted(application.namespace.unwrap_or("argocd")));
    let object = quoted(&format!("applications.argoproj.io/{}", application.name));
    let patch = r#"'{"metadata":{"finalizers":null},"spec":{"syncPolicy":{"automated":null}}}'"#;
    vec![
        "# Argo CD deletes nothing for an Application without finalizers. If Git has it, make this change there".into(),
        "# too. If an ApplicationSet makes it, first set syncPolicy.preserveResourcesOnDeletion on that.".into(),
        format!("{kubectl} patch {object} --type=merge -p {patch}"),
        "# Remove it from Git or the ApplicationSet, or else:".into(),
        format!("{kubectl} delete {object}"),
    ]
}

/// A `kubectl annotate` and a `kubectl label` for each control-plane namespace, as far as there are marks.
fn unmark(kubectl: &str, targets: &[&PolicyPair], keeps_managed_by: bool) -> Vec<String> {
    let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
    for target in targets {
        by_namespace.entry(target.control_plane_key().namespace().to_owned()).or_default().push(*target);
    }
    let mut lines = Vec::new();
    for (namespace, targets) in by_namespace {
        let flag = if namespace.is_empty() { namespace } else { format!(" -n {namespace}") };
        let names = targets.iter().map(|target| {
            quoted(&format!(
                "{}/{}",
                target.kind().to_string().to_lowercase(),
                target.control_plane_key().name()
            ))
        });
        let names = names.collect::<Vec<_>>().join(" ");
        let objects: Vec<&Object> =
            targets.iter().filter_map(|target| target.pair.object(Side::Workspace)).collect();
        let annotations: BTreeSet<_> =
            objects.iter().flat_map(|object| object.meta.annotations.keys()).collect();
        let mut labels: BTreeSet<_> = objects.iter().flat_map(|object| object.meta.labels.keys()).collect();
        if keeps_managed_by {
            labels.retain(|key| *key != marks::MANAGED_BY);
        }
        for (verb, keys) in [("annotate", annotations), ("label", labels)] {
            let tool_keys = keys.into_iter().filter(|key| ownership::is_manager_mark(key));
            let removals: Vec<_> = tool_keys.map(|key| format!("{key}-")).collect();
            if !removals.is_empty() {
                // Under this field manager, `kubectlAction: Deny` does not refuse the change.
                lines.push(format!(
                    "{kubectl}{flag} {verb} --field-manager=handover {names} {}",
                    removals.join(" ")
                ));
            }
        }
    }
    lines
}
