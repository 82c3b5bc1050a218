//! Runs each worker on a thread of its own, and the reader on as many as its line calls for.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::task::{Context, Poll};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use warren_runtime::{Escort, Escorted, Meter, StageCounts};

use super::pool::{Growth, Pool};
use super::{Chore, Crew, Done, Hurry, Job, Load, Reclaim, Workers, Write, Writer};
use crate::error::Result;

const TICK: Duration = Duration::from_secs(1);

/// While writes come more often than this, those that can wait do so, for this long or until one comes that cannot.
/// Otherwise each ack would wake the writer, and then the shard again, which nearly doubles what its message costs.
const GATHER: Duration = Duration::from_millis(1);

/// Loads from the page cache seldom wait this long, and a second thread would only take a core from a shard. Loads
/// from the disk do, and a disk serves several reads at once about as fast as one.
const READERS: Growth = Growth { max_threads: 8, patience: Duration::from_millis(2), linger: Duration::from_secs(5) };

/// The engine bounds what it hands out: unwritten bytes, loads, one checkpoint and one compaction.
pub struct Threads {
    inboxes: Option<Inboxes>,
    /// An insight lane: apart from one tick a second, each report answers a job.
    done: UnboundedReceiver<Done>,
    /// The writer's, and what it has been given and not yet reported on.
    escort: Escort,
    unwritten_bytes: u64,
    hurry: Hurry,
    meter: Arc<Meter>,
}

struct Inboxes {
    writer: Sender<(Write, Instant)>,
    writers_thread: Thread,
    /// Something waits for what the writer has been given since it last looked.
    is_prodded: Arc<AtomicBool>,
    reader: Pool<Load>,
    keeper: Sender<Chore>,
    compactor: Sender<Reclaim>,
}

impl Inboxes {
    fn prod(&self) {
        self.is_prodded.store(true, Release);
        self.writers_thread.unpark();
    }
}

impl Threads {
    pub fn start(Crew { writer, reader, mut keeper, compactor, hurry }: Crew) -> io::Result<Self> {
        let (reports, done) = tokio::sync::mpsc::unbounded_channel();
        let meter = Arc::<Meter>::default();
        let is_prodded = Arc::<AtomicBool>::default();
        let (writers, prods) = (meter.clone(), is_prodded.clone());
        let escorted = Escorted::default();
        let escort = Escort::new(escorted.clone());
        let (writer, writers_thread) = spawn("log-writer", &reports, move |jobs, report| {
            escorted.during(|| keep_writing(writer, &jobs, &prods, &writers, report))
        })?;
        let loaded = reports.clone();
        let read = move |load| drop(loaded.send(reader.run(load).map_or_else(Done::Failed, Done::Loaded)));
        let reader = Pool::start("log-reader", READERS, read)?;
        let (keeper, _) = spawn("log-keeper", &reports, move |jobs, report| {
            let mut next_tick = Instant::now() + TICK;
            loop {
                match jobs.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                    Ok(chore) => keeper.run(chore, report)?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                    Err(RecvTimeoutError::Timeout) => {
                        next_tick = Instant::now() + TICK;
                        keeper.tick(report)?;
                    }
                }
            }
        })?;
        let (compactor, _) = spawn("log-compactor", &reports, move |jobs, report| {
            jobs.iter().try_for_each(|job| compactor.run(job, report))
        })?;
        Ok(Self {
            inboxes: Some(Inboxes { writer, writers_thread, is_prodded, reader, keeper, compactor }),
            done,
            escort,
            unwritten_bytes: 0,
            hurry,
            meter,
        })
    }
}

fn keep_writing(
    mut writer: Writer,
    jobs: &Receiver<(Write, Instant)>,
    is_prodded: &AtomicBool,
    meter: &Meter,
    report: &mut dyn FnMut(Done),
) -> Result<()> {
    let mut last_round: Option<Instant> = None;
    loop {
        is_prodded.swap(false, AcqRel);
        let mut group: Vec<_> = jobs.try_iter().collect();
        if group.is_empty() {
            writer.idle()?;
            let Ok(job) = jobs.recv() else { return Ok(()) };
            is_prodded.swap(false, AcqRel);
            group.extend([job].into_iter().chain(jobs.try_iter()));
        }
        let is_stream = last_round.zip(group.first()).is_some_and(|(end, (_, came))| *came < end + GATHER);
        write(&mut writer, group, meter, report)?;
        let end = *last_round.insert(Instant::now());
        while is_stream
            && !is_prodded.load(Acquire)
            && let Some(left) = GATHER.checked_sub(end.elapsed())
        {
            thread::park_timeout(left);
        }
    }
}

/// One round of the writer, metered. Each job comes with the time when it was submitted.
fn write(writer: &mut Writer, group: Vec<(Write, Instant)>, meter: &Meter, report: &mut dyn FnMut(Done)) -> Result<()> {
    let now = Instant::now();
    meter.batch(group.len() as u64);
    let jobs = group.into_iter().inspect(|(_, submitted)| meter.waited(now - *submitted)).map(|(job, _)| job).collect();
    let report = &mut |done| {
        if matches!(done, Done::Full) {
            meter.stall();
        }
        report(done);
    };
    meter.time(|| writer.run(jobs, report))
}

/// A worker that fails reports why, and ends.
fn spawn<J: Send + 'static>(
    name: &str,
    reports: &UnboundedSender<Done>,
    work: impl FnOnce(Receiver<J>, &mut dyn FnMut(Done)) -> Result<()> + Send + 'static,
) -> io::Result<(Sender<J>, Thread)> {
    let ((inbox, jobs), reports) = (mpsc::channel(), reports.clone());
    let worker = thread::Builder::new().name(name.into()).spawn(move || {
        let report = &mut |done| drop(reports.send(done));
        work(jobs, report).unwrap_or_else(|error| report(Done::Failed(error)));
    })?;
    Ok((inbox, worker.thread().clone()))
}

impl Workers for Threads {
    fn submit(&mut self, job: Job) {
        let Some(inboxes) = &self.inboxes else { return };
        match job {
            Job::Write(job) => {
                let can_wait = job.can_wait();
                self.unwritten_bytes += job.step.bytes();
                let send = || drop(inboxes.writer.send((job, Instant::now())));
                if can_wait {
                    return send();
                }
                self.escort.wake(self.unwritten_bytes, || {
                    send();
                    inboxes.prod();
                });
            }
            Job::Load(job) => inboxes.reader.submit(job),
            Job::Keep(job) => drop(inboxes.keeper.send(job)),
            Job::Reclaim(job) => drop(inboxes.compactor.send(job)),
        }
    }

    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<Option<Done>> {
        let done = self.done.poll_recv(cx);
        if let Poll::Ready(Some(Done::Written { bytes, .. })) = done {
            self.unwritten_bytes -= bytes;
            self.escort.note_done();
        }
        done
    }

    fn prod(&mut self) {
        self.inboxes.iter().for_each(Inboxes::prod);
    }

    fn hurry(&mut self) {
        self.hurry.set();
    }

    fn finish(&mut self) {
        self.inboxes = None;
    }

    fn read_meter(&self) -> StageCounts {
        self.meter.read()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.hurry.set();
    }
}
