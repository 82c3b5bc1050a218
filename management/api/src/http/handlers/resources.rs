//! Exchanges, queues, bindings and messages.

use std::borrow::Cow;

use axum::Json;
use axum::extract::{Path, Query, Request};
use axum::http::header::LOCATION;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{InVhost, Scope};
use crate::http::extract::MAX_BODY_BYTES;
use crate::http::{Body, Call, Routes, Shape, Upload, done};
use crate::{
    BindingEnds, BindingsOf, DeleteQueue, DestinationType, Error, Fetch, MessageView, NewBinding, NewExchange,
    NewMessage, NewQueue, Put, Result, loose,
};

/// Room for a message of the default limit of 16 MiB, in base64. A larger one must come over AMQP.
const MAX_PUBLISH_BYTES: usize = 24 * 1024 * 1024;
/// What a part of a path escapes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    const BETWEEN: &str = "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}";
    const BINDING: &str = "/api/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{properties_key}";
    routes
        .get("/api/exchanges", exchanges)
        .get("/api/exchanges/{vhost}", exchanges)
        .get("/api/exchanges/{vhost}/{exchange}", exchange)
        .put("/api/exchanges/{vhost}/{exchange}", declare_exchange)
        .delete("/api/exchanges/{vhost}/{exchange}", delete_exchange)
        .post("/api/exchanges/{vhost}/{exchange}/publish", publish)
        .get("/api/exchanges/{vhost}/{exchange}/bindings/source", bindings_from_exchange)
        .get("/api/exchanges/{vhost}/{exchange}/bindings/destination", bindings_to_exchange)
        .get("/api/queues", queues)
        .get("/api/queues/detailed", queues)
        .get("/api/queues/{vhost}", queues)
        .get("/api/queues/{vhost}/{queue}", queue)
        .put("/api/queues/{vhost}/{queue}", declare_queue)
        .delete("/api/queues/{vhost}/{queue}", delete_queue)
        .delete("/api/queues/{vhost}/{queue}/contents", purge_queue)
        .post("/api/queues/{vhost}/{queue}/get", get_messages)
        .get("/api/queues/{vhost}/{queue}/bindings", bindings_to_queue)
        .get("/api/bindings", bindings)
        .get("/api/bindings/{vhost}", bindings)
        .get(BETWEEN, bindings_between)
        .post(BETWEEN, bind)
        .get(BINDING, binding)
        .delete(BINDING, unbind)
}

async fn exchanges(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.exchanges(&caller, scope.vhost.as_deref(), &shape.query).await)
}

async fn exchange(Call(api, caller): Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    shape.one(api.exchange(&caller, &vhost, &name).await)
}

async fn declare_exchange(
    Call(api, caller): Call,
    Path((vhost, name)): InVhost,
    Body(new): Body<NewExchange>,
) -> Result<Put> {
    api.declare_exchange(&caller, &vhost, &name, &new).await
}

fn conditions(uri: &Uri) -> Result<DeleteQueue> {
    Query::try_from_uri(uri).map(|Query(conditions)| conditions).map_err(Error::bad_request)
}

async fn delete_exchange(Call(api, caller): Call, Path((vhost, name)): InVhost, uri: Uri) -> Result<StatusCode> {
    done(api.delete_exchange(&caller, &vhost, &name, conditions(&uri)?.if_unused).await)
}

#[derive(Deserialize)]
struct Publish<'a> {
    routing_key: String,
    /// Left as text until its size is known, since JSON takes many times its size once it is parsed.
    #[serde(borrow)]
    properties: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Cow<'a, str>,
    payload_encoding: PayloadEncoding,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PayloadEncoding {
    String,
    Base64,
}

