//! The console over plain HTTP: cookies, tokens, headers and access. `tests/browser` has what needs a browser.

use crate::harness::*;

/// A browser without a script.
#[derive(Clone)]
pub struct Visitor {
    http: Http,
    cookie: String,
    token: String,
}

/// What stands between `before` and the next quotation mark.
fn quoted_after<'a>(html: &'a str, before: &str) -> impl Iterator<Item = &'a str> {
    html.split(before).skip(1).map(|rest| rest.split('"').next().unwrap())
}

impl Visitor {
    /// At the login page.
    async fn arrive(cluster: &Cluster) -> Self {
        let mut visitor = Self { http: cluster.api().anonymous(), cookie: String::new(), token: String::new() };
        visitor.take_cookie(&visitor.get("/console/login").await).await;
        visitor
    }

    pub async fn log_in(cluster: &Cluster, user: &str) -> Self {
        let (mut visitor, password) = (Self::arrive(cluster).await, format!("{user}-password"));
        let welcome = visitor.post("/console/login", &[("user", user), ("password", &password)]).await;
        assert_eq!(welcome.status, 303, "{}", welcome.text);
        visitor.take_cookie(&welcome).await;
        visitor
    }

    /// Keeps the cookie that a reply sets, and learns the token that goes with it.
    async fn take_cookie(&mut self, reply: &Reply) {
        self.cookie = reply.header("set-cookie").unwrap().split(';').next().unwrap().to_owned();
        let page = self.get("/console/login").await;
        self.token = quoted_after(&page.text, r#"name="token" value=""#).next().unwrap().to_owned();
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.http.request("GET", path).header("cookie", &self.cookie)).await
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> reqwest::RequestBuilder {
        let fields = [fields, &[("token", &self.token)]].concat();
        self.http.request("POST", path).header("cookie", &self.cookie).form(&fields)
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::to(self.form(path, fields)).await
    }

    async fn is_logged_in(&self) -> bool {
        self.get("/").await.status == 200
    }
}

#[tokio::test]
async fn a_session_is_a_guarded_cookie_that_ends_with_a_logout_a_new_password_or_its_user() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let (api, stranger) = (cluster.api(), Visitor::arrive(&cluster).await);
    api.add_user("ada", "management").await;

    let page = stranger.get("/console/login").await;
    assert!(page.header("set-cookie").unwrap().ends_with("; HttpOnly; SameSite=Lax; Path=/"), "{:?}", page.headers);
    let policy = page.header("content-security-policy").unwrap();
    assert!(
        policy.starts_with("default-src 'none'")
            && !policy.contains("unsafe")
            && policy.contains("frame-ancestors 'none'")
    );
    assert_eq!(
        [page.header("cache-control"), page.header("x-content-type-options")],
        [Some("no-store"), Some("nosniff")]
    );
    let proxied = Reply::to(stranger.http.request("GET", "/console/login").header("x-forwarded-proto", "https")).await;
    let secure = proxied.header("set-cookie").unwrap();
    assert!(secure.starts_with("__Host-") && secure.contains("; Secure"), "{secure}");
    assert!(stranger.cookie.starts_with("warren-"), "HTTP cannot replace a secure cookie, so it has its own");
    let forged =
        Reply::to(stranger.http.request("POST", "/console/login").header("sec-fetch-site", "cross-site")).await;
    assert_eq!((forged.status, forged.header("set-cookie")), (403, None), "another site cannot end a session");

    let wanted = stranger.get("/console/queues?search=a").await;
    let login = wanted.header("location").unwrap();
    let wrong = stranger.post(login, &[("user", "ada"), ("password", "not-her-password")]).await;
    assert!(wrong.status == 403 && !wrong.text.contains("not-her-password"));
    let right = [("user", "ada"), ("password", "ada-password")];
    assert_eq!(Visitor { token: "guessed".into(), ..stranger.clone() }.post(login, &right).await.status, 403);
    assert_eq!(stranger.post(login, &right).await.header("location"), Some("/console/queues?search=a"));
    assert_eq!(stranger.post("/console/login?next=//example.org", &right).await.header("location"), Some("/"));
    assert!(!stranger.is_logged_in().await, "the cookie from before a login is worth nothing after it");

    let (leaver, stayer) = (Visitor::log_in(&cluster, "ada").await, Visitor::log_in(&cluster, "ada").await);
    assert_eq!(leaver.get("/api/whoami").await.status, 401, "the cookie is for the console alone");
    leaver.post("/console/logout", &[]).await;
    assert_eq!([leaver.is_logged_in().await, stayer.is_logged_in().await], [false, true]);
    let mut promoted = api.get("/api/users/ada").await;
    promoted["tags"] = json!("monitoring");
    api.put("/api/users/ada", promoted).await;
    assert_eq!(stayer.get("/console/map").await.status, 200, "new tags count at once");
    api.put("/api/users/ada", json!({"password": "another", "tags": "monitoring"})).await;
    assert!(!stayer.is_logged_in().await);

