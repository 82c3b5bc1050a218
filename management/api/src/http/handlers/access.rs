//! Vhosts, users, permissions and limits.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_catalog::Limited;

use super::{InVhost, Scope};
use crate::http::{Body, Call, Routes, Shape, done};
use crate::{Error, Grants, Listing, NewVhost, Password, Put, Result, VhostView, loose};

pub(in crate::http) fn routes(routes: Routes) -> Routes {
    routes
        .get("/api/whoami", whoami)
        .get("/api/vhosts", vhosts)
        .get("/api/vhosts/{vhost}", vhost)
        .put("/api/vhosts/{vhost}", put_vhost)
        .delete("/api/vhosts/{vhost}", delete_vhost)
        .get("/api/users", users)
        .get("/api/users/without-permissions", users_without_permissions)
        .post("/api/users/bulk-delete", delete_users)
        .get("/api/users/{user}", user)
        .put("/api/users/{user}", put_user)
        .delete("/api/users/{user}", delete_user)
        .get("/api/permissions", permissions)
        .get("/api/vhosts/{vhost}/permissions", permissions)
        .get("/api/users/{user}/permissions", permissions)
        .get("/api/permissions/{vhost}/{user}", permission)
        .put("/api/permissions/{vhost}/{user}", put_permission)
        .delete("/api/permissions/{vhost}/{user}", delete_permission)
        .get("/api/topic-permissions", topic_permissions)
        .get("/api/vhosts/{vhost}/topic-permissions", topic_permissions)
        .get("/api/users/{user}/topic-permissions", topic_permissions)
        .get("/api/topic-permissions/{vhost}/{user}", topic_permissions_there)
        .put("/api/topic-permissions/{vhost}/{user}", put_topic_permission)
        .delete("/api/topic-permissions/{vhost}/{user}", delete_topic_permissions)
        .delete("/api/topic-permissions/{vhost}/{user}/{exchange}", delete_topic_permissions)
        .get("/api/vhost-limits", vhost_limits)
        .get("/api/vhost-limits/{vhost}", vhost_limits)
        .put("/api/vhost-limits/{vhost}/{limit}", set_limit)
        .delete("/api/vhost-limits/{vhost}/{limit}", clear_limit)
        .get("/api/user-limits", user_limits)
        .get("/api/user-limits/{user}", user_limits)
        .put("/api/user-limits/{user}/{limit}", set_limit)
        .delete("/api/user-limits/{user}/{limit}", clear_limit)
}

async fn whoami(Call(_, caller): Call, shape: Shape) -> Result<Response> {
    shape.one(Ok(json!({"name": caller.name(), "tags": caller.user().tags, "is_internal_user": true})))
}

async fn vhosts(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    shape.list(api.vhosts(&caller, &shape.query).await)
}

async fn vhost(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.counted(api.vhost(&caller, &name).await, VhostView::lacks_counts)
}

async fn put_vhost(Call(api, caller): Call, Path(name): Path<String>, Body(new): Body<NewVhost>) -> Result<Put> {
    api.put_vhost(&caller, &name, new).await
}

async fn delete_vhost(Call(api, caller): Call, Path(name): Path<String>) -> Result<StatusCode> {
    done(api.delete_vhost(&caller, &name).await)
}

async fn users(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    shape.list(api.users(&caller, &shape.query))
}

async fn users_without_permissions(Call(api, caller): Call, shape: Shape) -> Result<Response> {
    shape.list(api.users_without_permissions(&caller, &shape.query))
}

async fn user(Call(api, caller): Call, Path(name): Path<String>, shape: Shape) -> Result<Response> {
    shape.one(api.user(&caller, &name))
}

#[derive(Deserialize)]
struct NewUser {
    /// Of any type for now, since the parser's complaint of a wrong one would quote it.
    password: Option<Value>,
    password_hash: Option<String>,
    hashing_algorithm: Option<String>,
    #[serde(default, deserialize_with = "loose::tags")]
    tags: Option<Vec<String>>,
}

