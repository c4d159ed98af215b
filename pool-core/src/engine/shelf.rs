//! The hot path: one cell for each thread, in front of the lock.
//!
//! A returned resource rests in its thread's cell, and that thread's next checkout takes it from
//! there. The machine counts it as lent all the while. When the machine needs to see every
//! resource, the driver shuts the gate and empties the cells.
//!
//! No resource is stranded behind a shut gate, because both sides *swap* the cell. If the driver's
//! swap comes second, it finds the resource. If the returner's does, it has synchronised with the
//! driver's, so it sees the gate shut and takes the resource back to the lock.

use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::machine::SHUT;
use crate::sync::{AtomicCell, AtomicU64, CELLS, thread_number};

type Cell<T> = AtomicCell<Option<Box<T>>>;

pub(super) struct Shelf<T> {
    /// The lowest id that may pass, or [`SHUT`]. Written only under the pool's lock.
    gate: AtomicU64,
    cells: Box<[CachePadded<Cell<T>>]>,
}

impl<T> Shelf<T> {
    pub fn new(max_size: usize) -> Self {
        let cells = max_size.clamp(CELLS.0, CELLS.1).next_power_of_two();
        Self {
            gate: AtomicU64::new(SHUT),
            cells: (0..cells).map(|_| AtomicCell::new(None).into()).collect(),
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.gate.load(Relaxed) != SHUT
    }

    #[inline]
    pub fn admits(&self, id: u64) -> bool {
        id >= self.gate.load(Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<Box<T>> {
        self.is_open().then(|| self.own_cell().swap(None))?
    }

    /// Leaves the resource `id` here, and passes `to_lock` whatever must go to the machine instead.
    #[inline]
    pub fn put(&self, id: u64, resource: Box<T>, to_lock: impl Fn(Box<T>)) {
        if !self.admits(id) {
            return to_lock(resource);
        }
        let cell = self.own_cell();
        let displaced = cell.swap(Some(resource));
        if !self.admits(id)
            && let Some(resource) = cell.swap(None)
        {
            to_lock(resource);
        }
        if let Some(resource) = displaced {
            to_lock(resource);
        }
    }

    /// Shuts the gate and empties the cells. Behind a gate that is already shut there is nothing.
    #[inline]
    pub fn recall(&self, to_machine: impl FnMut(Box<T>)) {
        if self.is_open() {
            self.gate.store(SHUT, Relaxed);
            let resources = self.cells.iter().filter_map(|cell| cell.swap(None));
            resources.for_each(to_machine);
        }
    }

    /// Shutting the gate is [`recall`](Self::recall)'s job, so `gate` is [`SHUT`] only after one.
    #[inline]
    pub fn set_gate(&self, gate: u64) {
        // A store would take the line from every other core, even with the same value.
        if self.gate.load(Relaxed) != gate {
            debug_assert_ne!(gate, SHUT, "the gate was shut without a recall");
            self.gate.store(gate, Relaxed);
        }
    }

    #[inline]
    fn own_cell(&self) -> &Cell<T> {
        &self.cells[thread_number() & (self.cells.len() - 1)]
    }
}
