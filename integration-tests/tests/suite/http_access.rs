//! Who may use each route of the HTTP API.

use std::collections::BTreeSet;

use crate::harness::*;

/// Every route, with what its caller needs. A number is its status where that is no success even then.
///
/// `management`, `policymaker`, `monitoring` and `administrator` are tags. `look` is a permission in the vhost or the
/// administrator tag, and `list` a permission or the monitoring tag. `watch` is the monitoring or the policymaker tag.
/// The rest are permissions.
const ROUTES: &str = "
    GET    /api                                                  management
    GET    /api/auth
    GET    /api/version
    GET    /api/whoami                                           management
    GET    /api/overview                                         management
    GET    /api/cluster-name                                     management
    PUT    /api/cluster-name                                     administrator
    GET    /api/nodes                                            monitoring
    GET    /api/nodes/{node}                                     monitoring
    GET    /api/extensions                                       management
    GET    /api/feature-flags                                    management
    PUT    /api/feature-flags/{name}/enable                      administrator
    GET    /api/deprecated-features                              management
    GET    /api/deprecated-features/used                         management

    GET    /api/connections                                      management
    GET    /api/connections/{connection}                         monitoring
    DELETE /api/connections/{connection}                         administrator
    GET    /api/connections/{connection}/channels                monitoring
    GET    /api/connections/username/{user}                      monitoring
    DELETE /api/connections/username/{user}                      administrator
    GET    /api/vhosts/{vhost}/connections                       management look
    GET    /api/vhosts/{vhost}/channels                          management look
    GET    /api/channels                                         management
    GET    /api/channels/{channel}                               monitoring
    GET    /api/consumers                                        management
    GET    /api/consumers/{vhost}                                management look

    GET    /api/exchanges                                        management
    GET    /api/exchanges/{vhost}                                management look
    GET    /api/exchanges/{vhost}/{exchange}                     management look
    PUT    /api/exchanges/{vhost}/{exchange}                     management configure
    DELETE /api/exchanges/{vhost}/{exchange}                     management configure
    POST   /api/exchanges/{vhost}/{exchange}/publish             management write
    GET    /api/exchanges/{vhost}/{exchange}/bindings/source     management look
    GET    /api/exchanges/{vhost}/{exchange}/bindings/destination management look
    GET    /api/queues                                           management
    GET    /api/queues/detailed                                  management
    GET    /api/queues/{vhost}                                   management look
    GET    /api/queues/{vhost}/{queue}                           management look
    PUT    /api/queues/{vhost}/{queue}                           management configure
    DELETE /api/queues/{vhost}/{queue}                           management configure
    DELETE /api/queues/{vhost}/{queue}/contents                  management read
    POST   /api/queues/{vhost}/{queue}/get                       management read
    GET    /api/queues/{vhost}/{queue}/bindings                  management look
    GET    /api/bindings                                         management
    GET    /api/bindings/{vhost}                                 management look
    GET    /api/bindings/{vhost}/e/{source}/{destination_type}/{destination}                  management look
    POST   /api/bindings/{vhost}/e/{source}/{destination_type}/{destination}                  management read write
    GET    /api/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{properties_key} management look
    DELETE /api/bindings/{vhost}/e/{source}/{destination_type}/{destination}/{properties_key} management read write

    GET    /api/vhosts                                           management
    GET    /api/vhosts/{vhost}                                   administrator
    PUT    /api/vhosts/{vhost}                                   administrator
    DELETE /api/vhosts/{vhost}                                   administrator
    GET    /api/vhosts/{vhost}/permissions                       administrator
    GET    /api/vhosts/{vhost}/topic-permissions                 administrator
    GET    /api/users                                            administrator
    GET    /api/users/without-permissions                        administrator
    POST   /api/users/bulk-delete                                administrator
    GET    /api/users/{user}                                     administrator
    PUT    /api/users/{user}                                     administrator
    DELETE /api/users/{user}                                     administrator
    GET    /api/users/{user}/permissions                         administrator
    GET    /api/users/{user}/topic-permissions                   administrator
    GET    /api/permissions                                      administrator
    GET    /api/permissions/{vhost}/{user}                       administrator
    PUT    /api/permissions/{vhost}/{user}                       administrator
    DELETE /api/permissions/{vhost}/{user}                       administrator
    GET    /api/topic-permissions                                administrator
    GET    /api/topic-permissions/{vhost}/{user}                 administrator
    PUT    /api/topic-permissions/{vhost}/{user}                 administrator
    DELETE /api/topic-permissions/{vhost}/{user}                 administrator
    DELETE /api/topic-permissions/{vhost}/{user}/{exchange}      administrator
    GET    /api/vhost-limits                                     management
    GET    /api/vhost-limits/{vhost}                             management list
    PUT    /api/vhost-limits/{vhost}/{limit}                     administrator
    DELETE /api/vhost-limits/{vhost}/{limit}                     administrator
    GET    /api/user-limits                                      management
    GET    /api/user-limits/{user}                               monitoring
    PUT    /api/user-limits/{user}/{limit}                       administrator
    DELETE /api/user-limits/{user}/{limit}                       administrator

    GET    /api/policies                                         management
    GET    /api/policies/{vhost}                                 management look
    GET    /api/policies/{vhost}/{name}                          policymaker look
    PUT    /api/policies/{vhost}/{name}                          policymaker look
    DELETE /api/policies/{vhost}/{name}                          policymaker look
    GET    /api/operator-policies                                management
    GET    /api/operator-policies/{vhost}                        management look
    GET    /api/operator-policies/{vhost}/{name}                 administrator
    PUT    /api/operator-policies/{vhost}/{name}                 administrator
    DELETE /api/operator-policies/{vhost}/{name}                 administrator
    GET    /api/parameters                                       policymaker
    GET    /api/parameters/{component}                           policymaker
    GET    /api/parameters/{component}/{vhost}                   policymaker look
    GET    /api/parameters/{component}/{vhost}/{name}            policymaker look
    PUT    /api/parameters/{component}/{vhost}/{name}            administrator
    DELETE /api/parameters/{component}/{vhost}/{name}            administrator
    GET    /api/global-parameters                                policymaker
    GET    /api/global-parameters/{name}                         policymaker
    PUT    /api/global-parameters/{name}                         policymaker
    DELETE /api/global-parameters/{name}                         policymaker
    GET    /api/shovels                                          watch
    GET    /api/shovels/{vhost}                                  watch look
    GET    /api/shovels/vhost/{vhost}/{shovel}                   watch look
    DELETE /api/shovels/vhost/{vhost}/{shovel}/restart           policymaker look
    DELETE /api/shovels/vhost/{vhost}/{shovel}                   policymaker look
    GET    /api/definitions                                      administrator
    POST   /api/definitions                                      administrator
    GET    /api/definitions/{vhost}                              administrator
    POST   /api/definitions/{vhost}                              administrator

    GET    /api/aliveness-test/{vhost}                           management look
    GET    /api/healthchecks/node                                management
    GET    /api/healthchecks/node/{node}                         management
    GET    /api/health/checks/alarms                             management
    GET    /api/health/checks/local-alarms                       management
    GET    /api/health/checks/virtual-hosts                      management
    GET    /api/health/checks/metadata-store/initialized         management
    GET    /api/health/checks/metadata-store/initialized/with-data   management
    GET    /api/health/checks/certificate-expiration/{within}/{unit} management
    GET    /api/health/checks/port-listener/{port}               management 503
    GET    /api/health/checks/protocol-listener/{protocols}      management
    GET    /api/health/checks/node-is-quorum-critical            management
    GET    /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts                      management
    GET    /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}    management
    GET    /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}                   management look
    GET    /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern} management look
    GET    /api/health/checks/is-in-service
    GET    /api/health/checks/below-node-connection-limit
    GET    /api/health/checks/ready-to-serve-clients

    POST   /api/warren/definitions                               administrator
    POST   /api/warren/definitions/{vhost}                       administrator
    GET    /api/warren/topology                                  monitoring
    GET    /api/warren/stages                                    monitoring
    GET    /api/warren/moves                                     monitoring
    PUT    /api/warren/moves/{vhost}/{queue}                     administrator 400
    DELETE /api/warren/moves/{vhost}/{queue}                     administrator 400
    PUT    /api/warren/drains/{node}                             administrator 400
    DELETE /api/warren/drains/{node}                             administrator 400
    POST   /api/warren/route/{vhost}                             management look
    GET    /api/warren/messages/{vhost}/{queue}                  management read
    POST   /api/warren/returns/{vhost}/{queue}                   management read write
