//! The AMQP 0-9-1 codec: frames, methods and content headers, for both ends of a connection.
//!
//! What is sent for every message (publish, deliver, ack, nack, reject and the content header) is read and written
//! in place, with no allocation. Every other method goes through `amq-protocol`, which is never shown a field table
//! from the wire: tables and properties stay raw bytes, for the caller to check and pass on unchanged.
//!
//! It must never know about connections, queues or I/O.

mod basic;
mod content;
mod frame;
mod method;
mod reply;

pub use amq_protocol::{protocol, types};
pub use basic::{Ack, Deliver, DeliverPrefix, Nack, Publish, Reject, write_address, write_get_ok, write_return};
pub use content::{ContentHeader, WholePublish, write_body, write_content};
pub use frame::{
    FRAME_END, FRAME_HEAD_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameError, FrameHead, FrameKind, HEARTBEAT,
    MIN_FRAME_BYTES, PROTOCOL_HEADER,
};
pub use method::{Method, MethodError, MethodId, method_payload, write_method};
pub use reply::{ChannelCode, ConnectionCode, ReplyCode, close_reason};
