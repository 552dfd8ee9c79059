//! `POST /v1/editability`: tells a Web UI beforehand what admission would say to it.

use std::sync::Arc;

use axum::extract::State as Shared;
use axum::response::Response;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    body::{Body, RequestError},
    state::WebhookState,
};
use crate::{
    api::State,
    ownership::{AdmissionDecision, ClientType, Links, Manager, Metadata, OwnershipRules, RequestEffect},
};

/// An answer is far longer than the shortest object, so the size limit alone would not bound the response.
const MAX_ITEMS: usize = 10_000;

/// An object or a Kubernetes list. An object may have `items` of its own, but no list has a name.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Question<'a> {
    kind: Option<String>,
    metadata: Option<Metadata>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Item {
    kind: Option<String>,
    metadata: Metadata,
}

impl Item {
    /// A failed request's `Status` has metadata too, and would pass for an object that anyone may edit.
    fn object(self) -> Result<Metadata, String> {
        match (self.kind.as_deref(), &self.metadata.name) {
            (Some("Status"), None) => {
                Err("it is a Status, which an API server sends in place of an object".into())
            }
            _ => Ok(self.metadata),
        }
    }
}

#[derive(Serialize)]
struct EditabilityList<'a> {
    items: Vec<Editability<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Editability<'a> {
    can_edit: bool,
    can_delete: bool,
    reason: Option<String>,
    behaviour: Option<&'static str>,
    manager: Option<ManagerDetails<'a>>,
}

#[derive(Serialize)]
struct ManagerDetails<'a> {
    r#type: &'static str,
    name: Option<&'a str>,
    namespace: Option<&'a str>,
    url: Option<String>,
}

fn malformed(cause: impl ToString) -> RequestError {
    RequestError::Malformed { expected: "a Kubernetes object or a list of them", cause: cause.to_string() }
}

pub async fn answer(Shared(state): Shared<Arc<WebhookState>>, body: Body) -> Result<Response, RequestError> {
    let json = answer_json(body.as_ref(), &state.rules)?;
    body.answer_with(json)
}

fn to_json(answer: &impl Serialize) -> Result<Vec<u8>, RequestError> {
    serde_json::to_vec(answer).map_err(malformed)
}

/// Answers in the shape of the question: one answer, an array, or `items`.
fn answer_json(body: &[u8], rules: &OwnershipRules) -> Result<Vec<u8>, RequestError> {
    if body.trim_ascii_start().starts_with(b"[") {
        return to_json(&Editability::each(&items(body)?, rules));
    }
    let Question { kind, metadata, items: array } = serde_json::from_slice(body).map_err(malformed)?;
    // Go writes an empty list's items as null.
    let is_list = array.is_some() || kind.as_ref().is_some_and(|kind| kind.ends_with("List"));
    if is_list && metadata.as_ref().is_none_or(|metadata| metadata.name.is_none()) {
        let items = items(array.map_or("[]", RawValue::get).as_bytes())?;
        return to_json(&EditabilityList { items: Editability::each(&items, rules) });
    }
    let metadata = metadata.ok_or_else(|| malformed("it has neither metadata nor items"))?;
    let object = Item { kind, metadata }.object().map_err(malformed)?;
    to_json(&Editability::new(&object, rules))
}

fn items(array: &[u8]) -> Result<Vec<Metadata>, RequestError> {
    let items: Vec<&RawValue> = serde_json::from_slice(array).map_err(malformed)?;
    if items.len() > MAX_ITEMS {
        return Err(malformed(format_args!("it has {} items, and the limit is {MAX_ITEMS}", items.len())));
    }
    let parse = |(index, item): (usize, &RawValue)| {
        let item = serde_json::from_str(item.get()).map_err(|error| error.to_string());
        item.and_then(Item::object).map_err(|error| malformed(format_args!("item {index}: {error}")))
    };
    items.into_iter().enumerate().map(parse).collect()
}

impl<'a> Editability<'a> {
    fn each(items: &'a [Metadata], rules: &OwnershipRules) -> Vec<Self> {
        items.iter().map(|item| Self::new(item, rules)).collect()
    }

    fn new(object: &'a Metadata, rules: &OwnershipRules) -> Self {
        let denial = |effect| match rules.decide(object, ClientType::WebUi, effect) {
            AdmissionDecision::Allow | AdmissionDecision::Warn(_) => None,
            AdmissionDecision::Deny(reason) => Some(reason),
        };
        let (edit, delete) = (denial(RequestEffect::Edit), denial(RequestEffect::Delete));
        Self {
            can_edit: edit.is_none(),
            can_delete: delete.is_none(),
            reason: edit.or(delete),
            behaviour: object.state().map(State::as_str),
            manager: Manager::of(object).map(|manager| ManagerDetails::new(manager, &rules.links)),
        }
    }
}

impl<'a> ManagerDetails<'a> {
    fn new(manager: Manager<'a>, links: &Links) -> Self {
        let namespace = manager.reference().and_then(|reference| reference.namespace);
        Self { r#type: manager.type_name(), name: manager.name(), namespace, url: manager.url(links) }
    }
}
