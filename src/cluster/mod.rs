//! One cluster's I/O: connecting, discovery, watched caches, conditional writes, events and the
//! Lease. Nothing here knows which side of a policy the cluster is, or why a write is made.

mod client;
mod connection;
mod discovery;
mod error;
mod events;
mod http_request;
mod informer;
mod lease;
mod list;
mod list_parser;
mod lookups;
mod pool;
mod renewal;
mod resource;
mod shared_reads;

pub use client::{KubeconfigSecret, Lifetime, is_plugin_asking, kubeconfig};
pub use connection::Cluster;
pub use error::{Error, ErrorKind, WriteFailure};
pub use events::{Event, Limiter, Recorder, Severity};
pub use http_request::WriteMode;
pub use informer::{
    Health, Informers, OpenWatches, StoreEvent, Stored, Subscription, Typed, TypedStore, WatchEvent,
    WatchGroup,
};
pub use lease::Lease;
pub use list::Listing;
pub use pool::Pool;
pub use renewal::{RenewalError, StoredKubeconfig};
pub use resource::{Keep, Resource, Selection};
pub use shared_reads::SharedRead;
