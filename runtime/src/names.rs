//! A file's name is part of its folder, so syncing the file does not make it last.

use std::fs::File;
use std::io;
use std::path::Path;

/// Makes the names in a folder survive a power loss.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The same for the folder that `path` is in.
pub fn sync_name(path: &Path) -> io::Result<()> {
    sync_folder(&path.with_file_name("."))
}
