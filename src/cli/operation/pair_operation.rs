//! What a command does to one pair.

use crate::{
    cli::lookup::PolicyPair,
    plan::{PlanInput, Step},
    preview::Preview,
};

pub trait PairOperation {
    /// Such as "adopt".
    const VERB: &str;
    /// Such as "adopted".
    const DONE: &str;
    /// What the writes alone achieve, if they leave the rest to the operator.
    const SENT: Option<&str>;

    /// The sequences of writes that would do it, best first. The next is tried if the control plane refuses one.
    fn alternatives(&self, target: &PolicyPair) -> Result<Vec<Vec<Step>>, String>;

    /// Refuses an outcome that is not what the person asked for.
    fn check_outcome(&self, _: &Preview) -> Result<(), String> {
        Ok(())
    }

    /// What to send when the operator has done its part.
    fn final_write(&self, _: &PlanInput<'_>) -> Option<Step> {
        None
    }

    /// What the person should know about the pairs that will change, before they are asked.
    fn warnings(&self, _: &[&PolicyPair]) -> Vec<String> {
        Vec::new()
    }
}
