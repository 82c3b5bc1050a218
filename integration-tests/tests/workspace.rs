//! The workspace's manifests: which crates each may reach, and what a package needs.

#![allow(clippy::unwrap_used, reason = "every function here is part of a test")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// For each crate, all of the workspace's that it may reach by any path, without their prefix.
const MAY_REACH: &[(&str, &str)] = &[
    ("proto", ""),
    ("amqp", ""),
    ("runtime", "proto"),
    ("transport", "proto runtime"),
    ("store", "proto runtime"),
    ("catalog", "proto runtime transport"),
    ("cast", "proto runtime transport catalog"),
    ("observe", "proto runtime transport catalog"),
    ("access", "proto runtime transport catalog amqp"),
    // The data roles know nothing of each other. Only the front knows frames, and only the queue role a message's disk.
    ("front", "proto runtime transport catalog observe amqp access"),
    ("router", "proto runtime transport catalog observe"),
    ("queue", "proto runtime transport catalog observe store"),
    // These meet a broker as any client does.
    ("show", "proto"),
    ("client", "amqp"),
    ("perf", "proto amqp client show"),
    ("ramps", "proto runtime transport amqp client show"),
    ("ctl", "proto runtime transport amqp client show ramps"),
    // These see the roles through the catalog, the observer and a client's session.
    ("shovels", "proto runtime transport catalog observe amqp access client show ramps"),
    // The route tester matches with the router's `Probe`, so that matching is written once.
    ("management", "proto runtime transport catalog observe amqp access client show ramps shovels router"),
    ("console", "proto runtime transport catalog observe amqp access client show ramps shovels router management"),
];

/// These only assemble or test the others.
const MAY_REACH_ALL: &[&str] = &["broker", "simulation", "integration-tests"];

/// What each crate depends on directly. Optional dependencies count, and those of its tests do not.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn packages() -> Vec<Value> {
    let output = Command::new(env!("CARGO")).args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_value(serde_json::from_slice::<Value>(&output.stdout).unwrap()["packages"].take()).unwrap()
}

fn graph() -> Graph {
    let name = |item: &Value| item["name"].as_str().unwrap().trim_start_matches("warren-").to_owned();
    let needs = |package: &Value| {
        let dependencies = package["dependencies"].as_array().unwrap().iter();
        dependencies.filter(|it| it["path"].is_string() && it["kind"] != "dev").map(name).collect()
    };
    packages().iter().map(|package| (name(package), needs(package))).collect()
}

fn reach<'a>(graph: &'a Graph, from: &str, found: &mut BTreeSet<&'a str>) {
    for next in &graph[from] {
        if found.insert(next) {
            reach(graph, next, found);
        }
    }
}

fn trespasses(graph: &Graph) -> Vec<String> {
    let mut trespasses = Vec::new();
    for name in graph.keys().filter(|name| !MAY_REACH_ALL.contains(&name.as_str())) {
        let (_, allowed) = MAY_REACH.iter().find(|rule| rule.0 == name).unwrap_or_else(|| panic!("{name} has no rule"));
        let mut reached = BTreeSet::new();
        reach(graph, name, &mut reached);
        let forbidden = reached.difference(&allowed.split(' ').collect()).copied().collect::<Vec<_>>();
        trespasses.extend(forbidden.iter().map(|other| format!("{name} reaches {other}")));
    }
    trespasses
}

#[test]
fn each_crate_reaches_only_what_the_architecture_allows() {
    assert_eq!(trespasses(&graph()), [""; 0]);
}

#[test]
fn a_dependency_by_way_of_a_shared_crate_is_noticed() {
    let mut graph = graph();
    graph.get_mut("observe").unwrap().insert("store".into());
    let found = trespasses(&graph);
    assert!(found.contains(&"router reaches store".into()) && !found.contains(&"queue reaches store".into()));
}

#[test]
fn each_published_crate_has_a_description_and_the_licence() {
    let licence = fs::read("../LICENSE").unwrap();
    for package in packages().iter().filter(|package| package["publish"].is_null()) {
        let (name, manifest) = (&package["name"], Path::new(package["manifest_path"].as_str().unwrap()));
        assert!(package["description"].is_string() && package["license"].is_string(), "{name}");
        let copy = fs::read(manifest.with_file_name("LICENSE"));
        assert!(copy.is_ok_and(|copy| copy == licence), "{name} needs a link to LICENSE in its folder");
    }
}
