//! One client's connection: bytes in, frames to its channels, bytes out.

mod client;
mod confirms;
mod describe;
mod ending;
mod handshake;
mod login;
mod moving;
mod native;
mod outages;
mod output;
mod pressure;
mod publisher;
mod reader;
mod report;
mod timers;
mod upload;

pub(crate) use client::Client;
use client::{Phase, Socket};
pub use moving::Migrant;
pub(crate) use native::{Handed, NATIVE_CHANNEL, News};
pub(crate) use output::BY_REFERENCE_BYTES;
use reader::Reader;
use warren_access::Origin;
use warren_amqp::{ConnectionCode, Frame, FrameKind};
use warren_proto::{Address, FlowId, PartitionId};

use crate::channel::{Channel, Scope};
use crate::fault::Fault;
use crate::hub::{ConnectionId, Effect, Hub};

/// The rest of a body frame from which it pays to read it straight into its record, at one system call a frame.
const DIRECT_READ_BYTES: usize = 32 * 1024;
/// How far such a read goes past the frame, to bring the start of the next body with it.
pub(crate) const READ_AHEAD_BYTES: usize = 1024;

/// What a connection wants done with its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// How much output it has.
    pub write_bytes: usize,
    /// How many bytes to read at most. Zero while it is paused.
    pub read_bytes: usize,
    /// Write what the socket takes at once, close it, and report the disconnect.
    pub hang_up: bool,
    /// Take it to this shard: see [`crate::Front::take_migrant`].
    pub move_to: Option<u16>,
    /// Its handshake is not over, so that established clients go first.
    pub is_new: bool,
}

impl Needs {
    pub(crate) const HANG_UP: Self =
        Self { write_bytes: 0, read_bytes: 0, hang_up: true, move_to: None, is_new: false };
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub client: Client,
    reader: Reader,
    /// By number. The first is always empty.
    channels: Vec<Option<Box<Channel>>>,
    channel_count: usize,
    /// An [`Effect::Wake`] is out.
    woken: bool,
    /// The driver was last told not to read.
    paused: bool,
}

impl Connection {
    pub fn new(id: ConnectionId, flow: FlowId, origin: Origin, hub: &mut Hub) -> Self {
        let mut client = Client::new(id, flow, origin, hub);
        client.hang_up_within(hub, hub.config.handshake_timeout);
        Self { client, reader: Reader::default(), channels: Vec::new(), channel_count: 0, woken: false, paused: false }
    }

    pub fn needs(&mut self, hub: &mut Hub) -> Needs {
        if !self.paused && self.client.read_bytes(hub) == 0 {
            hub.tally.decode.stalls += u64::from(self.client.is_counted);
            // Its window may have shrunk through no event of its own.
            self.client.note_pressure(hub);
        }
        let (client, read_bytes) = (&self.client, self.client.read_bytes(hub));
        (self.woken, self.paused) = (false, read_bytes == 0);
        Needs {
            write_bytes: client.output.unsent_bytes(),
            read_bytes,
            hang_up: client.socket != Socket::Open,
            move_to: self.destination(),
            is_new: !matches!(client.phase, Phase::Open | Phase::Ending(_)),
        }
    }

    pub fn handle_input(&mut self, hub: &mut Hub, mut input: &[u8]) {
        self.client.pulse.heard();
        self.client.received_bytes += input.len() as u64;
        self.client.upload.iter_mut().for_each(|upload| upload.heard_bytes += input.len());
        self.client.publisher.loudness.note(hub.now, input.len());
        self.client.greet(&mut input);
        let mut reader = std::mem::take(&mut self.reader);
        while !input.is_empty() && self.client.socket == Socket::Open {
            if let Phase::Verifying(early) = &mut self.client.phase {
                early.extend_from_slice(input);
                break;
            }
            if let (Phase::Open, true, &[_, high, low, ..]) = (&self.client.phase, reader.is_between_frames(), input) {
                let before = input.len();
                self.with_channel(hub, u16::from_be_bytes([high, low]), |scope| scope.handle_run(&mut input));
                if input.len() < before {
                    // Another channel's run may follow.
                    continue;
                }
            }
            match reader.next(&mut input, self.client.frame_max) {
                Ok(Some(frame)) => {
                    if let Err(fault) = self.handle_frame(hub, frame) {
                        self.client.abort(hub, &fault);
                    }
                }
                Ok(None) => {}
                Err(error) => self.client.lose_framing(hub, error),
            }
        }
        reader.free();
        self.reader = reader;
    }

    fn handle_frame(&mut self, hub: &mut Hub, frame: Frame<'_>) -> Result<(), Fault> {
        let Frame { kind, channel, payload } = frame;
        match (kind, channel, &self.client.phase) {
            (FrameKind::Heartbeat, 0, _) => Ok(()),
            (FrameKind::Method, 0, _) => self.client.handle_method(hub, payload),
            (_, _, Phase::Ending(_)) => Ok(()),
            (FrameKind::Method | FrameKind::Header | FrameKind::Body, 1.., Phase::Open) => {
                self.make_channel(channel)?;
                self.with_channel(hub, channel, |scope| scope.handle_frame(frame));
                Ok(())
            }
            _ => {
                let detail = format_args!("frame of type {} on channel {channel}", kind as u8);
                Err(Fault::new(ConnectionCode::UnexpectedFrame, detail))
            }
        }
    }

