//! The console in a real Chromium. It needs `chromium` and `chromedriver`, so it runs only when it is asked for:
//! `cargo test -p warren-integration-tests --test browser`.
//!
//! A browser is costly to start, so one cluster and one browser go through all the stories in turn.

#![allow(clippy::unwrap_used, reason = "every function here is part of a test")]

mod chromium;
#[allow(dead_code, unused_imports, reason = "the main suite uses the rest")]
#[path = "../suite/harness/mod.rs"]
mod harness;

use chromium::Browser;
use harness::*;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const ESCAPE: &str = "\u{e00c}";
const NO_COMPLAINTS: [&str; 0] = [];

#[tokio::test]
async fn an_operator_runs_a_cluster_from_the_console() {
    let mut cluster = Cluster::start(Shape::split().and("router-2", &["router"])).await;
    let browser = Browser::start(&cluster, "front-1").await;
    browser.find("[name=user]:focus").await;
    browser.press(&format!("guest{TAB}guest{ENTER}")).await;
    browser.see("h1", "Overview").await;

    a_queue_is_made_bound_filled_looked_at_and_purged(&cluster, &browser).await;
    a_shovel_is_made_watched_edited_restarted_and_deleted(&cluster, &browser).await;
    odd_names_and_bodies_show_as_text_and_their_links_work(&cluster, &browser).await;
    a_refresh_keeps_the_focus_the_scroll_and_what_was_typed(&cluster, &browser).await;
    the_theme_is_kept_and_pages_fit_a_narrow_window(&browser).await;
    the_map_changes_when_a_router_is_killed(&mut cluster, &browser).await;
    assert_eq!(browser.complaints().await, NO_COMPLAINTS);

    a_refusal_and_a_lost_broker_are_explained_in_place(&mut cluster, &browser).await;
}

async fn a_queue_is_made_bound_filled_looked_at_and_purged(cluster: &Cluster, browser: &Browser) {
    browser.click("nav a", "Queues").await;
    browser.see(".empty", "There are no queues.").await;
    browser.begin("New queue", &[("name", "orders"), ("x-max-length", "500")]).await;
    browser.finish("has been created").await;
    browser.begin("Bind", &[("source", "amq.topic"), ("key", "order.*")]).await;
    browser.finish("is bound to").await;

    browser.click("td a", "amq.topic").await;
    browser.see("h1", "amq.topic").await;
    browser.begin("Publish", &[("key", "order.paid"), ("body", "first\nsecond"), ("headers", "region = eu")]).await;
    browser.finish("has reached a queue").await;
    assert_eq!(browser.texts(".route a.accent .name").await, ["amq.topic", "orders"]);
    browser.click(".route .name", "orders").await;
    browser.click("main a", "Look at messages").await;
    browser.see("pre", "first\nsecond").await;
    browser.see(".pair", "region: eu").await;
    let client = cluster.client().await;
    let message = client.take("orders").await;
    assert_eq!((message.body(), message.redelivered), ("first\nsecond", false), "looking leaves no mark");
    client.requeue(&message).await;
    client.await_ready("orders", 1).await;

    browser.click("main a", "orders").await;
    browser.begin("Purge", &[]).await;
    assert_eq!(browser.texts(":focus").await, ["Cancel"]);
    browser.press(ENTER).await;
    browser.find("dialog:not([open])").await;
    assert_eq!(client.ready("orders").await, 1, "nothing is purged before the answer is yes");
    browser.begin("Purge", &[]).await;
    browser.finish("Purged 1 message.").await;
    assert_eq!(client.ready("orders").await, 0);
}

async fn a_shovel_is_made_watched_edited_restarted_and_deleted(cluster: &Cluster, browser: &Browser) {
    let (client, from) = (cluster.client().await, format!("amqp://guest:guest@{}", cluster.first_front()));
    browser.click("nav a", "Shovels").await;
    browser.see(".empty", "There are no shovels.").await;
    let fields = [("name", "<b>mover"), ("src-uri", &from), ("src-queue", "orders"), ("dest-queue", "moved")];
    browser.begin("New shovel", &fields).await;
    browser.finish("has been saved").await;
    browser.see("td .state", "running").await;
    browser.see("td", "<b>mover").await;
    client.fill("orders", 42).await;
    browser.see("td.number", "42").await;

    browser.begin("Edit", &[("dest-queue", "-on"), ("settings", "dest-predeclared = true")]).await;
    let shown = browser.run("return document.querySelector('dialog [name=src-uri]').value", json!([])).await;
    assert_eq!(shown, from.replace(":guest", ":****"));
    browser.finish("has been saved").await;
    browser.see("td", "no queue 'moved-on'").await;
    client.queue("moved-on").await;
    browser.begin("Restart", &[]).await;
    browser.finish("is restarting").await;
    client.publish("", "orders", "with the same password").await;
    client.await_ready("moved-on", 1).await;

    browser.begin("Delete", &[]).await;
    browser.finish("has been deleted").await;
    browser.see(".empty", "There are no shovels.").await;
}