";

const ALL: Option<[&str; 3]> = Some([".*"; 3]);

/// Each user's name, tags and permissions in the vhost.
const USERS: [(&str, &str, Option<[&str; 3]>); 11] = [
    ("untagged", "impersonator", ALL),
    ("manager", "management", ALL),
    ("planner", "policymaker", ALL),
    ("monitor", "monitoring", ALL),
    ("outside-manager", "management", None),
    ("outside-planner", "policymaker", None),
    ("outside-monitor", "monitoring", None),
    ("outside-administrator", "administrator", None),
    ("no-configure", "administrator", Some(["", ".*", ".*"])),
    ("no-write", "administrator", Some([".*", "", ".*"])),
    ("no-read", "administrator", Some([".*", ".*", ""])),
];

/// What stands for each part of a path.
const NAMES: &str = "vhost=private node=warren user=victim exchange=secret-exchange source=secret-exchange \
    queue=secret-queue destination=secret-queue destination_type=q properties_key=key name=quorum_queue \
    component=operator_policy limit=max-connections within=1 unit=days port=1 protocols=amqp pattern=x \
    shovel=secret-shovel";

struct Route {
    method: &'static str,
    template: &'static str,
    needs: Vec<&'static str>,
    status: Option<u16>,
}

fn routes() -> Vec<Route> {
    let route = |line: &'static str| {
        let mut words = line.split_whitespace();
        let (method, template, mut needs) = (words.next()?, words.next()?, Vec::from_iter(words));
        let status = needs.pop_if(|last| last.parse::<u16>().is_ok()).map(|last| last.parse().unwrap());
        Some(Route { method, template, needs, status })
    };
    ROUTES.lines().filter_map(route).collect()
}

