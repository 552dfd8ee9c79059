//! What nearly every test file needs.

pub use anyhow::{Context, Result, ensure};
pub use serde_json::{Value, json};

pub use super::kinds::*;
pub use super::marks::*;
pub use super::{
    Answer, Gate, Layout, Link, Objects, Pair, Relay, Scenario, TEST_LABEL, Tool, check, eventually,
    mentions, merged,
};
