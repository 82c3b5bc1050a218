//! Waiting for something rare beside work that comes all the time.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

/// A future that is polled only after it has asked for that, however often its task runs.
///
/// A timer or a signal takes a lock, or swaps its waker, at each poll. A busy task would pay that for every message.
#[derive(Debug)]
pub struct Seldom<F> {
    future: Pin<Box<F>>,
    /// What the future has been given to wake, while it is pending.
    bell: Option<Arc<Bell>>,
}

#[derive(Debug)]
struct Bell {
    has_rung: AtomicBool,
    task: Waker,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.has_rung.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

impl<F: Future> Seldom<F> {
    /// Wraps `future`.
    pub fn new(future: F) -> Self {
        Self { future: Box::pin(future), bell: None }
    }

    /// The future, to be changed. The next poll reaches it.
    pub fn change(&mut self) -> Pin<&mut F> {
        self.bell = None;
        self.future.as_mut()
    }

    #[cold]
    fn poll_afresh(&mut self, task: &Waker) -> Poll<F::Output> {
        let bell = Arc::new(Bell { has_rung: AtomicBool::new(false), task: task.clone() });
        let polled = self.future.as_mut().poll(&mut Context::from_waker(&bell.clone().into()));
        self.bell = polled.is_pending().then_some(bell);
        polled
    }
}

impl<F: Future> Future for Seldom<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        match &self.bell {
            Some(bell) if !bell.has_rung.load(Ordering::Acquire) && bell.task.will_wake(context.waker()) => {
                Poll::Pending
            }
            _ => self.poll_afresh(context.waker()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::poll_fn;

    use super::*;

    #[tokio::test]
    async fn it_is_polled_again_only_when_it_has_woken_or_changed_or_has_another_task() {
        let wakers = RefCell::new(Vec::new());
        let mut seldom = Seldom::new(poll_fn(|context| {
            wakers.borrow_mut().push(context.waker().clone());
            Poll::<()>::Pending
        }));
        let own = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let polls_after = |seldom: &mut Seldom<_>, task: &Waker| {
            (0..3).for_each(|_| _ = Pin::new(&mut *seldom).poll(&mut Context::from_waker(task)));
            wakers.borrow().len()
        };
        assert_eq!(polls_after(&mut seldom, &own), 1);
        wakers.borrow()[0].wake_by_ref();
        assert_eq!(polls_after(&mut seldom, &own), 2);
        seldom.change();
        assert_eq!(polls_after(&mut seldom, &own), 3);
        _ = Pin::new(&mut seldom).poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(wakers.borrow().len(), 4);
    }
}
