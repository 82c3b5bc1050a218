//! Definitions that a front imports before it lets clients in.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::http::StatusCode;
use warren_catalog::{Cursor, Definitions};
use warren_show::text;

use super::import::{File, MAX_DEFINITIONS_BYTES};
use super::{Importer, Wish};
use crate::{Error, Result};

/// The most files in a folder. More are refused.
const MAX_FILES: usize = 10_000;

/// The pause before another try, while the catalog or the nodes that a queue may go to are missing.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A file of definitions, or all that are in a folder.
pub struct DefinitionFiles(Vec<File>);

impl DefinitionFiles {
    /// Reads a file, or a folder's `*.json` files in order of name. An error names the path.
    pub fn read(path: &Path) -> io::Result<Self> {
        let named =
            |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
        let paths = if path.is_dir() { list(path).map_err(|error| named(path, error))? } else { vec![path.into()] };
        let mut room = MAX_DEFINITIONS_BYTES as u64;
        let mut read = |path: &Path| {
            let mut bytes = Vec::new();
            let size = fs::File::open(path)?.take(room + 1).read_to_end(&mut bytes)?;
            let too_much =
                || io::Error::other(format!("definitions may have {}", text::size(MAX_DEFINITIONS_BYTES as u64)));
            room = room.checked_sub(size as u64).ok_or_else(too_much)?;
            Ok(File { name: Some(text::line(path.as_os_str().as_encoded_bytes())), bytes: bytes.into() })
        };
        paths.iter().map(|path| read(path).map_err(|error| named(path, error))).collect::<io::Result<_>>().map(Self)
    }

    /// Imports them as one, once the cluster can take them. `cursor` must have its snapshot.
    pub async fn import(self, importer: &Importer, mut cursor: Cursor) -> Result<()> {
        let (mut definitions, mut told) = (Definitions::default(), None::<Error>);
        loop {
            definitions.catch_up(&mut cursor);
            match importer.import(self.0.clone(), definitions.clone(), Wish::default()).await {
                Err(error) if error.status == StatusCode::SERVICE_UNAVAILABLE => {
                    if told.as_ref() != Some(&error) {
                        let cause = error.reason.lines().take(2).collect::<Vec<_>>().join("; ");
                        tracing::warn!("clients must wait until the definitions can be imported: {cause}");
                    }
                    told = Some(error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                result => return result.map(|imported| imported.log("at start-up")),
            }
        }
    }
}

/// Hidden entries are passed over: editors and Kubernetes keep their own there.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    });
    paths.sort();
    match paths.len() {
        1..=MAX_FILES => Ok(paths),
        count => Err(io::Error::other(format!("it must have 1 to {MAX_FILES} files named *.json, and has {count}"))),
    }
}