/// As in RabbitMQ, a body with no password leaves the user with none.
async fn put_user(Call(api, caller): Call, Path(name): Path<String>, Body(new): Body<NewUser>) -> Result<Put> {
    let hash = new.password_hash.unwrap_or_default();
    let password = match new.password.filter(|password| password != "") {
        None => Password::Hashed { algorithm: new.hashing_algorithm.filter(|name| !name.is_empty()), hash },
        Some(Value::String(plain)) if hash.is_empty() => Password::Plain(plain),
        Some(Value::String(_)) => return Err(Error::bad_request("both_password_and_password_hash_are_provided")),
        Some(_) => return Err(Error::bad_request("the password must be a string")),
    };
    api.put_user(&caller, &name, password, new.tags.ok_or_else(|| Error::bad_request("tags_not_present"))?).await
}

async fn delete_user(Call(api, caller): Call, Path(name): Path<String>) -> Result<StatusCode> {
    done(api.delete_user(&caller, &name).await)
}

#[derive(Deserialize)]
struct Users {
    users: Vec<String>,
}

async fn delete_users(Call(api, caller): Call, Body(Users { users }): Body<Users>) -> Result<StatusCode> {
    done(api.delete_users(&caller, &users).await)
}

impl Scope {
    fn grants(&self) -> Grants<'_> {
        Grants { vhost: self.vhost.as_deref(), user: self.user.as_deref() }
    }
}

async fn permissions(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.permissions(&caller, scope.grants(), &shape.query))
}

async fn permission(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.one(api.permissions(&caller, scope.grants(), &Default::default())?.items.next().ok_or_else(Error::not_found))
}

#[derive(Deserialize)]
struct NewPermission {
    configure: String,
    write: String,
    read: String,
}

async fn put_permission(
    Call(api, caller): Call,
    Path((vhost, user)): InVhost,
    Body(new): Body<NewPermission>,
) -> Result<Put> {
    api.put_permission(&caller, &vhost, &user, [&new.configure, &new.write, &new.read]).await
}

async fn delete_permission(Call(api, caller): Call, Path((vhost, user)): InVhost) -> Result<StatusCode> {
    done(api.delete_permission(&caller, &vhost, &user).await)
}

async fn topic_permissions(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.topic_permissions(&caller, scope.grants(), &shape.query))
}

/// A list that is not found when it is empty.
async fn topic_permissions_there(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    match api.topic_permissions(&caller, scope.grants(), &shape.query) {
        Ok(Listing { total_count: 0, .. }) => Err(Error::not_found()),
        listing => shape.list(listing),
    }
}

#[derive(Deserialize)]
struct NewTopicPermission {
    exchange: String,
    write: String,
    read: String,
}

async fn put_topic_permission(
    Call(api, caller): Call,
    Path((vhost, user)): InVhost,
    Body(new): Body<NewTopicPermission>,
) -> Result<Put> {
    api.put_topic_permission(&caller, &vhost, &user, &new.exchange, [&new.write, &new.read]).await
}

#[derive(Deserialize)]
struct Topics {
    vhost: String,
    user: String,
    exchange: Option<String>,
}

async fn delete_topic_permissions(Call(api, caller): Call, Path(topics): Path<Topics>) -> Result<StatusCode> {
    done(api.delete_topic_permissions(&caller, &topics.vhost, &topics.user, topics.exchange.as_deref()).await)
}

async fn vhost_limits(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.vhost_limits(&caller, scope.vhost.as_deref(), &shape.query))
}

async fn user_limits(Call(api, caller): Call, Path(scope): Path<Scope>, shape: Shape) -> Result<Response> {
    shape.list(api.user_limits(&caller, scope.user.as_deref(), &shape.query))
}

/// A limit of a vhost, or else of a user.
#[derive(Deserialize)]
struct LimitPath {
    vhost: Option<String>,
    #[serde(default)]
    user: String,
    limit: String,
}

impl LimitPath {
    fn owner(&self) -> Limited {
        self.vhost.clone().map_or_else(|| Limited::User(self.user.clone()), Limited::Vhost)
    }
}

#[derive(Deserialize)]
struct NewLimit {
    #[serde(deserialize_with = "loose::integer")]
    value: i64,
}

async fn set_limit(
    Call(api, caller): Call,
    Path(path): Path<LimitPath>,
    Body(new): Body<NewLimit>,
) -> Result<StatusCode> {
    done(api.set_limit(&caller, path.owner(), &path.limit, Some(new.value)).await)
}

async fn clear_limit(Call(api, caller): Call, Path(path): Path<LimitPath>) -> Result<StatusCode> {
    done(api.set_limit(&caller, path.owner(), &path.limit, None).await)
}
