use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// What tells one version of a file from the next, through any symbolic link. `None` while it is missing.
type Version = Option<(u64, u64, i64, i64)>;

type Load<T> = Box<dyn Fn() -> Result<T, String> + Send + Sync>;

/// Something made from files, and made again when they have changed. Files that cannot be used leave it as it was.
///
/// The files are looked at on each use, so there is no task to run and no delay before a change counts.
pub struct Reloaded<T> {
    what: &'static str,
    paths: Vec<PathBuf>,
    load: Load<T>,
    state: Mutex<(Vec<Version>, Arc<T>)>,
}

fn version(path: impl AsRef<Path>) -> Version {
    path.as_ref().metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

impl<T> Reloaded<T> {
    /// Makes it for the first time. `load` reads `paths`, and `what` names the result in the log.
    pub fn new(
        what: &'static str,
        paths: Vec<PathBuf>,
        load: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let state = Mutex::new((paths.iter().map(version).collect(), Arc::new(load()?)));
        Ok(Self { what, paths, load: Box::new(load), state })
    }

    /// One that has no files, and so never changes.
    pub(super) fn fixed(value: T) -> Self {
        let (load, state) = (Box::new(|| Err("it has no files".into())), Mutex::new((Vec::new(), Arc::new(value))));
        Self { what: "a constant", paths: Vec::new(), load, state }
    }

    /// What the last usable version of the files gave.
    pub fn current(&self) -> Arc<T> {
        let (known, value) = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let versions: Vec<_> = self.paths.iter().map(version).collect();
        if versions != *known {
            *known = versions;
            match (self.load)() {
                Ok(new) => {
                    *value = Arc::new(new);
                    tracing::info!("reloaded {}", self.what);
                }
                Err(why) => tracing::error!("cannot reload {}, so the old one stays in use: {why}", self.what),
            }
        }
        value.clone()
    }
}

impl<T> fmt::Debug for Reloaded<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloaded").field("paths", &self.paths).finish_non_exhaustive()
    }
}
