//! Connections, channels and consumers.

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;

use super::Scope;
use crate::http::{Call, Routes, Shape, done};
use crate::json::text;
use crate::{ClientsOf, Result};

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/connections", connections)
        .get("/api/vhosts/{vhost}/connections", connections)
        .get("/api/connections/username/{user}", connections)
        .delete("/api/connections/username/{user}", close_connections_of)
        .get("/api/connections/{connection}", connection)
        .delete("/api/connections/{connection}", close_connection)
        .get("/api/connections/{connection}/channels", channels_of_connection)
        .get("/api/channels", channels)
        .get("/api/vhosts/{vhost}/channels", channels)
        .get("/api/channels/{channel}", channel)
        .get("/api/consumers", consumers)
        .get("/api/consumers/{vhost}", consumers)
}

impl Scope {
    fn clients(&self) -> ClientsOf<'_> {
        let (vhost, user) = (self.vhost.as_deref().map(ClientsOf::Vhost), self.user.as_deref().map(ClientsOf::User));
        vhost.or(user).unwrap_or(ClientsOf::All)
    }
}

/// What a closed client is told.
fn reason(headers: &HeaderMap) -> String {
    text(headers.get("x-reason").map_or(b"Closed via management plugin", |reason| reason.as_bytes()))
}

async fn connections(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.connections(&caller, scope.clients(), &shape.query).await)
}

async fn connection(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.one(api.connection(&caller, &name).await)
}

async fn close_connection(Call(api, caller): Call, Path(name): Path<String>, headers: HeaderMap) -> Result<StatusCode> {
    done(api.close_connection(&caller, &name, &reason(&headers)).await)
}

async fn close_connections_of(
    Call(api, caller): Call,
    Path(user): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    done(api.close_connections_of(&caller, &user, &reason(&headers)).await)
}

async fn channels(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.channels(&caller, scope.clients(), &shape.query).await)
}

async fn channels_of_connection(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.list(api.channels(&caller, ClientsOf::Connection(&name), &shape.query).await)
}

async fn channel(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.one(api.channel(&caller, &name).await)
}

async fn consumers(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.consumers(&caller, scope.vhost.as_deref(), &shape.query).await)
}
