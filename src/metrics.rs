//! The Prometheus metrics. No label holds an object's name.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, LazyLock},
    time::Duration,
};

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::{EncodeLabelSet, LabelSetEncoder},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    api::{Counts, FanOutSummary, KindRef, ProblemReason, State},
    object::Side,
};

type FixedLabel = (&'static str, &'static str);
type Gauges = Family<Labels, Gauge>;

/// A hub has a hundred thousand series, so those of one policy or kind share the labels that name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Labels {
    shared: Arc<[(&'static str, String)]>,
    own: Option<FixedLabel>,
}

impl Labels {
    fn new<const N: usize>(labels: [(&'static str, &str); N]) -> Self {
        Self { shared: labels.map(|(key, value)| (key, value.into())).into(), own: None }
    }

    fn with(&self, own: Option<FixedLabel>) -> Self {
        Self { shared: self.shared.clone(), own }
    }
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder<'_>) -> fmt::Result {
        (&*self.shared, self.own.as_slice()).encode(encoder)
    }
}

struct Metrics {
    registry: Registry,
    objects: Gauges,
    problems: Gauges,
    queue_depth: Gauges,
    watch_last_seen: Gauges,
    watch_version: Gauges,
    pending_work: Gauges,
    policy_ready: Gauges,
    held_deletions: Gauges,
    set_workspaces: Gauges,
    fan_out_ready: Gauges,
    fan_out_targets: Gauges,
    credential_issued: Gauges,
    credential_expiry: Gauges,
    leader: Gauge,
    writes: Family<Labels, Counter>,
    /// The series in `writes`, which a family cannot list.
    written: Mutex<Vec<Labels>>,
    recreated: Family<Labels, Counter>,
    sync_duration: Family<Labels, Histogram>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut registry = Registry::with_prefix("syncer");
    macro_rules! register {
        ($name:literal, $help:literal, $metric:expr) => {{
            let metric = $metric;
            registry.register($name, $help, metric.clone());
            metric
        }};
    }
    let latency: fn() -> Histogram = || Histogram::new(exponential_buckets(0.005, 3.0, 9));
    Metrics {
        objects: register!("objects", "Pairs by the behaviour in force", Gauges::default()),
        problems: register!("problems", "Objects with a problem, by its reason", Gauges::default()),
        queue_depth: register!("queue_depth", "Pairs waiting to be looked at", Gauges::default()),
        watch_last_seen: register!(
            "watch_last_seen_timestamp_seconds",
            "When a kind's quietest watch on a cluster last showed life",
            Gauges::default()
        ),
        watch_version: register!(
            "watch_resource_version",
            "The highest resourceVersion that a kind's watches on a cluster have reached",
            Gauges::default()
        ),
        pending_work: register!(
            "pending_work",
            "Tasks of the policy that have work in hand; 0 when it is idle",
            Gauges::default()
        ),
        policy_ready: register!(
            "policy_ready",
            "Whether the policy's Ready condition is true",
            Gauges::default()
        ),
        held_deletions: register!(
            "held_deletions",
            "Workspace deletions awaiting approval",
            Gauges::default()
        ),
        set_workspaces: register!(
            "set_workspaces",
            "A set's workspaces, by whether their policy is Ready",
            Gauges::default()
        ),
        fan_out_ready: register!(
            "fan_out_ready",
            "Whether the fan-out's Ready condition is true",
            Gauges::default()
        ),
        fan_out_targets: register!(
            "fan_out_targets",
            "A fan-out's targets by their state, and its unwanted sources",
            Gauges::default()
        ),
        credential_issued: register!(
            "credential_issued_timestamp_seconds",
            "When the credential for a cluster became valid",
            Gauges::default()
        ),
        credential_expiry: register!(
            "credential_expiry_timestamp_seconds",
            "When the credential for a cluster expires",
            Gauges::default()
        ),
        leader: register!("leader", "Whether this process runs the policies", Gauge::default()),
        writes: register!("writes", "Writes to synced objects", Family::<Labels, Counter>::default()),
        recreated: register!(
            "recreated",
            "Copies that were missing and were made again",
            Family::<Labels, Counter>::default()
        ),
        sync_duration: register!(
            "sync_duration_seconds",
            "From noticing a change to the end of its writes",
            Family::<Labels, Histogram>::new_with_constructor(latency)
        ),
        written: Mutex::default(),
        registry,
    }
});

/// Text that is kept in compressed pieces. A hub's metrics are some 20 MB, nearly all of it repeated.
#[derive(Default)]
struct CompressedText {
    pieces: Vec<Box<[u8]>>,
    last: String,
}

impl fmt::Write for CompressedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.last.len() + text.len() > 64 << 10 {
            self.pieces.push(compress_prepend_size(self.last.as_bytes()).into());
            self.last.clear();
        }
        self.last.write_str(text)
    }
}

