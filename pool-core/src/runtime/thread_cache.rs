//! The hot path: one cell for each thread, in front of the lock.
//!
//! A returned resource rests on top of its thread's cell, and that thread's next checkout takes it
//! from there. One that it displaces joins the cell's pile. A thread that only returns, or only
//! borrows, goes to the lock for a whole pile at a time. The machine counts all of these as lent.
//! When it needs to see every resource, the driver shuts the gate and empties the marked cells.
//!
//! No resource is stranded behind a shut gate, because both sides *swap* the top. If the driver's
//! swap comes second, it finds the resource. Otherwise the returner has synchronised with the
//! driver, through the cell or through the marks, so it sees the gate shut and goes to the lock.

use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use crate::runtime::sync::{AtomicCell, AtomicU64, MODELLED, Mutex, PILE, SLOTS, thread_number};
use crate::state::{EXHAUSTED, SHUT, Tracked};

/// The shelves of pools that are gone.
static SPARE: parking_lot::Mutex<Vec<&(dyn Any + Send + Sync)>> =
    parking_lot::Mutex::new(Vec::new());

pub(super) struct ThreadCache<T> {
    /// The machine's [gate](crate::state::Machine::gate). Written only under the pool's lock.
    gate: AtomicU64,
    /// A bit for each cell that has been filled since the last drain.
    marks: AtomicU64,
    cells: [CachePadded<Cell<T>>; SLOTS],
}

struct Cell<T> {
    top: AtomicCell<Option<Box<T>>>,
    /// Oldest first. The pool's lock is never taken while this one is held.
    pile: Mutex<Vec<Box<T>>>,
}

impl<T: Send + 'static> ThreadCache<T>
where
    Box<T>: Tracked,
{
    /// A cache is reused but never freed. A resource holds what keeps its pool alive, so putting it
    /// on a cache that the pool owned would take a reference count: a third of the hot path's time.
    pub fn lease() -> &'static Self {
        let mut spare = SPARE.lock();
        let found = spare.iter().rposition(|cache| cache.is::<Self>());
        let reused = found.and_then(|index| spare.swap_remove(index).downcast_ref());
        let cell = |_| Cell {
            top: AtomicCell::new(None),
            pile: Mutex::new(Vec::new()),
        };
        reused.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                gate: AtomicU64::new(SHUT),
                marks: AtomicU64::new(0),
                cells: std::array::from_fn(|index| cell(index).into()),
            }))
        })
    }

    /// Frees the cache of a closed pool for another. A returner who is still in [`put`](Self::put)
    /// may then pick up a resource of the new pool, which is harmless: each knows its own way shared.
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
    pub fn take_top(&self) -> Option<Box<T>> {
        self.cells[own_cell()].top.swap(None)
    }

    pub fn take_from_pile(&self) -> Option<Box<T>> {
        self.cells[own_cell()].pile.lock().pop()
    }

    /// Leaves a resource here, and passes `to_lock` whatever must go to the machine instead.
    #[inline]
    pub fn put(&self, resource: Box<T>, to_lock: impl Fn(Box<T>)) {
        let id = resource.meta().id;
        if !self.admits(id) {
            return to_lock(resource);
        }
        let index = own_cell();
        let displaced = self.cells[index].top.swap(Some(resource));
        if displaced.is_some() || !self.is_marked(index) || !self.admits(id) {
            self.finish_put(index, id, displaced, to_lock);
        }
    }

    #[cold]
    fn finish_put(
        &self,
        index: usize,
        id: u64,
        displaced: Option<Box<T>>,
        to_lock: impl Fn(Box<T>),
    ) {
        self.mark(index);
        let unpiled = displaced.and_then(|resource| self.pile(index, resource).err());
        if !self.admits(id)
            && let Some(resource) = self.cells[index].top.swap(None)
        {
            to_lock(resource);
        }
        if let Some(resource) = unpiled {
            to_lock(resource);
        }
    }

    /// A cell that is still marked behind an open gate will be emptied by the next drain.
    fn pile(&self, index: usize, resource: Box<T>) -> Result<(), Box<T>> {
        let mut pile = self.cells[index].pile.lock();
        if pile.len() < PILE && self.is_marked(index) && self.admits(resource.meta().id) {
            pile.push(resource);
            return Ok(());
        }
        Err(resource)
    }

    /// Under the pool's lock: piles up `newest_first` for this thread, as far as there is room.
    pub fn stock(&self, newest_first: impl Iterator<Item = Box<T>>) {
        let index = own_cell();
        let mut pile = self.cells[index].pile.lock();
        let older = pile.len();
        pile.extend(newest_first.take(PILE - older));
        pile[older..].reverse();
        self.mark(index);
    }

    /// Under the pool's lock: empties this thread's pile.
    pub fn unstock(&self, to_machine: impl FnMut(Box<T>)) {
        let mut pile = self.cells[own_cell()].pile.lock();
        pile.drain(..).for_each(to_machine);
    }

    /// Shuts the gate and empties the cells. Behind a gate that is already shut there is nothing.
    #[inline]
    pub fn drain(&self, to_machine: impl FnMut(Box<T>)) {
        if self.is_open() {
            self.empty_cells(to_machine);
        }
    }

    #[inline(never)]
    fn empty_cells(&self, mut to_machine: impl FnMut(Box<T>)) {
        self.gate.store(SHUT, Relaxed);
        let mut marks = self.marks.swap(0, AcqRel);
        while marks != 0 {
            let cell = &self.cells[marks.trailing_zeros() as usize];
            let mut pile = cell.pile.lock();
            (pile.drain(..).chain(cell.top.swap(None))).for_each(&mut to_machine);
            marks &= marks - 1;
        }
    }

    /// Shutting the gate is [`drain`](Self::drain)'s job, so `gate` is shut only after one.
    #[inline]
    pub fn set_gate(&self, gate: u64) {
        // A store would take the line from every other core, even with the same value.
        if self.gate.load(Relaxed) != gate {
            debug_assert!(gate < SHUT || !self.is_open(), "shut without a drain");
            self.gate.store(gate, Relaxed);
        }
    }

    #[inline]
    fn is_marked(&self, index: usize) -> bool {
        self.marks.load(Acquire) & (1 << index) != 0
    }

    fn mark(&self, index: usize) {
        if !self.is_marked(index) {
            self.marks.fetch_or(1 << index, AcqRel);
        }
    }
}

#[inline]
fn own_cell() -> usize {
    thread_number() % SLOTS
}
