//! Names the tool that manages an object, from the marks that the tool leaves on it.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::object::Metadata;
use crate::{
    api::marks::MANAGED_BY,
    plan::vendors::{argo_cd, flux, helm},
};

/// Everything but RFC 3986's unreserved characters, so a value is safe in a path and in a query.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The longest name in Kubernetes. An annotation can be far longer, and a message must not be.
const MAX_NAME_LENGTH: usize = 253;

/// The tool that manages an object. One known only by `managed-by` has no [`ManagerRef`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager<'a> {
    WebUi,
    ArgoCd(Option<ManagerRef<'a>>),
    Flux(Option<ManagerRef<'a>>),
    Helm(Option<ManagerRef<'a>>),
    Kustomize,
    Other(&'a str),
}

/// The application, Kustomization, HelmRelease or release that an object belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManagerRef<'a> {
    pub kind: &'static str,
    pub namespace: Option<&'a str>,
    pub name: &'a str,
}

/// Where the managers' own pages are.
#[derive(Clone, Debug, Default)]
pub struct Links {
    /// Argo CD's address.
    pub argocd_url: Option<String>,
    /// An address with `{kind}`, `{namespace}` and `{name}` in it.
    pub flux_url_template: Option<String>,
}

impl<'a> Manager<'a> {
    /// The first tool whose marks are present. Argo CD and Flux come before Helm because they install
    /// charts whose objects say `managed-by=Helm`.
    pub fn of(object: &'a Metadata) -> Option<Self> {
        let managed_by = object.label(MANAGED_BY);
        let lowercase = managed_by.unwrap_or_default().to_ascii_lowercase();
        let (argocd, flux, helm) = (argocd_application(object), flux_source(object), helm_release(object));
        if lowercase == "entigo-web" {
            Some(Self::WebUi)
        } else if argocd.is_some() || lowercase == "argocd" {
            Some(Self::ArgoCd(argocd))
        } else if flux.is_some() || lowercase == "flux" {
            Some(Self::Flux(flux))
        } else if helm.is_some() || lowercase == "helm" {
            Some(Self::Helm(helm))
        } else if is_kustomize(&lowercase) {
            Some(Self::Kustomize)
        } else {
            managed_by.map(Self::Other)
        }
    }

    pub fn reference(self) -> Option<ManagerRef<'a>> {
        match self {
            Self::ArgoCd(reference) | Self::Flux(reference) | Self::Helm(reference) => reference,
            Self::WebUi | Self::Kustomize | Self::Other(_) => None,
        }
    }

    /// As the editability API and `syncer get` spell it.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::WebUi => "web-ui",
            Self::ArgoCd(_) => "argocd",
            Self::Flux(_) => "flux",
            Self::Helm(_) => "helm",
            Self::Kustomize => "kustomize",
            Self::Other(_) => "other",
        }
    }

    /// The name of the application or release, or of a tool that we do not know.
    pub fn name(self) -> Option<&'a str> {
        match self {
            Self::Other(name) => Some(name),
            _ => Some(self.reference()?.name),
        }
    }

    /// The page of the object's source, where the settings and the marks are enough to make one.
    pub fn url(self, links: &Links) -> Option<String> {
        let encode = |text| utf8_percent_encode(text, ESCAPED).to_string();
        let ManagerRef { kind, namespace, name } = self.reference()?;
        if name.len().max(namespace.unwrap_or_default().len()) > MAX_NAME_LENGTH {
            return None;
        }
        match self {
            Self::ArgoCd(_) => {
                let base = links.argocd_url.as_deref()?.trim_end_matches('/');
                let namespace = namespace.map(|namespace| encode(namespace) + "/").unwrap_or_default();
                Some(format!("{base}/applications/{namespace}{}", encode(name)))
            }
            Self::Flux(_) => {
                let template = links.flux_url_template.as_deref()?;
                let url = template.replace("{kind}", kind).replace("{name}", &encode(name));
                match namespace {
                    Some(namespace) => Some(url.replace("{namespace}", &encode(namespace))),
                    None if url.contains("{namespace}") => None,
                    None => Some(url),
                }
            }
            Self::WebUi | Self::Helm(_) | Self::Kustomize | Self::Other(_) => None,
        }
    }

    /// Where to make a change that will last.
    pub fn advice(self, links: &Links) -> String {
        let place = match self {
            Self::ArgoCd(_) | Self::Flux(_) => "in Git",
            Self::Helm(_) => "with helm upgrade",
            Self::Kustomize => "in its kustomization",
            Self::WebUi | Self::Other(_) => "there",
        };
        match self.url(links) {
            Some(url) => format!("change it {place}, see {url}"),
            None => format!("change it {place}"),
        }
    }
}

impl fmt::Display for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WebUi => f.write_str("the Web UI"),
            Self::ArgoCd(_) => f.write_str("Argo CD"),
            Self::Flux(_) => f.write_str("Flux"),
            Self::Helm(_) => f.write_str("Helm"),
            Self::Kustomize => f.write_str("Kustomize"),
            Self::Other(name) => f.write_str(&printable(name)),
        }?;
        let Some(ManagerRef { kind, namespace, name }) = self.reference() else { return Ok(()) };
        let namespace = namespace.map(|namespace| printable(namespace) + "/").unwrap_or_default();
        write!(f, " ({kind} {namespace}{})", printable(name))
    }
}

/// An annotation is anybody's text, and messages end up on terminals and in HTTP headers.
fn printable(text: &str) -> String {
    text.chars().take(MAX_NAME_LENGTH).flat_map(char::escape_debug).collect()
}

fn label_or_annotation<'a>(object: &'a Metadata, key: &str) -> Option<&'a str> {
    object.label(key).or_else(|| object.annotation(key))
}

/// A tracking id is `<instance>:<group>/<kind>:<namespace>/<name>`. The instance is the application's name,
/// with `<namespace>_` before it when the application is outside Argo CD's own namespace.
pub fn argocd_application(object: &Metadata) -> Option<ManagerRef<'_>> {
    let tracked = object.annotation(argo_cd::TRACKING_ID).and_then(|id| id.split(':').next());
    let instance = tracked
        .filter(|instance| !instance.is_empty())
        .or_else(|| label_or_annotation(object, argo_cd::INSTANCE))?;
    let (namespace, name) = match instance.split_once('_') {
        Some((namespace, name)) if !namespace.is_empty() && !name.is_empty() => (Some(namespace), name),
        _ => (None, instance),
    };
    Some(ManagerRef { kind: "Application", namespace, name })
}

fn flux_source(object: &Metadata) -> Option<ManagerRef<'_>> {
    [flux::KUSTOMIZATION, flux::HELM_RELEASE].into_iter().find_map(|deployer| {
        let name = label_or_annotation(object, deployer.name_label)?;
        Some(ManagerRef {
            kind: deployer.kind,
            namespace: label_or_annotation(object, deployer.namespace_label),
            name,
        })
    })
}

pub fn helm_release(object: &Metadata) -> Option<ManagerRef<'_>> {
    let name = object.annotation(helm::RELEASE_NAME)?;
    Some(ManagerRef { kind: "Release", namespace: object.annotation(helm::RELEASE_NAMESPACE), name })
}

/// kustomize writes `kustomize-<version>`, and a build without a version number has a word there.
fn is_kustomize(managed_by: &str) -> bool {
    managed_by == "kustomize" || managed_by.starts_with("kustomize-")
}
