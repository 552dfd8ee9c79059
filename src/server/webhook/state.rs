//! What the handlers of `syncer webhook` share.

use super::budget::ByteBudget;
use crate::ownership::{Identities, OwnershipRules};

pub struct WebhookState {
    pub identities: Identities,
    pub rules: OwnershipRules,
    pub budget: ByteBudget,
}
