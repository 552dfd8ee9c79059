//! The pause that follows a restore of the control plane, and the token that ends it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{marks, policy::SyncPolicy};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Restored {
    /// When the operator found that the control plane had gone back.
    pub since: Time,
    /// Annotate the policy sync.entigo.com/resume=TOKEN to go on, or run syncer resume.
    pub token: String,
}

impl Restored {
    /// A pause that begins `now`. Its token begins the epoch after the policy's present one.
    pub fn new(policy: &SyncPolicy, now: Timestamp) -> Self {
        let epoch = now.as_second().max(policy.epoch() + 1);
        // The server stores whole seconds.
        let since = Time(Timestamp::from_second(now.as_second()).unwrap_or_default());
        Self { since, token: token(policy, epoch) }
    }
}

/// The checksum keeps a mistyped token, or another policy's, from being taken for an epoch.
fn token(policy: &SyncPolicy, epoch: i64) -> String {
    let checksum = xxh3_64(format!("{}/{epoch}", policy.name_any()).as_bytes());
    format!("{epoch}-{:08x}", checksum >> 32)
}

impl SyncPolicy {
    /// The value of the annotation `resume`.
    pub fn resume_token(&self) -> Option<&str> {
        self.annotations().get(marks::RESUME).map(String::as_str)
    }

    /// The pause that the status records, unless the policy has been resumed from it.
    pub fn pause(&self) -> Option<&Restored> {
        let restored = self.status.as_ref()?.restored.as_ref()?;
        if self.resume_token() == Some(&restored.token) { None } else { Some(restored) }
    }

    /// The policy as it will be once it is resumed.
    pub fn resumed(&self) -> Self {
        let mut policy = self.clone();
        if let Some(restored) = self.pause() {
            policy.annotations_mut().insert(marks::RESUME.into(), restored.token.clone());
        }
        policy
    }

    /// A number that grows each time the policy is resumed, and is 0 before the first time. A restore
    /// takes versions back, so what copies recorded in an earlier epoch says nothing about this one.
    pub fn epoch(&self) -> i64 {
        let given = self.resume_token().unwrap_or_default();
        match given.split_once('-').and_then(|(epoch, _)| epoch.parse().ok()) {
            Some(epoch) if token(self, epoch) == given => epoch,
            Some(_) | None => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_token_of_the_pause_resumes_and_each_resume_begins_a_later_epoch() {
        let now = Timestamp::from_second(1000).unwrap();
        let mut policy = SyncPolicy::new("p", Default::default());
        let first = Restored::new(&policy, now);
        policy.status.get_or_insert_default().restored = Some(first.clone());
        let of_another_policy = Restored::new(&SyncPolicy::new("q", Default::default()), now).token;
        for wrong in ["", "true", "1000", "9999-00000000", &of_another_policy] {
            policy.annotations_mut().insert(marks::RESUME.into(), wrong.into());
            assert_eq!((policy.pause(), policy.epoch()), (Some(&first), 0), "{wrong}");
        }

        let mut policy = policy.resumed();
        assert_eq!((policy.pause(), policy.epoch()), (None, 1000));
        let second = Restored::new(&policy, now);
        policy.status.get_or_insert_default().restored = Some(second.clone());
        assert_eq!((policy.pause(), policy.resumed().epoch()), (Some(&second), 1001));
    }
}
