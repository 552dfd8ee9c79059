//! Turns reads, watches and writes into HTTP requests, with kube's request builder.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, header::ACCEPT};
use kube::{
    api::{
        DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, ValidationDirective,
        VersionMatch, WatchParams,
    },
    core::{ApiResource, DynamicObject, GroupVersionKind, Request, Resource as _, request::Error},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::SendBy;
use super::resource::{Resource, Selection};
use crate::object::{Key, Write, fields::FIELD_MANAGER, go_json};

pub(super) type HttpRequest = http::Request<Bytes>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteMode {
    Real,
    /// It fails unsent if getting a connection or a credential takes until after this.
    RealBy(Instant),
    DryRun,
}

/// How much of each object a read asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ReadDetail {
    Whole,
    Metadata,
}

fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn builder(resource: &Resource, namespace: &str) -> Request {
    let kind = GroupVersionKind::gvk(resource.kind.group(), resource.kind.version(), &resource.kind.kind);
    let api_resource = ApiResource::from_gvk_with_plural(&kind, &resource.plural);
    let namespace = if namespace.is_empty() { None } else { Some(encode(namespace)) };
    Request::new(DynamicObject::url_path(&api_resource, namespace.as_deref()))
}

fn with_query(mut request: HttpRequest, parameter: &str) -> Result<HttpRequest, Error> {
    let uri = http::Uri::try_from(format!("{}&{parameter}", request.uri()));
    *request.uri_mut() = uri.map_err(|error| Error::BuildRequest(error.into()))?;
    Ok(request)
}

/// An aggregated API server may be unable to send metadata alone, so whole objects are accepted too.
fn accept_whole_objects_too(mut request: HttpRequest) -> HttpRequest {
    request.headers_mut().append(ACCEPT, HeaderValue::from_static("application/json"));
    request
}

pub(super) fn get(resource: &Resource, key: &Key, detail: ReadDetail) -> Result<HttpRequest, Error> {
    let (builder, params) = (builder(resource, key.namespace()), GetParams::default());
    Ok(match detail {
        ReadDetail::Whole => builder.get(key.name(), &params)?.map(Bytes::from),
        ReadDetail::Metadata => {
            accept_whole_objects_too(builder.get_metadata(key.name(), &params)?.map(Bytes::from))
        }
    })
}

pub(super) fn get_path(path: &str) -> Result<HttpRequest, Error> {
    http::Request::get(path).body(Bytes::new()).map_err(Error::BuildRequest)
}

fn list_params(selection: &Selection, limit: u32) -> ListParams {
    ListParams {
        field_selector: selection.field_selector(),
        label_selector: selection.labels.clone(),
        limit: Some(limit),
        ..ListParams::default()
    }
}

/// One page of a consistent list. The first has an empty `token`.
pub(super) fn list_page(
    selection: &Selection,
    detail: ReadDetail,
    limit: u32,
    token: &str,
) -> Result<HttpRequest, Error> {
    let (builder, params) =
        (builder(&selection.resource, &selection.namespace), list_params(selection, limit));
    let request = match detail {
        ReadDetail::Whole => builder.list(&params)?.map(Bytes::from),
        ReadDetail::Metadata => accept_whole_objects_too(builder.list_metadata(&params)?.map(Bytes::from)),
    };
    with_query(request, &format!("continue={}", encode(token)))
}

/// The metadata of the selection's first object: now, or as it was at `version`.
pub(super) fn list_first(selection: &Selection, version: Option<u64>) -> Result<HttpRequest, Error> {
    let mut params = list_params(selection, 1);
    if let Some(version) = version {
        params = params.at(&version.to_string()).matching(VersionMatch::Exact);
    }
    let request = builder(&selection.resource, &selection.namespace).list_metadata(&params)?;
    Ok(accept_whole_objects_too(request.map(Bytes::from)))
}

pub(super) fn watch(selection: &Selection, version: &str, lifetime: Duration) -> Result<HttpRequest, Error> {
    let params = WatchParams {
        field_selector: selection.field_selector(),
        label_selector: selection.labels.clone(),
        timeout: lifetime.as_secs().try_into().ok(),
        ..WatchParams::default()
    };
    Ok(builder(&selection.resource, &selection.namespace).watch(&params, version)?.map(Bytes::from))
}

/// The verb of a write, as a message should name it.
pub(super) fn verb(write: &Write) -> &'static str {
    match write {
        Write::Create(_) => "create",
        Write::Replace(_) => "update",
        Write::ReplaceStatus(_) => "update the status of",
        Write::Delete(_) => "delete",
        Write::ApplyNew(_)
        | Write::Apply(_)
        | Write::PatchStatus(_)
        | Write::Patch(_)
        | Write::JsonPatch(_) => "patch",
    }
}

