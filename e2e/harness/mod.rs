//! Two real Kubernetes API servers on loopback, and the means to drive and watch them.
//!
//! [`Pair`] runs the servers, [`Cluster`] talks to one of them as one user, [`Operator`] is the real
//! `syncer` binary, and [`Scenario`] gives a test its own corner of a shared pair. [`Relay`] and [`Gate`]
//! sit between the operator and a server to make faults and races happen on demand.
#![allow(dead_code, unused_imports, reason = "each target that includes the harness uses a part of it")]

mod answer;
mod audit;
mod cluster;
mod command;
pub mod download;
mod etcd;
mod gate;
mod https;
pub mod kinds;
pub mod marks;
mod metrics;
mod objects;
mod operator;
mod outcomes;
mod pair;
mod pki;
pub mod prelude;
mod process;
mod relay;
mod scenario;
mod server;
mod settle;
pub mod tools;
mod wait;
mod webhook;

pub use answer::Answer;
pub use audit::{Audit, Request};
pub use cluster::{ApiError, Cluster};
pub use command::{Output, run};
pub use etcd::Snapshot;
pub use gate::{Call, Gate, Rule};
pub use https::Https;
pub use kinds::Kind;
pub use objects::Objects;
pub use operator::{Launch, Operator, SYNCER, operator_binary};
pub use outcomes::mentions;
pub use pair::{Options, Pair};
pub use pki::Identity;
pub use process::{Port, Process, clean_up, scratch_dir};
pub use relay::{Link, Relay, Traffic};
pub use scenario::{Layout, Scenario, TEST_LABEL};
pub use tools::Tool;
pub use wait::{check, eventually, eventually_within, merged};
pub use webhook::Webhook;
