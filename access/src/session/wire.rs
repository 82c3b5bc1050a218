//! A session's frames.

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use warren_amqp::protocol::{AMQPClass, channel, connection};
use warren_amqp::{ContentHeader, FRAME_HEAD_BYTES, Frame, FrameKind, Method, write_method};

use super::SessionError;

/// The size of the empty field table that ends a method.
const EMPTY_TABLE_BYTES: usize = 4;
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
        let mut frame = Vec::new();
        write_method(channel, method, &mut frame).map_err(|_| SessionError::Unexpected)?;
        let mut payload = frame[FRAME_HEAD_BYTES..frame.len() - 1].to_vec();
        if !table.is_empty() {
            payload.truncate(payload.len() - EMPTY_TABLE_BYTES);
            payload.extend((table.len() as u32).to_be_bytes().iter().chain(table));
        }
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
        let (code, text) = match Method::parse(&payload) {
            Ok(Method::Other { method: AMQPClass::Channel(channel::AMQPMethod::Close(close)), .. }) => {
                (close.reply_code, close.reply_text)
            }
            Ok(Method::Other { method: AMQPClass::Connection(connection::AMQPMethod::Close(close)), .. }) => {
                (close.reply_code, close.reply_text)
            }
            _ => return Ok(payload),
        };
        Err(SessionError::Refused { code, text: text.to_string() })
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
