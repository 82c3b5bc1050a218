//! Going on without a majority that is gone for good.
//!
//! It is run on each survivor. Of those that share a group, the one whose name comes first keeps its copy and becomes
//! the only member. The others put theirs away, and are rebuilt from it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use warren_catalog::{Definitions, Partition};
use warren_proto::NodeId;

use super::{Admin, counted};
use crate::cli::say;
use crate::data_folder::create_folder;
use crate::error::{Context, Error};
use crate::{DataFolder, Member, Role};

/// How long a node that is said to be lost gets to accept a connection, and so to show that it is not.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Where a data folder keeps the copies that a recovery has put away.
const SUPERSEDED: &str = "superseded";

const WARNING: &str = "\
What only the lost nodes had is lost: confirmed messages, and declares, bindings and deletions. A queue whose declare or
move is lost goes with its messages. Acknowledged messages may come again. A lost node must never start with its old data.";

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Recover {
    /// A stopped node that has survived, whose data folder is on this machine
    #[arg(value_name = "SURVIVOR")]
    name: String,
    /// Every node whose data is gone for good
    #[arg(long, value_name = "NODE", value_delimiter = ',', required = true)]
    lost: Vec<String>,
    /// Go ahead, and accept the loss that is described
    #[arg(long)]
    yes: bool,
}

/// What becomes of the survivor's copy of a group that has lost its majority.
enum Fate {
    Kept,
    /// The copy of the node with this name is kept.
    Superseded(String),
}

impl Recover {
    pub(in crate::cli) async fn run(self, admin: &mut Admin) -> Result<(), Error> {
        let Self { name, lost, yes } = &self;
        let own = admin.topology.members.iter().find(|member| member.node.name == *name).cloned();
        let own = own.ok_or_else(|| Error(format!("the topology has no node {name:?}")))?;
        let data = own.node.data.as_deref().ok_or_else(|| Error(format!("{name} has no data to recover")))?;
        DataFolder::owner(data)?;
        let folder = DataFolder::open(data, name)?;

        let (definitions, voters) = if own.has(Role::Catalog) {
            let read = || {
                Ok((
                    warren_catalog::stored_definitions(&folder.catalog())?,
                    warren_catalog::stored_voters(&folder.catalog())?,
                ))
            };
            read().map_err(|error: std::io::Error| Error(format!("cannot read the catalog: {error}")))?
        } else {
            (admin.survey_queues().await.context("recover and start the voters first")?.definitions, BTreeSet::new())
        };
        for node in lost {
            self.check_lost(node, &definitions, &admin.topology.members).await?;
        }

        let catalog = self.fate(std::slice::from_ref(&voters), &voters);
        let fate_of = |partition: &Partition| self.partition_fate(partition, &definitions);
        let partitions: Vec<_> = definitions.partitions().filter_map(|it| Some((it.id, fate_of(it)?))).collect();
        if catalog.is_none() && partitions.is_empty() {
            return say(&format!("nothing on {name} has lost its majority; `warren node remove` is enough"));
        }
        for &(id, _) in partitions.iter().filter(|(_, fate)| matches!(fate, Fate::Kept)) {
            let (data, failure) = (folder.path().to_owned(), format!("nothing was changed, because of partition {id}"));
            let check = move || warren_queue::check_survivor(&data, id).map_err(|it| it.to_string());
            tokio::task::spawn_blocking(check).await.context(&failure)?.context(&failure)?;
        }
        let describe = |fate: &Fate| match fate {
            Fate::Kept => "goes on from this node's copy alone".into(),
            Fate::Superseded(other) => format!("goes on from the copy on {other}, where this command must be run too"),
        };
        catalog.iter().try_for_each(|fate| say(&format!("the catalog {}", describe(fate))))?;
        for (id, fate) in &partitions {
            let queues = counted(definitions.queues().filter(|queue| queue.partition == *id).count() as u64, "queue");
            say(&format!("partition {id}, with {queues}, {}", describe(fate)))?;
        }
        say(WARNING)?;
        if !yes {
            return Err(Error("nothing was changed; add --yes to go ahead".into()));
        }

        // The catalog comes last, so that a run that is cut short finds the same work when it is repeated.
        for (id, fate) in partitions {
            let failure = format!("cannot recover partition {id}");
            match fate {
                Fate::Kept => {
                    let (data, node) = (folder.path().to_owned(), own.id());
                    let recovery =
                        move || warren_queue::make_sole_replica(&data, id, node).map_err(|it| it.to_string());
                    tokio::task::spawn_blocking(recovery).await.context(&failure)?.context(&failure)?;
                }
                Fate::Superseded(_) => put_away(&folder, &folder.partitions().join(id.to_string())).context(failure)?,
            }
        }
        match catalog {
            Some(Fate::Kept) => warren_catalog::recover(&folder.catalog(), name),
            Some(Fate::Superseded(_)) => put_away(&folder, &folder.catalog()),
            None => Ok(()),
        }
        .context("cannot recover the catalog")?;
        say(&format!("{name} is recovered; start it, and then replace or remove the lost nodes"))
    }

    async fn check_lost(&self, node: &str, definitions: &Definitions, members: &[Member]) -> Result<(), Error> {
        if node == self.name {
            return Err(Error(format!("{node} cannot be both a survivor and lost")));
        }
        let listed = members.iter().find(|member| member.node.name == node).map(|member| member.address.to_string());
        let address = listed.or_else(|| definitions.node(NodeId::of(node))?.profile.address.clone());
        let address = address.ok_or_else(|| Error(format!("the cluster has no node {node:?}")))?;
        match tokio::time::timeout(PROBE_TIMEOUT, tokio::net::TcpStream::connect(&address)).await {
            Ok(Ok(_)) => Err(Error(format!("{node} is not lost: something answers at {address}; stop it first"))),
            _ => Ok(()),
        }
    }

    /// While its replicas change, a partition needs a majority of the old ones and of the new.
    fn partition_fate(&self, partition: &Partition, definitions: &Definitions) -> Option<Fate> {
        let name = |id: NodeId| definitions.node(id).map_or_else(|| format!("{REMOVED}{id}"), |node| node.name.clone());
        let old: BTreeSet<_> = partition.holders().map(name).collect();
        let new = partition.replicas.iter().copied().map(name).collect();
        let is_hosted = partition.is_group() && partition.hosts().any(|host| host == NodeId::of(&self.name));
        self.fate(&[old.clone(), new], &old).filter(|_| is_hosted && partition.founder.is_none())
    }

    /// `None` if each set of voters has kept its majority, or if none of `holders` is left.
    fn fate(&self, sets: &[BTreeSet<String>], holders: &BTreeSet<String>) -> Option<Fate> {
        let survives = |name: &&String| !self.lost.contains(name) && !name.starts_with(REMOVED);
        let first = holders.iter().find(survives)?;
        let is_stuck = sets.iter().any(|voters| voters.iter().filter(survives).count() * 2 <= voters.len());
        is_stuck.then(|| if *first == self.name { Fate::Kept } else { Fate::Superseded(first.clone()) })
    }
}

/// Stands in front of the id of a node whose name the catalog has forgotten. No name has a space.
const REMOVED: &str = "removed ";

fn put_away(folder: &DataFolder, path: &Path) -> std::io::Result<()> {
    if !path.try_exists()? {
        return Ok(());
    }
    let shelf = folder.path().join(SUPERSEDED);
    create_folder(&shelf)?;
    fs::rename(path, shelf.join(path.file_name().unwrap_or_default()))?;
    warren_runtime::sync_folder(&shelf)?;
    warren_runtime::sync_name(path)
}
