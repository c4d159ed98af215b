//! Standing in front of a driver that pools by itself.

use std::time::Duration;

use crate::types::stats::{Latency, Samples};
use crate::{ConfigError, EventKind, Stats};

/// The id of every loan of a handle, which belongs to no one connection.
pub(crate) const HANDLE_ID: u64 = 0;

/// A driver's own pool, given by [`Lend::driver_pool`](crate::Lend::driver_pool).
///
/// The resources are then only handles to the driver, and the pool reports none of their comings
/// and goings. The connector emits the events of the real connections and keeps their counts.
/// Every loan has the id 0.
pub trait DriverPool {
    /// The driver's connections at this moment.
    fn connections(&self) -> Connections;

    /// Checks that the driver's own pool can take a new `max_size`.
    ///
    /// # Errors
    ///
    /// If the driver cannot change to that size.
    fn check_resize(&self, max_size: usize) -> Result<(), ConfigError>;

    /// The runtime that new handles depend on, if the driver has started on one. The pool lends no
    /// such handle in another runtime.
    #[cfg(feature = "tokio")]
    fn runtime(&self) -> Option<tokio::runtime::Handle> {
        None
    }

    /// The pool is about to retire every handle, and their connections should go with them.
    fn clear(&self);

    /// The pool is about to close.
    fn close(&self);
}

/// The counts of a [`DriverPool`], which replace those of the handles in [`Stats`].
#[derive(Clone, Default)]
pub struct Connections {
    opening: usize,
    peak_size: usize,
    created: u64,
    closed: u64,
    connect_failures: u64,
    connects: Samples,
}

impl Connections {
    /// Counts a connect that began.
    pub fn begin(&mut self) {
        self.opening += 1;
        self.peak_size = self.peak_size.max(self.opening + self.open());
    }

    /// Counts the success of a connect that [began](Self::begin).
    pub fn succeed(&mut self, took: Duration) {
        self.opening -= 1;
        self.created += 1;
        self.connects.record(took.into(), 1);
    }

    /// Forgets a connect that [began](Self::begin) and will not succeed.
    pub fn abandon(&mut self) {
        self.opening -= 1;
    }

    /// Counts a failure to connect.
    pub fn fail(&mut self) {
        self.connect_failures += 1;
    }

    /// Counts the close of an open connection.
    pub fn close(&mut self) {
        self.closed += 1;
    }

    fn open(&self) -> usize {
        (self.created - self.closed) as usize
    }

    pub(crate) fn overlay(self, handles: Stats) -> Stats {
        Stats {
            size: self.opening + self.open(),
            peak_size: self.peak_size,
            idle: self.open().saturating_sub(handles.in_use),
            created: self.created,
            closed: self.closed,
            connect_failures: self.connect_failures,
            connecting: Latency::new(self.connects),
            ..handles
        }
    }
}

/// Adapts an event for a pool of handles. A handle's own opening and closing are not reported.
pub(crate) fn hide_handle(mut kind: EventKind<'_>) -> Option<EventKind<'_>> {
    match &mut kind {
        EventKind::ConnectionCreated { .. }
        | EventKind::ConnectionReady { .. }
        | EventKind::ConnectionClosed { .. } => return None,
        EventKind::CheckedOut { id, .. }
        | EventKind::CheckedIn { id, .. }
        | EventKind::ReturnedInTransaction { id, .. }
        | EventKind::LeakSuspected { id, .. } => *id = HANDLE_ID,
        _ => {}
    }
    Some(kind)
}
