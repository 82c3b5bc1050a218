//! What the HTTP port refuses.

use tokio::net::TcpStream;

use crate::harness::*;

const LOGIN: &str = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n";

/// The reply to a head that no body follows.
async fn reply_to(cluster: &Cluster, head: &str) -> String {
    let mut raw = Raw::dial(cluster.http("serve")).await;
    raw.bytes(format!("{head}Host: broker\r\nConnection: close\r\n\r\n").as_bytes());
    String::from_utf8(raw.read_to_end().await).unwrap()
}

#[tokio::test]
async fn oversized_malformed_and_cross_site_requests_are_refused_and_change_nothing() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let api = cluster.api();
    let put = "PUT /api/queues/%2F/q HTTP/1.1\r\nContent-Length: 300000\r\n";
    let publish = "POST /api/exchanges/%2F/amq.direct/publish HTTP/1.1\r\nContent-Length: 26000000\r\n";
    for (head, status) in [
        (put.to_owned(), "401"),
        (format!("{put}{LOGIN}"), "413"),
        (format!("{publish}{LOGIN}"), "413"),
        (format!("GET /api/whoami HTTP/1.1\r\nPadding: {}\r\n", "x".repeat(33_000)), "431"),
        ("GET /api/whoami HTTP/1.1\r\nAuthorization: Basic !\r\n".into(), "401"),
        (format!("GET /api/queues/%FF HTTP/1.1\r\n{LOGIN}"), "400"),
    ] {
        let reply = reply_to(&cluster, &head).await;
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{head:.80}: {reply}");
    }

    let deep = format!(r#"{{"arguments": {{"a": {}{}}}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let wide = json!({"arguments": {"a": "x".repeat(200_000)}}).to_string();
    for (body, cause) in [
        ("{", "not_json"),
        ("[true]", "not_json"),
        (&deep, "recursion limit"),
        (&wide, "larger than"),
        (r#"{"durable": "perhaps"}"#, "true or false"),
        (r#"{"arguments": {"a": null}}"#, "null_not_allowed"),
        (r#"{"arguments": {"x-max-length": "many"}}"#, "x-max-length"),
    ] {
        let reply = Reply::to(api.request("PUT", "/api/queues/%2F/q").body(body.to_owned())).await;
        assert!(reply.status == 400 && reply.text.contains(cause), "{body:.80}: {reply:?}");
    }
    assert_eq!(api.status("PUT", &format!("/api/queues/%2F/{}", "q".repeat(256)), Value::Null).await, 400);
    for (name, value) in [("Origin", "http://elsewhere.example"), ("Origin", "null"), ("Sec-Fetch-Site", "same-site")] {
        assert_eq!(Reply::to(api.request("PUT", "/api/queues/%2F/q").header(name, value)).await.status, 403);
    }
    assert_eq!(api.get("/api/queues").await, json!([]));

    let mut oldest = Raw::dial(cluster.http("serve")).await;
    let mut silent = Vec::new();
    for _ in 0..512 {
        silent.push(TcpStream::connect(cluster.http("serve")).await.unwrap());
    }
    assert_eq!(cluster.api().get("/api/whoami").await["name"], "guest");
    assert_eq!(oldest.read_to_end().await, b"");
    cluster.assert_healthy();
}

#[tokio::test]
async fn behind_a_proxy_guest_logs_in_only_if_the_header_says_loopback() {
    let cluster = Cluster::start(Shape::single().tuned("http_proxy_protocol", "true")).await;
    for (client, status) in [("127.0.0.1", "HTTP/1.1 200"), ("192.0.2.7", "HTTP/1.1 401")] {
        let head = format!("PROXY TCP4 {client} 10.0.0.1 4711 15672\r\nGET /api/whoami HTTP/1.1\r\n{LOGIN}");
        assert!(reply_to(&cluster, &head).await.starts_with(status));
    }
}
