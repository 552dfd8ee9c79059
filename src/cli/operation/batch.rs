//! Takes many pairs through one operation, with one question. A pair that fails does not stop the others.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    time::{Duration, Instant},
};

use anstyle::Style;

use super::{
    pair_operation::PairOperation,
    prepared::PreparedWrites,
    summary::{self, Detail},
    wait,
};
use crate::cli::{
    Failure, confirm,
    lookup::PolicyPair,
    output::{self, GOOD, PLAIN, Text},
    progress::Stage,
    work,
};

/// A summary counts more objects than this, and does not give each a line.
const MAX_LISTED: usize = 20;

pub struct Batch<'a, O> {
    pub operation: O,
    pub confirm: &'a confirm::Args,
    pub detail: Detail,
    /// How long to wait for the operator, if at all.
    pub timeout: Option<Duration>,
}

pub struct BatchResult {
    /// The pairs that are as was asked, or in a dry run would be.
    pub succeeded: Vec<PolicyPair>,
    total: usize,
    done: &'static str,
}

impl BatchResult {
    /// Fails unless every pair succeeded.
    pub fn check(&self) -> Result<(), Failure> {
        match self.total - self.succeeded.len() {
            0 => Ok(()),
            failed => {
                Err(format!("{failed} of {} not {}", output::count(self.total, "object"), self.done).into())
            }
        }
    }
}

impl<O: PairOperation> Batch<'_, O> {
    pub async fn run(&self, targets: Vec<PolicyPair>) -> Result<BatchResult, Failure> {
        let total = targets.len();
        let prepared = work::map_or_report("Checking", targets, async |target| {
            let name = target.to_string();
            let prepared = PreparedWrites::new(&self.operation, target).await;
            prepared.map_err(|why| format!("cannot {} {name}: {why}", O::VERB))
        });
        let (unchanged, changes): (Vec<_>, Vec<_>) =
            prepared.await.into_iter().partition(|prepared| prepared.changes_nothing(&self.operation));
        let mut succeeded: Vec<_> = unchanged.into_iter().map(|prepared| prepared.target).collect();
        self.print_objects(PLAIN, &succeeded, ["needs no change", "need no change"])?;
        summary::describe(&self.operation, &changes, self.detail).print()?;
        self.warn(&changes, &succeeded);

        let question = format!("Go ahead and {} {}?", O::VERB, output::count(changes.len(), "object"));
        if !changes.is_empty() && self.confirm.ask(&question)? {
            succeeded.extend(self.carry_out(changes).await?);
        } else {
            succeeded.extend(changes.into_iter().map(|prepared| prepared.target));
        }
        Ok(BatchResult { succeeded, total, done: O::DONE })
    }

    fn warn(&self, changes: &[PreparedWrites], unchanged: &[PolicyPair]) {
        let changing: Vec<_> = changes.iter().map(|prepared| &prepared.target).collect();
        for warning in self.operation.warnings(&changing) {
            output::warn(warning);
        }
        if O::SENT.is_none() {
            return;
        }
        let suspended =
            changing.into_iter().chain(unchanged).filter(|target| target.snapshot.rules().suspend);
        for policy in BTreeSet::from_iter(suspended.map(PolicyPair::policy)) {
            output::warn(format_args!(
                "SyncPolicy {policy} is suspended, so the operator will act only when it is resumed"
            ));
        }
    }

    /// Returns the pairs that succeeded.
    async fn carry_out(&self, changes: Vec<PreparedWrites>) -> Result<Vec<PolicyPair>, Failure> {
        watch(&changes).await;
        let sent = work::map_or_report("Writing", changes, async |prepared| {
            match prepared.send(&self.operation).await {
                Ok(()) => Ok(prepared),
                Err(why) => Err(format!("cannot {} {}: {why}", O::VERB, prepared.target)),
            }
        });
        let sent = sent.await;
        let Some(timeout) = self.timeout else {
            let sent: Vec<_> = sent.into_iter().map(|prepared| prepared.target).collect();
            self.print_objects(GOOD, &sent, [O::SENT.unwrap_or(O::DONE); 2])?;
            return Ok(sent);
        };
        let start = Instant::now();
        let done =
            work::map_or_report(
                "Waiting for the operator",
                sent,
                async |prepared| match wait::until_settled(&self.operation, &prepared, start, timeout).await {
                    Ok(()) => Ok(prepared.target),
                    Err(why) => Err(format!("{} is labelled, but {why}", prepared.target)),
                },
            );
        let done = done.await;
        self.print_objects(GOOD, &done, [O::DONE; 2])?;
        Ok(done)
    }

    fn print_objects(
        &self,
        style: Style,
        targets: &[PolicyPair],
        [one, many]: [&str; 2],
    ) -> Result<(), Failure> {
        let mut text = Text::default();
        if self.detail == Detail::Summary && targets.len() > MAX_LISTED {
            text.line(style, format_args!("{} objects {many}", targets.len()));
        } else {
            for target in targets {
                text.line(style, format_args!("{target} {one}"));
            }
        }
        text.print()?;
        Ok(())
    }
}

/// The question may have stood for long, so this comes after it.
async fn watch(changes: &[PreparedWrites]) {
    let _stage = Stage::begin("Reading the objects again", 0);
    let mut by_kind = HashMap::new();
    for PreparedWrites { target, .. } in changes {
        let (_, keys) = by_kind.entry(Rc::as_ptr(&target.snapshot)).or_insert((&target.snapshot, Vec::new()));
        keys.push(&target.pair.key);
    }
    futures::future::join_all(by_kind.values().map(|(snapshot, keys)| snapshot.watch(keys))).await;
}
