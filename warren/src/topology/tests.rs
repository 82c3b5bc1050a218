use warren_proto::NodeId;

use super::*;
use crate::{Size, Tuning};

/// Thirteen lines, so that whatever a test adds begins on line 14.
const SPLIT: &str = r#"[cluster]
secret_file = "cluster.secret"
[nodes.front-1]
roles = ["front"]
address = "127.0.0.1:7110"
[nodes.queue-1]
roles = ["queue", "catalog"]
address = "127.0.0.1:7310"
data = "data/queue-1"
labels = ["ssd", "big"]
[nodes.router-1]
roles = ["router"]
address = "127.0.0.1:7210"
"#;

fn parse(text: &str) -> Result<Topology, Vec<String>> {
    read::topology(text, Path::new("/etc/warren"))
}

fn deploy() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy")
}

fn example(name: &str) -> String {
    read_text(&deploy().join("topologies").join(name)).unwrap()
}

fn compose(text: &str, sources: Option<&str>) -> String {
    parse(text).unwrap().to_compose(text.parse().unwrap(), &Image { name: "warren:local", sources })
}

/// The topology that a Compose file hands to its nodes.
fn carried_by(compose: &str) -> Topology {
    let lines = compose.lines().skip_while(|line| !line.ends_with('|')).skip(1);
    let lines: Vec<_> = lines.take_while(|line| line.is_empty() || line.starts_with("        ")).collect();
    parse(&lines.join("\n").replace("$$", "$")).unwrap()
}

#[test]
fn paths_are_relative_to_the_file_and_a_front_defaults_to_loopback() {
    let Topology { secret_file, members, .. } = parse(SPLIT).unwrap();
    assert_eq!(secret_file, Path::new("/etc/warren/cluster.secret"));
    assert_eq!(members[1].node.data, Some("/etc/warren/data/queue-1".into()));
    assert_eq!(members[0].node.amqp, "127.0.0.1:5672".parse().ok());
}

#[test]
fn a_node_s_tuning_overrides_the_cluster_s() {
    let text = SPLIT.replace("[cluster]", "[cluster]\nspread = true\nmemory_budget = 4096") + "memory_budget = '1MiB'";
    let tunings: Vec<_> = parse(&text).unwrap().members.iter().map(|member| member.node.tuning).collect();
    let tuning = |bytes| Tuning { spread: Some(true), memory_budget: Some(Size(bytes)), ..Tuning::default() };
    assert_eq!(tunings, [tuning(4096), tuning(4096), tuning(1 << 20)]);
}

#[test]
fn nodes_on_different_machines_may_bind_the_same_address() {
    parse(&format!("{SPLIT}[nodes.front-2]\nroles = ['front']\naddress = 'other.example:7110'")).unwrap();
    let behind =
        |port| format!("[nodes.r{port}]\nroles = ['router']\naddress = 'gate:{port}'\nbind = '0.0.0.0:7100'\n");
    parse(&format!("{SPLIT}{}{}", behind(8000), behind(8010))).unwrap();
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let expected = format!("{:?}", parse(SPLIT));
    for text in [format!("\u{feff}{SPLIT}"), SPLIT.replace('\n', "\r\n"), SPLIT.replace('\n', " \t\n\n\t")] {
        assert_eq!(format!("{:?}", parse(&text)), expected);
        assert_eq!(compose(&text, None), compose(SPLIT, None));
    }
    let mistakes = parse(&format!("\u{feff}{SPLIT}spread = 1").replace('\n', "\r\n")).unwrap_err();
    assert!(mistakes[0].starts_with("line 14: `spread`"), "{mistakes:?}");
}

#[test]
fn a_character_that_only_looks_right_is_named() {
    let cases =
        [("data =", "data\u{a0}=", "U+00A0"), ("= \"data", "=\u{a0}\"data", "U+00A0"), ("\"ssd\"", "“ssd”", "U+201C")];
    for (right, wrong, code) in cases {
        let mistakes = parse(&SPLIT.replace(right, wrong)).unwrap_err();
        assert!(mistakes[0].contains(code), "{mistakes:?}");
    }
}

