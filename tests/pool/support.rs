//! What the tests share.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

pub use std::sync::{Arc, Mutex};
pub use std::time::{Duration, Instant};

pub use pinjam::{CloseReason, ErrorKind, Event, EventKind, Lender, Loan, TimeLimit};
pub use tokio::time::sleep;

pub use crate::mock::{Act, Gate, Hook, Kind, Server};

/// Longer than any wait that should end by itself, even on a busy machine.
pub const AGES: Duration = Duration::from_secs(30);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Unwinds like a panic, without the panic hook's noise.
pub fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new("a scripted panic"))
}

pub fn poll_once<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    (future.as_mut()).poll(&mut Context::from_waker(Waker::noop()))
}

/// Runs a future up to its first wait, which fixes its place in the queue.
#[track_caller]
pub fn queued<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_once(&mut future).is_pending(), "it did not wait");
    future
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool + Send) -> impl Future<Output = ()> + Send {
    let (site, started) = (std::panic::Location::caller(), Instant::now());
    async move {
        while !holds() {
            assert!(started.elapsed() < AGES, "it never came to hold: {site}");
            sleep(ms(1)).await;
        }
    }
}

pub async fn hold(pool: &Lender<Server>, count: usize) -> Vec<Loan<Server>> {
    let mut loans = Vec::new();
    for _ in 0..count {
        loans.push(pool.acquire_within(AGES).await.unwrap());
    }
    loans
}

/// Exactly `max_size` loans can be out at once.
pub async fn assert_capacity(pool: &Lender<Server>, max_size: usize) {
    let loans = hold(pool, max_size).await;
    assert_eq!(pool.try_acquire().unwrap_err().kind(), ErrorKind::AllInUse);
    assert_eq!(pool.stats().in_use, loans.len());
}

/// Runs `count` tasks, and fails if one does.
pub async fn in_parallel<F>(pool: &Lender<Server>, count: usize, task: impl Fn(Lender<Server>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let tasks: Vec<_> = (0..count)
        .map(|_| tokio::spawn(task(pool.clone())))
        .collect();
    for task in tasks {
        task.await.unwrap();
    }
}

/// A listener that keeps what `pick` makes of each event.
pub struct Heard<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone + Send + 'static> Heard<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn listener(
        &self,
        pick: fn(&Event<'_>) -> Option<T>,
    ) -> impl Fn(&Event<'_>) + Send + Sync + use<T> {
        let heard = Arc::clone(&self.0);
        move |event| heard.lock().unwrap().extend(pick(event))
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

pub fn close_reason(event: &Event<'_>) -> Option<CloseReason> {
    match event.kind {
        EventKind::ConnectionClosed { reason, .. } => Some(reason),
        _ => None,
    }
}
