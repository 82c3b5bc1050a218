//! `warren storage`

use std::fmt::Write as _;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_catalog::Definitions;
use warren_proto::PartitionId;
use warren_store::disk::RealDisk;
use warren_store::{Inspection, Loss};

use super::say;
use crate::backup::back_up;
use crate::error::Context;
use crate::{DataFolder, Error};

/// A repaired replica would lack what it has told the others that it holds.
const REPLICA_ADVICE: &str = "a replica is never repaired; start the node, and it is rebuilt from the others";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Read every stored message of a stopped node, and say what is damaged; change no partition
    Check(Folder),
    /// Say what is damaged, and with --yes give it up, so that the partition starts again
    Repair {
        #[command(flatten)]
        folder: Folder,
        /// Go ahead, and accept the loss that is listed
        #[arg(long)]
        yes: bool,
    },
    /// Copy a data folder as it is at one instant; the node may be running
    Backup {
        #[command(flatten)]
        folder: Folder,
        /// A new or empty folder, which becomes a data folder
        #[arg(value_name = "DESTINATION")]
        to: PathBuf,
    },
}

#[derive(clap::Args)]
pub(super) struct Folder {
    /// The node's data folder
    #[arg(long, value_name = "DIR", default_value = "warren-data")]
    data: PathBuf,
}

pub(super) fn run(command: Command) -> Result<(), Error> {
    match command {
        Command::Check(Folder { data }) => {
            let Damaged { repairable, missing, replicas, catalog } = inspect(&DataFolder::inspect(&data)?)?;
            let count = repairable.len() + missing.len();
            refuse_if_any(count, "`warren storage repair --yes` gives up what is listed above")?;
            refuse_if_any(replicas, REPLICA_ADVICE).and(catalog.map_or(Ok(()), Err))
        }
        Command::Repair { folder: Folder { data }, yes } => {
            let folder = DataFolder::inspect(&data)?;
            let owner = std::fs::metadata(folder.partitions()).context("cannot read the data folder")?.uid();
            if owner != rustix::process::geteuid().as_raw() {
                return Err(Error(format!("run this as user {owner}, or the node could not read the repaired files")));
            }
            let Damaged { repairable, missing, replicas, catalog } = inspect(&folder)?;
            if !yes {
                let count = repairable.len() + missing.len();
                refuse_if_any(count, "nothing was changed; add --yes to give up what is listed above")?;
            }
            for path in missing {
                warren_queue::give_up_partition(folder.path(), &path)
                    .context(format_args!("cannot give up {}", path.display()))?;
                say(&format!("{} starts again, empty", path.display()))?;
            }
            for (name, inspection) in repairable {
                inspection.repair().context(format_args!("cannot repair partition {name}"))?;
                say(&format!("partition {name}: repaired"))?;
            }
            refuse_if_any(replicas, REPLICA_ADVICE).and(catalog.map_or(Ok(()), Err))
        }
        Command::Backup { folder: Folder { data }, to } => {
            let summary = back_up(&data, &to)?;
            let (node, megabytes, pause) = (summary.node, summary.bytes.div_ceil(1_000_000), summary.pause.as_millis());
            say(&format!("copied {megabytes} MB of node {node:?} to {}; writes waited {pause} ms", to.display()))
        }
    }
}

fn refuse_if_any(damaged: usize, advice: &str) -> Result<(), Error> {
    match damaged {
        0 => Ok(()),
        1 => Err(Error(format!("1 partition is damaged: {advice}"))),
        count => Err(Error(format!("{count} partitions are damaged: {advice}"))),
    }
}

#[derive(Default)]
struct Damaged {
    repairable: Vec<(String, Inspection)>,
    missing: Vec<PathBuf>,
    replicas: usize,
    /// Why the catalog cannot be read.
    catalog: Option<Error>,
}

/// Reports on every partition, and returns those that are damaged.
fn inspect(folder: &DataFolder) -> Result<Damaged, Error> {
    let list = |path: &Path| std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let mut partitions = list(&folder.partitions()).context("cannot list the partitions")?;
    partitions.retain(|path| path.file_name().is_some_and(warren_queue::is_partition_folder));
    partitions.sort();
    let definitions = match list(&folder.catalog()) {
        // A node that does not vote knows its queues by number only.
        Ok(files) if files.is_empty() => Ok(Definitions::default()),
        _ => warren_catalog::stored_definitions(&folder.catalog()).context("cannot read the catalog"),
    };
    let mut damaged = Damaged { catalog: definitions.as_ref().err().cloned(), ..Damaged::default() };
    let definitions = definitions.unwrap_or_default();
    for damage in warren_queue::missing_partitions(folder.path()).context("cannot list the partitions")? {
        say(&format!(
            "{} is missing or empty\n  lost: every message of its queues, unless it is a replica",
            damage.path.display()
        ))?;
        damaged.missing.push(damage.path);
    }
    for path in partitions.iter().filter(|path| path.is_dir() && !damaged.missing.contains(path)) {
        let name = path.file_name().unwrap_or_default().display().to_string();
        let inspection = Inspection::of(Arc::new(RealDisk::new(path))).context(format_args!("partition {name}"))?;
        let defined = name.parse().ok().and_then(|id| definitions.partition(PartitionId(id)));
        let is_replica = inspection.is_replica() || defined.is_some_and(|partition| partition.is_replicated());
        say(&describe(&name, &inspection, is_replica, &definitions))?;
        match inspection.is_sound() {
            true => {}
            false if is_replica => damaged.replicas += 1,
            false => damaged.repairable.push((name, inspection)),
        }
    }
    if partitions.is_empty() {
        say("the folder holds no partition")?;
    }
    Ok(damaged)
}

fn describe(name: &str, inspection: &Inspection, is_replica: bool, definitions: &Definitions) -> String {
    let state = if inspection.is_sound() { "sound" } else { "DAMAGED" };
    let mut text = format!("partition {name}: {state}; {} messages can be read", inspection.sound_messages);
    for damage in &inspection.damage {
        _ = write!(text, "\n  {damage}");
    }
    if is_replica {
        return text + "\n  it is a replica";
    }
    for Loss { queue, ids } in &inspection.losses {
        let named = definitions.queue_by_id(*queue).map(|it| format!("'{}'", it.name.escape_ascii()));
        _ = write!(text, "\n  lost: {} messages of queue {}", ids.len(), named.unwrap_or(format!("number {queue}")));
    }
    if inspection.lost_history {
        text += "\n  lost: a part of the log; messages that it added are gone, and those that it acked will come again";
    } else if inspection.losses.is_empty() && !inspection.is_sound() {
        text += "\n  no message is lost";
    }
    text
}
