//! From the kinds, names and namespace that a person types to the policies and pairs that they mean.
//!
//! `selection` has the flags, `query` reads the clusters, and both yield a [`PolicyPair`] for each object.

mod application;
mod filter;
mod policy_pair;
mod query;
mod selection;
mod words;

pub use filter::FilterArgs;
pub use policy_pair::PolicyPair;
pub use query::{Query, QueryError};
pub use selection::{BulkArgs, ObjectArgs};
pub use words::ObjectPattern;
