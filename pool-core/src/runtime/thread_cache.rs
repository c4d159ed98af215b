//! The fast path: one slot for each thread, in front of the lock.
//!
//! A returned resource goes in its thread's slot, and that thread's next checkout takes it from
//! there. A thread whose slot is empty takes from another's. The machine counts all these as lent.
//! When it needs to see every resource, the engine closes the gate and drains the slots that are
//! marked as used.
//!
//! A slot holds its newest resource in an atomic, and any others in an overflow list. Without that
//! list, a task that takes 40 loans at once pays 217 ns for each in place of 28, and loses to other
//! pools.
//!
//! No resource is stranded behind a closed gate, because both sides *swap* the slot. If the drain's
//! swap comes second, it finds the resource. Otherwise the returning thread has synchronised with
//! the drain, through the slot or through the marks, so it sees the closed gate and takes the lock.

use std::any::Any;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicCell, AtomicU64, MODELLED, Mutex, SLOTS, thread_number};
use crate::state::{Gate, Tracked};

/// The caches of pools that are gone.
static UNUSED: parking_lot::Mutex<Vec<&(dyn Any + Send + Sync)>> =
    parking_lot::Mutex::new(Vec::new());

pub(super) struct ThreadCache<T> {
    /// A copy of the machine's [`Gate`]. It is written only under the pool's lock.
    gate: AtomicU64,
    /// A bit for each slot that has been filled since the last drain.
    marks: AtomicU64,
    slots: [CachePadded<Slot<T>>; SLOTS],
}

struct Slot<T> {
    newest: AtomicCell<Option<Box<T>>>,
    /// What `newest` held before, oldest first. The pool's lock is never taken under this one.
    overflow: Mutex<Vec<Box<T>>>,
}

impl<T> Slot<T> {
    fn new() -> Self {
        Self {
            newest: AtomicCell::new(None),
            overflow: Mutex::new(Vec::new()),
        }
    }

    fn pop_overflow(&self) -> Option<Box<T>> {
        self.overflow.lock().pop()
    }
}

impl<T: Send + 'static> ThreadCache<T>
where
    Box<T>: Tracked,
{
    /// Takes an unused cache, or makes one. A cache is reused but never freed.
    ///
    /// A resource holds the reference that keeps its pool alive. If the pool owned the cache, every
    /// return would need a second reference while it gives the resource away. That makes a
    /// loan take 30 ns in place of 22.
    pub fn lease() -> &'static Self {
        let mut unused = UNUSED.lock();
        let found = unused.iter().rposition(|cache| cache.is::<Self>());
        let reused = found.and_then(|index| unused.swap_remove(index).downcast_ref());
        reused.unwrap_or_else(|| {
            Box::leak(Box::new(Self {
                gate: AtomicU64::new(Gate::CLOSED.0),
                marks: AtomicU64::new(0),
                slots: std::array::from_fn(|_| Slot::new().into()),
            }))
        })
    }

    /// Frees the cache of a closed pool for another. A thread that is still in [`put`](Self::put)
    /// may then pick up a resource of the new pool. That is harmless, as each resource knows its pool.
    pub fn release(&'static self) {
        if !MODELLED {
            UNUSED.lock().push(self);
        }
    }

    #[inline]
    pub fn gate(&self) -> Gate {
        Gate(self.gate.load(Relaxed))
    }

    /// Takes the resource that this thread returned last, or else one that another thread returned.
    #[inline]
    pub fn take(&self) -> Option<Box<T>> {
        let slot = self.gate().is_open().then(|| &self.slots[own_slot()])?;
        slot.newest.swap(None).or_else(|| self.search(slot))
    }

    #[cold]
    fn search(&self, own: &Slot<T>) -> Option<Box<T>> {
        let mut others = self.slots_in(self.marks.load(Relaxed));
        (own.pop_overflow()).or_else(|| {
            others.find_map(|slot| slot.pop_overflow().or_else(|| slot.newest.swap(None)))
        })
    }

    fn slots_in(&self, mut marks: u64) -> impl Iterator<Item = &Slot<T>> {
        std::iter::from_fn(move || {
            let slot = (marks != 0).then(|| &*self.slots[marks.trailing_zeros() as usize])?;
            marks &= marks - 1;
            Some(slot)
        })
    }

    /// Leaves a resource in this thread's slot. `to_machine` gets what the gate does not admit.
    #[inline]
    pub fn put(&self, resource: Box<T>, to_machine: impl Fn(Box<T>)) {
        let (id, index) = (resource.meta().id, own_slot());
        if !self.gate().admits(id) {
            return to_machine(resource);
        }
        let displaced = self.slots[index].newest.swap(Some(resource));
        if displaced.is_some() || !self.is_marked(index) || !self.gate().admits(id) {
            self.finish_put(index, id, displaced, to_machine);
        }
    }

    #[cold]
    fn finish_put(
        &self,
        index: usize,
        id: u64,
        displaced: Option<Box<T>>,
        to_machine: impl Fn(Box<T>),
    ) {
        if !self.is_marked(index) {
            self.marks.fetch_or(1 << index, AcqRel);
        }
        if !self.gate().admits(id)
            && let Some(resource) = self.slots[index].newest.swap(None)
        {
            to_machine(resource);
        }
        if let Some(Err(resource)) = displaced.map(|older| self.push_overflow(index, older)) {
            to_machine(resource);
        }
    }

    /// While the slot is marked and the gate is open, the next drain is sure to visit the overflow.
    fn push_overflow(&self, index: usize, resource: Box<T>) -> Result<(), Box<T>> {
        let mut overflow = self.slots[index].overflow.lock();
        if self.is_marked(index) && self.gate().admits(resource.meta().id) {
            overflow.push(resource);
            return Ok(());
        }
        Err(resource)
    }

    #[inline]
    fn is_marked(&self, index: usize) -> bool {
        self.marks.load(Acquire) & (1 << index) != 0
    }

    /// Closes the gate and empties the slots. It is called under the pool's lock.
    #[inline]
    pub fn drain(&self, mut to_machine: impl FnMut(Box<T>)) {
        if !self.gate().is_open() {
            return;
        }
        self.gate.store(Gate::CLOSED.0, Relaxed);
        for slot in self.slots_in(self.marks.swap(0, AcqRel)) {
            let overflow = std::mem::take(&mut *slot.overflow.lock());
            overflow
                .into_iter()
                .chain(slot.newest.swap(None))
                .for_each(&mut to_machine);
        }
    }

    /// Copies the machine's gate. Only [`drain`](Self::drain) may close one that is open.
    #[inline]
    pub fn set_gate(&self, gate: Gate) {
        // Even a store of the same value would take the cache line from every other core.
        if self.gate() != gate {
            debug_assert!(
                gate.is_open() || !self.gate().is_open(),
                "closed without a drain"
            );
            self.gate.store(gate.0, Relaxed);
        }
    }
}

#[inline]
fn own_slot() -> usize {
    thread_number() % SLOTS
}
