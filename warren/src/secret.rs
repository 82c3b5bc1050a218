//! The file that holds a cluster's secret.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use warren_transport::ClusterKey;

use crate::error::{Context, Error};

/// The key for the secret in this file, which follows the file as it changes.
pub(crate) fn read(path: &Path) -> Result<ClusterKey, Error> {
    ClusterKey::from_file(path).map_err(Error)
}

/// Writes a random secret that only its owner can read, unless the file exists. Says whether it did.
pub(crate) fn create_if_missing(path: &Path) -> Result<bool, Error> {
    let mut random = [0; 32];
    aws_lc_rs::rand::fill(&mut random).context("cannot get random bytes")?;
    write_if_missing(path, &random.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// The same for a secret that is given.
pub(crate) fn write_if_missing(path: &Path, text: &str) -> Result<bool, Error> {
    let create = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        writeln!(file, "{text}")?;
        file.sync_all()?;
        warren_runtime::sync_name(path)
    };
    match create() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|()| true).context(format_args!("cannot create the secret file {}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_new_secret_is_private_usable_and_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("cluster.secret");
        assert_eq!(create_if_missing(&path), Ok(true));
        let first = fs::read(&path).unwrap();
        assert_eq!((create_if_missing(&path), fs::read(&path).unwrap()), (Ok(false), first));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        read(&path).unwrap();
    }
}
