//! Syncer keeps a control-plane API and a workspace cluster in step, object by object.

mod api;
mod cli;
mod ownership;
mod server;

pub use cli::main;
