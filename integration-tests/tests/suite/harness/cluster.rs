//! A broker in one of its shapes, on an address and in a folder of its own.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::shape::Node;
use super::{Client, Http, Process, Raw, Shape, Signal, until, warren};

/// Ports are handed out upwards from here, staying below those that the kernel gives to outgoing connections.
const FIRST_PORT: u16 = 16_000;
/// Its cluster address, the one after it, AMQP and HTTP.
const PORTS_PER_NODE: u16 = 4;
/// Ports are kept for this many nodes that join later.
const MAX_JOINERS: usize = 3;

pub struct Cluster {
    /// Before `folder`, so that the processes are gone before their files are.
    processes: BTreeMap<&'static str, Process>,
    folder: TempDir,
    shape: Shape,
    first_port: u16,
    /// Nodes that the test has stopped on purpose.
    down: Vec<&'static str>,
}

/// All of 127/8 is loopback, and a process id has 22 bits, so no other run of this suite has this address.
fn own_address(port: u16) -> SocketAddr {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    (Ipv4Addr::new(127, high + 1, middle, low), port).into()
}

impl Cluster {
    pub async fn start(shape: Shape) -> Self {
        let mut cluster = Self::prepare(shape);
        cluster.launch_all().await;
        if cluster.nodes().len() > 1 {
            cluster.await_links().await;
        }
        cluster
    }

    /// Waits until every node has registered and is linked to every other. A front opens as soon as one of each role is.
    async fn await_links(&self) {
        let peers = (self.nodes().len() - 1) as f64;
        for node in self.nodes() {
            until("a node to open its HTTP port", async || TcpStream::connect(self.http(node)).await.is_ok()).await;
            until("a node to be ready and linked", async || {
                let metrics = self.scrape(node, "/metrics").await;
                metrics.sum("warren_ready") == 1.0 && metrics.values("warren_link_up").sum::<f64>() == peers
            })
            .await;
        }
    }

