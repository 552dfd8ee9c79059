//! End-to-end tests: the real `syncer` binary against real API servers, a file a behaviour.
#![cfg(test)]

#[path = "../harness/mod.rs"]
mod harness;

mod api_server;
mod ownership;
mod rig;
mod tools;
