//! Turns a topology into a Compose file, with one container for each node.
//!
//! The file carries the topology, with addresses and paths changed to fit containers. A `setup` service writes that to
//! a volume and makes the secrets there, so the nodes need nothing from the host.

use std::collections::BTreeSet;
use std::fmt::Write;

use toml::{Table, Value};

use super::{AMQP_PORT, Member, Role, Topology, security};

/// In its own container every node can have the same port.
const NODE_PORT: u16 = 7100;
const HTTP_PORT: u16 = 15672;

/// The longest stem of a service's name, which with a suffix must fit a DNS label of 63 bytes. The rest is cut.
const MAX_STEM_BYTES: usize = 56;

/// Words that mean something else to this file, to a resolver or to YAML.
const RESERVED: [&str; 12] =
    ["setup", "config", "localhost", "y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Where the image comes from.
pub(crate) struct Image<'a> {
    pub(crate) name: &'a str,
    /// Warren's sources, relative to the Compose file, if Compose is to build the image.
    pub(crate) sources: Option<&'a str>,
}

impl Topology {
    /// `file` is what this topology was read from, so that every key is carried over.
    pub(crate) fn to_compose(&self, file: Table, image: &Image) -> String {
        let services = service_names(&self.members);
        let (name, pull_policy) = (literal(image.name), image.sources.map_or("", |_| "\n  pull_policy: never"));
        let build = image.sources.map_or_else(String::new, |sources| {
            let arguments = "[WARREN_BUILD_IMAGE, WARREN_RUNTIME_IMAGE, WARREN_PROFILE]";
            format!(
                "\n    build:\n      context: {}\n      dockerfile: deploy/Dockerfile\n      args: {arguments}",
                literal(sources)
            )
        });
        let topology = for_containers(file, &self.members, &services).replace('$', "$$");
        let topology: String =
            topology.lines().map(|line| format!("{:8}{line}", "").trim_end().to_owned() + "\n").collect();
        let mut yaml = format!(
            r#"# Written by `warren topology compose`. Change the topology and write it again, rather than editing this.
#
#     docker compose up --detach
#     docker compose run --rm setup --show-password    # of the user `warren`

x-warren: &warren
  image: {name}{pull_policy}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *warren
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    setup:
      condition: service_completed_successfully

services:
  setup:
    <<: *warren{build}
    entrypoint: [warren, provision, /etc/warren]
    network_mode: none
    healthcheck:
      disable: true
    volumes: ["config:/etc/warren"]
    environment:
      WARREN_DEFAULT_PASS: ${{WARREN_DEFAULT_PASS:-}}
      WARREN_TOPOLOGY_TEXT: |
{topology}"#
        );
        let (mut ports, mut volumes) = (BTreeSet::new(), String::from("\nvolumes:\n  config:\n"));
        for (member, service) in self.members.iter().zip(&services) {
            let node = format!("--topology, /etc/warren/topology.toml, --, {}", literal(&member.node.name));
            _ = writeln!(yaml, "\n  {service}:\n    <<: *node\n    command: [node, {node}]");
            _ = writeln!(yaml, "    healthcheck:\n      test: [CMD, warren, health, {node}]");
            if let Some(amqp) = &member.node.amqp {
                let inner =
                    [(amqp, AMQP_PORT)].into_iter().chain(member.node.http.iter().map(|http| (http, HTTP_PORT)));
                let published = inner.map(|(address, inner)| {
                    let port = free_port(if address.port == 0 { inner } else { address.port }, &mut ports);
                    format!("\"127.0.0.1:${{WARREN_PORT_{port}:-{port}}}:{inner}\"")
                });
                _ = writeln!(yaml, "    ports: [{}]", Vec::from_iter(published).join(", "));
            }
            if member.has(Role::Catalog) {
                yaml += "    environment:\n      WARREN_DEFAULT_USER: ${WARREN_DEFAULT_USER:-warren}\n";
                yaml += "      WARREN_DEFAULT_PASS_FILE: /etc/warren/password\n";
            }
            let data = member.node.data.as_ref().map(|_| format!(", \"{service}:/var/lib/warren\""));
            _ = writeln!(yaml, "    volumes: [\"config:/etc/warren:ro\"{}]", data.as_deref().unwrap_or_default());
            volumes.extend(data.map(|_| format!("  {service}:\n")));
        }
        yaml + &volumes
    }
}

