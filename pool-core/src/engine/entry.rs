//! A resource, with all that the pool keeps beside it.

use std::sync::Arc;

use super::Engine;
use crate::clock::{Coarse, Exact, Moment, Span, TICK};
use crate::machine::{Life, SharedRecord, Tracked};
use crate::record::Record;
use crate::{EventKind, Lend};

/// Aligned, so that threads that each work on their own entry share no cache line.
#[repr(align(64))]
pub(crate) struct Entry<C: Lend> {
    pub resource: C::Resource,
    pub life: Life,
    pub home: Arc<Home<C>>,
    pub(super) stopwatch: Stopwatch,
}

/// A resource's own way back to the pool, so that loans share no reference count. The engine's
/// ledger points here too: that cycle ends when the resource is closed.
#[repr(align(64))]
pub(crate) struct Home<C: Lend> {
    pub record: Record,
    pub engine: Arc<Engine<C>>,
    pub address: Option<Box<str>>,
}

impl<C: Lend> Entry<C> {
    pub(super) fn new(id: u64, resource: C::Resource, engine: Arc<Engine<C>>) -> Box<Self> {
        let home = Home {
            record: Record::new().of_handle(engine.lends_handles()),
            address: engine.address_of(Some(&resource)),
            engine,
        };
        Box::new(Self {
            resource,
            life: Life::new(id),
            home: Arc::new(home),
            stopwatch: Stopwatch::new(),
        })
    }
}

impl<C: Lend> Home<C> {
    pub(super) fn emit(&self, kind: EventKind<'_>) {
        self.engine.emit_at(self.address.as_deref(), kind);
    }
}

impl<C: Lend> AsRef<Record> for Home<C> {
    fn as_ref(&self) -> &Record {
        &self.record
    }
}

impl<C: Lend> Tracked for Box<Entry<C>> {
    fn life(&self) -> &Life {
        &self.life
    }

    fn life_mut(&mut self) -> &mut Life {
        &mut self.life
    }

    fn record(&self) -> SharedRecord {
        self.home.clone()
    }
}

/// Measures holds without reading the exact clock for each, which would cost more than a loan.
///
/// One loan in each [`TICK`] is timed exactly. Any hold of a tick or more shows on the coarse clock.
/// The rest are short, and the next short one that is timed stands for them.
pub(super) struct Stopwatch {
    lent_at: Coarse,
    started: Option<Exact>,
    next_sample: Coarse,
    untimed: u64,
}

impl Stopwatch {
    fn new() -> Self {
        Self {
            lent_at: Moment(0),
            started: None,
            next_sample: Moment(0),
            untimed: 0,
        }
    }

    /// `always` times the loan exactly even if it is not a sample.
    #[inline]
    pub fn start(&mut self, now: Coarse, always: bool) {
        self.lent_at = now;
        if now >= self.next_sample || always {
            self.started = Some(Exact::now());
        }
    }

    /// The hold, if it was measured, and how many loans it stands for in the stats.
    #[inline]
    pub fn stop(&mut self, now: Coarse) -> Option<(Span, u64)> {
        let coarse = now.since(self.lent_at);
        if self.started.is_none() && coarse < TICK {
            self.untimed += 1;
            return None;
        }
        let held = (self.started.take()).map_or(coarse, |started| Exact::now().since(started));
        if held >= TICK {
            return Some((held, 1));
        }
        self.untimed += 1;
        if self.lent_at < self.next_sample {
            return Some((held, 0));
        }
        self.next_sample = now.after(TICK);
        Some((held, std::mem::take(&mut self.untimed)))
    }
}
