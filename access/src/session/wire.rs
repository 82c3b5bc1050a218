//! A session's frames.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use warren_amqp::protocol::AMQPClass;
use warren_amqp::{ContentHeader, FRAME_HEAD_BYTES, Frame, FrameKind, Method, close_reason, method_payload};

use super::SessionError;

/// The least room that a read is given.
const READ_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Wire {
    stream: DuplexStream,
    input: BytesMut,
    /// What the next read sends first.
    pub output: Vec<u8>,
}

impl Wire {
    pub fn new(stream: DuplexStream) -> Self {
        Self { stream, input: BytesMut::new(), output: Vec::new() }
    }

    /// If `table` has any fields, they take the place of the empty table that the method ends with.
    pub fn send(&mut self, channel: u16, method: AMQPClass, table: &[u8]) -> Result<(), SessionError> {
        let payload = method_payload(channel, method, table).map_err(|_| SessionError::Unexpected)?;
        Frame { kind: FrameKind::Method, channel, payload: &payload }.write(&mut self.output);
        Ok(())
    }

    async fn frame(&mut self, expected: FrameKind) -> Result<Bytes, SessionError> {
        // A front that has refused something may have hung up. Its reason can still be read.
        _ = self.stream.write_all(&std::mem::take(&mut self.output)).await;
        loop {
            let frame = Frame::split_first(&self.input, usize::MAX).map_err(|_| SessionError::Unexpected)?;
            if let Some((kind, size)) = frame.map(|(frame, _)| (frame.kind, frame.payload.len())) {
                self.input.advance(FRAME_HEAD_BYTES);
                let payload = self.input.split_to(size).freeze();
                self.input.advance(1);
                return if kind == expected { Ok(payload) } else { Err(SessionError::Unexpected) };
            }
            self.input.reserve(READ_BYTES);
            if !matches!(self.stream.read_buf(&mut self.input).await, Ok(1..)) {
                return Err(SessionError::Unavailable);
            }
        }
    }

    /// The payload of the next method, unless that closes the channel or the connection.
    pub async fn method(&mut self) -> Result<Bytes, SessionError> {
        let payload = self.frame(FrameKind::Method).await?;
        if let Ok(Method::Other { method, .. }) = Method::parse(&payload)
            && let Some((code, text)) = close_reason(&method)
        {
            return Err(SessionError::Refused { code, text: text.into() });
        }
        Ok(payload)
    }

    /// The same for a method that is not on the path of a message.
    pub async fn answer(&mut self) -> Result<AMQPClass, SessionError> {
        match Method::parse(&self.method().await?) {
            Ok(Method::Other { method, .. }) => Ok(method),
            _ => Err(SessionError::Unexpected),
        }
    }

    /// The properties and the body that follow a method.
    pub async fn content(&mut self) -> Result<(Bytes, Vec<u8>), SessionError> {
        let payload = self.frame(FrameKind::Header).await?;
        let header = ContentHeader::parse(&payload).ok_or(SessionError::Unexpected)?;
        let mut body = Vec::with_capacity(header.body_size as usize);
        while (body.len() as u64) < header.body_size {
            body.extend_from_slice(&self.frame(FrameKind::Body).await?);
        }
        Ok((payload.slice_ref(header.properties), body))
    }
}
