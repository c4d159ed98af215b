//! A pool's figures at one moment.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::types::diagnosis::Counts;
use crate::types::record::Served;
use crate::types::time::Nanos;

/// A snapshot of a pool, from [`stats`](crate::Lender::stats).
///
/// The sizes are those of the moment. The counts and times run from the pool's creation; for
/// those of an interval, see [`since`](Self::since).
///
/// ```
/// # use pool_core::{self as pinjam, Lend, Returned, blocking};
/// # struct Buffers;
/// # impl Lend for Buffers {
/// #     type Resource = Vec<u8>;
/// #     type Error = pinjam::BoxError;
/// #     fn on_return(&self, it: &mut Vec<u8>) -> Returned { it.clear(); Returned::Clean }
/// # }
/// # impl blocking::Connector for Buffers {
/// #     fn connect(&self) -> Result<Vec<u8>, Self::Error> { Ok(Vec::new()) }
/// # }
/// # let pool = blocking::Pool::builder(Buffers).build()?;
/// drop(pool.pinjam()?);
/// let before = pool.stats();
/// let _loan = pool.pinjam()?;
///
/// let now = pool.stats();
/// assert_eq!((now.in_use, now.served), (1, 2));
/// assert_eq!(now.since(&before).served, 1);
/// # Ok::<(), pinjam::BoxError>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The limit now in force.
    pub max_size: usize,
    /// Resources that hold a slot: idle, in use, or being opened, checked, reset or closed.
    pub size: usize,
    /// The largest `size` so far.
    pub peak_size: usize,
    /// Resources that are ready to lend.
    pub idle: usize,
    /// Resources that are lent.
    pub in_use: usize,
    /// Callers in the queue.
    pub waiting: usize,
    /// Resources opened.
    pub created: u64,
    /// Resources closed or detached.
    pub closed: u64,
    /// Loans given.
    pub served: u64,
    /// Callers whose deadline passed, or was too near for a scope's call to finish.
    pub timed_out: u64,
    /// Callers turned away because the queue was full.
    pub rejected: u64,
    /// Callers who dropped their future while they waited for a loan.
    pub abandoned_waits: u64,
    /// SQL statements that were dropped, or stopped by a scope's `timeout`, before they ended.
    pub abandoned_queries: u64,
    /// Connects that failed or ran out of time.
    pub connect_failures: u64,
    /// Loans that came back with a transaction open.
    pub returned_in_transaction: u64,
    /// From asking for a loan to getting one or timing out. Zero for one who did not queue.
    pub wait: Latency,
    /// The waits, less the time that a caller's own connect took.
    pub queueing: Latency,
    /// The connects that succeeded.
    pub connecting: Latency,
    /// From getting a loan to returning it. Every hold of more than about 16 ms counts. Of the
    /// shorter ones each resource times one in 16 ms, which stands for those before it.
    pub hold: Latency,
}

/// What the machine counts. These figures only grow.
#[derive(Clone, Default)]
pub(crate) struct Totals {
    pub peak_size: usize,
    pub created: u64,
    pub closed: u64,
    pub served: Served,
    pub timed_out: u64,
    pub rejected: u64,
    pub abandoned_waits: u64,
    pub abandoned_queries: u64,
    /// Waiters who left to share another's loan.
    pub shared: u64,
    pub connect_failures: u64,
    /// Waits that involved no connect. They count in both `wait` and `queueing`.
    pub plain_waits: Samples,
    /// Waits that ended with a new resource: in full, and then less the time of its connect.
    pub waits_with_connect: Samples,
    pub queueing_before_connect: Samples,
    pub connects: Samples,
}

/// What is counted as loans end, which happens without the machine's lock.
#[derive(Clone, Default)]
pub(crate) struct LoanTotals {
    pub holds: Samples,
    pub returned_in_transaction: u64,
}

impl Stats {
    pub(crate) fn new(counts: Counts, totals: Totals, loans: LoanTotals) -> Self {
        let mut common = totals.plain_waits;
        common.record(Nanos::ZERO, totals.served.at_once);
        Self {
            max_size: counts.max_size,
            size: counts.size,
            peak_size: totals.peak_size,
            idle: counts.idle,
            in_use: counts.in_use,
            waiting: counts.waiting,
            created: totals.created,
            closed: totals.closed,
            served: totals.served.total(),
            timed_out: totals.timed_out,
            rejected: totals.rejected,
            abandoned_waits: totals.abandoned_waits,
            abandoned_queries: totals.abandoned_queries,
            connect_failures: totals.connect_failures,
            returned_in_transaction: loans.returned_in_transaction,
            wait: Latency::new(totals.waits_with_connect.plus(&common)),
            queueing: Latency::new(totals.queueing_before_connect.plus(&common)),
            connecting: Latency::new(totals.connects),
            hold: Latency::new(loans.holds),
        }
    }

    /// The counts and times between an `earlier` snapshot of the same pool and this one. The sizes
    /// stay those of this one.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let growth = |count: fn(&Self) -> u64| count(self).saturating_sub(count(earlier));
        Self {
            created: growth(|stats| stats.created),
            closed: growth(|stats| stats.closed),
            served: growth(|stats| stats.served),
            timed_out: growth(|stats| stats.timed_out),
            rejected: growth(|stats| stats.rejected),
            abandoned_waits: growth(|stats| stats.abandoned_waits),
            abandoned_queries: growth(|stats| stats.abandoned_queries),
            connect_failures: growth(|stats| stats.connect_failures),
            returned_in_transaction: growth(|stats| stats.returned_in_transaction),
            wait: self.wait.since(&earlier.wait),
            queueing: self.queueing.since(&earlier.queueing),
            connecting: self.connecting.since(&earlier.connecting),
            hold: self.hold.since(&earlier.hold),
            ..*self
        }
    }
}

/// How some times were spread, in whole microseconds and to within 1%. All zero if there were none.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Latency {
    /// How many there were.
    pub count: u64,
    /// Half took this long or less.
    pub median: Duration,
    /// 95% took this long or less.
    pub p95: Duration,
    /// 99% took this long or less.
    pub p99: Duration,
    /// The longest.
    pub max: Duration,
    samples: Samples,
}

impl Latency {
    pub(crate) fn new(samples: Samples) -> Self {
        let at = |quantile: f64| Duration::from_micros(samples.0.value_at_quantile(quantile));
        Self {
            count: samples.0.len(),
            median: at(0.5),
            p95: at(0.95),
            p99: at(0.99),
            max: at(1.0),
            samples,
        }
    }

    fn since(&self, earlier: &Self) -> Self {
        let mut between = self.samples.clone();
        if between.0.subtract(&earlier.samples.0).is_err() {
            // The snapshots were given in the wrong order, so the interval is empty.
            between.0.reset();
        }
        Self::new(between)
    }
}

/// A histogram of microseconds. It grows by 1 KiB for each doubling of its longest time.
#[derive(Clone)]
pub(crate) struct Samples(Histogram<u64>);

impl Samples {
    #[inline]
    pub fn record(&mut self, time: Nanos, count: u64) {
        if count > 0 {
            let recorded = self.0.record_n(time.0 / 1000, count);
            recorded.expect("the histogram grows to fit");
        }
    }

    fn plus(mut self, other: &Self) -> Self {
        self.0.add(&other.0).expect("the histogram grows to fit");
        self
    }
}

impl Default for Samples {
    fn default() -> Self {
        Self(Histogram::new(2).expect("two digits is a valid precision"))
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
