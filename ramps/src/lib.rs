//! Sources and sinks to the outside, and the [`Shovel`] that moves messages from one to the other.
//!
//! It must never know any role's insides: it reaches Warren as a client does.
//!
//! A ramp implements [`Source`] or [`Sink`]. It only moves messages and says what became of them. The window, the
//! breaker, retries and what to do with a refused message are the shovel's, whose `engine` does no I/O and reads no
//! clock.

mod broker;
pub mod encoding;
mod engine;
mod fault;
mod file_sink;
mod file_source;
mod message;
mod options;
mod ramp;
mod rewrite;
mod shovel;
mod status;
mod webhook;

pub use broker::{Broker, BrokerSink, BrokerSource, Declare, Origin, Queue, Target};
pub use fault::{Fault, FaultKind};
pub use file_sink::FileSink;
pub use file_source::FileSource;
pub use message::Message;
pub use options::{GiveUp, Options, Refusals, Until};
pub use ramp::{Id, Order, Outcome, Receipt, Run, Sink, SinkPort, Source, SourcePort, Terms, Verdict, Work};
pub use rewrite::{Rewrite, overlay};
pub use shovel::{Handle, Shovel};
pub use status::{Notice, Side, State, Status};
pub use warren_client::{Endpoint, tls_config};
pub use webhook::Webhook;

#[cfg(test)]
mod tests;
