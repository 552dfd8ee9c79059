//! Running the operator: replicas, shards, what it shows of itself, and what it withstands.

mod connections;
mod kubeconfigs;
mod leader;
mod odd_objects;
mod orphan_flood;
mod outages;
mod renewal;
mod rotation;
mod shards;
mod telemetry;
mod throttling;
