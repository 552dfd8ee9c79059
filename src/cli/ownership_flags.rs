//! The flags that configure the ownership rules, which `webhook` enforces and `explain` describes.

use crate::ownership::{Identities, KubectlAction, Links, OwnershipRules};

#[derive(clap::Args)]
#[command(next_help_heading = "Identities (separated by commas)")]
pub struct IdentityArgs {
    /// The users that the syncer acts as in the control plane; always allowed
    #[arg(long, env = "SYNCER_SYNCER_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_value = "system:serviceaccount:syncer-system:syncer")]
    syncer_users: Vec<String>,
    /// The groups whose members count as the syncer, such as that of a fleet's agents; always allowed
    #[arg(long, env = "SYNCER_SYNCER_GROUPS", value_name = "GROUPS", value_delimiter = ',')]
    syncer_groups: Vec<String>,
    /// The users of the namespace controller and the garbage collector; always allowed
    #[arg(long, env = "SYNCER_SYSTEM_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_values = [
        "system:serviceaccount:kube-system:namespace-controller",
        "system:serviceaccount:kube-system:generic-garbage-collector",
        "system:kube-controller-manager",
    ])]
    system_users: Vec<String>,
    /// The users that the Web UI acts as
    #[arg(long, env = "SYNCER_WEB_UI_USERS", value_name = "USERS", value_delimiter = ',')]
    #[arg(default_value = "entigo-web")]
    web_ui_users: Vec<String>,
    /// The groups whose members count as the Web UI
    #[arg(long, env = "SYNCER_WEB_UI_GROUPS", value_name = "GROUPS", value_delimiter = ',')]
    web_ui_groups: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleArgs {
    /// What happens when kubectl updates an object that another tool manages
    #[arg(long, env = "SYNCER_KUBECTL_ACTION", value_name = "ACTION", value_enum, ignore_case = true)]
    #[arg(default_value_t)]
    kubectl_action: KubectlAction,
    /// Argo CD's address, for links to applications
    #[arg(long, env = "SYNCER_ARGOCD_URL", value_name = "URL", value_parser = web_address)]
    argocd_url: Option<String>,
    /// The address of a Flux object's page, with {kind}, {namespace} and {name} in it
    #[arg(long, env = "SYNCER_FLUX_URL_TEMPLATE", value_name = "URL", value_parser = web_address)]
    flux_url_template: Option<String>,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let rest = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
    match rest {
        Some(rest) if !rest.is_empty() && !rest.contains(char::is_whitespace) => Ok(text.into()),
        _ => Err("expected an http:// or https:// address without spaces"),
    }
}

impl From<IdentityArgs> for Identities {
    fn from(args: IdentityArgs) -> Self {
        // `--web-ui-users=` means nobody, not the user without a name.
        let named = |names: Vec<String>| names.into_iter().filter(|name| !name.is_empty()).collect();
        Self {
            exempt_users: named([args.syncer_users, args.system_users].concat()),
            exempt_groups: named(args.syncer_groups),
            web_ui_users: named(args.web_ui_users),
            web_ui_groups: named(args.web_ui_groups),
        }
    }
}

impl From<RuleArgs> for OwnershipRules {
    fn from(RuleArgs { kubectl_action, argocd_url, flux_url_template }: RuleArgs) -> Self {
        Self { kubectl: kubectl_action, links: Links { argocd_url, flux_url_template } }
    }
}
