//! One cluster's I/O: connecting, discovery, watched caches, conditional writes, events and the
//! Lease. Nothing here knows which side of a policy the cluster is, or why a write is made.

mod connection;
mod error;
mod events;
mod feed;
pub mod kubeconfig;
mod lease;
mod pool;
mod resource;
mod store;
mod transport;
mod watch;

pub use connection::{Cluster, Effect};
pub use error::{Error, Outcome, root_cause};
pub use events::{Event, Recorder, Severity};
pub use feed::{Change, Health, Subscription};
pub use lease::Lease;
pub use pool::Pool;
pub use resource::{Resource, Selection};
pub use store::Stored;
