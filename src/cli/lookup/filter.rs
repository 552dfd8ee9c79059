//! The flags by which `orphans` and `deletions` narrow what they list.

use std::time::Duration;

use jiff::Timestamp;
use kube::core::Selector;

use super::{
    query::{Query, QueryResult},
    words::ObjectPattern,
};
use crate::{
    api::{SyncPolicy, parse_selector},
    cli::{Failure, home::Home, operation::parse_duration, output},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct FilterArgs {
    /// Only those in this namespace, as either side calls it
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Those in every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only those with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
    /// Only those of this kind
    #[arg(long, value_name = "KIND")]
    kind: Option<String>,
    /// Only those with this name
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// Only those known to have been so for this long, such as 24h or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
}

impl FilterArgs {
    /// The pairs of `policy`, or of all, that the flags select, whatever their age. Errors are printed.
    pub async fn find<'a>(
        &'a self,
        home: &Home,
        all: &[SyncPolicy],
        policy: Option<&'a str>,
    ) -> Result<QueryResult<'a>, Failure> {
        let patterns = vec![ObjectPattern { kind: self.kind.as_deref(), name: self.name.as_deref() }];
        let query = Query { policy, patterns, namespace: self.namespace.as_deref(), whole_policies: false };
        let mut result = query.run(home, all).await?;
        for error in &result.errors {
            output::error(error);
        }
        if let Some(selector) = &self.selector {
            result.pairs.retain(|target| target.matches(selector));
        }
        Ok(result)
    }

    pub fn is_old_enough(&self, since: Option<Timestamp>) -> bool {
        self.older_than.is_none_or(|least| since.is_some_and(|since| output::elapsed(since) >= least))
    }
}