    /// Writes the topology and the secret, and starts nothing.
    pub fn prepare(shape: Shape) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(FIRST_PORT);
        // Tests that run at once may hold more sockets than the usual soft limit of 1,024.
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let ports = (shape.nodes.len() + MAX_JOINERS) as u16 * PORTS_PER_NODE;
        let first_port = NEXT_PORT.fetch_add(ports, Ordering::Relaxed);
        let folder = TempDir::with_prefix("warren-").unwrap();
        let cluster = Self { processes: BTreeMap::new(), folder, shape, first_port, down: Vec::new() };
        cluster.write_topology();
        fs::write(cluster.folder().join("cluster.secret"), "a secret of more than thirty-two bytes").unwrap();
        cluster
    }

    /// The founders' file never names a node that joined later.
    fn write_topology(&self) {
        let founders = self.shape.nodes.iter().filter(|node| !node.joined);
        fs::write(self.folder().join("topology.toml"), self.topology(founders)).unwrap();
    }

    fn topology<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> String {
        let mut text = String::from("[cluster]\nsecret_file = \"cluster.secret\"\n");
        text.extend(self.shape.tuning.iter().map(|(key, value)| format!("{key} = {value}\n")));
        for Node { name, roles, keys, .. } in nodes {
            let mut keys = keys.clone();
            keys.entry("address").or_insert(format!("\"{}\"", self.links(name)));
            text += &format!("\n[nodes.{name}]\nroles = {roles:?}\n");
            text.extend(keys.iter().map(|(key, value)| format!("{key} = {value}\n")));
            text += &format!("http = \"{}\"\n", self.http(name));
            if roles.contains(&"front") {
                text += &format!("amqp = \"{}\"\n", self.amqp(name));
            }
            if roles.contains(&"queue") || roles.contains(&"catalog") {
                text += &format!("data = \"data/{name}\"\n");
            }
        }
        text.extend(self.shape.rules.iter().map(|rule| format!("\n{rule}\n")));
        text
    }

    /// Changes the topology, for nodes that start from now on.
    pub fn reshape(&mut self, change: impl FnOnce(Shape) -> Shape) {
        self.shape = change(self.shape.clone());
        self.write_topology();
    }

    /// Starts a node that no other has heard of, from a file of its own.
    pub fn join(&mut self, name: &'static str, roles: &'static [&'static str]) {
        self.shape.nodes.push(Node { joined: true, ..Node::new(name, roles) });
        let known = self.shape.nodes.iter().filter(|node| !node.joined || node.name == name);
        fs::write(self.folder().join(format!("{name}.toml")), self.topology(known)).unwrap();
        self.launch(name);
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn nodes(&self) -> Vec<&'static str> {
        self.shape.nodes.iter().map(|node| node.name).collect()
    }

    pub fn nodes_with(&self, role: &str) -> Vec<&'static str> {
        self.shape.nodes.iter().filter(|node| node.roles.contains(&role)).map(|node| node.name).collect()
    }

    fn address(&self, node: &str, offset: u16) -> SocketAddr {
        let index = self.nodes().iter().position(|&name| name == node).unwrap();
        own_address(self.first_port + index as u16 * PORTS_PER_NODE + offset)
    }

    /// Where a node listens to its peers.
    pub fn links(&self, node: &str) -> SocketAddr {
        self.address(node, 0)
    }

    pub fn amqp(&self, node: &str) -> SocketAddr {
        self.address(node, 2)
    }

    pub fn http(&self, node: &str) -> SocketAddr {
        self.address(node, 3)
    }

    pub fn first_front(&self) -> SocketAddr {
        self.amqp(self.nodes_with("front")[0])
    }

    /// The same as the first, unless there are two.
    pub fn last_front(&self) -> SocketAddr {
        self.amqp(self.nodes_with("front").last().unwrap())
    }

    /// A client of the first front.
    pub async fn client(&self) -> Client {
        Client::connect(self.first_front()).await
    }

    /// Two clients, on different fronts if there are two.
    pub async fn clients(&self) -> (Client, Client) {
        tokio::join!(self.client(), Client::connect(self.last_front()))
    }

    /// The first front's HTTP API, as `guest`.
    pub fn api(&self) -> Http {
        Http::new(self.http(self.nodes_with("front")[0]))
    }

    /// The same as the first, unless there are two.
    pub fn last_api(&self) -> Http {
        Http::new(self.http(self.nodes_with("front").last().unwrap()))
    }

    /// A frame-level client of the last front, with channel 1 open.
    pub async fn raw(&self) -> Raw {
        Raw::connect(self.last_front()).await
    }

    pub fn command(&self, node: &str) -> Command {
        if node == "serve" {
            let (amqp, http) = (self.amqp(node).to_string(), self.http(node).to_string());
            let mut serve = warren(&["serve", "--amqp", &amqp, "--http", &http, "--data", "data/serve"]);
            let flag =
                |(key, value): (&&str, &&str)| format!("--{}={}", key.replace('_', "-"), value.trim_matches('"'));
            serve.args(self.shape.tuning.iter().map(flag));
            serve
        } else if self.shape.nodes.iter().any(|it| it.name == node && it.joined) {
            warren(&["node", node, "--topology", &format!("{node}.toml")])
        } else {
            warren(&["node", node, "--topology", "topology.toml"])
        }
    }

    /// Runs a command in this cluster's folder.
    pub fn spawn(&self, name: &str, command: Command) -> Process {
        Process::spawn(command, self.folder(), name)
    }

    /// Starts a node, without waiting for it.
    pub fn launch(&mut self, node: &'static str) {
        self.down.retain(|&name| name != node);
        self.processes.insert(node, self.spawn(node, self.command(node)));
    }

    /// Starts each node that is not running, and waits until every front takes connections.
    pub async fn launch_all(&mut self) {
        for node in self.nodes().into_iter().rev() {
            if !self.processes.contains_key(node) || self.down.contains(&node) {
                self.launch(node);
            }
        }
        self.await_fronts().await;
    }

    pub async fn await_fronts(&mut self) {
        for front in self.nodes_with("front") {
            until("a front to open its port", async || {
                self.assert_healthy();
                TcpStream::connect(self.amqp(front)).await.is_ok()
            })
            .await;
        }
    }

    /// Waits until a node listens to its peers.
    pub async fn await_node(&self, node: &str) {
        until("a node to listen", async || TcpStream::connect(self.links(node)).await.is_ok()).await;
    }

    pub fn process(&mut self, node: &str) -> &mut Process {
        self.processes.get_mut(node).unwrap()
    }

    /// The running nodes, by process id.
    pub fn names(&self) -> BTreeMap<u32, &'static str> {
        self.processes.iter().map(|(&name, process)| (process.id(), name)).collect()
    }

    /// `kill -9`.
    pub fn kill(&mut self, node: &'static str) {
        self.assert_healthy();
        self.down.push(node);
        self.process(node).kill();
    }

    /// SIGTERM, which must end in a clean exit.
    pub async fn terminate(&mut self, node: &'static str) {
        self.down.push(node);
        self.process(node).signal(Signal::TERM);
        let status = self.process(node).exit().await;
        assert!(status.success(), "{node} ended with {status}");
    }

    /// Kills every node that has this role, and starts them again.
    pub async fn crash_role(&mut self, role: &str) {
        self.nodes_with(role).into_iter().for_each(|node| self.kill(node));
        self.launch_all().await;
    }

    /// Kills every node, queue nodes first so that they learn nothing of the others' end, and starts them again.
    pub async fn crash(&mut self) {
        self.nodes().into_iter().rev().for_each(|node| self.kill(node));
        self.launch_all().await;
    }

    /// Stops every node cleanly, and starts them again.
    pub async fn restart(&mut self) {
        for node in self.nodes() {
            self.terminate(node).await;
        }
        self.launch_all().await;
    }

    /// Restarts every node with one more tuning key, whose value is given as TOML.
    pub async fn retune(&mut self, key: &'static str, value: &'static str) {
        self.reshape(|shape| shape.tuned(key, value));
        self.restart().await;
    }

    /// No node has stopped by itself, and no thread has panicked.
    pub fn assert_healthy(&mut self) {
        for (node, process) in &mut self.processes {
            assert!(self.down.contains(node) || process.status().is_none(), "{node} has stopped by itself");
            assert!(!process.stderr().contains("panicked at"), "{node} has panicked");
        }
    }
}
