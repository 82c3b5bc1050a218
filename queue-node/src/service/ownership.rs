//! Ties a data folder to one catalog. Another's snapshot would name none of the stored queues, and so delete them all.

use std::path::Path;
use std::sync::Mutex;
use std::{fs, io};

use warren_catalog::ClusterId;
use warren_store::disk::replace_file;

/// The file of a data folder that names its catalog.
pub const CLUSTER_FILE: &str = "cluster";

/// Checks that the partitions under `data` are those of `cluster`, and makes it so if they are nobody's yet. It blocks.
pub(super) fn claim(data: &Path, cluster: ClusterId) -> Result<(), String> {
    // Partitions are opened on several threads at once.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let (path, name) = (data.join(CLUSTER_FILE), format!("{:016x}", cluster.0));
    match fs::read_to_string(&path) {
        Ok(owner) if owner.trim() == name => Ok(()),
        Ok(owner) => Err(format!(
            "{} says that the stored queues belong to the catalog {:?}, but this one is {name:?}; \
             restore that catalog, or start with an empty data folder",
            path.display(),
            owner.trim(),
        )),
        Err(error) if error.kind() == io::ErrorKind::NotFound => replace_file(&path, &format!("{name}\n"))
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}