/// The metrics as they are at this moment, a piece at a time.
pub fn encode() -> Result<impl Iterator<Item = Vec<u8>>, fmt::Error> {
    let mut text = CompressedText::default();
    prometheus_client::encoding::text::encode(&mut text, &METRICS.registry)?;
    let pieces = text.pieces.into_iter().map(|piece| decompress_size_prepended(&piece).unwrap_or_default());
    Ok(pieces.chain([text.last.into_bytes()]))
}

pub fn set_leader(leading: bool) {
    METRICS.leader.set(leading.into());
}

pub fn count_write(policy: &str, side: Side, verb: &str, result: &str) {
    let labels = [("policy", policy), ("cluster", side.as_str()), ("verb", verb), ("result", result)];
    let labels = Labels::new(labels);
    if METRICS.writes.get_or_create(&labels).inc() == 0 {
        METRICS.written.lock().push(labels);
    }
}

pub fn count_recreated(policy: &str) {
    METRICS.recreated.get_or_create(&Labels::new([("policy", policy)])).inc();
}

/// Counts the tasks of one policy that have work in hand. A retry that is not yet due is no work.
#[derive(Clone, Default)]
pub struct PendingWork(Gauge);

/// Counts as pending work until it is dropped.
pub struct WorkInHand(Gauge);

impl PendingWork {
    pub fn begin(&self) -> WorkInHand {
        self.0.inc();
        WorkInHand(self.0.clone())
    }
}

impl Drop for WorkInHand {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// The series of one policy or kind. They leave the output when this is dropped.
pub struct Series {
    labels: Labels,
    shown: Vec<(&'static Gauges, Option<FixedLabel>)>,
}

impl Series {
    pub fn of_policy(policy: &str) -> Self {
        let labels = Labels::new([("policy", policy)]);
        // An alert sees a counter rise only if it was there before.
        drop(METRICS.recreated.get_or_create(&labels));
        Self { labels, shown: Vec::new() }
    }

    pub fn of_set(set: &str) -> Self {
        Self { labels: Labels::new([("set", set)]), shown: Vec::new() }
    }

    pub fn of_fan_out(fan_out: &str) -> Self {
        Self { labels: Labels::new([("fan_out", fan_out)]), shown: Vec::new() }
    }

    pub fn of_kind(policy: &str, kind: &KindRef) -> Self {
        Self { labels: Labels::new([("policy", policy), ("kind", &kind.to_string())]), shown: Vec::new() }
    }

    fn set(&mut self, family: &'static Gauges, own: Option<FixedLabel>, value: i64) {
        let labels = self.labels.with(own);
        if let Some(gauge) = family.get(&labels) {
            gauge.set(value);
            return;
        }
        self.shown.push((family, own));
        family.get_or_create(&labels).set(value);
    }

    pub fn pending_work(&mut self) -> PendingWork {
        self.set(&METRICS.pending_work, None, 0);
        PendingWork(METRICS.pending_work.get_or_create(&self.labels).clone())
    }

    pub fn set_policy_ready(&mut self, ready: bool) {
        self.set(&METRICS.policy_ready, None, ready.into());
    }

    pub fn set_held_deletions(&mut self, held_deletions: i64) {
        self.set(&METRICS.held_deletions, None, held_deletions);
    }

