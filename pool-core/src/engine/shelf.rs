//! The hot path: one cell for each thread, in front of the lock.
//!
//! A returned resource rests in its thread's cell, and that thread's next checkout takes it from
//! there. The machine counts it as lent all the while. When the machine needs to see every
//! resource, the driver shuts the gate and empties the cells that are marked.
//!
//! No resource is stranded behind a shut gate, because both sides *swap*. If the driver's swap of
//! the cell comes second, it finds the resource. Otherwise the returner has synchronised with the
//! driver, through the cell or through the marks, so it sees the gate shut and goes to the lock.

use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use crate::machine::{EXHAUSTED, SHUT};
use crate::sync::{AtomicCell, AtomicU64, CELLS, MODELLED, thread_number};

/// The shelves of pools that are gone.
static SPARE: parking_lot::Mutex<Vec<&(dyn Any + Send + Sync)>> =
    parking_lot::Mutex::new(Vec::new());

pub(super) struct Shelf<T> {
    /// The machine's [gate](crate::machine::Machine::gate). Written only under the pool's lock.
    gate: AtomicU64,
    /// A bit for each cell that has been filled since the last recall.
    marks: AtomicU64,
    cells: [CachePadded<AtomicCell<Option<Box<T>>>>; CELLS],
}

impl<T: Send + 'static> Shelf<T> {
    /// A shelf is reused but never freed. A resource holds what keeps its pool alive, so putting it
    /// on a shelf that the pool owned would take a reference count: a third of the hot path's time.
    pub fn lease() -> &'static Self {
        let mut spare = SPARE.lock();
        let found = spare.iter().rposition(|shelf| shelf.is::<Self>());
        let reused = found.and_then(|index| spare.swap_remove(index).downcast_ref());
        reused.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                gate: AtomicU64::new(SHUT),
                marks: AtomicU64::new(0),
                cells: std::array::from_fn(|_| AtomicCell::new(None).into()),
            }))
        })
    }

    /// Frees the shelf of a closed pool for another. A returner who is still in [`put`](Self::put)
    /// may then pick up a resource of the new pool, which is harmless: each knows its own way home.
    pub fn release(&'static self) {
        if !MODELLED {
            SPARE.lock().push(self);
        }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.gate.load(Relaxed) < SHUT
    }

    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.gate.load(Relaxed) == EXHAUSTED
    }

    #[inline]
    pub fn admits(&self, id: u64) -> bool {
        id >= self.gate.load(Relaxed)
    }

    #[inline]
    pub fn take(&self) -> Option<Box<T>> {
        self.cells[thread_number() % CELLS].swap(None)
    }

    /// Leaves the resource `id` here, and passes `to_lock` whatever must go to the machine instead.
    #[inline]
    pub fn put(&self, id: u64, resource: Box<T>, to_lock: impl Fn(Box<T>)) {
        if !self.admits(id) {
            return to_lock(resource);
        }
        let index = thread_number() % CELLS;
        let displaced = self.cells[index].swap(Some(resource));
        if self.marks.load(Acquire) & (1 << index) == 0 {
            self.marks.fetch_or(1 << index, AcqRel);
        }
        if !self.admits(id)
            && let Some(resource) = self.cells[index].swap(None)
        {
            to_lock(resource);
        }
        if let Some(resource) = displaced {
            to_lock(resource);
        }
    }

    /// Shuts the gate and empties the cells. Behind a gate that is already shut there is nothing.
    #[inline]
    pub fn recall(&self, mut to_machine: impl FnMut(Box<T>)) {
        if !self.is_open() {
            return;
        }
        self.gate.store(SHUT, Relaxed);
        let mut marks = self.marks.swap(0, AcqRel);
        while marks != 0 {
            if let Some(resource) = self.cells[marks.trailing_zeros() as usize].swap(None) {
                to_machine(resource);
            }
            marks &= marks - 1;
        }
    }

    /// Shutting the gate is [`recall`](Self::recall)'s job, so `gate` is shut only after one.
    #[inline]
    pub fn set_gate(&self, gate: u64) {
        // A store would take the line from every other core, even with the same value.
        if self.gate.load(Relaxed) != gate {
            debug_assert!(gate < SHUT || !self.is_open(), "shut without a recall");
            self.gate.store(gate, Relaxed);
        }
    }
}
