//! `warren cluster`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::{self, ChildStdin};
use tokio::task::JoinSet;

use super::admin::recover::Recover;
use super::admin::{Target, moves, status};
use super::log::Log;
use super::process::{block_on, catch_signals, insistence};
use crate::error::{Context, Error};
use crate::{Member, Node, Role, Topology, secret};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Run each node whose address is on this machine, as a process of its own
    Up {
        /// The file that describes the cluster; a secret file that is missing is created
        #[arg(long, value_name = "FILE")]
        topology: PathBuf,
    },
    /// Show a running cluster's nodes, partitions and moves
    Status {
        /// First wait until every node is up and every replica has caught up
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Move leaders and queues until the nodes serve about as many each; this goes on if it is interrupted
    Rebalance {
        /// Start no more moves
        #[arg(long)]
        stop: bool,
        #[command(flatten)]
        target: Target,
    },
    /// Let a stopped node go on without a majority that is gone for good; this may lose confirmed messages
    Recover {
        #[command(flatten)]
        recover: Recover,
        #[command(flatten)]
        target: Target,
    },
}

pub(super) fn run(command: Command, log: Log) -> Result<(), Error> {
    match command {
        Command::Up { topology } => up(topology, log),
        Command::Status { wait, target } => target.run(async |admin| status::show(admin, wait).await),
        Command::Rebalance { stop, target } => target.run(async |admin| moves::rebalance(admin, stop).await),
        Command::Recover { recover, target } => target.run(async |admin| recover.run(admin).await),
    }
}

fn up(path: PathBuf, log: Log) -> Result<(), Error> {
    let topology = Topology::read(&path)?;
    let local: Vec<_> = topology.members.iter().filter(|member| is_local(member)).map(|member| &member.node).collect();
    if local.is_empty() {
        return Err(Error(format!("{}: no node has an address on this machine", path.display())));
    }
    if secret::create_if_missing(&topology.secret_file)? {
        tracing::info!("created {}; nodes on other machines need a copy", topology.secret_file.display());
    }
    // A bad secret is one line from here, not one from each node.
    secret::read(&topology.secret_file)?;
    block_on(async {
        let mut signals = catch_signals()?;
        let width = local.iter().map(|node| node.name.len()).max().unwrap_or(0);
        let mut children = Children::default();
        for node in local {
            children.start(node, &path, log, width).context(format_args!("cannot start {}", node.name))?;
        }
        tokio::select! {
            () = children.watch() => {}
            () = signals.next() => {}
        }
        tokio::select! {
            () = children.stop() => children.failure.map_or(Ok(()), Err),
            () = insistence(&mut signals) => Err(Error("killed the nodes that had not stopped".into())),
        }
    })
}

fn is_local(member: &Member) -> bool {
    UdpSocket::bind((member.address.host.as_str(), 0)).is_ok()
}

/// The nodes' processes. Dropping this kills them.
#[derive(Default)]
struct Children {
    /// Each running node's first role, and the pipe whose closing stops it.
    running: BTreeMap<String, (Option<Role>, Option<ChildStdin>)>,
    exits: JoinSet<(String, io::Result<ExitStatus>)>,
    failure: Option<Error>,
}

impl Children {
    fn start(&mut self, node: &Node, topology: &Path, log: Log, width: usize) -> io::Result<()> {
        let mut child = process::Command::new(std::env::current_exe()?)
            .arg("node")
            .args(log.arguments())
            .args(["--supervised", "--topology"])
            .args([topology.as_os_str(), "--".as_ref(), node.name.as_ref()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let name = node.name.clone();
        self.running.insert(name.clone(), (node.roles.first().copied(), child.stdin.take()));
        self.exits.spawn(async move {
            let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
            let mark = |line: &[u8]| log.mark(&name, width, line);
            tokio::join!(relay(stdout, mark, io::stdout()), relay(stderr, mark, io::stderr()));
            (name, child.wait().await)
        });
        Ok(())
    }

    /// Returns when a node has failed, or none is left. One that an operator stops or kills leaves the others running.
    async fn watch(&mut self) {
        while self.failure.is_none() && self.reap().await {}
    }

    /// Stops fronts first and the catalog last, so that each node can finish what the ones before it began.
    async fn stop(&mut self) {
        while let Some(first) = self.running.values().map(|(role, _)| *role).min() {
            self.running.values_mut().filter(|(role, _)| *role == first).for_each(|(_, input)| *input = None);
            if !self.reap().await {
                return;
            }
        }
    }

    /// Waits for a node to end, and says whether there was one.
    async fn reap(&mut self) -> bool {
        let Some(Ok((name, status))) = self.exits.join_next().await else { return false };
        self.running.remove(&name);
        match status {
            Ok(status) if status.success() => {}
            Ok(status) if status.code().is_none() => tracing::warn!("{name} ended with {status}"),
            Ok(_) => _ = self.failure.get_or_insert(Error(format!("{name} failed, so the cluster was stopped"))),
            Err(error) => _ = self.failure.get_or_insert(Error(format!("cannot wait for {name}: {error}"))),
        }
        true
    }
}

/// Copies lines, each marked. It keeps reading when they cannot be written, so that the node never blocks on its log.
async fn relay(from: Option<impl AsyncRead + Unpin>, mark: impl Fn(&[u8]) -> Vec<u8>, mut to: impl Write) {
    let Some(mut lines) = from.map(|from| BufReader::new(from).split(b'\n')) else { return };
    while let Ok(Some(line)) = lines.next_segment().await {
        let _ = to.write_all(&mark(&line));
    }
}
