//! Health checks, which answer 200 or 503.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use super::Scope;
use crate::http::{Call, Routes};
use crate::{Api, Check, Error, Health, Result};

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    let closed = |check: Check| move |Call(api, _): Call| async move { api.check(check).await };
    // As in RabbitMQ, those that a load balancer asks need no login.
    let open = |check: Check| move |State(api): State<Api>| async move { api.check(check).await };
    routes
        .get("/api/aliveness-test/{vhost}", aliveness_test)
        .get("/api/healthchecks/node", closed(Check::LocalAlarms))
        .get("/api/healthchecks/node/{node}", node)
        .get("/api/health/checks/alarms", closed(Check::Alarms))
        .get("/api/health/checks/local-alarms", closed(Check::LocalAlarms))
        .get("/api/health/checks/virtual-hosts", closed(Check::Catalog))
        .get("/api/health/checks/metadata-store/initialized", closed(Check::Catalog))
        .get("/api/health/checks/metadata-store/initialized/with-data", closed(Check::Catalog))
        .get("/api/health/checks/certificate-expiration/{within}/{unit}", certificate_expiration)
        .get("/api/health/checks/port-listener/{port}", port_listener)
        .get("/api/health/checks/protocol-listener/{protocols}", protocol_listener)
        .get("/api/health/checks/node-is-quorum-critical", quorum_critical)
        .get("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", leaders)
        .get("/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}", leaders)
        .get("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", leaders)
        .get("/api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}", leaders)
        .get("/api/health/checks/is-in-service", open(Check::InService))
        .get("/api/health/checks/below-node-connection-limit", open(Check::BelowConnectionLimit))
        .get("/api/health/checks/ready-to-serve-clients", open(Check::ReadyToServeClients))
}

impl IntoResponse for Health {
    fn into_response(self) -> Response {
        let Self { failure, mut details } = self;
        details["status"] = failure.map_or("ok", |_| "failed").into();
        if let Some(reason) = failure {
            details["reason"] = reason.into();
        }
        (failure.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE), Json(details)).into_response()
    }
}

async fn aliveness_test(Call(api, caller): Call, Path(vhost): Path<String>) -> Result<Health> {
    api.aliveness_test(&caller, &vhost).await
}

async fn node(Call(api, _): Call, Path(name): Path<String>) -> Result<Health> {
    api.check(Check::Node(name)).await
}

async fn certificate_expiration(Call(api, _): Call, Path((within, unit)): Path<(String, String)>) -> Result<Health> {
    let within: u32 = within.parse().map_err(|_| Error::bad_request("Invalid expiration value."))?;
    let days = match &*unit {
        "days" => 1,
        "weeks" => 7,
        "months" => 31,
        "years" => 366,
        _ => return Err(Error::bad_request("Time unit not recognised. Supported units: days, weeks, months, years.")),
    };
    api.check(Check::CertificateExpiration(Duration::from_hours(24 * days) * within)).await
}

async fn port_listener(Call(api, _): Call, Path(port): Path<String>) -> Result<Health> {
    api.check(Check::PortListener(port.parse().map_err(|_| Error::bad_request("Invalid port"))?)).await
}

async fn protocol_listener(Call(api, _): Call, Path(names): Path<String>) -> Result<Health> {
    let protocol = |name: &str| match name.trim() {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp0_9_1" => "amqp".into(),
        "amqps" => "amqp/ssl".into(),
        "management" | "ui" => "http".into(),
        other => other.into(),
    };
    api.check(Check::ProtocolListeners(names.to_lowercase().split(',').map(protocol).collect())).await
}

async fn quorum_critical(Call(api, caller): Call) -> Result<Health> {
    api.check_quorum_critical(&caller).await
}

async fn leaders(Call(api, caller): Call, Path(scope): Path<Scope>) -> Result<Health> {
    api.check_leaders(&caller, scope.vhost.as_deref(), scope.pattern.as_deref()).await
}