async fn odd_names_and_bodies_show_as_text_and_their_links_work(cluster: &Cluster, browser: &Browser) {
    const MARKUP: &str = r#"</script></title><img src=x onerror="alert('x')">&amp;"#;
    let client = cluster.client().await;
    let odd = [
        (MARKUP, MARKUP),
        ("..", ".."),
        ("a/b%2F?c=d#e+ \\", "a/b%2F?c=d#e+ \\"),
        ("注文 طلب 🐇", "注文 طلب 🐇"),
        ("\u{1}\u{202e}", r"\u{1}\u{202e}"),
    ];
    for (name, shown) in odd {
        client.queue(name).await;
        client.exchange(name, "direct").await;
        client.bind(name, name, name).await;
        let headers = table![name => name, "raw" => AMQPValue::ByteArray(vec![0xff, b'<'].into())];
        client.publish_with(name, name, name, persistent().with_headers(headers)).await;

        browser.open("/console/queues").await;
        browser.click("td a", shown).await;
        browser.click("main a", "Look at messages").await;
        browser.find(".message").await;
        assert_eq!(browser.texts(".pair").await.len(), 2);
        browser.see(".pair", &format!("{shown}: {shown}")).await;
        browser.see(".pair", r#"raw: b"\xff<""#).await;
        browser.see("pre", if name == shown { name } else { "01 e2 80 ae" }).await;
        browser.click(".message a", shown).await;
        browser.see(".heading p", "Exchange in vhost").await;
        assert_eq!(browser.texts("h1").await, [shown]);
        assert!(browser.texts("main img, main script").await.is_empty());
        browser.begin("Delete", &[]).await;
        browser.finish("has been deleted").await;
        assert!(!client.has_exchange(name).await);
    }
    browser.click("td a", "(default)").await;
    browser.see("h1", "(default)").await;
    browser.find("[name=key]").await.send_keys(&format!("{MARKUP}{ENTER}")).await.unwrap();
    browser.see(".route a.accent title", MARKUP).await;
}

async fn a_refresh_keeps_the_focus_the_scroll_and_what_was_typed(cluster: &Cluster, browser: &Browser) {
    let client = cluster.client().await;
    for number in 0..40 {
        client.queue(&format!("filler-{number}")).await;
    }
    browser.open("/console/queues").await;
    browser.press("/").await;
    browser.press("half typed").await;
    browser.run("scrollTo(0, 40)", json!([])).await;
    client.fill("orders", 321).await;
    browser.see("td", "321").await;
    let state = browser.run("return [document.activeElement.value, scrollY]", json!([])).await;
    assert_eq!(state, json!(["half typed", 40]));
}

async fn the_theme_is_kept_and_pages_fit_a_narrow_window(browser: &Browser) {
    let background = async || browser.run("return getComputedStyle(document.body).backgroundColor", json!([])).await;
    browser.click("#theme", "Theme: auto").await;
    let light = background().await;
    browser.click("#theme", "Theme: light").await;
    browser.resize(400).await;
    for page in
        ["/", "/console/map", "/console/queues", "/console/queue?vhost=%2F&name=orders", "/console/node?name=queue-1"]
    {
        browser.open(page).await;
        assert_ne!(background().await, light);
        let widths =
            browser.run("return [innerWidth, document.documentElement.scrollWidth <= innerWidth]", json!([])).await;
        assert_eq!(widths, json!([400, true]), "{page}");
    }
    browser.resize(1280).await;
}

async fn the_map_changes_when_a_router_is_killed(cluster: &mut Cluster, browser: &Browser) {
    cluster.client().await.queue("steady").await;
    let traffic = Traffic::start(cluster, &["steady"]).await;
    let story = async {
        browser.click("nav a", "Map").await;
        let flowing = async || {
            let wires = browser.texts(".map .flowing title").await;
            ["router-1", "router-2"]
                .into_iter()
                .find(|router| wires.iter().any(|it| it.starts_with(&format!("front-1 to {router}"))))
        };
        let victim = until_some("messages to flow on the map", flowing).await;
        let survivor = if victim == "router-1" { "router-2" } else { "router-1" };
        until("every node to be up", async || browser.texts(".map .bad, .map .broken").await.is_empty()).await;
        browser.run("window.isSamePage = true", json!([])).await;

        cluster.kill(victim);
        browser.see(".map a.bad .name", victim).await;
        browser.see(".map .broken title", &format!("front-1 to {victim}: down")).await;
        browser.see(".map .flowing title", &format!("{survivor} to queue-1")).await;
        browser.see("main .note", &format!("{victim} is not answering.")).await;
        assert_eq!(browser.run("return window.isSamePage", json!([])).await, true);
    };
    traffic.during(story).await;
}

async fn a_refusal_and_a_lost_broker_are_explained_in_place(cluster: &mut Cluster, browser: &Browser) {
    browser.open("/console/queues").await;
    browser.begin("New queue", &[("name", "orders"), ("x-max-length", &format!("7{ENTER}"))]).await;
    browser.see("dialog .note", "inequivalent arg 'x-max-length'").await;
    assert_eq!(browser.run("return document.querySelector('dialog [name=name]').value", json!([])).await, "orders");
    assert!(matches!(&browser.complaints().await[..], [refusal] if refusal.contains("400")), "the log is being read");
    browser.press(ESCAPE).await;

    cluster.kill("front-1");
    browser.see("#outage:not([hidden])", "The broker is not answering.").await;
    cluster.launch("front-1");
    browser.see("h1", "Log in").await;
}