async fn publish(Call(api, caller): Call, Path((vhost, name)): InVhost, request: Request) -> Result<Json<Value>> {
    api.find_exchange(&caller, &vhost, &name)?;
    let upload = Upload::read(&api, request, MAX_PUBLISH_BYTES).await?;
    let Publish { routing_key, properties, payload, payload_encoding } = upload.json()?;
    let invalid = |field: &str, why: &dyn std::fmt::Display| Error::bad_request(format_args!("`{field}`: {why}"));
    let properties = match properties {
        Some(raw) if raw.get().len() > MAX_BODY_BYTES => {
            Err(invalid("properties", &format_args!("over {MAX_BODY_BYTES} bytes")))
        }
        Some(raw) => loose::object(raw).map_err(|error| invalid("properties", &error)),
        None => Ok(Default::default()),
    }?;
    let body = match payload_encoding {
        PayloadEncoding::String => payload.into_owned().into(),
        PayloadEncoding::Base64 => BASE64_STANDARD.decode(&*payload).map_err(|error| invalid("payload", &error))?,
    };
    let routed = api.publish(&caller, &vhost, &name, &NewMessage { routing_key, properties, body }).await?;
    Ok(Json(json!({"routed": routed})))
}

async fn queues(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.queues(&caller, scope.vhost.as_deref(), &shape.query).await)
}

async fn queue(Call(api, caller): Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    shape.counted(api.queue(&caller, &vhost, &name).await, |queue| queue.counts.is_none())
}

async fn declare_queue(
    Call(api, caller): Call,
    Path((vhost, name)): InVhost,
    Body(new): Body<NewQueue>,
) -> Result<Put> {
    api.declare_queue(&caller, &vhost, &name, &new).await
}

async fn delete_queue(Call(api, caller): Call, Path((vhost, name)): InVhost, uri: Uri) -> Result<StatusCode> {
    done(api.delete_queue(&caller, &vhost, &name, conditions(&uri)?).await)
}

async fn purge_queue(Call(api, caller): Call, Path((vhost, name)): InVhost) -> Result<StatusCode> {
    done(api.purge_queue(&caller, &vhost, &name).await)
}

async fn get_messages(
    Call(api, caller): Call,
    Path((vhost, name)): InVhost,
    Body(fetch): Body<Fetch>,
) -> Result<Json<Vec<MessageView>>> {
    api.get_messages(&caller, &vhost, &name, fetch).await.map(Json)
}

fn list_bindings(
    Call(api, caller): Call,
    vhost: Option<&str>,
    which: BindingsOf<'_>,
    shape: Shape,
) -> Result<Response> {
    shape.list(api.bindings(&caller, vhost, which, &shape.query))
}

async fn bindings(call: Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    list_bindings(call, scope.vhost.as_deref(), BindingsOf::All, shape)
}

async fn bindings_from_exchange(call: Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    list_bindings(call, Some(&vhost), BindingsOf::Source(&name), shape)
}

async fn bindings_to_exchange(call: Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    list_bindings(call, Some(&vhost), BindingsOf::Destination(DestinationType::Exchange, &name), shape)
}

async fn bindings_to_queue(call: Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    list_bindings(call, Some(&vhost), BindingsOf::Destination(DestinationType::Queue, &name), shape)
}

async fn bindings_between(call: Call, Path(ends): Path<BindingEnds>, shape: Shape) -> Result<Response> {
    list_bindings(call, Some(&ends.vhost), ends.between(), shape)
}

/// The location is relative, as RabbitMQ's is. Terraform keeps its last part.
async fn bind(Call(api, caller): Call, Path(ends): Path<BindingEnds>, Body(new): Body<NewBinding>) -> Result<Response> {
    let key = api.bind(&caller, &ends, &new).await?;
    let location = [&ends.destination, &key].map(|part| utf8_percent_encode(part, ESCAPED).to_string()).join("/");
    Ok((StatusCode::CREATED, [(LOCATION, location)]).into_response())
}

#[derive(Deserialize)]
struct Keyed {
    properties_key: String,
}

async fn binding(
    Call(api, caller): Call,
    Path(ends): Path<BindingEnds>,
    Path(keyed): Path<Keyed>,
    shape: Shape,
) -> Result<Response> {
    shape.one(api.binding(&caller, &ends, &keyed.properties_key))
}

async fn unbind(
    Call(api, caller): Call,
    Path(ends): Path<BindingEnds>,
    Path(keyed): Path<Keyed>,
) -> Result<StatusCode> {
    done(api.unbind(&caller, &ends, &keyed.properties_key).await)
}
