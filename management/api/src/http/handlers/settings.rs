//! Policies and parameters.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_catalog::{CLUSTER_NAME, PolicyKind};

use super::{InVhost, Scope};
use crate::http::{Body, Call, Routes, Shape, done};
use crate::{Put, Result};

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    let ordinary = ["/api/policies", "/api/policies/{vhost}", "/api/policies/{vhost}/{name}"];
    let operators =
        ["/api/operator-policies", "/api/operator-policies/{vhost}", "/api/operator-policies/{vhost}/{name}"];
    policy_routes(policy_routes(routes, PolicyKind::User, ordinary), PolicyKind::Operator, operators)
        .get("/api/parameters", parameters)
        .get("/api/parameters/{component}", parameters)
        .get("/api/parameters/{component}/{vhost}", parameters)
        .get("/api/parameters/{component}/{vhost}/{name}", parameter)
        .put("/api/parameters/{component}/{vhost}/{name}", put_parameter)
        .delete("/api/parameters/{component}/{vhost}/{name}", delete_parameter)
        .get("/api/global-parameters", global_parameters)
        .get("/api/global-parameters/{name}", global_parameter)
        .put("/api/global-parameters/{name}", put_global_parameter)
        .delete("/api/global-parameters/{name}", delete_global_parameter)
        .get("/api/cluster-name", cluster_name)
        .put("/api/cluster-name", set_cluster_name)
}

fn policy_routes(routes: Routes, kind: PolicyKind, [all, of_vhost, one]: [&'static str; 3]) -> Routes {
    let list = move |Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape| async move {
        shape.list(api.policies(&caller, kind, scope.vhost.as_deref(), &shape.query))
    };
    let get = move |Call(api, caller): Call, Path((vhost, name)): InVhost, shape: Shape| async move {
        shape.one(api.policy(&caller, kind, &vhost, &name))
    };
    let put = move |Call(api, caller): Call, Path((vhost, name)): InVhost, Body(policy): Body<Value>| async move {
        api.put_policy(&caller, kind, &vhost, &name, &policy).await
    };
    let delete = move |Call(api, caller): Call, Path((vhost, name)): InVhost| async move {
        done(api.delete_policy(&caller, kind, &vhost, &name).await)
    };
    routes.get(all, list).get(of_vhost, list).get(one, get).put(one, put).delete(one, delete)
}

/// A component, a vhost and a name.
type ParameterPath = Path<(String, String, String)>;

#[derive(Deserialize)]
struct NewParameter {
    value: Value,
}

async fn parameters(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.parameters(&caller, scope.component.as_deref(), scope.vhost.as_deref(), &shape.query))
}

async fn parameter(
    Call(api, caller): Call,
    Path((component, vhost, name)): ParameterPath,
    shape: Shape,
) -> Result<Response> {
    shape.one(api.parameter(&caller, &component, &vhost, &name))
}

async fn put_parameter(
    Call(api, caller): Call,
    Path((component, vhost, name)): ParameterPath,
    Body(new): Body<NewParameter>,
) -> Result<Put> {
    api.put_parameter(&caller, &component, &vhost, &name, new.value).await
}

async fn delete_parameter(
    Call(api, caller): Call,
    Path((component, vhost, name)): ParameterPath,
) -> Result<StatusCode> {
    done(api.delete_parameter(&caller, &component, &vhost, &name).await)
}

async fn global_parameters(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    shape.list(api.global_parameters(&caller, &shape.query))
}

async fn global_parameter(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.one(api.global_parameter(&caller, &name))
}

async fn put_global_parameter(
    Call(api, caller): Call,
    Path(name): Path<String>,
    Body(new): Body<NewParameter>,
) -> Result<Put> {
    api.put_global_parameter(&caller, &name, new.value).await
}

async fn delete_global_parameter(Call(api, caller): Call, Path(name): Path<String>) -> Result<StatusCode> {
    done(api.delete_global_parameter(&caller, &name).await)
}

async fn cluster_name(Call(api, _): Call, shape: Shape) -> Result<Response> {
    shape.one(Ok(json!({"name": api.cluster_name()})))
}

#[derive(Deserialize)]
struct NewName {
    name: String,
}

async fn set_cluster_name(Call(api, caller): Call, Body(new): Body<NewName>) -> Result<StatusCode> {
    done(api.put_global_parameter(&caller, CLUSTER_NAME, new.name.into()).await)
}
