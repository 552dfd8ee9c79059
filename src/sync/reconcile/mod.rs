//! One reconcile of one pair.
//!
//! `step_loop` asks the planner for a step, hands it to an executor, and asks again. The operator's
//! `executor` makes the `live_reads` that the gate needs, and sends the write. `run` wraps that loop
//! with what happens before and after it: `retries`, `events`, and the `state` kept for next time.

mod environment;
mod error;
mod events;
mod executor;
pub mod live_reads;
mod recovery;
mod relative_reader;
mod retries;
mod run;
mod state;
mod step_loop;
mod waits;
pub mod writer;

pub use environment::Environment;
pub use error::StepError;
pub use relative_reader::RelativeReader;
pub use run::{Outcome, Reconcile, ReconcileResult};
pub use state::{PairState, Sighting};
pub use step_loop::{Executor, LoopEnd, Next, PairObjects, Recovery, StepLoop};
