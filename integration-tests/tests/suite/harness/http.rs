//! A client of one node's HTTP port.

use std::net::SocketAddr;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{step, until};

/// Paths are given whole and already encoded, such as `/api/queues/%2F/jobs`.
#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    address: SocketAddr,
    login: Option<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        step("an HTTP reply", async {
            let response = request.send().await.unwrap();
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            Self { status, headers, text: response.text().await.unwrap() }
        })
        .await
    }

    /// Null if the body is empty.
    pub fn json(&self) -> Value {
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).expect(&self.text) }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }
}

impl Http {
    /// Logs in as `guest`.
    pub fn new(address: SocketAddr) -> Self {
        _ = rustls::crypto::aws_lc_rs::default_provider().install_default(); // Another test may have.
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let client = builder.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        Self { client, address, login: None }.as_user("guest", "guest")
    }

    pub fn as_user(&self, name: &str, password: &str) -> Self {
        Self { login: Some((name.into(), password.into())), ..self.clone() }
    }

    pub fn anonymous(&self) -> Self {
        Self { login: None, ..self.clone() }
    }

    /// A request to add to, and to hand to [`Reply::to`].
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("http://{}{path}", self.address));
        self.login.iter().fold(request, |request, (name, password)| request.basic_auth(name, Some(password)))
    }

    /// A null body is none.
    pub async fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = self.request(method, path);
        Reply::to(if body.is_null() { request } else { request.json(&body) }).await
    }

    pub async fn status(&self, method: &str, path: &str, body: Value) -> u16 {
        self.send(method, path, body).await.status
    }

    async fn succeed(&self, method: &str, path: &str, body: Value) -> Value {
        let reply = self.send(method, path, body).await;
        assert!((200..300).contains(&reply.status), "{method} {path}: {} {}", reply.status, reply.text);
        reply.json()
    }

    pub async fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, Value::Null).await
    }

    pub async fn put(&self, path: &str, body: Value) {
        self.succeed("PUT", path, body).await;
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.succeed("POST", path, body).await
    }

    pub async fn delete(&self, path: &str) {
        self.succeed("DELETE", path, Value::Null).await;
    }

    /// Waits until the JSON at `path` has `expected` at `pointer`.
    pub async fn await_value(&self, path: &str, pointer: &str, expected: Value) {
        until(&format!("{path} to have {expected} at {pointer}"), async || {
            self.send("GET", path, Value::Null).await.json().pointer(pointer) == Some(&expected)
        })
        .await;
    }
}
