//! What the flags of `syncer webhook` tell its handlers.

use crate::ownership::{Identities, OwnershipRules};

pub struct WebhookSettings {
    pub identities: Identities,
    pub rules: OwnershipRules,
}
