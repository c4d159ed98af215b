//! The record of every open resource, lent or not, and the pool's running totals.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::types::record::{Holder, Record};
use crate::types::stats::Totals;
use crate::types::time::{CoarseInstant, Nanos};

/// A pool with more resources than this reuses its list of holders for [`HOLDERS_TTL`], so that a
/// storm of timeouts does not keep the lock busy.
const LARGE_POOL: usize = 1024;
const HOLDERS_TTL: Nanos = Nanos::millis(100);

pub(crate) type SharedRecord = Arc<dyn AsRef<Record> + Send + Sync>;

struct ResourceInfo {
    record: SharedRecord,
    expires: CoarseInstant,
    /// The number of the last loan that was reported as a leak.
    reported_loan: u64,
}

impl ResourceInfo {
    fn record(&self) -> &Record {
        (*self.record).as_ref()
    }
}

#[derive(Default)]
pub(super) struct Registry {
    /// The loans of open resources are not in here, as each resource's record counts its own.
    pub totals: Totals,
    resources: FxHashMap<u64, ResourceInfo>,
    cached_holders: Option<(CoarseInstant, Arc<[Holder]>)>,
}

impl Registry {
    pub fn open(&mut self, id: u64, record: SharedRecord, expires: CoarseInstant) {
        self.totals.created += 1;
        let info = ResourceInfo {
            record,
            expires,
            reported_loan: 0,
        };
        self.resources.insert(id, info);
    }

    pub fn close(&mut self, id: u64) {
        self.totals.closed += 1;
        if let Some(info) = self.resources.remove(&id) {
            self.totals.served.add(info.record().served());
        }
    }

    /// `connect` is how long the resource that ended the wait took to open, if it is new.
    #[inline]
    pub fn record_wait(&mut self, wait: Nanos, connect: Option<Nanos>) {
        let Some(connect) = connect else {
            return self.totals.plain_waits.record(wait, 1);
        };
        let queueing = Nanos(wait.0.saturating_sub(connect.0));
        self.totals.waits_with_connect.record(wait, 1);
        self.totals.queueing_before_connect.record(queueing, 1);
    }

    /// The totals, including the loans of open resources.
    pub fn snapshot(&self) -> Totals {
        let mut totals = self.totals.clone();
        for info in self.resources.values() {
            totals.served.add(info.record().served());
        }
        totals
    }

    /// How many calls have asked for a loan and had any outcome.
    pub fn calls(&self) -> u64 {
        let open = self
            .resources
            .values()
            .map(|info| info.record().served().total());
        let Totals {
            served,
            shared,
            timed_out,
            rejected,
            abandoned_waits,
            ..
        } = self.totals;
        open.sum::<u64>() + served.total() + shared + timed_out + rejected + abandoned_waits
    }

    /// The loans that are out.
    pub fn holders(&mut self, now: CoarseInstant) -> Arc<[Holder]> {
        if let Some((listed_at, holders)) = &self.cached_holders
            && self.resources.len() > LARGE_POOL
            && now.since(*listed_at) < HOLDERS_TTL
        {
            return Arc::clone(holders);
        }
        let holders =
            (self.resources.iter()).filter_map(|(&id, info)| info.record().holder(id, now));
        Arc::clone(&self.cached_holders.insert((now, holders.collect())).1)
    }

    pub fn next_expiry(&self, now: CoarseInstant) -> CoarseInstant {
        let expiries = self.resources.values().map(|info| info.expires);
        let next = expiries.filter(|&at| at > now).min();
        next.unwrap_or(CoarseInstant::NEVER)
    }

    /// The loans past `threshold` that have not been reported yet, and when the next will pass it.
    pub fn find_leaks(
        &mut self,
        threshold: Nanos,
        now: CoarseInstant,
    ) -> (Vec<Holder>, CoarseInstant) {
        let (mut leaks, mut next) = (Vec::new(), CoarseInstant::NEVER);
        if threshold == Nanos::NEVER {
            return (leaks, next);
        }
        for (&id, info) in &mut self.resources {
            let loan = info.record().served().total();
            match info.record().holder(id, now) {
                Some(holder) if holder.held < threshold => {
                    next = next.min(now.after(Nanos(threshold.0 - holder.held.0)));
                }
                Some(holder) if info.reported_loan != loan => {
                    info.reported_loan = loan;
                    leaks.push(holder);
                }
                _ => {}
            }
        }
        (leaks, next)
    }
}
