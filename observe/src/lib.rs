//! What a node reports of itself, and how other nodes ask.
//!
//! Roles answer from their own state when they are asked, and nothing is pushed. This crate must never know how a role
//! keeps that state, or how the answers are shown.
//!
//! | Module | Job |
//! | --- | --- |
//! | `report` | What a node says of itself, its clients and its queues |
//! | [`inquiry`] | The questions, as roles see them |
//! | `service`, `process`, `thread` | Carries questions and answers, and reads the meters and the operating system |
//! | `known` | The last answers, and the history. No I/O |
//! | `rates` | What follows from two reports. No I/O |
//! | `observer` | The handle by which to ask |

pub mod inquiry;
mod known;
mod observer;
mod process;
mod rates;
mod report;
mod service;
mod thread;

pub use known::{Freshness, NodeReading, Nodes, QueueReading, QueueSample, QueueTable, Sample};
pub use observer::{Gathered, MAX_PEEKED_BODY_BYTES, MAX_PEEKED_MESSAGES, Observer, PeekError, Queues};
pub use rates::{LinkRates, NodeRates, ShardRates, StageRates};
pub use report::*;
pub use thread::{Config, ObserverThread};
pub use warren_runtime::{Stage, StageCounts};
