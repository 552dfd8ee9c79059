//! From templates, workspaces and existing objects to a fan-out's next writes. It is pure: the controller
//! gives it caches, and `syncer plan` gives it lists.
//!
//! The `rules` are the compiled spec, and the `fleet` says which workspace each namespace belongs to. A
//! [`Survey`] of one namespace gives a [`FanOutTarget`] for each `template`, and the [`Rollout`] says which of
//! their changes may be made now.

mod fleet;
mod kstatus;
mod rollout;
mod rules;
mod survey;
mod target;
mod template;
#[cfg(test)]
mod tests;

pub use self::{
    fleet::{Fleet, Workspace},
    rollout::{MAX_TARGETS, Rollout, too_many_targets},
    rules::FanOutRules,
    survey::{Survey, View},
    target::{Change, FanOutTarget, TargetState},
    template::{Template, fingerprint, release},
};
