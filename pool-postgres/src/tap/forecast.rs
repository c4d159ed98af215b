//! Guessing that a statement is the last of its transaction or loan, and so needs no inspection.
//!
//! A wrong guess leaves the identity unknown, which costs the next statement a round trip. It
//! cannot give a wrong result, and it is made once at most.

use std::collections::HashMap;

/// How often a statement must have come last before it is expected to.
const EVIDENCE: u8 = 16;
/// Beyond this many records, all are forgotten.
const MAX_RECORDS: usize = 4096;

#[derive(Default)]
pub(super) struct Forecast {
    /// By the hash of a statement's SQL and its position: how often it came last, or `None` if
    /// another statement has ever followed it.
    records: HashMap<(u64, u8), Option<u8>>,
    /// The latest statement, while it is not known whether another follows.
    latest: Option<(u64, u8)>,
    position: u8,
}

impl Forecast {
    /// Notes a statement that runs, and returns true if it is expected to be the last.
    pub fn note_statement(&mut self, sql_hash: u64) -> bool {
        let key = (sql_hash, self.position);
        self.position = self.position.saturating_add(1);
        self.latest = Some(key);
        self.records.get(&key) == Some(&Some(EVIDENCE))
    }

    /// Notes a request that could have used the cache.
    pub fn note_follower(&mut self) {
        if let Some(record) = self.take_record() {
            *record = None;
        }
    }

    /// Notes the end of a transaction or loan.
    pub fn note_end(&mut self) {
        self.position = 0;
        if let Some(Some(count)) = self.take_record() {
            *count = EVIDENCE.min(*count + 1);
        }
    }

    fn take_record(&mut self) -> Option<&mut Option<u8>> {
        let key = self.latest.take()?;
        if self.records.len() == MAX_RECORDS {
            self.records.clear();
        }
        Some(self.records.entry(key).or_insert(Some(0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_is_expected_to_come_last_until_one_follows_it() {
        let mut forecast = Forecast::default();
        let mut run = |is_followed| {
            let is_expected_last = forecast.note_statement(7);
            if is_followed {
                forecast.note_follower();
            }
            forecast.note_end();
            is_expected_last
        };
        assert!((0..EVIDENCE).all(|_| !run(false)));
        assert!(run(false) && run(true));
        assert!((0..100).all(|_| !run(false)));
    }
}