/// Fronts on different machines may have the same port, and here they all share one host.
fn free_port(first: u16, taken: &mut BTreeSet<u16>) -> u16 {
    (first..=u16::MAX).chain(AMQP_PORT..first).find(|&port| taken.insert(port)).unwrap_or(first)
}

/// For each node, a distinct name that Compose, DNS and YAML all take as it is.
fn service_names(members: &[Member]) -> Vec<String> {
    let mut taken: BTreeSet<String> = RESERVED.map(String::from).into();
    let name = |member: &Member| {
        let plain = member.node.name.to_ascii_lowercase().replace(['.', '_'], "-");
        let is_word = plain.len() > 1 && plain.starts_with(|first: char| first.is_ascii_alphabetic());
        let mut stem = if is_word { plain } else { format!("node-{plain}") };
        stem.truncate(MAX_STEM_BYTES);
        let stem = stem.trim_end_matches('-');
        let mut names = [stem.to_owned()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| taken.insert(name.clone())).unwrap_or_default()
    };
    members.iter().map(name).collect()
}

fn for_containers(mut file: Table, members: &[Member], services: &[String]) -> String {
    let mut text = String::new();
    if let Some(Value::Table(mut cluster)) = file.remove("cluster") {
        cluster.insert("secret_file".into(), "cluster.secret".into());
        cluster.retain(|key, _| !security::is_key(key));
        if cluster.remove("definitions").is_some() {
            text += "# The containers lack the file of `definitions`. Give it to `warren definitions import` once they run.\n";
        }
        write_table(&mut text, "[cluster]", &cluster);
    }
    for (member, service) in members.iter().zip(services) {
        let node = file.get_mut("nodes").and_then(|nodes| nodes.get_mut(&member.node.name));
        let Some(Value::Table(node)) = node else { continue };
        // The containers have neither the certificates nor the proxy, and their ports are published on loopback.
        node.retain(|key, _| !security::is_key(key));
        let changes = [
            ("address", Some(format!("{service}:{NODE_PORT}"))),
            ("bind", Some(format!("0.0.0.0:{NODE_PORT}"))),
            ("amqp", member.node.amqp.as_ref().map(|_| format!("0.0.0.0:{AMQP_PORT}"))),
            ("http", member.node.http.as_ref().map(|_| format!("0.0.0.0:{HTTP_PORT}"))),
            ("data", member.node.data.as_ref().map(|_| "/var/lib/warren".into())),
        ];
        for (key, value) in changes {
            match value {
                Some(value) => node.insert(key.into(), value.into()),
                None => node.remove(key),
            };
        }
        write_table(&mut text, &format!("\n[nodes.{}]", quoted(&member.node.name)), node);
    }
    for key in ["placement", "transport"] {
        for rule in file.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_table) {
            write_table(&mut text, &format!("\n[[{key}]]"), rule);
        }
    }
    text
}

/// TOML's own writer would leave characters in its strings that end a line of YAML.
fn write_table(text: &mut String, header: &str, table: &Table) {
    fn spell(value: &Value) -> String {
        match value {
            Value::String(text) => quoted(text),
            Value::Array(items) => format!("[{}]", items.iter().map(spell).collect::<Vec<_>>().join(", ")),
            other => other.to_string(),
        }
    }
    _ = writeln!(text, "{header}");
    text.extend(table.iter().map(|(key, value)| format!("{key} = {}\n", spell(value))));
}

/// A string of printable ASCII that TOML and YAML both read as `text`.
fn quoted(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        ' '..='~' => character.into(),
        _ => format!("\\U{:08X}", u32::from(character)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// A YAML string in which Compose substitutes nothing.
fn literal(text: &str) -> String {
    quoted(text).replace('$', "$$")
}
