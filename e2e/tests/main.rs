//! End-to-end tests: the real `syncer` binary against real API servers, a file a behaviour.
#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod api_server;
mod built_in_kinds;
mod claims;
mod commands;
mod connection;
mod controllers;
mod crds;
mod credentials;
mod deletion;
mod deletion_guard;
mod departure;
mod fairness;
mod fleet;
mod full;
mod handover;
mod install;
mod matrix;
mod observe;
mod operations;
mod orphans;
mod ownership;
mod races;
mod reconcile_policy;
mod release;
mod requests;
mod rig;
mod safety;
mod scope;
mod secrecy;
mod shared_fields;
mod shared_watches;
mod silence;
mod soak;
mod status;
mod tenants;
mod tools;
mod upgrade;
mod validation;
mod workloads;