fn patch_params(mode: WriteMode, validation: ValidationDirective) -> PatchParams {
    PatchParams {
        dry_run: mode == WriteMode::DryRun,
        field_validation: Some(validation),
        ..PatchParams::apply(FIELD_MANAGER)
    }
}

/// A field that the server's schema lacks is an error, never dropped in silence.
///
/// kube builds the method, the URL and the headers. Our bodies are JSON already, and replace its own.
pub(super) fn write(
    resource: &Resource,
    key: &Key,
    write: &Write,
    mode: WriteMode,
) -> Result<HttpRequest, Error> {
    let (builder, name) = (builder(resource, key.namespace()), key.name());
    let post = PostParams { dry_run: mode == WriteMode::DryRun, field_manager: Some(FIELD_MANAGER.into()) };
    let strict_patch = patch_params(mode, ValidationDirective::Strict);
    let json_patch = Patch::<()>::Json(Default::default());
    let with_body = |request: http::Request<Vec<u8>>, body: &Value| request.map(|_| body.to_string().into());
    // `PostParams` has no field for this.
    let strict = |request| with_query(request, "fieldValidation=Strict");
    let mut request: HttpRequest = match write {
        Write::Create(body) => strict(with_body(builder.create(&post, Vec::new())?, body))?,
        Write::Replace(body) => strict(with_body(builder.replace(name, &post, Vec::new())?, body))?,
        Write::ReplaceStatus(body) => {
            let request = with_body(builder.replace_subresource("status", name, &post, Vec::new())?, body);
            // A newer Kubernetes has status fields that this one lacks, and the rest must still come up.
            if resource.kind.is_built_in() {
                with_query(request, "fieldValidation=Ignore")?
            } else {
                strict(request)?
            }
        }
        Write::ApplyNew(body) | Write::Apply(body) => {
            // An apply refuses unknown fields anyway. Validation would only have the server parse it twice.
            let params = patch_params(mode, ValidationDirective::Ignore).force();
            builder.patch(name, &params, &Patch::Apply(()))?.map(|_| yaml_safe(body.to_string()).into())
        }
        Write::Patch(body) => with_body(builder.patch(name, &strict_patch, &Patch::Merge(()))?, body),
        Write::JsonPatch(body) => {
            builder.patch(name, &strict_patch, &json_patch)?.map(|_| go_json::to_string(body).into())
        }
        Write::PatchStatus(body) => {
            with_body(builder.patch(name, &strict_patch, &json_patch)?, &status_patch(body))
        }
        Write::Delete(options) => {
            let request = builder.delete(name, &DeleteParams::default())?;
            if mode == WriteMode::DryRun {
                // The server reads only the body of a delete that has one. The query is for audit logs.
                let mut options = options.clone();
                options["dryRun"] = json!(["All"]);
                with_query(with_body(request, &options), "dryRun=All")?
            } else {
                with_body(request, options)
            }
        }
    };
    if let WriteMode::RealBy(deadline) = mode {
        request.extensions_mut().insert(SendBy(deadline));
    }
    Ok(request)
}

/// Sets the status subresource to `body`'s status, if the object is as `body`'s metadata says. The
/// server drops the fields that its schema lacks, so that an older CRD can hold a newer status.
pub(super) fn patch_status(
    resource: &Resource,
    key: &Key,
    body: &Value,
    mode: WriteMode,
) -> Result<HttpRequest, Error> {
    let params = patch_params(mode, ValidationDirective::Ignore);
    let patch = Patch::<()>::Json(Default::default());
    let request =
        builder(resource, key.namespace()).patch_subresource("status", key.name(), &params, &patch)?;
    Ok(request.map(|_| status_patch(body).to_string().into()))
}

/// A JSON patch, because a merge patch could neither drop a field unnamed nor carry a null.
fn status_patch(body: &Value) -> Value {
    let set = |path: &str| json!({"op": "add", "path": path, "value": body.pointer(path)});
    let status =
        if body["status"].is_null() { json!({"op": "remove", "path": "/status"}) } else { set("/status") };
    json!([set("/metadata/uid"), set("/metadata/resourceVersion"), status])
}

/// An apply is parsed as YAML, which refuses or folds some characters that JSON leaves unescaped.
fn yaml_safe(json: String) -> String {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            safe.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            safe.push(c);
        }
    }
    safe
}
