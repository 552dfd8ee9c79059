//! What the flags of `syncer webhook` tell its handlers.

use crate::ownership::{Identities, Rules};

pub struct Settings {
    pub identities: Identities,
    pub rules: Rules,
}
