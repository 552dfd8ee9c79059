//! Approves held deletions, by an annotation on their policy.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::json;

use super::{HeldDeletion, approved_uids};
use crate::{
    api::{SyncPolicy, marks},
    cli::{
        Failure,
        home::Home,
        output::{self, GOOD, Text},
    },
    plan,
};

/// An object's annotations may take 256 KiB in all.
const MAX_UIDS: usize = 4000;

pub async fn approve(home: &Home, policies: &[SyncPolicy], held: &[HeldDeletion]) -> Result<(), Failure> {
    for policy in policies {
        let name = policy.name_any();
        let uids: BTreeSet<_> = held
            .iter()
            .filter(|deletion| deletion.policy == name)
            .map(|deletion| deletion.uid.as_str())
            .collect();
        if uids.is_empty() {
            continue;
        }
        if policy.pause().is_some() {
            return Err(format!(
                "SyncPolicy {name} is paused by a restore, and keeps no approval; run syncer resume {name} first"
            )
            .into());
        }
        let count = output::count(uids.len(), "deletion");
        home.annotate(policy, json!({marks::APPROVE_DELETIONS: approval(policy, uids)?})).await?;
        Text::default().line(GOOD, format_args!("SyncPolicy {name}: {count} approved")).print()?;
        if policy.spec.suspend {
            output::warn(format_args!(
                "SyncPolicy {name} writes nothing for now, and will act when it is resumed"
            ));
        }
    }
    Ok(())
}

/// The UIDs outlast a restart of the operator. Only the token is short enough for very many.
fn approval<'a>(policy: &'a SyncPolicy, uids: BTreeSet<&'a str>) -> Result<String, Failure> {
    if uids.len() <= MAX_UIDS {
        // An earlier approval may not have been carried out yet. The oldest give way.
        let newest_first = uids.iter().copied().chain(approved_uids(policy).filter(|uid| !uid.is_empty()));
        return Ok(newest_first.take(MAX_UIDS).collect::<Vec<_>>().join(","));
    }
    let token = plan::approval_token(&uids);
    let offered = policy.status.as_ref().and_then(|status| status.held_deletions.as_ref());
    if offered.is_none_or(|held| held.token != token) {
        let name = policy.name_any();
        return Err(format!(
            "approve at most {MAX_UIDS} of the deletions of SyncPolicy {name} at a time, or all of them"
        )
        .into());
    }
    Ok(token)
}
