//! A policy's spec, compiled: each kind's rules, the namespaces in scope, and whose claims count.

pub mod claim;
pub mod default_ignores;
pub mod peers;
pub mod relation;
pub mod rules;
pub mod scope;
