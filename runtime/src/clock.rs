use std::time::{SystemTime, UNIX_EPOCH};

use warren_proto::Timestamp;

/// The time of day. A stage reads it once a round and hands it to its logic.
pub fn now() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
}
