//! Definitions in RabbitMQ's format: in, out, and at start-up.

use std::fs;

use crate::harness::*;

const LIBRARY: &str = include_str!("../../fixtures/definitions.json");

in_shapes!([single, split]: an_import_takes_effect_and_is_exported_as_it_came);
in_shapes!([single]: a_file_with_problems_changes_nothing_and_each_is_named);

/// What the library's file says, as its clerk meets it.
async fn assert_library_works(cluster: &Cluster) {
    let clerk = cluster.shell().as_user("clerk", "quiet-please").with("WARREN_VHOST", "library");
    clerk
        .feed("publish lent.today --exchange loans --header kind=book", "a\nb\nc\n")
        .await
        .failed(6, "the first 2 are safe");
    clerk.feed("publish lost.today --exchange loans", "d\n").await.text();
    clerk.feed("publish sold.today --exchange loans", "e\n").await.failed(4, "topic 'sold.today'");
    assert_eq!(
        clerk.ok("consume loans.books --count 2").await + &clerk.ok("consume loans.other --count 1").await,
        "a\nb\nd\n"
    );
}

async fn an_import_takes_effect_and_is_exported_as_it_came(cluster: &mut Cluster) {
    let (shell, api) = (cluster.shell(), cluster.api());
    let before = shell.ok("definitions export").await;
    assert!(
        shell.feed("definitions import - --dry-run", LIBRARY).await.text().starts_with("would import 1 user, 1 vhost")
    );
    assert_eq!(shell.ok("definitions export").await, before);

    let library: Value = serde_json::from_str(LIBRARY).unwrap();
    assert_eq!(api.status("POST", "/api/definitions", library.clone()).await, 204);
    assert_library_works(cluster).await;
    let client = cluster.client().await;
    let exclusive = client.declare("", QueueDeclareOptions { exclusive: true, ..Default::default() }, table! {}).await;
    client.bind(exclusive.name().as_str(), "amq.topic", "#").await;

    shell.ok("definitions export all.json").await;
    let export = fs::read_to_string(cluster.folder().join("all.json")).unwrap();
    let exported: Value = serde_json::from_str(&export).unwrap();
    for (list, things) in library.as_object().unwrap().iter().filter(|(_, things)| things.is_array()) {
        let is_imported = |thing: &&Value| thing["name"] != "guest" && thing["user"] != "guest" && thing["name"] != "/";
        assert_eq!(
            &Value::from_iter(exported[list].as_array().unwrap().iter().filter(is_imported).cloned()),
            things,
            "{list}"
        );
    }
    assert_eq!(api.get("/api/permissions/library/guest").await["configure"], ".*");
    assert_eq!(shell.feed("definitions import all.json", "").await.errors, "");
    assert_eq!(shell.ok("definitions export").await, export);

    shell.ok("vhost set annex --description Loans --tags trial").await;
    let one = shell.ok("definitions export --vhost library").await;
    shell.feed("definitions import -", &one).await.failed(6, "must be imported into one");
    shell.feed("definitions import - --vhost annex", &one).await.text();
    assert_eq!(shell.ok("definitions export --vhost annex").await, one.replace("library", "annex"));
}

