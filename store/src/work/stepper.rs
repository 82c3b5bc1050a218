//! Runs the workers one job at a time, in an order that a simulation chooses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use fastrand::Rng;

use super::{Chore, Crew, Done, Job, Load, Reclaim, Workers, Write};
use crate::error::Result;

/// A handle to the disk work of a store that has no threads.
#[derive(Clone, Default)]
pub struct Stepper(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Gone once a worker has failed.
    crew: Option<Crew>,
    writes: VecDeque<Write>,
    loads: VecDeque<Load>,
    chores: VecDeque<Chore>,
    reclaims: VecDeque<Reclaim>,
    done: VecDeque<Done>,
    finished: bool,
    /// Who waits for a report, and who for a job.
    store: Option<Waker>,
    simulation: Option<Waker>,
}

impl Stepper {
    pub(crate) fn employ(&self, crew: Crew) -> Self {
        // Nothing else runs during a step, so a write must not wait for ever for space.
        crew.hurry.set();
        self.state().crew = Some(crew);
        self.clone()
    }

    /// Gives one worker, chosen at random, a turn. Says whether any work is left.
    pub fn step(&self, rng: &mut Rng) -> bool {
        let mut state = self.state();
        state.run(|crew, State { writes, loads, chores, reclaims, done, .. }| {
            let report = &mut |report| done.push_back(report);
            match rng.u8(..4) {
                0 if writes.is_empty() => crew.writer.idle(),
                0 => crew.writer.run(writes.drain(..rng.usize(1..=writes.len())).collect(), report),
                1 => {
                    // The reader has several threads, so its jobs finish in any order.
                    let job = loads.remove(rng.usize(..loads.len().max(1)));
                    job.map_or(Ok(()), |job| crew.reader.run(job).map(|it| report(Done::Loaded(it))))
                }
                2 => chores.pop_front().map_or(Ok(()), |job| crew.keeper.run(job, report)),
                _ => reclaims.pop_front().map_or(Ok(()), |job| crew.compactor.run(job, report)),
            }
        });
        !state.is_idle()
    }

    /// Ready while a job waits for a step.
    pub fn poll_work(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state();
        state.simulation = Some(cx.waker().clone());
        if state.is_idle() { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Whether its store has been dropped.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// Lets a second pass.
    pub fn tick(&self) {
        self.state().run(|crew, State { done, .. }| crew.keeper.tick(&mut |report| done.push_back(report)));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn run(&mut self, work: impl FnOnce(&mut Crew, &mut Self) -> Result<()>) {
        let Some(mut crew) = self.crew.take() else { return };
        match work(&mut crew, self) {
            Ok(()) => self.crew = Some(crew),
            Err(error) => self.done.push_back(Done::Failed(error)),
        }
        self.store.take_if(|_| self.finished || !self.done.is_empty()).into_iter().for_each(Waker::wake);
    }

    fn is_idle(&self) -> bool {
        self.crew.is_none() || self.writes.len() + self.loads.len() + self.chores.len() + self.reclaims.len() == 0
    }
}

impl Workers for Stepper {
    fn submit(&mut self, job: Job) {
        let mut state = self.state();
        match job {
            Job::Write(job) => state.writes.push_back(job),
            Job::Load(job) => state.loads.push_back(job),
            Job::Keep(job) => state.chores.push_back(job),
            Job::Reclaim(job) => state.reclaims.push_back(job),
        }
        state.simulation.take().into_iter().for_each(Waker::wake);
    }

    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<Option<Done>> {
        let mut state = self.state();
        state.store = Some(cx.waker().clone());
        match state.done.pop_front() {
            None if !(state.finished && state.is_idle()) => Poll::Pending,
            done => Poll::Ready(done),
        }
    }

    fn hurry(&mut self) {}

    fn finish(&mut self) {
        self.state().finished = true;
    }
}
