//! What lets a tenant work from the control plane alone. Most of these run with only what `syncer rbac` prints.

mod events;
mod namespaces;
mod redact;
pub mod related;
mod related_edges;
