//! Decides which refusals are logged, so that they neither flood the log nor hide each other.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::throttle::Throttle;

/// Refusals that are logged at once, and the time from each further line to the next. The rest are only counted.
const IN_ALL: (u32, Duration) = (100, Duration::from_millis(200));

/// The same for one address and name, so that a fleet with a stale password leaves lines for others.
const FOR_EACH: (u32, Duration) = (10, Duration::from_secs(1));

/// An address, and the hash of a name.
type Who = (IpAddr, u64);

#[derive(Debug)]
pub(super) struct Lines {
    all: Throttle<()>,
    each: Throttle<Who>,
    unlogged: u64,
}

impl Default for Lines {
    fn default() -> Self {
        Self { all: Throttle::new(IN_ALL.0, IN_ALL.1), each: Throttle::new(FOR_EACH.0, FOR_EACH.1), unlogged: 0 }
    }
}

impl Lines {
    /// If this refusal gets a line, how many have had none since the last that did.
    pub fn take(&mut self, who: Who, now: Instant) -> Option<u64> {
        if self.each.take(who, now, Duration::ZERO).is_some() && self.all.take((), now, Duration::ZERO).is_some() {
            return Some(std::mem::take(&mut self.unlogged));
        }
        self.unlogged += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_client_leaves_lines_for_others_and_all_together_are_bounded() {
        let (mut lines, now) = (Lines::default(), Instant::now());
        let named = |name| (IpAddr::from([192, 0, 2, 1]), name);
        assert_eq!((0..1000).filter_map(|_| lines.take(named(0), now)).count(), 10);
        assert_eq!(lines.take(named(1), now), Some(990));
        assert_eq!((2..1002).filter_map(|name| lines.take(named(name), now)).count(), 89);
        assert_eq!(lines.take(named(0), now + FOR_EACH.1), Some(911));
    }
}
