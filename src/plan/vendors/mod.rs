//! What is special about other people's tools. Each has a file here, with its marks and its rules about
//! content. `ownership::manager` and `syncer adopt` read those marks to name the tool.
//!
//! Most of what we know about a tool is data: its [`Vendor`]. To add a tool, give it a file with such a
//! constant, and list that in [`VENDORS`]. A rule that is not data is a function in the tool's file, which a
//! stage of `content::pipeline` calls.

pub mod argo_cd;
mod azure;
pub mod crossplane;
pub mod flux;
pub mod helm;
mod kcp;
pub mod openshift;
pub mod prune;

use self::prune::PruneProtection;
use crate::object::{Object, fields, pointer::Pointer};

const VENDORS: [&Vendor; 6] =
    [&argo_cd::VENDOR, &flux::VENDOR, &helm::VENDOR, &crossplane::VENDOR, &azure::VENDOR, &kcp::VENDOR];

/// In the keys and pointers here, a `*` at the end stands for any further text.
pub struct Vendor {
    /// The labels and annotations by which a deployment tool knows what it has deployed.
    marks: &'static [&'static str],
    /// The names under which a deployment tool writes.
    field_managers: &'static [&'static str],
    /// What keeps a deployment tool from pruning an object that has its marks.
    prune_protection: &'static [PruneProtection],
    /// Pointers to what an operator writes about itself. Every kind ignores them, unless `manageFields` names them.
    ignored: &'static [&'static str],
    /// Annotations in which an operator keeps track of its work. Adoption leaves them in the workspace.
    progress: &'static [&'static str],
    /// Annotations that name the cloud resource. Adoption brings them up, whoever wrote them.
    identity: &'static [&'static str],
    /// The domains, with their subdomains, of labels and annotations that never cross.
    own_domains: &'static [&'static str],
}

impl Vendor {
    const NO_RULES: Self = Self {
        marks: &[],
        field_managers: &[],
        prune_protection: &[],
        ignored: &[],
        progress: &[],
        identity: &[],
        own_domains: &[],
    };
}

fn all<T>(list: fn(&Vendor) -> &'static [T]) -> impl Iterator<Item = &'static T> {
    VENDORS.into_iter().flat_map(list)
}

fn matches(pattern: &str, key: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == pattern,
    }
}

/// Whether a deployment tool marks its objects with this label or annotation.
pub fn is_tool_mark(key: &str) -> bool {
    all(|vendor| vendor.marks).any(|mark| *mark == key)
}

pub fn is_deployment_tool(field_manager: &str) -> bool {
    all(|vendor| vendor.field_managers).any(|name| *name == field_manager)
}

/// Whether a workspace object has the marks of a tool that deployed it there. Marks that only the syncer
/// wrote came down from a source, and belong to a tool that deploys to the control plane.
pub fn is_deployed_by_a_tool(object: &Object) -> bool {
    let sections = [("labels", &object.meta.labels), ("annotations", &object.meta.annotations)];
    sections.into_iter().any(|(section, map)| {
        let mut marks = map.keys().filter(|key| is_tool_mark(key));
        marks.any(|key| !fields::is_only_by_syncer(object, &["metadata", section, key]))
    })
}

pub fn ignored_fields() -> Vec<Pointer> {
    let pointer = |text: &&str| match text.strip_suffix('*') {
        Some(start) => Pointer::parse(start).with_last_key_as_prefix(),
        None => Pointer::parse(text),
    };
    all(|vendor| vendor.ignored).map(pointer).collect()
}

pub fn records_progress(annotation: &str) -> bool {
    all(|vendor| vendor.progress).any(|pattern| matches(pattern, annotation))
}

pub fn names_cloud_resource(annotation: &str) -> bool {
    all(|vendor| vendor.identity).any(|pattern| matches(pattern, annotation))
}

/// Whether a label or annotation means something only in the cluster where a tool wrote it.
pub fn stays_in_its_cluster(key: &str, value: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_within =
        |own: &&str| domain.strip_suffix(own).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    all(|vendor| vendor.own_domains).any(is_within) || holds_manifest(key, value)
}

/// Whether a tool keeps a whole manifest in this annotation, with the values that `redact` would hide.
pub fn holds_manifest(annotation: &str, value: &str) -> bool {
    /// The longest value that a label can have.
    const SHORT: usize = 63;
    // Other tools keep a date or a revision under that one name.
    let is_plain = annotation.ends_with("/last-applied") && value.len() <= SHORT && !value.contains('{');
    may_hold_manifest(annotation) && !is_plain
}

/// Whether some tool uses an annotation of this name for that.
pub fn may_hold_manifest(annotation: &str) -> bool {
    // Many tools follow kubectl's name, each under its own domain.
    const NAMES: [&str; 4] =
        ["last-applied-configuration", "last-applied", "last-applied-spec", "last-handled-configuration"];
    const KEYS: [&str; 3] = [
        "kapp.k14s.io/original*",
        "objectset.rio.cattle.io/applied",
        "configmanagement.gke.io/declared-config",
    ];
    annotation.split_once('/').is_some_and(|(_, name)| NAMES.contains(&name))
        || KEYS.iter().any(|pattern| matches(pattern, annotation))
}
