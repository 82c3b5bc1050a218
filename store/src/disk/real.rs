use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, FallocateFlags};
use warren_runtime::{WriteGate, sync_folder, sync_name};

use super::{Access, Disk, DiskFile, Space};

/// Writes a file so that it is never seen half written, and survives a power loss. Callers must take turns.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    sync_name(path)
}

/// A folder of the machine's file system. Every change passes the folder's [`WriteGate`].
#[derive(Debug)]
pub struct RealDisk {
    folder: PathBuf,
}

impl RealDisk {
    /// The folder at this path, which exists.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned() }
    }

    /// Makes the folder, and any above it, so that they survive a power loss.
    pub fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        // A folder's name is part of its parent. These are `partitions` and the data folder.
        for parent in folder.canonicalize()?.ancestors().skip(1).take(2) {
            sync_folder(parent)?;
        }
        Ok(Self::new(folder))
    }

    fn gate(&self) -> io::Result<WriteGate> {
        WriteGate::open(&self.folder)
    }
}

impl Disk for RealDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name().display().to_string(), entry.metadata()?.len()));
        fs::read_dir(&self.folder)?.map(|entry| describe(entry?)).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn DiskFile>> {
        if access == Access::Read {
            return Ok(Box::new(RealFile { file: File::open(self.path(name))?, gate: None }));
        }
        let (gate, mut options) = (self.gate()?, OpenOptions::new());
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let file = gate.pass(|| options.open(self.path(name)))??;
        Ok(Box::new(RealFile { file, gate: Some(gate) }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.gate()?.pass(|| fs::rename(self.path(from), self.path(to)))?
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.gate()?.pass(|| fs::remove_file(self.path(name)))?
    }

    fn sync(&self) -> io::Result<()> {
        sync_folder(&self.folder)
    }

    fn space(&self) -> io::Result<Space> {
        let stat = rustix::fs::statvfs(&self.folder)?;
        Ok(Space { total_bytes: stat.f_blocks * stat.f_frsize, free_bytes: stat.f_bavail * stat.f_frsize })
    }

    fn rest(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

struct RealFile {
    file: File,
    /// Only a file that is open for writing has one.
    gate: Option<WriteGate>,
}

impl RealFile {
    fn change(&self, change: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        self.gate.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.pass(|| change(&self.file))?
    }
}

impl DiskFile for RealFile {
    fn read_at(&self, offset: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < size {
            let at = offset + bytes.len() as u64;
            if rustix::io::retry_on_intr(|| rustix::io::pread(&self.file, spare_capacity(&mut bytes), at))? == 0 {
                break;
            }
        }
        bytes.truncate(size);
        Ok(bytes)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|file| file.write_all_at(bytes, offset))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.change(|file| file.set_len(size))
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.change(|file| Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size)?))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn forget_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed)?)
    }
}
