//! The routes of RabbitMQ's shovel management plugin.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use warren_shovels::COMPONENT;

use super::{InVhost, Scope};
use crate::http::{Call, Routes, Shape, done};
use crate::{Error, Result};

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/shovels", list)
        .get("/api/shovels/{vhost}", list)
        .get("/api/shovels/vhost/{vhost}/{shovel}", one)
        .delete("/api/shovels/vhost/{vhost}/{shovel}", delete)
        .delete("/api/shovels/vhost/{vhost}/{shovel}/restart", restart)
}

async fn list(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.shovels(&caller, scope.vhost.as_deref(), &shape.query).await)
}

async fn one(Call(api, caller): Call, Path((vhost, name)): InVhost, shape: Shape) -> Result<Response> {
    shape.one(api.shovel(&caller, &vhost, &name))
}

/// As in RabbitMQ, it is no error here that the shovel is gone already.
async fn delete(Call(api, caller): Call, Path((vhost, name)): InVhost) -> Result<StatusCode> {
    let is_gone = |error: Error| if error.status == StatusCode::NOT_FOUND { Ok(()) } else { Err(error) };
    done(api.delete_parameter(&caller, COMPONENT, &vhost, &name).await.or_else(is_gone))
}

async fn restart(Call(api, caller): Call, Path((vhost, name)): InVhost) -> Result<StatusCode> {
    done(api.restart_shovel(&caller, &vhost, &name).await)
}
