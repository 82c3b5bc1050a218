use super::*;
use crate::Size;

const SPLIT: &str = r#"[cluster]
secret_file = "cluster.secret"
[nodes.front-1]
roles = ["front"]
address = "127.0.0.1:7110"
[nodes.queue-1]
roles = ["queue", "catalog"]
address = "127.0.0.1:7310"
data = "data/queue-1"
[nodes.router-1]
roles = ["router"]
address = "127.0.0.1:7210"
"#;

fn parse(text: &str) -> Result<Topology, String> {
    Topology::parse(text, Path::new("/etc/warren"))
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
fn fronts_on_different_machines_may_bind_the_same_address() {
    parse(&format!("{SPLIT}[nodes.front-2]\nroles = ['front']\naddress = 'other.example:7110'")).unwrap();
}

#[test]
fn the_topology_that_is_shipped_is_valid() {
    assert_eq!(parse(include_str!("../../../deploy/topologies/split.toml")).unwrap().members.len(), 3);
}

#[test]
fn each_mistake_is_named_in_one_line() {
    let router = "roles = [\"router\"]";
    let cases = [
        ("data =", "date =", "line 9: unknown field `date`, expected one of `roles`, `address`"),
        ("\"router\"]", "\"ruter\"]", "line 11: unknown variant `ruter`, expected one of `front`"),
        ("127.0.0.1:7210", "7210", "line 12: \"7210\" is not HOST:PORT"),
        ("[cluster]", "[cluster]\nconsumer_timeout = 30", "line 2: \"30\" is not a time"),
        ("[cluster]", "[cluster]\nmax_message_size = '1GiB'", "size can be at most 512MiB"),
        ("[cluster]", "[cluster]\nshards = 257", "shards can be at most 256"),
        (":7210", ":0", "node \"router-1\": the port in `address` must be from 1 to 65534"),
        (":7210", ":7111", "is both the port after the `address` of front-1 and the `address` of router-1"),
        (
            router,
            "roles = ['front', 'router']",
            "127.0.0.1:5672 is both the `amqp` of front-1 and the `amqp` of router-1",
        ),
        (router, "roles = ['router', 'queue']\ndata = 'data/./queue-1'", "is both the `data` of queue-1 and"),
        (router, "roles = ['router', 'queue']", "node \"router-1\": the queue and catalog roles need `data`"),
        (router, "roles = ['router']\ndata = 'data'", "only the queue and catalog roles use `data`"),
        (router, "roles = ['router']\namqp = 'host:1'", "only the front role uses `amqp`"),
        (router, "roles = []", "node \"router-1\": it has no role"),
        (router, "roles = ['queue']\ndata = 'other'", "no node has the router role"),
        ("nodes.router-1", "nodes.'router 1'", "a node's name is 1 to 64 letters"),
    ];
    for (right, wrong, expected) in cases {
        let error = parse(&SPLIT.replace(right, wrong)).unwrap_err();
        assert!(error.contains(expected) && !error.contains('\n'), "{wrong}: {error}");
    }
}