    fn make_channel(&mut self, number: u16) -> Result<(), Fault> {
        let (index, most) = (usize::from(number), self.client.channel_max);
        if number > most {
            let detail = format_args!("channel number ({number}) is higher than the negotiated channel_max ({most})");
            return Err(Fault::new(ConnectionCode::NotAllowed, detail));
        }
        if self.channels.len() <= index {
            self.channels.resize_with(index + 1, || None);
        }
        if self.channels[index].is_none() {
            self.channels[index] = Some(Box::new(Channel::new(number)));
            self.channel_count += 1;
        }
        Ok(())
    }

    pub fn body_buffer(&mut self) -> Option<(&mut Vec<u8>, usize)> {
        let (channel, bytes) = self.reader.open_body().filter(|&(_, bytes)| bytes >= DIRECT_READ_BYTES)?;
        let channel = self.channels.get_mut(usize::from(channel))?.as_mut().filter(|_| !self.client.is_ending())?;
        Some((channel.body_buffer(bytes)?, bytes + READ_AHEAD_BYTES))
    }

    pub fn handle_body_input(&mut self, hub: &mut Hub, appended: usize) {
        let Some((channel, _)) = self.reader.open_body() else { return };
        let in_place = self.reader.skip_body(appended);
        self.client.upload.iter_mut().for_each(|upload| upload.heard_bytes += in_place);
        self.client.received_bytes += in_place as u64;
        let mut beyond = Vec::new();
        self.with_channel(hub, channel, |scope| beyond = scope.body_arrived(in_place, appended - in_place));
        self.handle_input(hub, &beyond);
    }

    pub fn handle_written(&mut self, hub: &mut Hub, bytes: usize) {
        let was_congested = self.client.is_congested();
        self.client.output.advance(bytes, |consumer, record_bytes| {
            let consumer = hub.consumers.get_mut(consumer.0);
            hub.effects.extend(consumer.and_then(|consumer| consumer.note_written(record_bytes, &hub.seat, hub.now)));
        });
        if was_congested {
            self.client.pulse.heard();
            if !self.client.is_congested() {
                self.with_each_channel(hub, |_| {});
            }
        }
    }

    /// Goes on after links have changed, or the servers of the `shifted` partitions.
    pub fn handle_shift(&mut self, hub: &mut Hub, shifted: &[PartitionId], is_lost: impl Fn(Address) -> bool) {
        self.client.publisher.start_over(hub, shifted);
        self.with_each_channel(hub, |scope| scope.handle_shift(&is_lost));
        self.stay(hub);
    }

    /// Goes on with whatever waited for the lease.
    pub fn resume(&mut self, hub: &mut Hub) {
        self.take_verdicts(hub);
        self.with_each_channel(hub, |_| {});
    }

    /// Acts on a channel, if there is one of this number, and then lets it go on with the frames that it holds.
    #[inline]
    pub fn with_channel(&mut self, hub: &mut Hub, number: u16, act: impl FnOnce(&mut Scope<'_>)) {
        let Some(slot) = self.channels.get_mut(usize::from(number)) else { return };
        let Some(channel) = slot else { return };
        let held_deliveries = channel.holds_deliveries();
        let mut scope = Scope { hub, client: &mut self.client, channel };
        act(&mut scope);
        scope.go_on();
        if channel.holds_deliveries() != held_deliveries {
            self.client.holdings.note(!held_deliveries, hub.now);
        }
        if channel.is_unused() {
            *slot = None;
            self.channel_count -= 1;
        }
    }

    fn with_each_channel(&mut self, hub: &mut Hub, mut act: impl FnMut(&mut Scope<'_>)) {
        for number in 0..self.channels.len() {
            self.with_channel(hub, number as u16, &mut act);
        }
    }

    /// Ends every event: sends what has gathered, moves an ending along, and wakes the driver if it has work.
    pub fn follow_up(&mut self, hub: &mut Hub) {
        loop {
            if self.client.is_ending() {
                self.go_on_ending(hub);
            }
            hub.send_settlements();
            self.client.publisher.seal(hub);
            let is_worker = self.client.is_worker(hub) || self.client.publisher.is_granted;
            self.client.publisher.flow.set_from_consumer(is_worker);
            if !self.client.publisher.send(hub) {
                break;
            }
            self.take_verdicts(hub);
        }
        if self.client.departure.is_some() {
            self.go_on_departing(hub);
        }
        let (is_leaving, client) = (self.destination().is_some(), &mut self.client);
        if let Some(due) = client.publisher.due(hub) {
            client.wake_by(hub, due);
        }
        client.count_unfinished();
        client.review_upload(hub);
        client.note_pressure(hub);
        let has_work = match client.socket {
            Socket::Open if is_leaving || client.has_news() => true,
            Socket::Open => client.output.unsent_bytes() > 0 || (self.paused && client.read_bytes(hub) > 0),
            Socket::HangingUp => true,
            Socket::Gone => false,
        };
        if has_work && !std::mem::replace(&mut self.woken, true) {
            hub.effects.push_back(Effect::Wake(client.id));
        }
    }
}