impl Route {
    fn admits(&self, tag: &str, patterns: Option<[&str; 3]>) -> bool {
        let has = |wanted: &str| tag == wanted || tag == "administrator";
        self.needs.iter().all(|&need| match need {
            "management" => tag != "impersonator",
            "look" => patterns.is_some() || has("administrator"),
            "watch" => has("monitoring") || has("policymaker"),
            "list" => patterns.is_some() || has("monitoring"),
            "configure" | "write" | "read" => {
                let position = ["configure", "write", "read"].iter().position(|&it| it == need).unwrap();
                patterns.is_some_and(|patterns| !patterns[position].is_empty())
            }
            tag => has(tag),
        })
    }

    async fn send(&self, http: &Http, connection: &str) -> Reply {
        let names = format!("{NAMES} connection={connection} channel={connection}%20(1)");
        let names = names.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let path =
            names.fold(self.template.to_owned(), |path, (part, name)| path.replace(&format!("{{{part}}}"), name));
        let policy = json!({"pattern": "^secret", "definition": {"max-length": 9}});
        let body = match self.template.split('/').skip(2).find(|&part| part != "warren").unwrap_or_default() {
            _ if self.method == "GET" || self.method == "DELETE" => Value::Null,
            "definitions" => json!({"queues": []}),
            "moves" | "returns" => json!({}),
            "policies" | "operator-policies" => policy,
            "parameters" => json!({"value": policy}),
            _ => json!({
                "name": "secret", "value": 5, "type": "topic", "durable": true, "tags": "", "users": ["victim"],
                "configure": ".*", "write": ".*", "read": ".*", "exchange": "secret-exchange", "routing_key": "key",
                "payload": "secret", "payload_encoding": "string", "count": 1, "ackmode": "ack_requeue_false",
                "encoding": "auto",
            }),
        };
        http.send(self.method, &path, body).await
    }
}

/// Makes whatever a route can name, and gives the definitions.
async fn furnish(api: &Http) -> Value {
    api.put("/api/vhosts/private", json!({})).await;
    for (name, tags, patterns) in USERS.into_iter().chain([("victim", "management", ALL)]) {
        api.add_user(name, tags).await;
        api.permit(name, "/", [".*"; 3]).await;
        if let Some(patterns) = patterns {
            api.permit(name, "private", patterns).await;
        }
    }
    let made =
        ["/api/exchanges", "/api/queues", "/api/bindings", "/api/topic-", "-limits/", "policies/", "/api/global-"];
    for part in made {
        let is_maker = |route: &&Route| matches!(route.method, "PUT" | "POST") && route.template.contains(part);
        for route in routes().iter().filter(is_maker).filter(|route| !route.template.ends_with("/get")) {
            assert!(route.send(api, "").await.status < 300, "{}", route.template);
        }
    }
    // It waits for a queue that nobody declares, and so changes nothing.
    let shovel =
        json!({"src-uri": "amqp:///private", "src-queue": "none", "src-predeclared": true, "dest-uri": "amqp://"});
    api.put("/api/parameters/shovel/private/secret-shovel", json!({ "value": shovel })).await;
    api.await_value("/api/shovels", "/0/state", json!("terminated")).await;
    api.get("/api/definitions").await
}