    api.add_user("ada", "management").await;
    let namesake = Visitor::log_in(&cluster, "ada").await;
    let same = api.get("/api/users/ada").await;
    api.delete("/api/users/ada").await;
    api.put("/api/users/ada", same).await;
    assert!(!namesake.is_logged_in().await, "a new user with the same name and hash is another");
    cluster.assert_healthy();
}

/// Each page, the tag that it needs, and whether it needs a permission in the vhost too.
const PAGES: [(&str, &str, bool); 24] = [
    ("/", "management", false),
    ("/console/map", "monitoring", false),
    ("/console/node?name=warren", "monitoring", false),
    ("/console/queues", "management", false),
    ("/console/queues?vhost=shop", "management", true),
    ("/console/queue?vhost=shop&name=secret", "management", true),
    ("/console/queue/messages?vhost=shop&name=secret", "management", true),
    ("/console/exchanges", "management", false),
    ("/console/exchange?vhost=shop&name=secret&key=secret", "management", true),
    ("/console/bindings", "management", false),
    ("/console/connections", "management", false),
    ("/console/channels", "management", false),
    ("/console/consumers", "management", false),
    ("/console/policies", "management", false),
    ("/console/policies?operator=", "management", false),
    ("/console/shovels", "monitoring", false),
    ("/console/shovels?vhost=shop", "monitoring", true),
    ("/console/users", "administrator", false),
    ("/console/user?name=guest", "administrator", false),
    ("/console/vhost?name=shop", "administrator", false),
    ("/console/permissions", "administrator", false),
    ("/console/permissions?topic=", "administrator", false),
    ("/console/definitions", "administrator", false),
    ("/console/definitions/export", "administrator", false),
];

