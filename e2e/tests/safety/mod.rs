//! No wrong delete, whatever is stale, restored or throttled.

mod absence;
mod crd_deletion;
pub mod defaults;
mod guard_gaps;
mod holds;
mod inherited;
mod jobs;
mod lineage;
mod prefixes;
mod restores;
mod stale_facts;
mod stale_views;
mod unmeant;

use crate::harness::prelude::*;

/// Waits for `fact`, and fails at once if the object `db` among `objects` goes first.
async fn unless_deleted<T>(objects: &Objects, fact: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        fact = fact => fact,
        Ok(()) = objects.wait_gone("db") => anyhow::bail!("db is gone from the {}", objects.cluster.name()),
    }
}
