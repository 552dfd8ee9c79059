//! Tells whether a server still has the history that a cache was filled from.
//!
//! A cluster that is restored from an etcd snapshot keeps its id, and its versions go back. It accepts
//! a watch from a version that it has not reached, and then says nothing. Once its version has caught
//! up, it sends changes on top of objects that it never had.

use super::store::{self, SeenDeletion};
use crate::{
    cluster::{
        connection::Cluster,
        error::{Error, ErrorKind},
        resource::Selection,
    },
    object::{Key, Object},
};

/// The last things that a cache knows to have happened. A history that has them has all before them.
pub(super) struct Landmarks {
    /// The version that the watch has reached.
    pub version: u64,
    /// The object that changed last, and its version.
    pub newest: Option<(Key, u64)>,
    pub last_deletion: Option<SeenDeletion>,
}

pub(super) enum History {
    /// With the server's present version.
    Same(u64),
    WentBack,
    /// The server no longer has the part of its history that would tell.
    Unknown,
}

/// This costs one small request, or two if the last change was a deletion.
pub(super) async fn compare(
    cluster: &Cluster,
    selection: &Selection,
    landmarks: &Landmarks,
) -> Result<History, Error> {
    let newest_version = landmarks.newest.as_ref().map_or(0, |(_, version)| *version);
    let reached = landmarks.version.max(newest_version);
    let sample = match &landmarks.newest {
        Some((key, _)) => selection.narrowed_to(key),
        None => selection.clone(),
    };
    let (found, present) = cluster.list_first(&sample, None).await?;
    let present = store::version(&present);
    let has_newest = |found: &Option<Object>| {
        found.as_ref().is_some_and(|object| store::version(&object.meta.resource_version) == newest_version)
    };
    // An object at its old version shows that this is the same cluster. Otherwise the id must.
    if !has_newest(&found) {
        cluster.verify_id().await?;
    }
    if present < reached {
        return Ok(History::WentBack);
    }

    if landmarks.newest.is_some() && !has_newest(&found) {
        // It may simply have changed since, so ask what it was at the version that we had reached.
        match cluster.list_first(&sample, Some(reached)).await {
            Ok((earlier, _)) if has_newest(&earlier) => {}
            Ok(_) => return Ok(History::WentBack),
            Err(error)
                if matches!(error.kind(), ErrorKind::Expired | ErrorKind::Invalid | ErrorKind::Refused) =>
            {
                return Ok(History::Unknown);
            }
            Err(error) => return Err(error),
        }
    }
    if let Some(deletion) = &landmarks.last_deletion
        && deletion.version > newest_version
    {
        let (found, _) = cluster.list_first(&selection.narrowed_to(&deletion.key), None).await?;
        if found.is_some_and(|object| object.meta.uid == deletion.uid) {
            return Ok(History::WentBack);
        }
    }
    Ok(History::Same(present))
}
