//! Twice as many calls as a pool can serve, each of which is of use only if it meets its deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use harness::{Contender, Run};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep, timeout};

pub const SIZE: usize = 4;
pub const DEADLINE: Duration = Duration::from_millis(100);
const QUERY: Duration = Duration::from_millis(10);

/// The calls that finish in the first of these are not counted, as the queue is still growing.
const PERIOD: Duration = Duration::from_millis(250);

/// A contender whose operations are the calls that finish within `deadline`. It counts at least one.
pub fn on<'a, L, F>(
    name: &str,
    runtime: &'a Runtime,
    deadline: Duration,
    acquire: impl Fn() -> F + 'a,
) -> Contender<'a>
where
    L: Send,
    F: Future<Output = Option<L>> + Send + 'static,
{
    Contender::new(name, move |_| {
        runtime.block_on(async {
            let (mut calls, completed) = (JoinSet::new(), Arc::new(AtomicU64::new(0)));
            let (mut arrivals, start) = (interval(QUERY / (2 * SIZE as u32)), Instant::now());
            while arrivals.tick().await < start + 2 * PERIOD {
                let (loan, completed) = (acquire(), Arc::clone(&completed));
                calls.spawn(timeout(deadline, async move {
                    let Some(_loan) = loan.await else { return };
                    sleep(QUERY).await;
                    completed.fetch_add((start.elapsed() > PERIOD).into(), Relaxed);
                }));
            }
            let operations = completed.load(Relaxed).max(1);
            calls.shutdown().await;
            Run {
                operations,
                elapsed: PERIOD,
                worst_wait: None,
            }
        })
    })
}