#[test]
fn each_mistake_is_one_line_that_says_where_it_is_and_what_to_do() {
    let (router, end) = ("roles = [\"router\"]", "7210\"\n");
    let after = |lines: &str| format!("{end}{lines}");
    let rule = |lines: &str| after(&format!("[[placement]]\nqueues = 'a*'\n{lines}"));
    let cases: &[(&str, &str, &str)] = &[
        ("data =", "date =", "line 9: unknown key \"date\"; did you mean `data`?"),
        (
            "address = \"127.0.0.1:7210",
            "Adress = \"127.0.0.1:7210",
            "line 13: unknown key \"Adress\"; did you mean `address`?",
        ),
        (
            "[nodes.router-1]",
            "[nodes.router-1]\ncolour = 1",
            "line 12: unknown key \"colour\"; [nodes.NAME] takes roles,",
        ),
        (end, &after("replicas = 1"), "line 14: unknown key \"replicas\"; it belongs under [cluster]"),
        ("[nodes.", "[node.", "line 3: unknown key \"node\"; did you mean `nodes`?"),
        ("\"router\"]", "\"ruter\"]", "line 12: unknown role \"ruter\"; did you mean `router`?"),
        ("\"router\"]", "'router', 'disk']", "line 12: unknown role \"disk\"; the roles are front, router,"),
        (router, "roles = 'router'", "line 12: `roles` is a list; write roles = [\"router\"]"),
        ("\"127.0.0.1:7210\"", "\"127.0.0.1:7210", "line 13: this is not TOML"),
        ("127.0.0.1:7210", "7210", "line 13: `address`: \"7210\" is not HOST:PORT"),
        ("address = \"127.0.0.1:7210\"", "", "line 11: `address` is missing; add a line such as"),
        ("secret_file = \"cluster.secret\"", "", "line 1: `secret_file` is missing"),
        ("127.0.0.1:7210", "0.0.0.0:7210", "line 13: other nodes cannot reach 0.0.0.0:7210"),
        ("data/queue-1", "~/queue-1", "line 9: `data` is \"~/queue-1\"; give a path that is absolute"),
        (end, &after("site = \"a\\nb\""), "line 14: `site` has text that cannot be used"),
        ("[cluster]", "[cluster]\nconsumer_timeout = 30", "line 2: `consumer_timeout`: \"30\" is not a time"),
        ("[cluster]", "[cluster]\nmax_message_size = '1GiB'", "line 2: the maximum message size can be at most 512MiB"),
        ("[cluster]", "[cluster]\nshards = 257", "line 2: the number of shards can be at most 256"),
        (":7210", ":0", "line 13: a node needs a fixed port and the next one"),
        (":7210", ":7111", "line 13: 127.0.0.1:7111 is both the port after the `address` of front-1 and the `address`"),
        (
            "127.0.0.1:7210",
            "localhost:7309",
            "line 13: localhost:7310 is both the `address` of queue-1 and the port after",
        ),
        (end, "7110\"\nbind = '0.0.0.0:7110'", "line 13: 0.0.0.0:7110 is both the `address` of front-1"),
        (router, "roles = ['front', 'router']", "line 11: 127.0.0.1:5672 is both the `amqp` of front-1 and the `amqp`"),
        (router, "roles = ['front', 'router']\namqp = '0.0.0.0:5672'", "line 13: 0.0.0.0:5672 is both"),
        (router, "roles = ['router', 'queue']\ndata = './data/queue-1'", "line 13: the `data` of router-1 overlaps"),
        (
            router,
            "roles = ['router', 'queue']\ndata = 'data'",
            "line 13: the `data` of router-1 overlaps that of queue-1",
        ),
        (router, "roles = ['router', 'queue']", "line 11: node \"router-1\": the queue and catalog roles need `data`"),
        (router, "roles = ['router']\ndata = 'x'", "line 13: node \"router-1\": only the queue and catalog roles use"),
        (router, "roles = ['router']\namqp = 'host:1'", "line 13: node \"router-1\": only the front role uses `amqp`"),
        (end, &after("[nodes.x]\nroles = []\naddress = 'x:1'"), "line 15: node \"x\": it has no role"),
        (router, "roles = ['queue']\ndata = 'other'", "line 4: no node has the router role"),
        (", \"catalog\"", "", "line 4: no node has the catalog role"),
        (router, "roles = ['router', 'catalog']\ndata = 'x'", "line 12: the catalog has 2 voters, and an even number"),
        ("nodes.router-1", "nodes.'router 1'", "line 11: node \"router 1\": a node's name is 1 to 64 letters"),
        ("7110\"", "7110\"\nrouters = ['router1']", "line 6: there is no node \"router1\"; did you mean \"router-1\"?"),
        ("7110\"", "7110\"\nrouters = ['queue-1']", "line 6: node \"queue-1\" lacks the router role"),
        ("7110\"", "7110\"\nrouters = []", "line 6: `routers` names nothing"),
        (end, &after("routers = ['router-1']"), "line 14: only the front role uses `routers`"),
        ("labels =", "site = 'oslo'\nlabels =", "line 10: the site \"oslo\" has queue nodes but no router"),
        (end, &after("site = 'oslo'"), "line 6: node \"queue-1\" has no `site`"),
        (
            "[cluster]",
            "[cluster]\nreplicas = 3",
            "line 2: 3 replicas need as many queue nodes, and there can be only 1",
        ),
        ("[cluster]", "[cluster]\nqueue_node_wait = '31m'", "line 2: `queue_node_wait` may be at most \"30m\""),
        ("[cluster]", "[cluster]\nreplicas = 0", "line 2: `replicas` has the wrong kind of value"),
        (
            end,
            &after("[placement]\nqueues = '*'"),
            "line 14: `placement` is up to 1024 rules; start each with [[placement]]",
        ),
        (end, &after("[[placement]]\nqueues = '^a.*'"), "line 15: `queues` is not a regular expression"),
        (end, &rule("nodes = ['queue-2']"), "line 16: there is no node \"queue-2\"; did you mean \"queue-1\"?"),
        (end, &rule("nodes = []"), "line 16: `nodes` names nothing"),
        (end, &rule("labels = ['sdd']"), "line 16: no queue node has the labels [\"sdd\"]; did you mean \"ssd\"?"),
        (end, &rule("labels = ['ssd']\nreplicas = 3"), "line 17: 3 replicas need as many queue nodes"),
        (end, &rule("[[placement]]\nqueues = 'ab*c'"), "line 17: the earlier rule for \"a*\" takes all of these"),
    ];
    for (right, wrong, expected) in cases {
        let mistakes = parse(&SPLIT.replace(right, wrong)).map(drop).expect_err(wrong);
        assert!(mistakes.len() == 1 && mistakes[0].starts_with(expected), "{wrong}: {mistakes:#?}");
    }
}

