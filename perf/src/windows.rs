//! Bounds the messages that are published and not yet consumed, for all publishers together or for each.

use tokio::sync::Semaphore;

use crate::plan::Plan;

pub struct Windows {
    /// Each has a permit for every further delivery that may be in flight. With no consumer there are none.
    windows: Vec<Semaphore>,
    is_shared: bool,
    /// How many deliveries a message makes.
    copies: u32,
    /// How many messages a publisher waits to have room for: half of its share. Were a crowd let in one message each,
    /// its writes would shrink as it grew, and the generator would be measured.
    least: u64,
}

impl Windows {
    pub fn new(plan: &Plan) -> Self {
        let (is_shared, messages) = (plan.args.in_flight_each.is_none(), plan.in_flight());
        let deliveries = |messages: u64| messages.saturating_mul(plan.copies.into()).min(u32::MAX.into()) as usize;
        let count = if is_shared { 1 } else { plan.args.publishers };
        let windows = (0..count).filter_map(|_| messages.map(deliveries).map(Semaphore::new)).collect();
        let least = messages.unwrap_or(0) / (2 * u64::from(plan.sharers().max(1)));
        Self { windows, is_shared, copies: plan.copies, least }
    }

    fn index(&self, publisher: u16) -> u16 {
        if self.is_shared { 0 } else { publisher }
    }

    fn of(&self, publisher: u16) -> Option<&Semaphore> {
        self.windows.get(usize::from(self.index(publisher)))
    }

    /// Waits until a publisher has room, and takes it for as many of `wanted` messages as fit.
    pub async fn admit(&self, publisher: u16, wanted: u64) -> u64 {
        let Some(window) = self.of(publisher) else { return wanted };
        let least = self.least.clamp(1, wanted);
        window.acquire_many(least as u32 * self.copies).await.expect("a window is never closed").forget();
        let copies = self.copies as usize;
        let more = window.forget_permits((wanted - least) as usize * copies);
        window.add_permits(more % copies);
        least + (more / copies) as u64
    }

    /// Makes room for more messages, because this many of a publisher's deliveries are no longer in flight.
    pub fn release(&self, publisher: u16, deliveries: u64) {
        self.of(publisher).inspect(|window| window.add_permits(deliveries as usize));
    }

    pub fn arrivals(&self) -> Arrivals<'_> {
        Arrivals { windows: self, index: 0, deliveries: 0 }
    }
}

/// Releases deliveries a run at a time, the last when it is dropped.
pub struct Arrivals<'a> {
    windows: &'a Windows,
    index: u16,
    deliveries: u64,
}

impl Arrivals<'_> {
    #[inline]
    pub fn note(&mut self, publisher: u16) {
        let index = self.windows.index(publisher);
        if index != self.index {
            self.windows.release(std::mem::replace(&mut self.index, index), std::mem::take(&mut self.deliveries));
        }
        self.deliveries += 1;
    }
}

impl Drop for Arrivals<'_> {
    fn drop(&mut self) {
        self.windows.release(self.index, self.deliveries);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use clap::{Args as _, Command, FromArgMatches};

    use super::*;
    use crate::Args;

    fn two_publishers(limit: &str) -> Windows {
        let matches = Args::augment_args(Command::new("perf")).get_matches_from(["perf", "--publishers=2", limit]);
        Windows::new(&Plan::new(Args::from_arg_matches(&matches).unwrap()).unwrap())
    }

    fn admitted(windows: &Windows, publisher: u16) -> Poll<u64> {
        std::pin::pin!(windows.admit(publisher, 100)).poll(&mut Context::from_waker(Waker::noop()))
    }

    fn arrive(windows: &Windows, publishers: &[u16]) {
        let mut arrivals = windows.arrivals();
        publishers.iter().for_each(|&publisher| arrivals.note(publisher));
    }

    #[test]
    fn any_message_that_arrives_makes_room_in_a_shared_window() {
        let windows = two_publishers("--in-flight=4");
        assert_eq!([0, 1].map(|publisher| admitted(&windows, publisher)), [Poll::Ready(4), Poll::Pending]);
        arrive(&windows, &[0]);
        assert_eq!(admitted(&windows, 1), Poll::Ready(1));
    }

    #[test]
    fn only_its_own_messages_make_room_in_a_publishers_own() {
        let windows = two_publishers("--in-flight-each=4");
        assert_eq!([0, 1].map(|publisher| admitted(&windows, publisher)), [Poll::Ready(4); 2]);
        arrive(&windows, &[1, 1, 0, 1]);
        assert_eq!([0, 1].map(|publisher| admitted(&windows, publisher)), [Poll::Pending, Poll::Ready(3)]);
    }
}
