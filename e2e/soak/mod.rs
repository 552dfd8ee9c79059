//! The soak: rounds of random changes, each with a fault and an administrator's change at the same time.
//!
//! A seed decides a `world` (the layout, the policies and their `features`) and a `schedule` of rounds.
//! `run` sets the world up as a `testbed` on real `servers`. In each round the `users` change objects at
//! random, one of the `faults` strikes, and meanwhile one of the `changes` is made and a `tenant` works.
//! A hub may also have a `fan_out`. Once the `administrator` has approved and resumed, every pair must come to be
//! as the `matrix` says, and the `judge` must find no breach in the audit logs.

mod administrator;
mod changes;
pub mod fan_out;
mod faults;
pub mod features;
pub mod journal;
pub mod judge;
pub mod matrix;
pub mod object;
pub mod report;
pub mod run;
pub mod schedule;
pub mod servers;
mod tenant;
pub mod testbed;
mod users;
pub mod world;
