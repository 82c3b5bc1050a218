//! Ordered, exactly-once hand-over of batches across links that may fail.
//!
//! A source keeps each batch in its [`Flow`] until it is settled. When anything on the way fails, the flow's epoch
//! fails, and it sends again from the first unsettled batch. Each receiver keeps a [`Chain`] to notice gaps, and a
//! final receiver keeps a [`Mark`] to notice duplicates.

mod receiver;
mod source;

pub use receiver::{Admission, Chain, FLOW_IDLE_LIMIT, Mark};
pub use source::{Flow, Verdict};

#[cfg(test)]
mod tests;
