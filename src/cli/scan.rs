//! Lists many kinds at once, for somebody who may not be allowed to list them all.

use std::collections::BTreeSet;

use serde::{Deserialize, de::DeserializeOwned};

use super::{home, output, work};
use crate::{
    api::KindRef,
    cluster::{Cluster, Error, Selection},
    object::{Meta, Object, Side},
    ownership::Metadata,
};

/// An object's name and marks.
#[derive(Deserialize)]
pub struct ListedObject {
    pub metadata: Metadata,
}

/// An object's whole metadata, for the planner. Its content, such as a Secret's values, is not kept.
#[derive(Deserialize)]
pub struct MetadataOnly {
    metadata: Meta,
}

impl From<MetadataOnly> for Object {
    fn from(listed: MetadataOnly) -> Self {
        Self { meta: listed.metadata, ..Self::default() }
    }
}

pub struct ScanResult<T> {
    /// The objects of each selection that could be listed.
    pub lists: Vec<(KindRef, Vec<T>)>,
    /// The selections that the credential may not list.
    pub forbidden: Vec<Selection>,
    /// Every other failure, as a message.
    pub errors: Vec<String>,
}

impl<T: DeserializeOwned> ScanResult<T> {
    /// Lists each selection in the cluster on `side`, and keeps of each object only what `T` reads.
    pub async fn run(cluster: &Cluster, side: Side, selections: Vec<Selection>) -> Self {
        let list = async |selection: Selection| {
            let answer: Result<Vec<T>, Error> = home::list_as(cluster, &selection).await;
            (selection, answer)
        };
        let answers = work::map(format!("Reading the {side}"), selections, list).await;
        let mut scan = Self { lists: Vec::new(), forbidden: Vec::new(), errors: Vec::new() };
        for (selection, answer) in answers {
            match answer {
                Ok(objects) => scan.lists.push((selection.resource.kind, objects)),
                Err(error) if error.code() == Some(403) => scan.forbidden.push(selection),
                Err(error) => scan.errors.push(error.not_ready(side).message),
            }
        }
        scan
    }
}

/// The kinds of `selections`, as a short list for a message.
pub fn kind_names(selections: &[Selection]) -> String {
    let kinds: BTreeSet<_> = selections.iter().map(|selection| &selection.resource.kind.kind).collect();
    output::short_list(kinds, 8)
}
