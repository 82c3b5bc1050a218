//! Writes each message as a line of a file, or of standard output.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::IgnoredAny;
use tokio::task::spawn_blocking;
use warren_runtime::LockedFile;
use warren_show::text::tame_json;

use crate::encoding::Encode;
use crate::{Fault, FaultKind, Id, Message, Run, Sink, SinkPort, Verdict, Work};

/// Messages are their owner's business.
const FILE_MODE: u32 = 0o600;
/// How much is read at a time in looking for the start of a file's last line.
const BLOCK_BYTES: u64 = 64 * 1024;

/// Lines as a sink. On a disk, a message is confirmed once its line is synced.
#[derive(Clone)]
pub struct FileSink {
    path: Option<PathBuf>,
    encoder: Arc<dyn Encode>,
    appends: bool,
}

impl FileSink {
    /// Writes to the file at `path`, or else to standard output. Unless it `appends`, a file must be new or empty.
    pub fn new(path: Option<PathBuf>, encoder: Box<dyn Encode>, appends: bool) -> Self {
        Self { path, encoder: encoder.into(), appends }
    }

    /// A file on a disk comes with its lock.
    fn open(&self) -> io::Result<(File, Option<LockedFile>)> {
        let Some(path) = &self.path else { return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None)) };
        // A pipe that is opened for reading too would never say that its reader has gone.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Ok((OpenOptions::new().append(true).open(path)?, None));
        }
        let file = OpenOptions::new().read(true).append(true).create(true).mode(FILE_MODE).open(path)?;
        let lock = LockedFile::take(file.try_clone()?, "another shovel is writing to it")?;
        match file.metadata()?.len() {
            0 => warren_runtime::sync_name(path)?,
            size if self.appends => mend(&file, size)?,
            _ => return Err(io::Error::other("it is not empty; choose another name, or add to it with --append")),
        }
        Ok((file, Some(lock)))
    }

    fn write(&self, mut file: &File, batch: &[(Id, Arc<Message>)]) -> io::Result<Vec<(Id, Verdict)>> {
        let (mut lines, mut verdicts) = (Vec::new(), Vec::new());
        for (id, message) in batch {
            let start = lines.len();
            self.encoder.encode(message, &mut lines);
            if lines[start..].contains(&b'\n') {
                lines.truncate(start);
                verdicts.push((*id, Verdict::Refused("it has a line break, so it cannot be one line".into())));
            } else {
                lines.push(b'\n');
                verdicts.push((*id, Verdict::Taken));
            }
        }
        if file.is_terminal() {
            lines = tame_json(&String::from_utf8_lossy(&lines)).as_bytes().into();
        }
        let before = file.metadata()?;
        let written = file.write_all(&lines).and_then(|()| if before.is_file() { file.sync_data() } else { Ok(()) });
        if written.is_err() && self.path.is_some() && before.is_file() {
            file.set_len(before.len())?;
        }
        written.map(|()| verdicts)
    }

    fn fault(&self, kind: FaultKind, cause: io::Error) -> Fault {
        let name = self.path.as_ref().map_or("the output".into(), |path| path.to_string_lossy());
        kind.because(format_args!("cannot write {name}: {cause}"))
    }
}

impl Sink for FileSink {
    fn run(&mut self, mut port: SinkPort) -> Run<'_> {
        Box::pin(async move {
            let this = self.clone();
            let file =
                Arc::new(off_thread(move || this.open()).await.map_err(|cause| self.fault(FaultKind::Input, cause))?);
            // Only a file of its own can be cut back to its last whole line, and tried again.
            let can_retry = self.path.as_ref().is_some_and(|path| path.is_file());
            let kind = if can_retry { FaultKind::Failed } else { FaultKind::Broken };
            self.appends = true;
            port.ready();
            while let Work::Batch(mut batch) = port.recv().await {
                while let Some(work) = port.try_recv() {
                    let Work::Batch(more) = work else { return Ok(()) };
                    batch.extend(more);
                }
                let (this, file) = (self.clone(), file.clone());
                let written = off_thread(move || this.write(&file.0, &batch)).await;
                port.answer(written.map_err(|cause| self.fault(kind, cause))?);
            }
            Ok(())
        })
    }
}

/// Even opening may wait, as for the reader of a pipe.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    spawn_blocking(work).await?
}

/// Makes a file end with a whole line. Half a message is what a crash leaves, and is cut off: it was never confirmed,
/// so its source still has it. Any other last line is someone's own, and is only given its line break.
fn mend(mut file: &File, size: u64) -> io::Result<()> {
    let read = |from: u64, to: u64| {
        let mut bytes = vec![0; (to - from) as usize];
        file.read_exact_at(&mut bytes, from).map(|()| bytes)
    };
    let mut start = size;
    while start > 0 {
        let from = start.saturating_sub(BLOCK_BYTES);
        let line_break = read(from, start)?.iter().rposition(|&byte| byte == b'\n');
        start = line_break.map_or(from, |at| from + at as u64 + 1);
        if line_break.is_some() {
            break;
        }
    }
    if start == size {
        return Ok(());
    }
    let mut last = io::BufReader::new(file);
    io::Seek::seek(&mut last, io::SeekFrom::Start(start))?;
    let is_cut_short = serde_json::from_reader::<_, IgnoredAny>(last).is_err_and(|error| error.is_eof());
    if is_cut_short && read(start, start + 1)? == b"{" { file.set_len(start) } else { file.write_all(b"\n") }
}
