//! TLS for AMQP and HTTP, client certificates, and replacing the files.

use std::fs;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

const NODE: &str = "node-1";
const GUEST: &[u8] = b"\0guest\0guest";

/// One node, with a certificate from `authority` and these keys besides, and its `amqps` and `https` addresses.
async fn start(authority: &Authority, keys: &[(&'static str, &str)]) -> (Cluster, [SocketAddr; 2]) {
    let shape = Shape::of(&[(NODE, &["front", "router", "queue", "catalog"])]);
    let shape = shape.tuned("tls_certificate", r#""server.pem""#).tuned("tls_key", r#""server.key""#);
    let mut cluster = Cluster::prepare(keys.iter().fold(shape, |shape, (key, value)| shape.set(NODE, key, value)));
    // Those of a node that could join, and never does.
    let ports = [1, 2].map(|past| SocketAddr::new(cluster.http(NODE).ip(), cluster.http(NODE).port() + past));
    let [amqps, https] = ports.map(|address| format!("\"{address}\""));
    cluster.reshape(|shape| shape.set(NODE, "amqps", &amqps).set(NODE, "https", &https));
    install(&cluster, &authority.issue("server"));
    fs::write(cluster.folder().join("clients.pem"), authority.pem()).unwrap();
    cluster.launch_all().await;
    (cluster, ports)
}

fn install(cluster: &Cluster, identity: &Identity) {
    fs::write(cluster.folder().join("server.pem"), identity.certificate.pem()).unwrap();
    fs::write(cluster.folder().join("server.key"), identity.key.serialize_pem()).unwrap();
}

#[tokio::test]
async fn messages_and_requests_cross_tls_and_new_files_count_without_a_restart() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let (mut cluster, [amqps, https]) = start(&old, &[]).await;
    cluster.client().await.queue("jobs").await;
    let mut client = Raw::over(old.dial(amqps, b"", None).await.unwrap()).enter("PLAIN", GUEST).await;
    // More than the sockets hold, so that the broker's last write has to wait for the client.
    let body = "0123456789".repeat(400_000);
    client.consume("jobs", true).await;
    for body in [&body, "small", &body] {
        client.publish("", "jobs", body);
    }
    for body in [&body, "small", &body] {
        assert!(client.delivery().await.1 == body);
    }
    let mut mistaken = Raw::dial(amqps).await;
    mistaken.bytes(b"AMQP\0\0\x09\x01");
    assert!(mistaken.read_to_end().await.starts_with(b"\x15\x03"), "a TLS alert");

    let whoami = async |authority: &Authority| {
        let (mut stream, mut reply) = (authority.dial(https, b"", None).await.unwrap(), String::new());
        let head = "GET /api/whoami HTTP/1.1\r\nHost: broker.example\r\nConnection: close\r\n";
        stream.write_all(format!("{head}Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n").as_bytes()).await.unwrap();
        step("an HTTP reply", stream.read_to_string(&mut reply)).await.unwrap();
        assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("guest"), "{reply}");
    };
    whoami(&old).await;
    let (mut browser, mut page) = (old.dial(https, b"", None).await.unwrap(), String::new());
    browser
        .write_all(b"GET /console/login HTTP/1.1\r\nHost: broker.example\r\nConnection: close\r\n\r\n")
        .await
        .unwrap();
    step("the login page", browser.read_to_string(&mut page)).await.unwrap();
    assert!(page.contains("; HttpOnly; SameSite=Lax; Secure;"), "the console's cookie is for TLS alone: {page}");

    let next = new.issue("server");
    for (file, text, why) in [
        ("server.pem", next.certificate.pem(), "server.key: it is not the key of"),
        ("server.key", next.key.serialize_pem()[..100].into(), "server.key: its PEM text is damaged"),
        ("server.pem", String::new(), "server.pem: it holds no certificate"),
    ] {
        fs::write(cluster.folder().join(file), text).unwrap();
        old.dial(amqps, b"", None).await.expect("the old certificate stays in use");
        assert!(cluster.process(NODE).stderr().contains(why), "{why}");
    }
    assert!(!cluster.process(NODE).output().contains(&next.key.serialize_pem()[30..60]));
    install(&cluster, &next);
    assert!(old.dial(amqps, b"", None).await.is_err());
    Raw::over(new.dial(amqps, b"", None).await.unwrap()).enter("PLAIN", GUEST).await;
    whoami(&new).await;
    client.expect_nothing().await;

    cluster.terminate(NODE).await;
    fs::remove_file(cluster.folder().join("server.key")).unwrap();
    cluster.launch(NODE);
    assert!(!cluster.process(NODE).exit().await.success());
    assert!(cluster.process(NODE).stderr().contains("cannot read server.key"));
}

#[tokio::test]
async fn a_client_of_tls_1_2_that_prefers_aes_gets_a_cipher_whose_keys_never_wear_out() {
    let authority = Authority::new("ours");
    let (_cluster, [amqps, _]) = start(&authority, &[]).await;
    let stream = authority.dial_in(&[&rustls::version::TLS12], amqps, b"", None).await.unwrap();
    let suite = stream.get_ref().1.negotiated_cipher_suite().unwrap().suite();
    assert_eq!(suite, rustls::CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
    Raw::over(stream).enter("PLAIN", GUEST).await;
}

#[tokio::test]
async fn a_required_certificate_logs_in_as_its_distinguished_name() {
    let (ours, theirs) = (Authority::new("ours"), Authority::new("theirs"));
    let (cluster, [amqps, _]) = start(&ours, &[("tls_client_ca", r#""clients.pem""#)]).await;
    let api = cluster.api();
    api.put("/api/users/CN=billing,O=Acme", json!({ "password_hash": "", "tags": "" })).await;
    api.permit("CN=billing,O=Acme", "/", [".*"; 3]).await;
    let dial = async |identity: Option<Identity>| Raw::over(ours.dial(amqps, b"", identity.as_ref()).await.unwrap());

    let _billing = dial(Some(ours.issue("billing"))).await.enter("EXTERNAL", b"guest").await;
    api.await_value("/api/connections", "/0/user", json!("CN=billing,O=Acme")).await;
    let connection = &api.get("/api/connections").await[0];
    assert_eq!((&connection["ssl"], &connection["auth_mechanism"]), (&json!(true), &json!("EXTERNAL")));
    assert!(!dial(Some(ours.issue("nobody"))).await.gets_in("EXTERNAL", b"").await);
    assert!(dial(Some(ours.issue("nobody"))).await.gets_in("PLAIN", GUEST).await);
    // With TLS 1.3, a client hears that its certificate was refused only when it next reads.
    for identity in [None, Some(theirs.issue("billing"))] {
        let mut refused = dial(identity).await;
        refused.bytes(b"AMQP\0\0\x09\x01");
        assert_eq!(refused.read_to_end().await, b"");
    }
}

#[tokio::test]
async fn an_optional_certificate_logs_in_as_its_common_name_also_behind_a_proxy() {
    let keys = [
        ("tls_client_ca", r#""clients.pem""#),
        ("tls_client_certificates", r#""optional""#),
        ("tls_login_name", r#""common_name""#),
        ("proxy_protocol", "true"),
    ];
    let authority = Authority::new("ours");
    let (_cluster, [amqps, _]) = start(&authority, &keys).await;
    let dial = async |from: &str, identity| {
        let header = format!("PROXY TCP4 {from} 10.0.0.1 4711 5671\r\n");
        Raw::over(authority.dial(amqps, header.as_bytes(), identity).await.unwrap())
    };
    let guest = authority.issue("guest");
    assert!(dial("127.0.0.1", Some(&guest)).await.gets_in("EXTERNAL", b"").await);
    assert!(!dial("192.0.2.7", Some(&guest)).await.gets_in("EXTERNAL", b"").await, "guest is for loopback");
    assert!(dial("127.0.0.1", None).await.gets_in("PLAIN", GUEST).await);
    let mut bare = dial("127.0.0.1", None).await;
    assert_eq!(bare.log_in("EXTERNAL", b"guest").await.mechanisms.as_bytes(), b"PLAIN AMQPLAIN");
    bare.expect_connection_close(503).await;
}

#[tokio::test]
async fn the_commands_trust_only_their_ca_file_and_show_their_certificate() {
    let authority = Authority::new("ours");
    let (mut cluster, [amqps, https]) = start(&authority, &[("tls_client_ca", r#""clients.pem""#)]).await;
    let server = rcgen::generate_simple_self_signed([https.ip().to_string()]).unwrap();
    install(&cluster, &Identity { certificate: server.cert, key: server.signing_key });
    cluster.restart().await;
    let client = authority.issue("client");
    fs::write(cluster.folder().join("client.pem"), client.certificate.pem() + &client.key.serialize_pem()).unwrap();

    let shell = cluster.shell().with("WARREN_URL", &format!("https://{https}"));
    let shell = shell.with("AMQP_URL", &format!("amqps://{amqps}")).with("WARREN_CA_FILE", "server.pem");
    shell.ok("queue declare jobs").await;
    let lines = numbers(0..5000).join("\n") + "\n";
    shell.feed("publish jobs --identity-file client.pem", &lines).await.text();
    assert_eq!(shell.ok("consume jobs --count 5000 --identity-file client.pem").await, lines);
    shell.fails("consume jobs", 3, "CertificateRequired").await;
    for command in ["status", "consume jobs"] {
        shell.fails(&format!("{command} --ca-file clients.pem"), 3, "UnknownIssuer").await;
    }
    shell.fails("status --ca-file topology.toml", 2, "cannot read certificates").await;
}

#[tokio::test]
async fn a_shovel_speaks_tls_to_a_broker_that_it_trusts() {
    let authority = Authority::new("ours");
    let (mut cluster, [amqps, _]) = start(&authority, &[]).await;
    install(&cluster, &authority.issue_for(amqps.ip()));
    cluster.restart().await;
    fs::write(cluster.folder().join("theirs.pem"), Authority::new("theirs").pem()).unwrap();
    let (shell, body) = (cluster.shell(), "0123456789".repeat(100_000));
    let (restore, line) = (format!("shovel --from - --to amqps://{amqps} --to-queue q"), json!({ "payload": body }));
    shell.feed(&format!("{restore} --ca-file theirs.pem"), line.to_string()).await.failed(3, "no TLS with");
    shell.feed(&format!("{restore} --ca-file clients.pem"), line.to_string()).await.text();
    let dump = format!("shovel --from amqps://{amqps} --from-ca-file clients.pem --from-queue q --to - -n 1");
    assert_eq!(shell.json(&dump).await["payload"], body);
}

#[tokio::test]
async fn the_load_generator_speaks_tls_to_a_broker_that_it_trusts() {
    let authority = Authority::new("ours");
    let (mut cluster, [amqps, _]) = start(&authority, &[]).await;
    install(&cluster, &authority.issue_for(amqps.ip()));
    cluster.restart().await;
    fs::write(cluster.folder().join("theirs.pem"), Authority::new("theirs").pem()).unwrap();
    let (shell, perf) = (cluster.shell(), format!("perf --url amqps://{amqps} --count 500 --size 1KiB --json"));
    shell.fails(&format!("{perf} --ca-file theirs.pem"), 2, "no TLS with").await;
    assert_eq!(shell.json(&format!("{perf} --ca-file clients.pem")).await["received"], 500);
}
