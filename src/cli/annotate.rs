//! Writes the annotations by which a person answers a policy: an approval, or a resume.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Failure,
    home::{HOME, Home},
};
use crate::{
    api::SyncPolicy,
    cluster::{Resource, WriteMode},
    object::{Key, Write},
};

impl Home {
    /// The UID keeps the answer from reaching a policy that has been made anew.
    pub async fn annotate(&self, policy: &SyncPolicy, annotations: Value) -> Result<(), Failure> {
        let patch =
            Write::Patch(json!({"metadata": {"uid": policy.metadata.uid, "annotations": annotations}}));
        let key = Key::new("", &policy.name_any());
        let answer = self.cluster().write(&Resource::policies(), &key, &patch, WriteMode::Real).await;
        answer.map(drop).map_err(|error| error.on(HOME).into())
    }
}
