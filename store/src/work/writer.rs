//! Group commit: one write and one sync for all that has gathered.

use std::time::Duration;

use super::segment_file::{Attempt, SegmentFile};
use super::{BALLAST_FILE, Done, Hurry};
use crate::disk::Folder;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::segment::{Segment, SegmentId};
use crate::inventory::Tier;
use crate::sizes::Sizes;

/// How long a write that found no space waits before it tries again.
const FULL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Write {
    /// Jobs are numbered in order, from 1.
    pub number: u64,
    pub tier: Tier,
    pub step: Step,
    /// The log must be synced after it.
    pub sync: bool,
}

impl Write {
    /// Nothing waits for an entry that needs no sync, such as one of acks. A spill holds memory until it is written.
    pub fn can_wait(&self) -> bool {
        !self.sync && self.tier == Tier::Logged && matches!(self.step, Step::Append(_))
    }
}

#[derive(Debug)]
pub enum Step {
    Append(Entry),
    /// Starts the next segment and ends the current one.
    Roll {
        footer: Option<Entry>,
        next: Option<Segment>,
        reuse: Option<SegmentId>,
    },
    Nothing,
}

impl Step {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Append(entry) | Self::Roll { footer: Some(entry), .. } => {
                (entry.header.end() - entry.header.offset).into()
            }
            Self::Roll { .. } | Self::Nothing => 0,
        }
    }
}

pub struct Writer {
    pub folder: Folder,
    pub hurry: Hurry,
    sizes: Sizes,
    files: [Option<SegmentFile>; 2],
    synced: u64,
    /// The last thing that was done to the log is a sync.
    owes_voucher: bool,
    unmeasured_bytes: u64,
}

impl Writer {
    pub fn new(folder: Folder, sizes: Sizes, log: SegmentFile) -> Self {
        let (hurry, files) = (Hurry::default(), [Some(log), None]);
        Self { folder, hurry, sizes, files, synced: 0, owes_voucher: false, unmeasured_bytes: 0 }
    }

    /// Carries out a group of jobs. After an error it must not be called again.
    pub fn run(&mut self, jobs: Vec<Write>, report: &mut dyn FnMut(Done)) -> Result<()> {
        let (folder, hurry) = (self.folder.clone(), self.hurry.clone());
        // The same bytes go to the same place, so a write that found no space can safely be made again.
        let attempt = &mut |write: &dyn Fn() -> Result<()>| {
            for tries in 0u64.. {
                match write() {
                    Err(error) if error.is_disk_full() && !(hurry.is_set() && tries > 2) => {
                        folder.remove(BALLAST_FILE)?;
                        report(Done::Full);
                        folder.0.rest(FULL_PAUSE);
                    }
                    outcome => return outcome,
                }
            }
            Ok(())
        };
        let (mut written, mut bytes, mut sync) = (0, 0, false);
        for job in jobs {
            self.step(job.tier, &job.step, attempt)?;
            (written, bytes, sync) = (job.number, bytes + job.step.bytes(), sync || job.sync);
        }
        self.files.iter_mut().flatten().try_for_each(|file| file.flush(attempt))?;
        if sync && let Some(log) = &mut self.files[Tier::Logged as usize] {
            if bytes < self.sizes.ahead_bytes() / 8 {
                unless_full(log.grow_ahead(self.sizes.ahead_bytes()))?;
            }
            log.sync(attempt)?;
            (self.synced, self.owes_voucher) = (written, true);
        }
        self.unmeasured_bytes += bytes;
        if self.unmeasured_bytes > self.sizes.unwritten_bytes / 8 {
            self.unmeasured_bytes = 0;
            report(Done::Space(self.folder.space()?.free_bytes));
        }
        report(Done::Written { written, synced: self.synced, bytes });
        Ok(())
    }

    fn step(&mut self, tier: Tier, step: &Step, attempt: Attempt) -> Result<()> {
        let file = &mut self.files[tier as usize];
        match step {
            Step::Append(entry) => {
                // The entry's own header says how far the log is synced.
                self.owes_voucher &= tier != Tier::Logged;
                file.iter_mut().try_for_each(|file| file.append(entry, attempt))
            }
            Step::Roll { footer, next, reuse } => {
                // The next comes first, so a log whose last segment has a footer has lost a file.
                let next = next.map(|next| SegmentFile::create(&self.folder, next, *reuse, attempt)).transpose()?;
                let (Some(mut last), Some(footer)) = (std::mem::replace(file, next), footer) else { return Ok(()) };
                last.append(footer, attempt)?;
                if tier == Tier::Logged { last.sync(attempt) } else { last.flush(attempt) }?;
                last.trim()
            }
            Step::Nothing => Ok(()),
        }
    }

    /// To be called when no job is waiting.
    pub fn idle(&mut self) -> Result<()> {
        match &self.files[Tier::Logged as usize] {
            Some(log) if std::mem::take(&mut self.owes_voucher) => unless_full(log.vouch()),
            _ => Ok(()),
        }
    }
}

/// For writes that can be done without.
fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}
