//! Keeps each source that is being put back in a Secret in the operator's namespace, so that an undo that is
//! interrupted loses nothing. It is a Secret because the source may be one.

use std::collections::BTreeMap;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::core::ObjectMeta;
use serde_json::json;

use crate::{
    api::marks,
    cli::{
        Failure,
        home::{self, HOME, Home},
    },
    cluster::{ErrorKind, Resource, Selection, WriteMode},
    object::{Key, Write},
    plan::manual::undo::SavedSource,
};

const DATA_KEY: &str = "source.json";

pub struct Journal<'a>(pub &'a Home);

impl Journal<'_> {
    pub fn key(&self, saved: &SavedSource) -> Key {
        Key::new(&self.0.namespace, &format!("syncer-undo-{}", saved.uid))
    }

    /// What earlier runs have saved and not put back.
    pub async fn read(&self) -> Result<Vec<SavedSource>, Failure> {
        let selection =
            Selection { labels: Some(marks::UNDO.into()), ..Resource::secrets().within(&self.0.namespace) };
        let secrets: Vec<Secret> =
            home::list_as(self.0.cluster(), &selection).await.map_err(|error| error.on(HOME))?;
        let parse = |secret: Secret| {
            let ByteString(json) = secret.data.and_then(|mut data| data.remove(DATA_KEY)).unwrap_or_default();
            // The parser's message could quote a value.
            serde_json::from_slice(&json).map_err(|_| {
                let name = secret.metadata.name.unwrap_or_default();
                format!(
                    "Secret {}/{name} in the {HOME} does not hold a saved source; delete it",
                    self.0.namespace
                )
                .into()
            })
        };
        secrets.into_iter().map(parse).collect()
    }

    pub async fn save(&self, saved: &SavedSource) -> Result<(), String> {
        let key = self.key(saved);
        let labels = [(marks::UNDO, saved.policy.as_str()), (marks::IGNORE, "true")];
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(key.name().into()),
                labels: Some(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect()),
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([(
                DATA_KEY.into(),
                ByteString(json!(saved).to_string().into_bytes()),
            )])),
            ..Secret::default()
        };
        self.write(&key, Write::Create(json!(secret)), ErrorKind::Conflict).await
    }

    pub async fn remove(&self, saved: &SavedSource) -> Result<(), String> {
        self.write(&self.key(saved), Write::Delete(json!({})), ErrorKind::NotFound).await
    }

    /// `done_before` is the answer that an earlier run's write leads to.
    async fn write(&self, key: &Key, write: Write, done_before: ErrorKind) -> Result<(), String> {
        match self.0.cluster().write(&Resource::secrets(), key, &write, WriteMode::Real).await {
            Err(error) if error.kind() != done_before => Err(error.on(HOME)),
            Ok(_) | Err(_) => Ok(()),
        }
    }
}
