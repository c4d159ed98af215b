//! The books: every open resource's record, the counts, and the waits.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::types::record::{Holder, Record, Served};
use crate::types::stats::Totals;
use crate::types::time::{CoarseInstant, Nanos};

const LARGE: usize = 1024;
const MOMENT: Nanos = Nanos::millis(100);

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
    pub totals: Totals,
    resources: FxHashMap<u64, ResourceInfo>,
    served_by_closed: Served,
    holders: Option<(CoarseInstant, Arc<[Holder]>)>,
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
            self.served_by_closed = self.served_by_closed.plus(info.record().served());
        }
    }

    /// Records a wait that ended with a new resource, which took `connect` to open.
    pub fn record_wait(&mut self, wait: Nanos, connect: Nanos) {
        let queueing = Nanos(wait.0.saturating_sub(connect.0));
        self.totals.waits_with_connect.record(wait, 1);
        self.totals.queueing_before_connect.record(queueing, 1);
    }

    pub fn served(&self) -> Served {
        let open = self.resources.values().map(|info| info.record().served());
        open.fold(self.served_by_closed, Served::plus)
    }

    /// The loans that are out. In a large pool the list may be a moment old, so that a storm of
    /// timeouts does not keep the lock busy.
    pub fn holders(&mut self, now: CoarseInstant) -> Arc<[Holder]> {
        if let Some((listed_at, holders)) = &self.holders
            && self.resources.len() > LARGE
            && now.since(*listed_at) < MOMENT
        {
            return Arc::clone(holders);
        }
        let resources = self.resources.iter();
        let holders = resources.filter_map(|(&id, info)| info.record().holder(id, now));
        Arc::clone(&self.holders.insert((now, holders.collect())).1)
    }

    pub fn next_expiry(&self, now: CoarseInstant) -> CoarseInstant {
        let expiries = self.resources.values().map(|info| info.expires);
        expiries
            .filter(|&at| at > now)
            .min()
            .unwrap_or(CoarseInstant::NEVER)
    }

    /// Adds each loan past `threshold` to `leaks`, once, and says when the next will get there.
    pub fn find_leaks(
        &mut self,
        threshold: Nanos,
        now: CoarseInstant,
        leaks: &mut Vec<Holder>,
    ) -> CoarseInstant {
        let mut next = CoarseInstant::NEVER;
        if threshold == Nanos::NEVER {
            return next;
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
        next
    }
}
