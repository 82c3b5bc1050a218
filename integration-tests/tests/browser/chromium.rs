//! A headless Chromium, driven through `chromedriver`, that talks to nothing but one broker.

use std::net::SocketAddr;
use std::process::Command;

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use rustix::process::{Signal, kill_process_group};

use crate::harness::*;

const FLAGS: [&str; 12] = [
    "--headless",
    "--no-sandbox", // CI runs as root, where Chromium has none.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--force-prefers-reduced-motion",
    "--window-size=1280,900",
];

pub struct Browser {
    client: Client,
    driver: Process,
    /// The session's address at the driver.
    session: (Http, String),
    broker: SocketAddr,
}

impl Browser {
    /// At the login page of a front.
    pub async fn start(cluster: &Cluster, front: &str) -> Self {
        let (broker, mut command) = (cluster.http(front), Command::new("chromedriver"));
        std::os::unix::process::CommandExt::process_group(command.arg("--port=0").env("TMPDIR", cluster.folder()), 0);
        let driver = cluster.spawn("chromedriver", command);
        let port = async || driver.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok();
        let address = SocketAddr::from(([127, 0, 0, 1], until_some("chromedriver to listen", port).await));

        let only_the_broker = format!("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {}", broker.ip());
        let wishes = json!({
            "goog:chromeOptions": {"args": ([&FLAGS[..], &[&only_the_broker]].concat())},
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(wishes).unwrap());
        let client = step("Chromium to start", builder.connect(&format!("http://{address}"))).await.unwrap();
        let session = (Http::new(address).anonymous(), client.session_id().await.unwrap().unwrap());
        let browser = Self { client, driver, session, broker };
        browser.open("/").await;
        browser
    }

    pub async fn open(&self, path: &str) {
        self.client.goto(&format!("http://{}{path}", self.broker)).await.unwrap();
    }

    /// Runs the body of a function in the page. It is null while the browser is between pages.
    pub async fn run(&self, script: &str, arguments: Value) -> Value {
        self.client.execute(script, serde_json::from_value(arguments).unwrap()).await.unwrap_or_default()
    }

    /// The text of each element that matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent.trim())";
        serde_json::from_value(self.run(script, json!([selector])).await).unwrap_or_default()
    }

    /// Waits until an element that matches has this in its text.
    pub async fn see(&self, selector: &str, text: &str) {
        let what = format!("{text:?} in `{selector}`");
        until(&what, async || self.texts(selector).await.iter().any(|it| it.contains(text))).await;
    }

    pub async fn find(&self, selector: &str) -> Element {
        until_some(selector, async || self.client.find(Locator::Css(selector)).await.ok()).await
    }

    /// Clicks the first element that matches and has exactly this text.
    pub async fn click(&self, selector: &str, text: &str) {
        let index = until_some(text, async || self.texts(selector).await.iter().position(|it| it == text)).await;
        self.client.find_all(Locator::Css(selector)).await.unwrap()[index].click().await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        self.client.active_element().await.unwrap().send_keys(keys).await.unwrap();
    }

    /// Opens the dialog that a link leads to, and types into its fields.
    pub async fn begin(&self, link: &str, fields: &[(&str, &str)]) {
        self.click("main a[data-dialog]", link).await;
        self.find("dialog[open] form").await;
        for (name, text) in fields {
            self.find(&format!("dialog [name='{name}']")).await.send_keys(text).await.unwrap();
        }
    }

    /// Sends the dialog's form, and waits for the page that says what came of it.
    pub async fn finish(&self, outcome: &str) {
        self.run("document.querySelectorAll('.content > [role=status]').forEach((it) => it.remove())", json!([])).await;
        self.find("dialog button").await.click().await.unwrap();
        self.see(".content > [role=status]", outcome).await;
    }

    /// Gives pages this width, which a headless window may be too large for.
    pub async fn resize(&self, width: u32) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size})).await;
    }

    /// One of the driver's own commands, which WebDriver lacks.
    async fn command(&self, path: &str, body: Value) -> Value {
        let (driver, id) = &self.session;
        driver.post(&format!("/session/{id}/{path}"), body).await
    }

    /// What has gone wrong since the last call, such as an exception, a breach of the policy or a failed request.
    pub async fn complaints(&self) -> Vec<String> {
        let log = self.command("se/log", json!({"type": "browser"})).await;
        let entries =
            log["value"].as_array().unwrap().iter().filter(|it| it["level"] == "SEVERE" || it["level"] == "WARNING");
        entries.map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The driver leads a group of its own, with all of Chromium's processes in it.
        let group = rustix::process::Pid::from_raw(self.driver.id().cast_signed()).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
    }
}
