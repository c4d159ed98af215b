//! Shrinking the write-ahead log.
//!
//! The log grows while readers overlap, because SQLite can only start it afresh when nobody reads
//! from it. Even then it shrinks the file only during a later write, and there may be none. So
//! each write that leaves the log over `journal_size_limit` asks every connection to try a
//! checkpoint when it is next returned. The attempt of the last reader succeeds.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rusqlite::Connection;

/// The default `journal_size_limit`: twice the size at which SQLite checkpoints by itself.
pub(crate) const WAL_SIZE_LIMIT: &str = "8388608";

/// SQLite's default `wal_autocheckpoint`.
const AUTOCHECKPOINT: i64 = 1000;

/// What the connections of one pool share.
#[derive(Default)]
pub(crate) struct Checkpoints {
    /// Counts the writes that left the log too large.
    requests: AtomicU64,
    /// SQLite fails a checkpoint while another runs, which could lose the last reader's attempt.
    running: Mutex<()>,
}

/// One connection's view of the log.
pub(crate) struct Wal {
    checkpoints: Arc<Checkpoints>,
    path: PathBuf,
    size_limit: u64,
    /// The value of `requests` at this connection's latest attempt.
    answered: u64,
}

impl Wal {
    /// Gives `None` if the user has lifted the limit or schedules the checkpoints, as a replication
    /// tool does.
    pub fn of(driver: &Connection, checkpoints: &Arc<Checkpoints>) -> Option<Self> {
        let read = |name| driver.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        if read("wal_autocheckpoint").ok()? != AUTOCHECKPOINT {
            return None;
        }
        Some(Self {
            checkpoints: Arc::clone(checkpoints),
            path: format!("{}-wal", driver.path()?).into(),
            size_limit: read("journal_size_limit").ok()?.try_into().ok()?,
            answered: checkpoints.requests.load(Relaxed),
        })
    }

    pub fn after_write(&self) {
        if self.is_too_large() {
            self.checkpoints.requests.fetch_add(1, Relaxed);
        }
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.checkpoints.requests.load(Relaxed) != self.answered
    }

    /// Truncates the log if nobody needs it. A failure only leaves it as it was.
    pub fn checkpoint(&mut self, driver: &Connection) {
        self.answered = self.checkpoints.requests.load(Relaxed);
        let _running = self.checkpoints.running.lock();
        // The passive form does the copying, because it does not keep writers out meanwhile.
        let is_complete = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(1)? == row.get(2)?);
        if self.is_too_large()
            && driver.query_row("PRAGMA main.wal_checkpoint(PASSIVE)", (), is_complete) == Ok(true)
        {
            let _ = driver.execute_batch("PRAGMA main.wal_checkpoint(TRUNCATE)");
        }
    }

    fn is_too_large(&self) -> bool {
        // A smaller limit would cost a checkpoint for every write.
        let limit = self.size_limit.max(4096 * AUTOCHECKPOINT as u64 * 2);
        // `metadata` would read the timestamps too. Linux then updates them at the next write, which
        // makes that commit's sync half as slow again.
        let size = File::open(&self.path).and_then(|mut file| file.seek(SeekFrom::End(0)));
        size.is_ok_and(|size| size > limit)
    }
}
