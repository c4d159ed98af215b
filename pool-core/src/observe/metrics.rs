//! Events as OpenTelemetry's metrics for database client connections.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use metrics::{
    Counter, Gauge, Histogram, Label, Unit, counter, describe_histogram, gauge, histogram,
};

use crate::types::event::Listener;
use crate::{CheckoutFailure, CloseReason, ErrorKind, EventKind, Limits};

pub(super) fn listener(label: &str, limits: &Limits) -> Listener {
    let instruments = Instruments::register(label, limits);
    Box::new(move |event| instruments.record(event.kind))
}

/// The gauges are only ever moved up and down, so pools that share a label add up.
struct Instruments {
    idle: Gauge,
    used: Gauge,
    pending: Gauge,
    max: Gauge,
    idle_min: Gauge,
    timeouts: Counter,
    abandoned_waits: Counter,
    abandoned_queries: Counter,
    create_time: Histogram,
    wait_time: Histogram,
    use_time: Histogram,
    max_size: AtomicUsize,
    min_idle: usize,
}

impl Instruments {
    fn register(label: &str, limits: &Limits) -> Self {
        let pool = Label::new("db.client.connection.pool.name", label.to_owned());
        let labels = || vec![pool.clone()];
        let count = |state: &'static str| {
            let state = Label::new("db.client.connection.state", state);
            gauge!("db.client.connection.count", vec![pool.clone(), state])
        };
        let seconds = |name: &'static str, description: &'static str| {
            describe_histogram!(name, Unit::Seconds, description);
            histogram!(name, labels())
        };
        let instruments = Self {
            idle: count("idle"),
            used: count("used"),
            pending: gauge!("db.client.connection.pending_requests", labels()),
            max: gauge!("db.client.connection.max", labels()),
            idle_min: gauge!("db.client.connection.idle.min", labels()),
            timeouts: counter!("db.client.connection.timeouts", labels()),
            // OpenTelemetry has no names for these two.
            abandoned_waits: counter!("pinjam.abandoned_waits", labels()),
            abandoned_queries: counter!("pinjam.abandoned_queries", labels()),
            create_time: seconds("db.client.connection.create_time", "Time to connect"),
            wait_time: seconds("db.client.connection.wait_time", "Time to get a loan"),
            use_time: seconds("db.client.connection.use_time", "Time that a loan was held"),
            max_size: AtomicUsize::new(0),
            min_idle: limits.min_idle,
        };
        instruments.resize(limits.max_size);
        instruments.idle_min.increment(limits.min_idle as f64);
        instruments
    }

    fn record(&self, event: EventKind<'_>) {
        match event {
            EventKind::CheckoutStarted { .. } => self.pending.increment(1),
            EventKind::CheckedOut { duration, .. } => {
                self.pending.decrement(1);
                self.idle.decrement(1);
                self.used.increment(1);
                self.wait_time.record(duration);
            }
            EventKind::CheckoutFailed { reason, .. } => {
                self.pending.decrement(1);
                match reason {
                    CheckoutFailure::Error(ErrorKind::TimedOut) => self.timeouts.increment(1),
                    CheckoutFailure::Cancelled => self.abandoned_waits.increment(1),
                    _ => {}
                }
            }
            EventKind::QueryAbandoned => self.abandoned_queries.increment(1),
            EventKind::CheckedIn { held, .. } => {
                self.used.decrement(1);
                self.idle.increment(1);
                self.use_time.record(held);
            }
            EventKind::ConnectionReady { duration, .. } => {
                self.idle.increment(1);
                self.create_time.record(duration);
            }
            EventKind::ConnectionClosed { reason, .. } if reason != CloseReason::ConnectFailed => {
                self.idle.decrement(1);
            }
            EventKind::PoolResized { max_size } => self.resize(max_size),
            _ => {}
        }
    }

    fn resize(&self, max_size: usize) {
        let before = self.max_size.swap(max_size, Relaxed);
        self.max.increment(max_size as f64 - before as f64);
    }
}

impl Drop for Instruments {
    fn drop(&mut self) {
        self.resize(0);
        self.idle_min.decrement(self.min_idle as f64);
    }
}