#[test]
fn mistakes_are_listed_together_in_the_file_s_order() {
    let text = SPLIT.replace("secret_file", "secret-file").replace("\"front\"", "\"Front\"").replace(":7210", ":7311");
    let mistakes = parse(&(text + "[[placement]]\nqueues = '*'\nnodes = ['nowhere']")).unwrap_err();
    let lines: Vec<_> = mistakes.iter().filter_map(|mistake| mistake.split(':').next()).collect();
    assert_eq!(lines, ["line 2", "line 4", "line 13", "line 16"], "{mistakes:#?}");
}

#[test]
fn the_first_rule_that_matches_places_a_queue() {
    let rules = "[[placement]]\nvhost = 'shop'\nqueues = 'orders.*'\nnodes = ['queue-2']\n\
                 [[placement]]\nqueues = '*.log'\nreplicas = 1\n";
    let placement = parse(&(example("cluster.toml") + rules)).unwrap().placement;
    let place = |vhost: &str, queue: &str| {
        let candidates = placement.candidates(vhost.as_bytes(), queue.as_bytes());
        (candidates.nodes.clone(), candidates.replicas)
    };
    assert_eq!(place("shop", "orders.log"), (vec![NodeId::of("queue-2")], 1));
    assert_eq!(place("/", "orders.log"), (vec![], 1));
    assert_eq!(place("/", "orders.new"), (vec![], 3));
}

#[test]
fn a_star_stands_for_any_bytes_and_nothing_else_is_special() {
    for (pattern, name) in [("*", ""), ("a", "a"), ("a*", "a"), ("a*a", "aa"), ("*b**c*", "abbc"), ("a*bc", "abcbc")] {
        assert!(placement::matches(pattern, name.as_bytes()), "{pattern} {name}");
    }
    for (pattern, name) in [("a", "ab"), ("a*a", "a"), ("a.c", "abc"), ("a?", "ab"), ("*c*b*", "bc"), ("*b*b", "b")] {
        assert!(!placement::matches(pattern, name.as_bytes()), "{pattern} {name}");
    }
}

#[test]
fn every_example_is_sound_and_so_is_its_compose_file() {
    let files = std::fs::read_dir(deploy().join("topologies")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|extension| extension == "toml"));
    let mut texts: Vec<_> = files.map(|path| read_text(&path).unwrap()).collect();
    assert_eq!(texts.len(), 7);
    let is_example = |rest: &&str| rest.contains(" = ") || rest.starts_with("[[");
    let uncommented = TEMPLATE.lines().map(|line| line.strip_prefix("# ").filter(is_example).unwrap_or(line));
    texts.extend([TEMPLATE.into(), uncommented.collect::<Vec<_>>().join("\n")]);
    for text in texts {
        assert_eq!(carried_by(&compose(&text, None)).placement, parse(&text).unwrap().placement);
    }
}

#[test]
fn the_compose_file_that_is_shipped_is_what_the_command_writes() {
    let shipped = std::fs::read_to_string(deploy().join("compose.yaml")).unwrap();
    let advice = "run: warren topology compose deploy/topologies/cluster.toml --build .. > deploy/compose.yaml";
    assert!(shipped == compose(&example("cluster.toml"), Some("..")), "{advice}");
}

