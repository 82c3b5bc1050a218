//! A message that arrives frame by frame: cut by the end of a read, larger than a frame, or interleaved with others.

use warren_amqp::{ConnectionCode, ContentHeader, FrameKind, MethodId, Publish};
use warren_proto::record::{Record, Records};
use warren_runtime::Charge;

use super::confirm::Mode;
use super::{Channel, Scope};
use crate::connection::READ_AHEAD_BYTES;
use crate::fault::Fault;
use crate::limits::MAX_HALF_RECEIVED_BODIES;

/// A record of this size becomes a batch by itself. A smaller one is cheaper to copy into the open batch.
const OWN_BATCH_BYTES: usize = 16 * 1024;

#[derive(Debug)]
pub(super) struct Incoming {
    address: Box<[u8]>,
    mandatory: bool,
    immediate: bool,
    /// `None` until the content header has come.
    body: Option<Body>,
}

#[derive(Debug)]
struct Body {
    /// The record so far.
    record: Vec<u8>,
    size: usize,
    missing: usize,
    /// What has arrived, against the node's budget.
    arrived: Charge,
    /// What was allocated ahead of its arrival, against the shard's cap on that.
    _set_aside: Option<Charge>,
}

impl Incoming {
    fn publish(&self) -> Publish<'_> {
        Publish { address: &self.address, mandatory: self.mandatory, immediate: self.immediate }
    }
}

impl Body {
    /// Makes room for `bytes` more and a read beyond them, by doubling but never past the announced size.
    fn make_room(&mut self, bytes: usize) {
        let wanted = bytes + READ_AHEAD_BYTES;
        if self.record.capacity() - self.record.len() < wanted {
            self.record.reserve_exact(self.record.len().min(self.missing + READ_AHEAD_BYTES).max(wanted));
        }
    }

    fn note_arrived(&mut self, bytes: usize) {
        self.missing -= bytes;
        self.arrived.set(self.record.len());
    }
}

impl Channel {
    /// The record that the next `bytes` of a body frame belong at the end of, if it is their turn and they fit.
    pub fn body_buffer(&mut self, bytes: usize) -> Option<&mut Vec<u8>> {
        let is_turn = !self.is_waiting();
        let body = self.incoming.as_mut()?.body.as_mut().filter(|body| is_turn && bytes <= body.missing)?;
        body.make_room(bytes);
        Some(&mut body.record)
    }
}

impl Scope<'_> {
    pub(super) fn begin_publish(&mut self, Publish { address, mandatory, immediate }: Publish<'_>) {
        self.channel.incoming = Some(Box::new(Incoming { address: address.into(), mandatory, immediate, body: None }));
    }

    /// Notes that `bytes` of the body were appended to [`Channel::body_buffer`], and takes back the `beyond` that
    /// were appended after them.
    pub fn body_arrived(&mut self, bytes: usize, beyond: usize) -> Vec<u8> {
        let Some(body) = self.channel.incoming.as_mut().and_then(|incoming| incoming.body.as_mut()) else {
            return Vec::new();
        };
        let beyond = body.record.split_off(body.record.len() - beyond);
        body.note_arrived(bytes);
        beyond
    }

    /// Takes the frame that follows a `basic.publish` or a part of its content.
    pub(super) fn handle_content(&mut self, kind: FrameKind, payload: &[u8]) -> Result<(), Fault> {
        let Some(mut incoming) = self.channel.incoming.take() else { return Ok(()) };
        let result = self.add_content(&mut incoming, kind, payload);
        let is_whole = incoming.body.as_ref().is_some_and(|body| body.missing == 0);
        self.channel.incoming = Some(incoming);
        result?;
        if is_whole { self.finish_publish() } else { Ok(()) }
    }

    fn add_content(&mut self, incoming: &mut Incoming, kind: FrameKind, payload: &[u8]) -> Result<(), Fault> {
        let unexpected = |detail| Fault::new(ConnectionCode::UnexpectedFrame, detail);
        match (&mut incoming.body, kind) {
            (None, FrameKind::Header) => {
                let header = ContentHeader::parse(payload);
                let header = header.ok_or_else(|| unexpected("expected content header for class 60, got another"))?;
                incoming.body = Some(self.begin_body(incoming.publish(), header)?);
                Ok(())
            }
            (None, _) => Err(unexpected("expected content header for class 60, got non content header frame instead")),
            (Some(body), FrameKind::Body) if payload.len() <= body.missing => {
                body.make_room(payload.len());
                body.record.extend_from_slice(payload);
                body.note_arrived(payload.len());
                Ok(())
            }
            (Some(_), FrameKind::Body) => {
                Err(Fault::new(ConnectionCode::FrameError, "a message's body is longer than its header announced"))
            }
            (Some(_), _) => Err(unexpected("expected content body, got non content body frame instead")),
        }
    }

    fn begin_body(&mut self, publish: Publish<'_>, header: ContentHeader<'_>) -> Result<Body, Fault> {
        let mut rewritten = Vec::new();
        let head = self.admit(publish, header.properties, header.body_size, &mut rewritten)?;
        let (size, limit) = (header.body_size as usize, MAX_HALF_RECEIVED_BODIES * self.hub.config.max_message_bytes);
        if self.client.half_received_bytes + size > limit {
            return Err(Fault::precondition(format_args!(
                "the half-received messages of this connection would take more than {limit} bytes"
            )));
        }
        self.client.check_unfinished(self.hub, size)?;
        self.client.half_received_bytes += size;
        let set_aside = (!self.hub.set_aside.is_short()).then(|| self.hub.set_aside.charge(size));
        let ahead = if set_aside.is_some() { size + READ_AHEAD_BYTES } else { 0 };
        let mut record = Vec::with_capacity(head.head_size() + ahead);
        head.write_head(size, &mut record);
        Ok(Body { record, size, missing: size, arrived: self.hub.seat.budget.charge(0), _set_aside: set_aside })
    }

    fn finish_publish(&mut self) -> Result<(), Fault> {
        let Some(incoming) = self.drop_incoming() else { return Ok(()) };
        // The definitions may have changed since the header was checked.
        self.check_exchange(incoming.publish())?;
        let Some(Body { record, .. }) = incoming.body else { return Ok(()) };
        if record.len() < OWN_BATCH_BYTES || matches!(self.channel.mode, Mode::Transaction(_)) {
            return Record::split_first(&record).map_or(Ok(()), |(record, _)| self.take(&record, 0));
        }
        let records = Records::new(self.hub.seat.budget.share(record), 1);
        self.client.publisher.push_records(self.hub, self.channel.number, records);
        self.channel.unsettled += 1;
        Ok(())
    }

    pub fn refuse_stalled_message(&mut self) {
        if self.channel.incoming.as_ref().is_some_and(|incoming| incoming.body.is_some()) {
            self.drop_incoming();
            let why = format_args!("a large message is arriving too slowly for a node that is short of memory");
            self.fail(Fault::precondition(why).during(MethodId::PUBLISH));
        }
    }

    pub(super) fn drop_incoming(&mut self) -> Option<Box<Incoming>> {
        let incoming = self.channel.incoming.take()?;
        self.client.half_received_bytes -= incoming.body.as_ref().map_or(0, |body| body.size);
        Some(incoming)
    }
}
