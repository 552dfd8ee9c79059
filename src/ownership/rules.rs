//! Decides whether a client may change or delete a control-plane object.
//!
//! | Object                         | Web UI            | kubectl                | Other clients     |
//! |--------------------------------|-------------------|------------------------|-------------------|
//! | full; no manager or the Web UI | allow             | allow                  | allow             |
//! | full; any other manager        | deny              | a setting, for updates | allow             |
//! | full; written by a fan-out     | deny              | deny                   | deny              |
//! | observed                       | deny              | deny                   | deny              |
//! | orphaned                       | delete or relabel | delete or relabel      | delete or relabel |

use super::{
    manager::{Links, Manager},
    object::{Metadata, RequestEffect},
};
use crate::api::{
    State,
    marks::{DISPLACED, FAN_OUT, FIELD_MANAGER, INHERITED, MANAGED_BY, MANAGEMENT_POLICY},
};

/// The API server writes some objects itself, such as the status of a quota while it admits another object.
const API_SERVER_USER: &str = "system:apiserver";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientType<'a> {
    /// The syncer, the API server, the namespace controller or the garbage collector.
    Exempt,
    WebUi,
    Kubectl,
    /// It writes under the syncer's field manager, as a user that is not exempt. It has no more rights than any
    /// other client, but is probably an agent that the settings lack.
    UnlistedSyncer {
        user: &'a str,
    },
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
    pub exempt_groups: Vec<String>,
    pub web_ui_users: Vec<String>,
    pub web_ui_groups: Vec<String>,
}

impl Identities {
    /// Any client can choose its field manager, so that decides only what the identity leaves open.
    pub fn client<'a>(
        &self,
        user: &'a str,
        groups: &[String],
        field_manager: Option<&str>,
    ) -> ClientType<'a> {
        let is_among = |known_users: &[String], known_groups: &[String]| {
            known_users.iter().any(|known| known == user)
                || groups.iter().any(|group| known_groups.contains(group))
        };
        if user == API_SERVER_USER || is_among(&self.exempt_users, &self.exempt_groups) {
            ClientType::Exempt
        } else if is_among(&self.web_ui_users, &self.web_ui_groups) {
            ClientType::WebUi
        } else if field_manager.is_some_and(|name| name.starts_with("kubectl")) {
            ClientType::Kubectl
        } else if field_manager == Some(FIELD_MANAGER) {
            ClientType::UnlistedSyncer { user }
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
    pub fn decide(
        &self,
        object: &Metadata,
        client: ClientType<'_>,
        effect: RequestEffect,
    ) -> AdmissionDecision {
        let Some(state) = object.state() else { return AdmissionDecision::Allow };
        // Whoever declared a displaced object may take that back. Deleting the mirror is also the only way in
        // which `syncer adopt` can clear the record of an inherited label.
        let is_disposable = object.annotations.contains_key(DISPLACED)
            || state == State::Observed && object.annotations.contains_key(INHERITED);
        if client == ClientType::Exempt
            || effect == RequestEffect::Touch
            || effect == RequestEffect::Delete && is_disposable
        {
            return AdmissionDecision::Allow;
        }
        if let (State::Full, Some(fan_out)) = (state, object.label(FAN_OUT)) {
            return AdmissionDecision::Deny(format!(
                "SyncFanOut {fan_out} writes this object: change its template, or the fan-out"
            ));
        }
        let tool = Manager::of(object).filter(|manager| *manager != Manager::WebUi);
        match (state, tool) {
            (State::Full, None) => AdmissionDecision::Allow,
            (State::Full, Some(tool)) => self.decide_managed(object, tool, client, effect),
            (State::Orphaned, _) if effect != RequestEffect::Edit => AdmissionDecision::Allow,
            (State::Observed | State::Orphaned, _) => {
                AdmissionDecision::Deny(self.mirror_denial(state, tool, client))
            }
        }
    }

    fn mirror_denial(&self, state: State, tool: Option<Manager<'_>>, client: ClientType<'_>) -> String {
        if let ClientType::UnlistedSyncer { user } = client {
            return format!(
                "this object is a read-only mirror, and {user} is not among the syncer's users: if it is an \
                 operator's, add it to syncerUsers, or its group to syncerGroups"
            );
        }
        if state == State::Orphaned {
            return format!(
                "this object mirrors one that is gone from the workspace: delete it, or, if its policy's modes \
                 allow full, label it {MANAGEMENT_POLICY}=full to provision it, and edit it afterwards"
            );
        }
        match tool {
            Some(tool) => format!(
                "this object is a read-only mirror of one that {tool} manages in the workspace: {}",
                tool.advice(&self.links)
            ),
            None => format!(
                "this object is a read-only mirror of one that the workspace manages: change it there, or, if its \
                 policy's modes allow full, label it {MANAGEMENT_POLICY}=full there to manage it from here"
            ),
        }
    }

    /// Decides about a full object that has the marks of a tool other than the Web UI.
    fn decide_managed(
        &self,
        object: &Metadata,
        tool: Manager<'_>,
        client: ClientType<'_>,
        effect: RequestEffect,
    ) -> AdmissionDecision {
        let reason = || {
            if !object.was_adopted() {
                return format!("{tool} manages this object: {}", tool.advice(&self.links));
            }
            format!(
                "this object was adopted from {tool}, whose changes in the workspace are undone: retire that, and \
                 take its marks off here, or label the object {MANAGED_BY}=entigo-web"
            )
        };
        match client {
            ClientType::WebUi => AdmissionDecision::Deny(reason()),
            // A delete carries no field manager, so admission cannot tell that it came from kubectl.
            ClientType::Kubectl if effect != RequestEffect::Delete => match self.kubectl {
                KubectlAction::Allow => AdmissionDecision::Allow,
                KubectlAction::Warn => AdmissionDecision::Warn(reason()),
                KubectlAction::Deny => AdmissionDecision::Deny(reason()),
            },
            ClientType::Kubectl
            | ClientType::UnlistedSyncer { .. }
            | ClientType::Other
            | ClientType::Exempt => AdmissionDecision::Allow,
        }
    }
}