#[test]
fn any_names_and_ports_give_distinct_services() {
    let front = |name| format!("[nodes.'{name}']\nroles = ['front']\naddress = 'host-{name}:7100'\n");
    let compose = compose(&(SPLIT.to_owned() + &["Front_1", "setup", "10.0.0.1"].map(front).concat()), None);
    let hosts: Vec<_> = carried_by(&compose).members.into_iter().map(|member| member.address.host).collect();
    assert_eq!(hosts, ["node-10-0-0-1", "front-1", "front-1-2", "queue-1", "router-1", "setup-2"]);
    assert!((5672..=5675).all(|port| compose.matches(&format!(":-{port}}}:5672")).count() == 1), "{compose}");
}

#[test]
fn an_operator_s_text_stays_text() {
    let site = "\"]; $HOME \\N &lt; \u{2028}x: é";
    let text = SPLIT.replace("address", &format!("site = '{site}'\naddress"));
    let topology = parse(&text).unwrap();
    assert!(topology.to_dot().contains("label=\"\\\"]; $HOME \\\\N &amp;lt; \u{2028}x: é\";\n"));
    assert!(!topology.to_text().contains('\u{2028}'));
    let compose = compose(&text, None);
    assert!(compose.is_ascii() && compose.contains(" $$HOME"));
    assert_eq!(carried_by(&compose).members[0].site.as_deref(), Some(site));
}

#[test]
fn the_drawing_crosses_between_sites_only_from_router_to_router() {
    let topology = parse(&example("two-sites.toml")).unwrap();
    let expected = "Publishes
  clients at 0.0.0.0:5672 -> oslo-front -> oslo-front
  clients at 0.0.0.0:5672 -> paris-front -> paris-front

Routed messages
  oslo-front -> oslo-queue-1, oslo-queue-2
  oslo-front => paris-front (one copy for each other site)
  paris-front -> paris-queue-1, paris-queue-2, paris-queue-3
  paris-front => oslo-front (one copy for each other site)
";
    assert!(topology.to_text().contains(expected), "{}", topology.to_text());
    assert!(topology.to_dot().contains("\"oslo-front\" -> \"paris-front\" [style=bold"));
    assert!(!topology.to_dot().contains("\"oslo-front\" -> \"paris-queue-1\""));
}

#[test]
fn the_manual_names_every_key() {
    let manual = std::fs::read_to_string(deploy().join("../docs/topology.md")).unwrap();
    for key in [table::CLUSTER, table::NODE, table::RULE].iter().flat_map(table::Kind::keys) {
        assert!(manual.contains(&format!("| `{key}` |")), "{key}");
    }
}

#[test]
fn a_transport_has_defaults_for_its_medium_and_each_of_its_mistakes_is_named() {
    let with = |keys: &str| parse(&format!("{SPLIT}[[transport]]\nexchange = \"quotes\"\n{keys}"));
    let text =
        format!("{SPLIT}[[transport]]\nexchange = \"q\"\nvia = \"udp\"\nmode = \"best-effort\"\nrate = \"2MiB\"");
    let terms = crate::Terms {
        mode: crate::Mode::BestEffort,
        bytes_per_second: 2 << 20,
        ..crate::Terms::new(crate::Medium::Udp)
    };
    assert_eq!(carried_by(&compose(&text, None)).transports, [Transport { vhost: None, exchange: "q".into(), terms }]);
    for (keys, mistake) in [
        ("", "`via` is missing"),
        ("via = \"tcp\"", "give \"unix\", \"udp\" or \"multicast\""),
        ("via = \"multicast\"", "`group` is missing"),
        ("via = \"multicast\"\ngroup = \"127.0.0.1:7400\"", "127.0.0.1:7400 is not a multicast group"),
        ("via = \"udp\"\nhops = 2", "only via = \"multicast\" uses `hops`"),
        ("via = \"udp\"\nmode = \"best-effort\"\nwindow = \"1MiB\"", "only repaired mode uses `window`"),
        ("via = \"udp\"\nmtu = 100", "give `mtu` 576 to 65000 bytes"),
        ("via = \"udp\"\nrate = 100", "`rate` is in bytes a second"),
        ("via = \"udp\"\n[[transport]]\nexchange = \"quotes\"\nvia = \"unix\"", "already takes \"quotes\""),
    ] {
        let mistakes = with(keys).unwrap_err();
        assert!(mistakes.len() == 1 && mistakes[0].contains(mistake), "{keys}: {mistakes:?}");
    }
}