/// Every command that one process can carry out, with its form, in an order in which an administrator can give them.
const COMMANDS: [(&str, &str); 24] = [
    ("queue/new", "vhost=shop&name=made&durable=true&x-max-length=5"),
    ("exchange/new", "vhost=shop&name=made&type=topic"),
    ("binding/new?vhost=shop&queue=made", "source=made&key=k"),
    ("exchange/publish?vhost=shop&name=made", "key=k&body=hello&headers=a = 1&properties=message_id = 7"),
    ("queue/return?vhost=shop&name=made", "count=1"),
    ("queue/purge?vhost=shop&name=secret", ""),
    ("binding/delete?vhost=shop&source=made&queue=made&key=k", ""),
    ("queue/delete?vhost=shop&name=made", ""),
    ("exchange/delete?vhost=shop&name=made", ""),
    ("policy/set", "vhost=shop&name=made&pattern=.&apply-to=queues&definition=max-length = 3"),
    ("policy/set?operator=", "vhost=shop&name=made&pattern=.&apply-to=queues&definition=max-length = 3"),
    ("policy/delete?vhost=shop&name=made", ""),
    ("policy/delete?vhost=shop&name=made&operator=", ""),
    ("shovel/set", "vhost=shop&name=made&src-queue=none&dest-exchange=secret&settings=src-predeclared = true"),
    ("shovel/delete?vhost=shop&name=made", ""),
    ("user/set", "name=made&password=p&again=p&tags=management&max-channels=3"),
    ("vhost/set", "name=made&type=quorum&max-queues=3"),
    ("permission/set?user=made", "vhost=made&configure=a&write=b&read=c"),
    ("permission/set?user=made&topic=", "vhost=made&exchange=amq.topic&write=b&read=c"),
    ("permission/delete?user=made&vhost=made&topic=&exchange=amq.topic", ""),
    ("permission/delete?user=made&vhost=made", ""),
    ("definitions", r#"sure=true&definitions={"queues": [{"vhost": "made", "name": "imported", "durable": true}]}"#),
    ("vhost/delete?name=made", ""),
    ("user/delete?name=made", ""),
];

#[tokio::test]
async fn pages_and_commands_follow_the_apis_rules_and_take_only_the_consoles_own_forms() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let api = cluster.api();
    api.put("/api/vhosts/shop", json!({})).await;
    api.put("/api/queues/shop/secret", json!({})).await;
    api.put("/api/exchanges/shop/secret", json!({})).await;
    let mut visitors = Vec::new();
    for (user, tag) in [("outsider", "monitoring"), ("reader", "management"), ("admin", "administrator")] {
        api.add_user(user, tag).await;
        visitors.push((tag, user != "outsider", Visitor::log_in(&cluster, user).await));
    }
    api.permit("reader", "shop", ["", "", "^secret$"]).await;
    api.permit("admin", "shop", [".*"; 3]).await;
    let (stranger, [(.., outsider), (.., reader), (.., admin)]) = (Visitor::arrive(&cluster).await, &visitors[..])
    else {
        panic!()
    };

    for (path, needed, is_inside) in PAGES {
        assert_eq!(stranger.get(path).await.status, 303, "{path}");
        for &(tag, has_permission, ref visitor) in &visitors {
            let is_allowed =
                (needed == "management" || tag == needed || tag == "administrator") && (has_permission || !is_inside);
            let Reply { status, text, .. } = visitor.get(path).await;
            assert_eq!(status, if is_allowed { 200 } else { 403 }, "{path} with {tag}: {text}");
            assert!(has_permission || !text.contains("secret"), "{path} shows too much: {text}");
        }
    }

    for (command, form) in COMMANDS {
        let path = format!("/console/{command}");
        let fields = Vec::from_iter(form.split('&').filter_map(|field| field.split_once('=')));
        let before = api.get("/api/definitions").await;
        let asked = admin.get(&path).await;
        assert_eq!(asked.status, 200, "{command}: {}", asked.text);
        assert!(
            quoted_after(&asked.text, r#"action=""#).any(|action| action.replace("&#38;", "&") == path),
            "{command} asks first"
        );
        assert_eq!(asked.text.matches("aria-current").count(), 1, "{command} is under an entry of the menu");

        assert_eq!(stranger.post(&path, &fields).await.header("location"), Some("/console/login"), "{command}");
        for token in ["", &outsider.token] {
            assert_eq!(
                Visitor { token: token.into(), ..admin.clone() }.post(&path, &fields).await.status,
                403,
                "{command}"
            );
        }
        assert_eq!(
            Reply::to(admin.form(&path, &fields).header("origin", "http://example.org")).await.status,
            403,
            "{command}"
        );
        assert_eq!(outsider.post(&path, &fields).await.status, 403, "{command}");
        let expected = if command.starts_with("queue/purge") { 303..304 } else { 400..404 };
        assert!(expected.contains(&reader.post(&path, &fields).await.status), "{command}");
        assert_eq!(api.get("/api/definitions").await, before, "{command} changed something without leave");

        let done = admin.post(&path, &fields).await;
        assert_eq!(done.status, 303, "{command}: {}", done.text);
        assert_eq!(admin.get(done.header("location").unwrap()).await.status, 200, "{command}");
        let is_about_messages = ["publish", "return", "purge"].iter().any(|verb| command.contains(verb));
        assert_eq!(api.get("/api/definitions").await == before, is_about_messages, "{command}");
    }

    api.put("/api/policies/shop/kept", json!({"pattern": "^a", "definition": {"max-length": 1}})).await;
    let before = api.get("/api/definitions").await;
    let policy =
        [("vhost", "shop"), ("name", "kept"), ("pattern", "."), ("apply-to", "queues"), ("definition", "expires = 9")];
    assert!(admin.post("/console/policy/set", &policy).await.text.contains("exists already"));
    let file = [("definitions", r#"{"vhosts": [{"name": "unasked"}]}"#)];
    assert!(admin.post("/console/definitions", &file).await.text.contains("tick the box"));
    assert_eq!(api.get("/api/definitions").await, before, "nothing is replaced without a yes");
    assert_eq!(admin.post("/console/policy/set?vhost=shop&name=kept", &policy[2..]).await.status, 303);
    cluster.assert_healthy();
}

#[tokio::test]
async fn a_long_list_is_searched_sorted_and_paged_and_a_queue_moves_and_is_seen_to_be_down() {
    let mut cluster = Cluster::start(Shape::split().and("queue-2", &["queue"])).await;
    let (api, client) = (cluster.api(), cluster.client().await);
    api.add_user("ada", "administrator").await;
    api.permit("ada", "/", [".*"; 3]).await;
    let queues =
        Vec::from_iter((0..120).map(|number| json!({"vhost": "/", "name": format!("q{number:03}"), "durable": true})));
    api.post("/api/definitions", json!({"queues": queues})).await;
    client.fill("q077", 3).await;
    let ada = Visitor::log_in(&cluster, "ada").await;
    let listed = async |query: &str| {
        let page = ada.get(&format!("/console/queues?{query}")).await.text;
        Vec::from_iter(quoted_after(&page, r#"data-key="/console/queue?vhost=%2F&#38;name="#).map(str::to_owned))
    };
    assert_eq!(listed("page=3").await, Vec::from_iter((100..120).map(|number| format!("q{number}"))));
    assert_eq!(listed("search=^q0[12]9&regex=true").await, ["q019", "q029"]);
    assert_eq!(listed("sort=messages_ready&order=desc").await[0], "q077");
    assert!(ada.get("/console/queues?search=nothing").await.text.contains("No queues match “nothing”."));
    for (list, things) in [("policies?operator=", "operator policies"), ("bindings?source=amq.topic", "such bindings")]
    {
        assert!(ada.get(&format!("/console/{list}")).await.text.contains(&format!("There are no {things}.")), "{list}");
    }
    assert_eq!(ada.get("/console/queues?page=9").await.header("location"), Some("/console/queues"));

    let (queue, page) = ("/api/queues/%2F/q077", "/console/queue?vhost=%2F&name=q077");
    let home = api.get(queue).await["node"].clone();
    for node in if home == "queue-2" { &["queue-1", "queue-2"][..] } else { &["queue-2"] } {
        assert_eq!(ada.post("/console/queue/move?vhost=%2F&name=q077", &[("node", node)]).await.status, 303);
        api.await_value("/api/warren/moves", "", json!([])).await;
        api.await_value(queue, "/node", json!(node)).await;
    }
    assert_eq!(api.get(queue).await["messages_ready"], 3);
    assert!(ada.get("/console/node?name=queue-2").await.text.contains("Partitions"));
    cluster.kill("queue-2");
    until("the queue to be down", async || ada.get(page).await.text.contains("This queue is down.")).await;
    assert!(ada.get(page).await.text.contains("<dt>Ready</dt><dd><bdi>3</bdi>"), "its last count stays");
    assert!(ada.get("/console/node?name=queue-2").await.text.contains("It was last heard from"));
    assert_eq!(ada.get("/console/queue/messages?vhost=%2F&name=q077").await.status, 503);
}

#[tokio::test]
async fn a_connection_is_closed_a_move_cancelled_and_a_node_drained_and_put_back() {
    let mut cluster = Cluster::start(Shape::split().and("queue-2", &["queue"]).tuned("replicas", "1")).await;
    let api = cluster.api();
    for (user, tag) in [("ada", "administrator"), ("mona", "monitoring")] {
        api.add_user(user, tag).await;
        api.permit(user, "/", [".*"; 3]).await;
    }
    let (ada, mona) = (Visitor::log_in(&cluster, "ada").await, Visitor::log_in(&cluster, "mona").await);
    let command = async |path: &str, fields: &[(&str, &str)]| {
        assert_eq!(mona.post(path, fields).await.status, 403, "{path}");
        assert_eq!(ada.get(path).await.status, 200, "{path} asks first");
        let done = ada.post(path, fields).await;
        assert_eq!(done.status, 303, "{path}: {}", done.text);
    };

    let mut doomed = Raw::connect_as(cluster.first_front(), "ada", "/").await;
    let list = ada.get("/console/connections?search=ada").await.text;
    let page = quoted_after(&list, r#"<tr data-key=""#).next().unwrap();
    let close = page.replace("/connection?", "/connection/close?");
    assert!(ada.get(page).await.text.contains(&close));
    let watched = mona.get(page).await;
    assert!(watched.status == 200 && !watched.text.contains(&close), "{}", watched.text);
    command(&close, &[("reason", &"é".repeat(10_000))]).await;
    assert!(doomed.expect_connection_close(320).await.starts_with("CONNECTION_FORCED - éé"));

    let client = cluster.client().await;
    client.queue("jobs").await;
    client.fill("jobs", 3).await;
    cluster.admin("queue move jobs --to queue-1").await;
    let stay = "/console/queue/stay?vhost=%2F&name=jobs";
    let await_stay = async |status: u16| until(stay, async || ada.get(stay).await.status == status).await;
    api.await_value("/api/queues/%2F/jobs", "/node", json!("queue-1")).await;
    await_stay(400).await;
    // The target hangs, so that the move is certainly under way.
    cluster.process("queue-2").freeze();
    api.put("/api/warren/moves/%2F/jobs", json!({"to": ["queue-2"]})).await;
    await_stay(200).await;
    command(stay, &[]).await;
    cluster.process("queue-2").thaw();
    await_stay(400).await;
    assert_eq!(ada.post(stay, &[]).await.status, 400, "a move that is over is not said to be cancelled");
    assert_eq!(cluster.load("queue-1").await, (1, 0));

    assert_eq!(ada.get("/console/node/drain?name=nobody").await.status, 404);
    let offers = async |form: &str| ada.get("/console/node?name=queue-1").await.text.contains(form);
    command("/console/node/drain?name=queue-1", &[]).await;
    api.await_value("/api/queues/%2F/jobs", "/node", json!("queue-2")).await;
    until("the node to be draining", async || offers("node/restore").await).await;
    command("/console/node/restore?name=queue-1", &[]).await;
    until("the node to be in service", async || offers("node/drain").await).await;
    client.await_ready("jobs", 3).await;
    cluster.assert_healthy();
}
