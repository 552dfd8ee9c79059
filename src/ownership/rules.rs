//! Decides whether a client may change or delete a control-plane object.
//!
//! | Object                         | Web UI            | kubectl                | Other clients     |
//! |--------------------------------|-------------------|------------------------|-------------------|
//! | full; no manager or the Web UI | allow             | allow                  | allow             |
//! | full; any other manager        | deny              | a setting, for updates | allow             |
//! | observed                       | deny              | deny                   | deny              |
//! | orphaned                       | delete or relabel | delete or relabel      | delete or relabel |

use super::{Links, Manager, Metadata};
use crate::api::{
    State,
    marks::{DISPLACED, MANAGEMENT_POLICY},
};

/// What a request would do to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestEffect {
    /// Changes content, status or one of the syncer's marks.
    Edit,
    /// Changes the management-policy label, and nothing else that counts as an edit.
    Relabel,
    /// Changes nothing that the syncer cares about, such as somebody else's finalizer.
    Touch,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientType {
    /// The syncer, the namespace controller or the garbage collector.
    Exempt,
    WebUi,
    Kubectl,
    Other,
}

/// What happens when kubectl updates a full object that another tool manages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum KubectlAction {
    Allow,
    #[default]
    Warn,
    Deny,
}

/// A warning or a denial says who manages the object and where to change it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdmissionDecision {
    Allow,
    Warn(String),
    Deny(String),
}

/// Who is who in the control plane.
#[derive(Clone, Debug)]
pub struct Identities {
    pub exempt_users: Vec<String>,
    pub web_ui_users: Vec<String>,
    pub web_ui_groups: Vec<String>,
}

impl Identities {
    /// Any client can choose its field manager, so that decides only what the identity leaves open.
    pub fn client(&self, user: &str, groups: &[String], field_manager: Option<&str>) -> ClientType {
        let is_among = |users: &[String]| users.iter().any(|known| known == user);
        if is_among(&self.exempt_users) {
            ClientType::Exempt
        } else if is_among(&self.web_ui_users)
            || groups.iter().any(|group| self.web_ui_groups.contains(group))
        {
            ClientType::WebUi
        } else if field_manager.is_some_and(|name| name.starts_with("kubectl")) {
            ClientType::Kubectl
        } else {
            ClientType::Other
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct OwnershipRules {
    pub kubectl: KubectlAction,
    pub links: Links,
}

impl OwnershipRules {
    /// Judges `object` as it was before the request, so no request can free an object by unmarking it.
    pub fn decide(&self, object: &Metadata, client: ClientType, effect: RequestEffect) -> AdmissionDecision {
        let Some(state) = object.state() else { return AdmissionDecision::Allow };
        // Somebody declared this object before it became a mirror, and may take that back.
        let withdrawn = effect == RequestEffect::Delete && object.annotations.contains_key(DISPLACED);
        if client == ClientType::Exempt || effect == RequestEffect::Touch || withdrawn {
            return AdmissionDecision::Allow;
        }
        let tool = Manager::of(object).filter(|manager| *manager != Manager::WebUi);
        match (state, tool) {
            (State::Full, None) => AdmissionDecision::Allow,
            (State::Full, Some(tool)) => self.managed_elsewhere(tool, client, effect),
            (State::Observed, None) => AdmissionDecision::Deny(format!(
                "this object is a read-only mirror of one that the workspace manages: change it there, \
                 or label it {MANAGEMENT_POLICY}=full there to manage it from here"
            )),
            (State::Observed, Some(tool)) => AdmissionDecision::Deny(format!(
                "this object is a read-only mirror of one that {tool} manages in the workspace: {}",
                tool.advice(&self.links)
            )),
            (State::Orphaned, _) if effect == RequestEffect::Edit => AdmissionDecision::Deny(format!(
                "this object mirrors one that is gone from the workspace: delete it, \
                 or label it {MANAGEMENT_POLICY}=full to provision it, and edit it afterwards"
            )),
            (State::Orphaned, _) => AdmissionDecision::Allow,
        }
    }

    fn managed_elsewhere(
        &self,
        tool: Manager<'_>,
        client: ClientType,
        effect: RequestEffect,
    ) -> AdmissionDecision {
        let reason = || format!("{tool} manages this object: {}", tool.advice(&self.links));
        match client {
            ClientType::WebUi => AdmissionDecision::Deny(reason()),
            // A delete carries no field manager, so admission cannot tell that it came from kubectl.
            ClientType::Kubectl if effect != RequestEffect::Delete => match self.kubectl {
                KubectlAction::Allow => AdmissionDecision::Allow,
                KubectlAction::Warn => AdmissionDecision::Warn(reason()),
                KubectlAction::Deny => AdmissionDecision::Deny(reason()),
            },
            ClientType::Kubectl | ClientType::Other | ClientType::Exempt => AdmissionDecision::Allow,
        }
    }
}
