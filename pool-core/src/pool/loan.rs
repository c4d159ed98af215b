//! A borrowed resource.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::Lend;
use crate::runtime::Entry;

/// A borrowed resource. It derefs to the resource, and goes back to its pool when dropped.
///
/// The drop never waits and needs no runtime. If it happens because its thread is panicking, the
/// resource is closed instead, since its state is unknown.
///
/// ```
/// # use pool_core::{self as pinjam, Lend, Returned, blocking};
/// # struct Buffers;
/// # impl Lend for Buffers {
/// #     type Resource = Vec<u8>;
/// #     type Error = pinjam::BoxError;
/// #     fn on_return(&self, it: &mut Vec<u8>) -> Returned { it.clear(); Returned::Clean }
/// # }
/// # impl blocking::Connector for Buffers {
/// #     fn connect(&self) -> Result<Vec<u8>, Self::Error> { Ok(Vec::new()) }
/// # }
/// let pool = blocking::Pool::builder(Buffers).max_size(1).build()?;
/// let mut loan = pool.pinjam()?;
/// loan.push(7);
/// drop(loan);
///
/// let loan = pool.pinjam()?;
/// assert!(pinjam::Loan::id(&loan) == 1 && loan.is_empty()); // the same buffer, cleaned
/// loan.discard();
/// assert_eq!(pinjam::Loan::id(&pool.pinjam()?), 2);
/// # Ok::<(), pinjam::BoxError>(())
/// ```
#[must_use = "a loan goes back to the pool as soon as it is dropped"]
pub struct Loan<C: Lend> {
    /// `None` only while the loan ends.
    entry: Option<Box<Entry<C>>>,
}

impl<C: Lend> Loan<C> {
    #[inline]
    pub(crate) fn new(entry: Box<Entry<C>>) -> Self {
        Self { entry: Some(entry) }
    }

    /// Has the loan keep `guard` until its resource has gone back.
    pub(crate) fn with_guard(mut self, guard: impl Send + Sync + 'static) -> Self {
        if let Some(entry) = &mut self.entry {
            entry.guard = Some(Box::new(guard));
        }
        self
    }

    /// The resource's number in its pool, counted from 1, as events and errors give it. It is 0
    /// where the driver pools by itself, as a loan then belongs to no one connection.
    ///
    /// Call it as `Loan::id(&loan)`. It is not a method, so that it does not hide the resource's own
    /// `id`.
    pub fn id(loan: &Self) -> u64 {
        loan.entry().shared.record.shown_id(loan.entry().meta.id)
    }

    /// Has the pool close the resource instead of lending it again.
    pub fn discard(mut self) {
        self.take_entry().check_in_to_close();
    }

    /// Takes the resource out of the pool for good, as it is. The pool may open another in its
    /// place, so it no longer counts toward `max_size`.
    pub fn detach(mut self) -> C::Resource {
        self.take_entry().detach()
    }

    #[inline]
    fn entry(&self) -> &Entry<C> {
        self.entry.as_ref().expect("a loan ends only once")
    }

    fn take_entry(&mut self) -> Box<Entry<C>> {
        self.entry.take().expect("a loan ends only once")
    }
}

impl<C: Lend> Deref for Loan<C> {
    type Target = C::Resource;

    #[inline]
    fn deref(&self) -> &C::Resource {
        &self.entry().resource
    }
}

impl<C: Lend> DerefMut for Loan<C> {
    #[inline]
    fn deref_mut(&mut self) -> &mut C::Resource {
        &mut self.entry.as_mut().expect("a loan ends only once").resource
    }
}

impl<C: Lend> Drop for Loan<C> {
    #[inline]
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take() {
            entry.check_in();
        }
    }
}

/// The resource is left out, as it may hold a secret.
impl<C: Lend> fmt::Debug for Loan<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan")
            .field("pool", &self.entry().shared.engine.events.label())
            .field("id", &Self::id(self))
            .finish_non_exhaustive()
    }
}
