//! A shovel's decisions: what is sent when, what is acknowledged, and what follows a failure.
//!
//! It does no I/O and reads no clock. Times are measured from the shovel's start.

mod failures;
mod life;
mod verdicts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use life::{Life, Ramp};

use crate::ramp::{Credit, Report, Supply};
use crate::{
    Fault, FaultKind, Id, Message, Notice, Options, Order, Outcome, Receipt, Side, State, Status, Until, Work,
};

/// Refused messages that a source may hold for one shovel, since each costs its broker memory. At the limit no more are
/// taken, and a shovel that was to finish fails.
const MAX_KEPT: u64 = 50_000;
/// How long a stop waits for the sink's answers, and then for the ramps to close. What is left stays at the source.
const STOP_PATIENCE: Duration = Duration::from_millis(2500);

#[derive(Debug)]
pub(crate) enum Input {
    Source(Supply),
    Sink(Report),
    /// A ramp's run is over, and all that it said has been handled.
    Ended(Side, Result<(), Fault>),
    Stop,
}

#[derive(Debug)]
pub(crate) enum Effect {
    Start(Side),
    Source(Order, Credit),
    Sink(Work),
    Notice(Notice),
    End(Result<(), Fault>),
}

/// A message that has been taken from the source.
#[derive(Debug)]
struct Entry {
    message: Arc<Message>,
    /// It is `None` once the run that gave it has failed: the source will give the message again.
    receipt: Option<Receipt>,
    /// It was on its way when the sink was brought down by a message, so it goes alone.
    is_suspect: bool,
    /// The source has been told to keep it, so it is outside the window.
    is_kept: bool,
    /// It is counted among those that may arrive twice.
    is_resent: bool,
    /// How often the sink has put it off when it went alone.
    tries: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Breaker {
    Closed,
    /// Nothing is sent, and the source gets no credit, until this time.
    Open(Duration),
    /// One message goes at a time, until the sink takes one.
    HalfOpen,
}

/// A shovel on its way out.
#[derive(Debug)]
struct Ending {
    result: Result<(), Fault>,
    /// When it stops waiting. It is `None` if the work is done, and the ramps may take their time.
    deadline: Option<Duration>,
    is_closing: bool,
}

#[derive(Debug)]
pub(crate) struct Engine {
    options: Options,
    unit: Option<&'static str>,
    /// How many messages the sink may have at once.
    max_sent: usize,
    status: Status,
    source: Ramp,
    sink: Ramp,
    breaker: Breaker,
    /// Not yet sent, or to be sent again.
    waiting: BTreeMap<Id, Entry>,
    /// With the sink.
    sent: BTreeMap<Id, Entry>,
    /// Kept messages that are offered again now and then.
    aside: BTreeMap<Id, Entry>,
    /// The size of all kept messages that are in memory.
    aside_bytes: usize,
    retry_aside_at: Option<Duration>,
    /// Messages that the sink has turned down, and that their queue has taken back many times already.
    worn: BTreeSet<Id>,
    next_id: u64,
    last_receipt: Option<Receipt>,
    /// The part of the window that is neither in use nor granted to the source.
    free: Credit,
    /// What the source has been granted, and has not used.
    granted: Credit,
    settled: Vec<(Receipt, Outcome)>,
    /// The source has no more, perhaps because of this fault.
    exhausted: Option<Result<(), Fault>>,
    has_made_last_offer: bool,
    ending: Option<Ending>,
    /// The last pause that was told, and when.
    told: Option<((Side, String), Duration)>,
    owes_resumed: bool,
    effects: Vec<Effect>,
}

impl Engine {
    /// `unit` is what the source's receipts count, and `capacity` is the sink's.
    pub fn new(options: Options, unit: Option<&'static str>, capacity: usize) -> Self {
        let bytes = i64::try_from(options.window_bytes).unwrap_or(i64::MAX).max(1);
        Self {
            free: Credit { messages: options.window.max(1).into(), bytes },
            max_sent: capacity.min(options.window.into()).max(1),
            options,
            unit,
            status: Status::default(),
            source: Ramp::new(),
            sink: Ramp::new(),
            breaker: Breaker::Closed,
            waiting: BTreeMap::new(),
            sent: BTreeMap::new(),
            aside: BTreeMap::new(),
            aside_bytes: 0,
            retry_aside_at: None,
            worn: BTreeSet::new(),
            next_id: 0,
            last_receipt: None,
            granted: Credit::default(),
            settled: Vec::new(),
            exhausted: None,
            has_made_last_offer: false,
            ending: None,
            told: None,
            owes_resumed: false,
            effects: Vec::new(),
        }
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub fn handle(&mut self, input: Input, now: Duration) {
        match input {
            Input::Source(Supply::Ready { backlog }) => {
                self.status.backlog = self.status.backlog.or(backlog);
                self.source.ready(now);
            }
            Input::Source(Supply::Batch(batch)) => batch.into_iter().for_each(|(receipt, it)| self.admit(receipt, it)),
            Input::Source(Supply::Empty) => self.exhausted = Some(Ok(())),
            Input::Sink(Report::Ready) => self.sink.ready(now),
            Input::Sink(Report::Verdicts(all)) => all.into_iter().for_each(|(id, it)| self.judge(id, it, now)),
            Input::Sink(Report::Stalled(cause)) => {
                cause.iter().for_each(|cause| self.tell_pause(Side::Sink, cause, None, now));
                self.sink.trouble = cause;
            }
            Input::Ended(Side::Source, result) => self.source_ended(result, now),
            Input::Ended(Side::Sink, result) => self.sink_ended(result, now),
            Input::Stop => self.halt(Ok(()), now),
        }
    }

    /// What follows from all that has been handled, and from the time.
    pub fn flush(&mut self, now: Duration) -> Vec<Effect> {
        if self.ending.is_none() {
            self.finish_if_done(now);
        }
        if self.ending.is_none() {
            self.start_ramps(now);
            self.send(now);
        }
        let credit = self.grant();
        if self.source.is_up() && (credit != Credit::default() || !self.settled.is_empty()) {
            self.effects.push(Effect::Source(Order::Settle(std::mem::take(&mut self.settled)), credit));
        }
        self.settled.clear();
        self.describe();
        self.wind_up(now);
        std::mem::take(&mut self.effects)
    }

    /// When to flush again, if nothing happens before.
    pub fn next_time(&self, now: Duration) -> Option<Duration> {
        let restart = |ramp: &Ramp| if let Life::Down(at) = ramp.life { Some(at) } else { None };
        let reclose = if let Breaker::Open(until) = self.breaker { Some(until) } else { None };
        let deadline = self.ending.as_ref().and_then(|ending| ending.deadline);
        let times = [restart(&self.source), restart(&self.sink), reclose, self.retry_aside_at, deadline];
        times.into_iter().flatten().filter(|&time| time > now).min()
    }

    fn admit(&mut self, receipt: Receipt, message: Message) {
        self.granted.spend(&message);
        let entry = Entry {
            message: message.into(),
            receipt: Some(receipt),
            is_suspect: false,
            is_kept: false,
            is_resent: false,
            tries: 0,
        };
        self.waiting.insert(Id(self.next_id), entry);
        self.next_id += 1;
        self.status.in_flight += 1;
        self.last_receipt = Some(receipt);
    }

    /// Gives back the room that an entry had, in the window or aside.
    fn release(&mut self, entry: &Entry) {
        if entry.is_kept {
            self.aside_bytes -= entry.message.size();
        } else {
            self.free.add(Credit { messages: 1, bytes: entry.message.size() as i64 });
            self.status.in_flight -= 1;
        }
    }

    /// The source waits for the sink, so that no queue is touched for a destination that does not work. After a failure
    /// it also waits for the sink's answers: each start counts as a delivery, and a quorum queue allows only so many.
    fn start_ramps(&mut self, now: Duration) {
        if self.sink.start(now) {
            self.effects.push(Effect::Start(Side::Sink));
        }
        if matches!(self.breaker, Breaker::Open(until) if until <= now) && self.sent.is_empty() {
            self.breaker = Breaker::HalfOpen;
        }
        if self.sink.is_up() && self.sent.is_empty() && self.source.start(now) {
            self.effects.push(Effect::Start(Side::Source));
        }
    }

    fn is_sink_taking(&self) -> bool {
        self.sink.is_up() && !matches!(self.breaker, Breaker::Open(_))
    }

    fn send(&mut self, now: Duration) {
        if self.retry_aside_at.take_if(|at| *at <= now).is_some() {
            self.waiting.append(&mut self.aside);
        }
        if !self.is_sink_taking() {
            return;
        }
        let mut batch = Vec::new();
        while self.sent.len() < self.max_sent
            && let Some(next) = self.waiting.first_entry()
        {
            let goes_alone = |entry: &Entry| entry.is_suspect || self.breaker == Breaker::HalfOpen;
            if self.sent.first_key_value().is_some_and(|(_, out)| goes_alone(out) || goes_alone(next.get())) {
                break;
            }
            let (id, entry) = next.remove_entry();
            batch.push((id, entry.message.clone()));
            self.sent.insert(id, entry);
        }
        if !batch.is_empty() {
            self.effects.push(Effect::Sink(Work::Batch(batch)));
        }
    }

    fn grant(&mut self) -> Credit {
        if !self.source.is_up() || !self.is_sink_taking() || self.ending.is_some() {
            return Credit::default();
        }
        let wanted = self
            .status
            .remaining(self.options.until)
            .unwrap_or(u64::MAX)
            .min(MAX_KEPT.saturating_sub(self.status.kept)) as i64;
        let under_way = self.status.in_flight as i64 + self.granted.messages;
        let credit =
            Credit { messages: self.free.messages.min(wanted - under_way).max(0), bytes: self.free.bytes.max(0) };
        self.free.add(Credit { messages: -credit.messages, bytes: -credit.bytes });
        self.granted.add(credit);
        credit
    }

    fn finish_if_done(&mut self, now: Duration) {
        let is_done = self.exhausted.is_some() || self.status.remaining(self.options.until) == Some(0);
        let is_choked = self.status.kept >= MAX_KEPT && self.options.until != Until::Stopped;
        if !(is_done || is_choked) || !self.waiting.is_empty() || !self.sent.is_empty() {
            return;
        }
        if !self.aside.is_empty() && !std::mem::replace(&mut self.has_made_last_offer, true) {
            self.retry_aside_at = Some(now);
        } else if is_done {
            let result = self.exhausted.clone().unwrap_or(Ok(()));
            self.ending = Some(Ending { result, deadline: None, is_closing: false });
        } else {
            self.halt(Err(FaultKind::Refused.because(choked())), now);
        }
    }

    /// Ends before the work is done.
    fn halt(&mut self, result: Result<(), Fault>, now: Duration) {
        let ending = self.ending.get_or_insert(Ending { result, deadline: None, is_closing: false });
        ending.deadline.get_or_insert(now + STOP_PATIENCE);
    }

    /// Waits for the sink's answers, then stops the source, which makes sure of its acks, and then the sink.
    fn wind_up(&mut self, now: Duration) {
        let Some(ending) = &mut self.ending else { return };
        let is_late = |ending: &Ending| ending.deadline.is_some_and(|deadline| deadline <= now);
        if !ending.is_closing {
            if !self.sent.is_empty() && !is_late(ending) {
                return;
            }
            (ending.is_closing, ending.deadline) = (true, ending.deadline.map(|_| now + STOP_PATIENCE));
        }
        let stops = [Effect::Source(Order::Stop, Credit::default()), Effect::Sink(Work::Stop)];
        for (ramp, stop) in [&mut self.source, &mut self.sink].into_iter().zip(stops) {
            if ramp.is_up() {
                ramp.life = Life::Stopping;
                self.effects.push(stop);
            }
            if ramp.life == Life::Stopping && !is_late(ending) {
                return;
            }
        }
        let is_finished = ending.deadline.is_none() && ending.result.is_ok();
        let unanswered = self.waiting.values().chain(self.sent.values()).filter(|entry| !entry.is_kept);
        self.status.resume_at =
            unanswered.filter_map(|entry| entry.receipt).min().or(self.last_receipt.map(|it| it + 1));
        self.status.state = if is_finished { State::Finished } else { State::Stopped };
        self.status.fault = ending.result.as_ref().err().map(Fault::to_string);
        self.effects.push(Effect::End(ending.result.clone()));
    }

    fn describe(&mut self) {
        let troubles = [(Side::Sink, &self.sink), (Side::Source, &self.source)];
        let trouble = troubles.iter().find_map(|(side, ramp)| Some(format!("{side}: {}", ramp.trouble.as_ref()?)));
        self.status.fault = trouble.or_else(|| (self.status.kept >= MAX_KEPT).then(choked));
        self.status.state = match (&self.status.fault, self.source.has_been_ready) {
            (Some(_), _) => State::Paused,
            (None, true) => State::Running,
            (None, false) => State::Starting,
        };
        // A sink may be ready and still fail, as a webhook does that cannot be reached.
        let is_on_trial = self.breaker != Breaker::Closed && !self.sent.is_empty();
        if self.status.state == State::Running && !is_on_trial && std::mem::take(&mut self.owes_resumed) {
            self.effects.push(Effect::Notice(Notice::Resumed));
        }
    }
}

fn choked() -> String {
    format!("the destination has turned down {MAX_KEPT} messages, so no more are taken")
}
