//! What a pool knows about one of its hosts.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::stop::Stopper;
use crate::config::Address;

pub(crate) struct Host {
    pub address: Address,
    /// Whether the latest login worked without TLS, which the host did not offer. Asking again
    /// would log an aborted connect there each time.
    pub(super) lacks_tls: AtomicBool,
    /// Alive only while there are queries to stop.
    pub(super) stopper: Mutex<Weak<Stopper>>,
    alarms: AtomicU64,
}

impl Host {
    pub(super) fn new(address: &Address) -> Arc<Self> {
        Arc::new(Self {
            address: address.clone(),
            lacks_tls: AtomicBool::new(false),
            stopper: Mutex::default(),
            alarms: AtomicU64::new(0),
        })
    }

    /// How often the host was found restarted or demoted. A connection is lent only if it was
    /// opened or checked since the latest time.
    pub fn alarms(&self) -> u64 {
        self.alarms.load(Relaxed)
    }

    /// Takes the word of a connection that had `seen` this many alarms. If there were more, its
    /// news is old, and must not cost the connections opened since.
    pub fn raise_alarm(&self, seen: u64) {
        let _ = (self.alarms).compare_exchange(seen, seen + 1, Relaxed, Relaxed);
    }
}
