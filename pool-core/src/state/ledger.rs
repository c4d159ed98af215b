//! The books: every open resource's record, the counts, and the waits.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::types::record::{Holder, Record, Served};
use crate::types::stats::Totals;
use crate::types::time::{Coarse, Span};

const LARGE: usize = 1024;
const MOMENT: Span = Span::millis(100);

pub(crate) type SharedRecord = Arc<dyn AsRef<Record> + Send + Sync>;

struct Account {
    record: SharedRecord,
    expires: Coarse,
    /// The number of the last loan that was reported as a leak.
    reported_loan: u64,
}

impl Account {
    fn record(&self) -> &Record {
        (*self.record).as_ref()
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub totals: Totals,
    accounts: FxHashMap<u64, Account>,
    served_by_closed: Served,
    holders: Option<(Coarse, Arc<[Holder]>)>,
}

impl Ledger {
    pub fn open(&mut self, id: u64, record: SharedRecord, expires: Coarse) {
        self.totals.created += 1;
        let account = Account {
            record,
            expires,
            reported_loan: 0,
        };
        self.accounts.insert(id, account);
    }

    pub fn close(&mut self, id: u64) {
        self.totals.closed += 1;
        if let Some(account) = self.accounts.remove(&id) {
            self.served_by_closed = self.served_by_closed.plus(account.record().served());
        }
    }

    /// Records a wait that ended with a new resource, which took `connect` to open.
    pub fn record_wait(&mut self, wait: Span, connect: Span) {
        let queueing = Span(wait.0.saturating_sub(connect.0));
        self.totals.waits_with_connect.record(wait, 1);
        self.totals.queueing_before_connect.record(queueing, 1);
    }

    pub fn served(&self) -> Served {
        let open = self
            .accounts
            .values()
            .map(|account| account.record().served());
        open.fold(self.served_by_closed, Served::plus)
    }

    /// The loans that are out. In a large pool the list may be a moment old, so that a storm of
    /// timeouts does not keep the lock busy.
    pub fn holders(&mut self, now: Coarse) -> Arc<[Holder]> {
        if let Some((listed_at, holders)) = &self.holders
            && self.accounts.len() > LARGE
            && now.since(*listed_at) < MOMENT
        {
            return Arc::clone(holders);
        }
        let accounts = self.accounts.iter();
        let holders = accounts.filter_map(|(&id, account)| account.record().holder(id, now));
        Arc::clone(&self.holders.insert((now, holders.collect())).1)
    }

    pub fn next_expiry(&self, now: Coarse) -> Coarse {
        let expiries = self.accounts.values().map(|account| account.expires);
        expiries
            .filter(|&at| at > now)
            .min()
            .unwrap_or(Coarse::NEVER)
    }

    /// Adds each loan past `threshold` to `leaks`, once, and says when the next will get there.
    pub fn find_leaks(&mut self, threshold: Span, now: Coarse, leaks: &mut Vec<Holder>) -> Coarse {
        let mut next = Coarse::NEVER;
        if threshold == Span::NEVER {
            return next;
        }
        for (&id, account) in &mut self.accounts {
            let loan = account.record().served().total();
            match account.record().holder(id, now) {
                Some(holder) if holder.held < threshold => {
                    next = next.min(now.after(Span(threshold.0 - holder.held.0)));
                }
                Some(holder) if account.reported_loan != loan => {
                    account.reported_loan = loan;
                    leaks.push(holder);
                }
                _ => {}
            }
        }
        next
    }
}