    pub fn set_workspaces(&mut self, ready: i64, not_ready: i64) {
        self.set(&METRICS.set_workspaces, Some(("ready", "true")), ready);
        self.set(&METRICS.set_workspaces, Some(("ready", "false")), not_ready);
    }

    pub fn set_fan_out(&mut self, ready: bool, summary: FanOutSummary) {
        self.set(&METRICS.fan_out_ready, None, ready.into());
        let FanOutSummary { current, waiting, problems, unwanted, .. } = summary;
        for (state, count) in
            [("current", current), ("waiting", waiting), ("problem", problems), ("unwanted", unwanted)]
        {
            self.set(&METRICS.fan_out_targets, Some(("state", state)), count);
        }
    }

    pub fn set_counts(&mut self, counts: Counts, problems: &BTreeMap<ProblemReason, i64>) {
        let states = [
            (State::Full, counts.full),
            (State::Observed, counts.observed),
            (State::Orphaned, counts.orphaned),
        ];
        for (state, count) in states {
            self.set(&METRICS.objects, Some(("state", state.as_str())), count);
        }
        for (reason, count) in problems {
            self.set(&METRICS.problems, Some(("reason", reason.as_str())), *count);
        }
    }

    pub fn set_queue_depth(&mut self, depth: usize) {
        self.set(&METRICS.queue_depth, None, depth.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_last_seen(&mut self, side: Side, at: jiff::Timestamp) {
        self.set(&METRICS.watch_last_seen, Some(("cluster", side.as_str())), at.as_second());
    }

    pub fn set_watch_version(&mut self, side: Side, version: u64) {
        self.set(
            &METRICS.watch_version,
            Some(("cluster", side.as_str())),
            version.try_into().unwrap_or(i64::MAX),
        );
    }

    pub fn observe_sync(&self, took: Duration) {
        METRICS.sync_duration.get_or_create(&self.labels).observe(took.as_secs_f64());
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        for (family, own) in &self.shown {
            family.remove(&self.labels.with(*own));
        }
        METRICS.sync_duration.remove(&self.labels);
        METRICS.recreated.remove(&self.labels);
        for labels in
            METRICS.written.lock().extract_if(.., |labels| labels.shared.starts_with(&self.labels.shared))
        {
            METRICS.writes.remove(&labels);
        }
    }
}

/// The series of one side's credential. They leave the output when this is dropped.
pub struct CredentialSeries(Labels);

impl CredentialSeries {
    pub fn new(policy: &str, side: Side) -> Self {
        Self(Labels::new([("policy", policy), ("cluster", side.as_str())]))
    }

    /// Takes the dates of issue and expiry. A credential without them has no series.
    pub fn set(&self, dates: Option<(jiff::Timestamp, jiff::Timestamp)>) {
        if let Some((issued, expires)) = dates {
            METRICS.credential_issued.get_or_create(&self.0).set(issued.as_second());
            METRICS.credential_expiry.get_or_create(&self.0).set(expires.as_second());
        } else {
            METRICS.credential_issued.remove(&self.0);
            METRICS.credential_expiry.remove(&self.0);
        }
    }
}

impl Drop for CredentialSeries {
    fn drop(&mut self) {
        self.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_series_of_many_kinds_come_out_whole_and_go_with_their_kind() {
        let lines = || {
            let text = String::from_utf8(encode().unwrap().flatten().collect()).unwrap();
            assert!(text.ends_with("# EOF\n"));
            Vec::from_iter(text.lines().filter(|line| line.contains("many-kinds")).map(String::from))
        };
        let mut all = Vec::new();
        for index in 0..2000 {
            let mut series = Series::of_kind("many-kinds", &KindRef::new("v1", &format!("Kind{index}")));
            series.set_watch_version(Side::Workspace, index);
            all.push(series);
        }
        let last =
            r#"syncer_watch_resource_version{policy="many-kinds",kind="Kind1999",cluster="workspace"} 1999"#;
        assert!(lines().len() == 2000 && lines().contains(&last.into()));
        drop(all);
        assert_eq!(lines(), [""; 0]);
    }
}
