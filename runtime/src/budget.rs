use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// How often [`Budget::ration`] halves at most. Memory that others hold for long must slow a client, not stop it.
const MAX_HALVINGS: usize = 4;

/// The bytes of message buffers that a node holds, against the amount that it aims to stay under.
///
/// Charging never fails. Stages that can give memory back, or stop taking more, watch [`Budget::is_short`].
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
}

impl Budget {
    /// A budget with nothing charged.
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Account { limit_bytes, used_bytes: AtomicUsize::new(0) }))
    }

    /// The amount to stay under.
    #[inline]
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// The amount that is charged now.
    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.0.used_bytes.load(Relaxed)
    }

    /// Whether more than the limit is charged.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.used_bytes() > self.0.limit_bytes
    }

    /// What is left of an allowance: it halves for each quarter of the limit, or part of one, that is charged beyond it.
    #[inline]
    pub fn ration(&self, bytes: usize) -> usize {
        match self.used_bytes().saturating_sub(self.0.limit_bytes) {
            0 => bytes,
            excess => bytes >> excess.div_ceil((self.0.limit_bytes / 4).max(1)).min(MAX_HALVINGS),
        }
    }

    /// Charges `bytes` until the result is dropped.
    pub fn charge(&self, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Freezes a buffer, whose whole capacity stays charged until the last slice of it is gone.
    pub fn share(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Charged { _charge: self.charge(buffer.capacity()), buffer })
    }
}

/// Bytes that count against a [`Budget`] for as long as this lives.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    /// What it counts against.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Changes the amount.
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            // Atomic addition wraps, so this also lowers the total.
            self.budget.0.used_bytes.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Charged {
    buffer: Vec<u8>,
    _charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rations_shrink_with_the_excess_but_not_to_nothing() {
        let budget = Budget::new(100);
        let ration = |used| (budget.charge(used), budget.ration(64)).1;
        assert_eq!([0, 100, 101, 125, 126, 175, 200, 9000].map(ration), [64, 64, 32, 32, 16, 8, 4, 4]);
    }

    #[test]
    fn a_buffer_is_charged_until_its_last_slice_is_gone() {
        let budget = Budget::new(99);
        let slice = budget.share(vec![0; 100]).slice(..1);
        assert_eq!((budget.used_bytes(), budget.is_short()), (100, true));
        drop(slice);
        assert_eq!(budget.used_bytes(), 0);
    }
}
