//! Kinds as people type them, and commands as a shell reads them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;

use crate::api::KindRef;

/// Whether `typed` is the kind's name, singular, plural or short name, perhaps with its group or
/// its version and group after a dot. `served` is what a cluster serves in the kind's group.
pub fn is_called(kind: &KindRef, served: &[APIResource], typed: &str) -> bool {
    let typed = typed.to_lowercase();
    let (name, rest) = typed.split_once('.').unwrap_or((&typed, kind.group()));
    let qualified = rest == kind.group() || rest == format!("{}.{}", kind.version(), kind.group());
    let resources = served.iter().filter(|resource| resource.kind == kind.kind);
    let mut names = resources.flat_map(|resource| {
        [&resource.name, &resource.singular_name].into_iter().chain(resource.short_names.iter().flatten())
    });
    // A subresource is served with an empty singular.
    qualified
        && !name.is_empty()
        && (kind.kind.eq_ignore_ascii_case(name) || names.any(|known| known == name))
}

/// The one of `known` that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(100).flat_map(char::to_lowercase).collect();
    let distances = known.into_iter().map(|name| (strsim::osa_distance(&typed, &name.to_lowercase()), name));
    distances.filter(|(distance, name)| *distance <= (name.len() / 3).min(3)).min().map(|(_, name)| name)
}

pub fn hint(guess: Option<&str>) -> String {
    guess.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

/// `syncer`, or `kubectl syncer` when it runs as that plugin.
pub fn program() -> &'static str {
    let path = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if path.file_stem().is_some_and(|name| name == "kubectl-syncer") { "kubectl syncer" } else { "syncer" }
}

/// Quotes a word for a shell. RBAC names may hold anything that a shell would act on.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_goes_by_the_names_that_kubectl_takes() {
        let status = APIResource {
            kind: "Deployment".into(),
            name: "deployments/status".into(),
            ..APIResource::default()
        };
        let main = APIResource {
            name: "deployments".into(),
            singular_name: "deployment".into(),
            short_names: Some(vec!["deploy".into()]),
            ..status.clone()
        };
        let served = [main, status];
        let called = |typed| is_called(&KindRef::new("apps/v1", "Deployment"), &served, typed);
        for typed in ["Deployment", "DEPLOYMENTS", "deploy", "deploy.apps", "deployments.v1.apps"] {
            assert!(called(typed), "{typed}");
        }
        for typed in ["dep", "deploy.batch", "deployments.v2.apps", "", ".apps"] {
            assert!(!called(typed), "{typed}");
        }
    }

    #[test]
    fn a_name_stays_one_word_in_a_shell() {
        assert_eq!(quoted("system:a/b"), "system:a/b");
        assert_eq!(quoted("a b'; $(c)"), r"'a b'\''; $(c)'");
    }
}
