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
    object::{Object, Side},
    ownership::{self, Manager, ManagerRef, Metadata},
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
        if is_deployed_to_control_plane(target) {
            continue;
        }
        let Some(metadata) = target.pair.object(Side::Workspace).map(Metadata::from) else { continue };
        let Some(tool @ (Manager::ArgoCd(_) | Manager::Flux(_) | Manager::Helm(_))) = Manager::of(&metadata)
        else {
            continue;
        };
        let key = (tool.to_string(), target.workspace_id());
        groups.entry(key).or_insert(ToolGroup { metadata, targets: Vec::new() }).targets.push(target);
    }
    groups
}

/// The copy of such a source has the tool's marks too, but that tool must not be retired.
fn is_deployed_to_control_plane(target: &PolicyPair) -> bool {
    let Some(source) = target.pair.object(Side::ControlPlane) else { return false };
    let metadata = Metadata::from(source);
    source.has_finalizer(marks::OBJECT_FINALIZER)
        && matches!(Manager::of(&metadata), Some(Manager::ArgoCd(_) | Manager::Flux(_) | Manager::Helm(_)))
        && !metadata.was_adopted()
}

pub fn warnings(targets: &[&PolicyPair]) -> Vec<String> {
    let mut warnings = Vec::new();
    for ((tool, _), group) in by_tool(targets.iter().copied()) {
        let objects = match group.targets[..] {
            [only] => only.to_string(),
            _ => output::count(group.targets.len(), "object"),
        };
        warnings.push(format!(
            "{tool} still manages {objects} in the workspace. It can undo changes from the control plane, and \
             uninstalling or pruning there deletes what was adopted"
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
    let group = if source.kind == "HelmRelease" { "helm" } else { "kustomize" };
    let object =
        quoted(&format!("{}s.{group}.toolkit.fluxcd.io/{}", source.kind.to_lowercase(), source.name));
    let in_namespace = format!("{kubectl} -n {}", quoted(source.namespace.unwrap_or("flux-system")));
    let mut lines = vec![
        format!(
            "# Flux deletes nothing for a suspended {}. If Git has it, set spec.suspend there too.",
            source.kind
        ),
        format!(r#"{in_namespace} patch {object} --type=merge -p '{{"spec":{{"suspend":true}}}}'"#),
        "# Remove it from Git, or else:".into(),
        format!("{in_namespace} delete {object}"),
    ];
    if let Some(release) = release {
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
            let tool_keys = keys.into_iter().filter(|key| ownership::MANAGER_MARKS.contains(&key.as_str()));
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