/// A connection of the victim's with a consumer, and its name as a path has it.
async fn connect(cluster: &Cluster) -> (Raw, String) {
    let mut raw = Raw::connect_as(cluster.first_front(), "victim", "private").await;
    cluster.api().put("/api/queues/private/secret-inbox", json!({"auto_delete": true})).await;
    raw.consume("secret-inbox", true).await;
    let newest = cluster.api().get("/api/connections/username/victim?sort=connected_at&sort_reverse=true").await;
    (raw, newest[0]["name"].as_str().unwrap().replace(' ', "%20"))
}

#[tokio::test]
async fn every_route_refuses_whoever_lacks_its_tag_or_permission_and_serves_the_others() {
    let mut cluster = Cluster::start(Shape::single()).await;
    let api = cluster.api();
    let served = api.get("/api").await;
    let served =
        served.as_array().unwrap().iter().map(|it| (it["method"].as_str().unwrap(), it["path"].as_str().unwrap()));
    let (served, listed) =
        (BTreeSet::from_iter(served), BTreeSet::from_iter(routes().iter().map(|it| (it.method, it.template))));
    assert_eq!(
        Vec::from_iter(served.symmetric_difference(&listed)),
        [] as [&(&str, &str); 0],
        "each route needs its row"
    );

    let definitions = furnish(&api).await;
    let as_user = |name: &str| api.as_user(name, &format!("{name}-password"));
    let (mut victim, mut connection) = connect(&cluster).await;
    api.post(
        "/api/exchanges/private/amq.default/publish",
        json!({"routing_key": "secret-queue", "payload": "", "payload_encoding": "string"}),
    )
    .await;
    let before = api.get("/api/definitions").await;
    for route in routes().iter().filter(|route| !route.needs.is_empty()) {
        let what = format!("{} {}", route.method, route.template);
        assert_eq!(route.send(&api.anonymous(), &connection).await.status, 401, "{what} with no login");
        for (name, tag, patterns) in USERS {
            if !route.admits(tag, patterns) {
                let Reply { status, text, .. } = route.send(&as_user(name), &connection).await;
                let is_refused = status == 401 || (status == 400 && text.contains("403 ACCESS_REFUSED"));
                assert!(is_refused, "{what} as {name}: {status} {text}");
            } else if route.method == "GET" && name.starts_with("outside") && tag != "administrator" {
                let text = route.send(&as_user(name), &connection).await.text;
                let is_hidden = tag == "monitoring" || !(text.contains("private") || text.contains("victim"));
                // Monitoring shows who consumes what, and the busiest queues.
                let is_own = route.needs.contains(&"monitoring") || !text.contains("secret");
                assert!(is_hidden && is_own && !text.contains("password_hash"), "{what} shows {name} too much: {text}");
            }
        }
    }
    victim.expect_nothing().await;
    assert_eq!(api.get("/api/definitions").await, before, "a refused request changed something");
    assert_eq!(api.get("/api/queues/private/secret-queue").await["messages_ready"], 1);

    for route in routes() {
        let admitted =
            USERS.iter().filter(|(_, tag, patterns)| route.admits(tag, *patterns)).map(|user| as_user(user.0));
        let callers = Vec::from_iter(route.needs.is_empty().then(|| api.anonymous()).into_iter().chain(admitted));
        // Each change has to be undone, so only the user with the least to spare makes it.
        for http in callers.iter().take(if route.method == "GET" { usize::MAX } else { 1 }) {
            let Reply { status, text, .. } = route.send(http, &connection).await;
            let is_served = route.status.map_or(status < 300, |expected| status == expected);
            assert!(is_served, "{} {}: {status} {text}", route.method, route.template);
        }
        if route.method != "GET" {
            api.post("/api/definitions", definitions.clone()).await;
        }
        if route.method == "DELETE" && route.template.starts_with("/api/connections") {
            victim.expect_connection_close(320).await;
            drop(victim);
            api.await_value("/api/connections/username/victim", "", json!([])).await;
            (victim, connection) = connect(&cluster).await;
        }
    }
    cluster.assert_healthy();
}
