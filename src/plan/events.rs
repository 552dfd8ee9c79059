//! `events`: how the workspace's Events about an object are repeated on its control-plane object.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use serde_json::{Value, json};

use super::{last_applied::hash, request, spec::rules::KindRules};
use crate::{
    api::{State, marks::Marks},
    object::{Key, Object, Write},
};

/// What is said, by whom, about which object. Events that agree in this are shown as one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub struct Statement {
    namespace: String,
    name: String,
    /// Empty if the reporter left it out.
    uid: String,
    type_: String,
    reason: String,
    message: String,
    reporter: String,
}

/// How often it was said, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occurrences {
    count: i64,
    first: Timestamp,
    last: Timestamp,
}

impl Occurrences {
    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_add(other.count),
            first: self.first.min(other.first),
            last: self.last.max(other.last),
        }
    }

    /// Events of the newer API have a `series` and an `eventTime` in place of the older fields.
    fn of(event: &Object) -> Self {
        let field = |name: &str| event.body.get(name).unwrap_or(&Value::Null);
        let time = |value: &Value| {
            Timestamp::from_second(value.as_str()?.parse::<Timestamp>().ok()?.as_second()).ok()
        };
        let first = time(field("firstTimestamp"))
            .or(time(field("eventTime")))
            .or(event.meta.creation_timestamp)
            .unwrap_or_default();
        let last =
            time(&field("series")["lastObservedTime"]).or(time(field("lastTimestamp"))).unwrap_or(first);
        let count = field("series")["count"].as_i64().or(field("count").as_i64()).unwrap_or(1);
        Self { count: count.max(1), first, last }
    }
}

impl Statement {
    /// None for an Event about another kind.
    pub fn of(rules: &KindRules, event: &Object) -> Option<(Self, Occurrences)> {
        let text = |value: Option<&Value>| value.and_then(Value::as_str).unwrap_or_default().to_owned();
        let about = event.body.get("involvedObject")?;
        let api_version = text(about.get("apiVersion"));
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let is_this_kind =
            about["kind"] == *rules.kind.kind && (group == rules.kind.group() || api_version.is_empty());
        // Whoever may write Events in one namespace must not be able to speak about another.
        let namespace = text(about.get("namespace"));
        if !is_this_kind || !namespace.is_empty() && namespace != event.meta.namespace {
            return None;
        }
        let mut reporter = text(event.body.get("source").and_then(|source| source.get("component")));
        if reporter.is_empty() {
            reporter = text(event.body.get("reportingComponent"));
        }
        let statement = Self {
            namespace,
            name: text(about.get("name")),
            uid: text(about.get("uid")),
            type_: text(event.body.get("type")),
            reason: text(event.body.get("reason")),
            message: text(event.body.get("message")),
            reporter,
        };
        Some((statement, Occurrences::of(event)))
    }

    pub fn pair_key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_warning(&self) -> bool {
        self.type_ == "Warning"
    }

    /// Where the repeated Event belongs, if this pair should have one. The name follows from what is
    /// said, so a restart finds the same Event again.
    pub fn place(&self, rules: &KindRules, target: &Object, about: &Object) -> Option<Key> {
        let is_full = Marks::of(target).state == Some(State::Full);
        // A message may quote a value that the mirror hides.
        let is_shown =
            is_full || Marks::of(target).state == Some(State::Observed) && rules.redacted.is_empty();
        // The kubelet gives a Node's name as its UID.
        let is_about_it = self.uid.is_empty() || self.uid == about.meta.uid || self.uid == about.meta.name;
        if !is_shown || !is_about_it || !rules.identity.owns(&self.pair_key(), target) {
            return None;
        }
        let namespace = if target.meta.namespace.is_empty() { "default" } else { &target.meta.namespace };
        Some(Key::new(namespace, &format!("syncer.workspace.{:016x}", hash(&(self, &target.meta.uid)))))
    }

    /// The write that makes the Event at `place` show `occurrences`, unless `shown` does already.
    pub fn write(
        &self,
        rules: &KindRules,
        target: &Object,
        place: &Key,
        mut occurrences: Occurrences,
        shown: Option<&Object>,
    ) -> Option<Write> {
        occurrences.count = occurrences.count.min(i32::MAX.into());
        if let Some(shown) = shown {
            // The workspace's Events expire one by one, which must not make the count fall.
            let known = Occurrences::of(shown);
            let (count, last) = (known.count.max(occurrences.count), known.last.max(occurrences.last));
            if (count, last) == (known.count, known.last) {
                return None;
            }
            return Some(request::patch(shown, json!({"count": count, "lastTimestamp": last})));
        }
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let event = Event {
            metadata: ObjectMeta { name: text(place.name()), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: text(&rules.kind.api_version),
                kind: text(&rules.kind.kind),
                namespace: text(&target.meta.namespace),
                name: text(&target.meta.name),
                uid: text(&target.meta.uid),
                ..ObjectReference::default()
            },
            type_: text(&self.type_),
            reason: text(&self.reason),
            message: text(&self.message),
            source: Some(EventSource { component: text(&self.reporter), host: None }),
            reporting_component: text(&self.reporter),
            count: occurrences.count.try_into().ok(),
            first_timestamp: Some(Time(occurrences.first)),
            last_timestamp: Some(Time(occurrences.last)),
            ..Event::default()
        };
        Some(Write::Create(json!(event)))
    }
}