async fn a_file_with_problems_changes_nothing_and_each_is_named(cluster: &mut Cluster) {
    let shell = cluster.shell();
    let before = shell.ok("definitions export").await;
    let broken = r#"{"users": [{"name": "u", "password": 1234567}, {"name": "v", "password_hash": "AAAA"}],
"vhosts": [{"name": "fine"}, 7],
"queues": [{"vhost": "fine", "name": "s", "arguments": {"x-queue-type": "stream"}},
  {"vhost": "fine", "durable": "perhaps"}, {"vhost": "gone", "name": "q", "name": "r"}],
"exchanges": [{"vhost": "fine", "name": "later", "type": "x-delayed-message"}],
"policies": [{"vhost": "fine", "name": "p", "pattern": "(", "definition": {"max-length": 1}}],
"bindings": [{"vhost": "fine", "source": "later", "destination": "s", "destination_type": "queue"},
  {"vhost": "fine", "source": "amq.topic", "destination": "typo", "destination_type": "queue"}]}"#;
    let ran = shell.feed("definitions import -", broken).await;
    let expected = [
        "nothing was imported: 11 problems",
        "line 1, column 38, users[0]: `password` must be a string",
        "line 1, column 48, users[1]: password_hash has 3 bytes",
        "line 2, column 30, vhosts[1]: this must be an object",
        "line 3, column 12, queues[0]: ",
        "line 4, column 3, queues[1]: `name` is missing",
        "line 4, column 32, queues[1]: `durable` must be true or false",
        "line 4, column 44, queues[2]: no vhost 'gone'",
        "line 4, column 83, queues[2]: `name` is given twice",
        "line 5, column 15, exchanges[0]: unknown exchange type 'x-delayed-message'",
        "line 6, column 14, policies[0]: ",
        "line 8, column 3, bindings[1]: no queue 'typo'",
    ];
    let is_each_named = ran.errors.lines().zip(expected).all(|(line, expected)| line.contains(expected));
    assert!(ran.code == 6 && is_each_named && !ran.errors.contains("1234567"), "{}", ran.errors);
    let deep = format!(
        r#"{{"global_parameters": [{{"name": "n", "value": {}{}}}]}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    for (file, says) in [
        (&b"{\"queues\": [\n{},]}"[..], "line 2, column 4: this is not JSON"),
        ("{\"queues\":\u{a0}[]}".as_bytes(), "U+00A0"),
        (b"{\n\"vhosts\": [{\"name\": \"caf\xe9\"}]}", "line 2 of the file is not UTF-8"),
        (b"", "this is not JSON"),
        (b"[]", "must be an object"),
        (b"--boundary\r\n", "send the file as the body"),
        (br#"{"Queues": []}"#, "these are no definitions"),
        (deep.as_bytes(), "nested too deeply"),
    ] {
        shell.feed("definitions import -", file).await.failed(6, says);
    }
    assert_eq!(shell.ok("definitions export").await, before);

    shell.ok("queue declare old").await;
    let doubtful = r#"{"users": [{"name": "u", "password": "plain", "tags": "management, monitoring"}],
"queues": [{"vhost": "/", "name": "old", "durable": false}, {"vhost": "/", "name": "a", "durabel": 1}, {"vhost": "/", "name": "b", "durabel": 1}],
"parameters": [{"vhost": "/", "component": "federation-upstream", "name": "s", "value": {"uri": "amqp://u:hush@h"}}],
"policies": [{"vhost": "/", "name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}]}"#;
    let ran = shell.feed("definitions import -", doubtful).await;
    let expected = [
        "queues[0]: it exists otherwise",
        "is ignored (and in 1 other place)",
        "'federation-upstream' parameter",
        "`ha-mode` has no effect",
    ];
    assert!(
        ran.errors.lines().map(Some).eq(expected.map(|part| ran.errors.lines().find(|line| line.contains(part)))),
        "{ran:?}"
    );
    assert_eq!(ran.text(), "imported 1 user, 1 policy, 1 parameter, 2 queues\n");
    shell.as_user("u", "plain").ok("status").await;
}

#[tokio::test]
async fn a_folder_is_imported_as_one_before_clients_are_let_in() {
    for shape in [Shape::single(), Shape::split()] {
        let mut cluster = Cluster::prepare(shape.tuned("definitions", "\"definitions\""));
        let folder = cluster.folder().join("definitions");
        fs::create_dir(&folder).unwrap();
        // The first file binds to what the second declares, and is saved as on Windows.
        let mut library: Value = serde_json::from_str(LIBRARY).unwrap();
        let bindings = format!("\u{feff}{}\r\n", json!({"bindings": library["bindings"].take()}));
        for (name, text) in
            [("1.json", &*bindings), ("2.json", &library.to_string()), (".3.json", "?"), ("README", "?")]
        {
            fs::write(folder.join(name), text).unwrap();
        }
        cluster.launch_all().await;
        assert_library_works(&cluster).await;

        let front = cluster.nodes_with("front")[0];
        cluster.terminate(front).await;
        fs::write(folder.join("3.json"), "{\"queues\": [\n{\"name\": \"q\", \"vhost\": \"absent\"}]}").unwrap();
        let mut refused = cluster.spawn("refused", cluster.command(front));
        assert!(!refused.exit().await.success() && refused.stdout().is_empty());
        assert!(refused.stderr().contains("definitions/3.json, line 2, column 1, queues[0]: no vhost 'absent'"));
    }
}
