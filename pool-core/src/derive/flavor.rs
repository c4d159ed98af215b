//! The two kinds of derived pool, and which connectors and hooks each takes.

use super::hook::{Later, Now};
use super::{Assemble, Config, Parts};
use crate::{Lend, Lender, blocking};

#[cfg(feature = "tokio")]
pub use asynchronous::Async;

/// The slow hooks of a connector that suits the flavor `F`, as futures.
#[diagnostic::on_unimplemented(
    message = "`{Self}` needs the other kind of pool: add or remove `blocking`",
    label = "cannot open connections for this one",
    note = "a connector of plain functions, such as `Sqlite`, needs `#[pool(blocking)]`",
    note = "an async connector, such as `Postgres`, needs a pool without `blocking`; threads can still borrow from that, with `pinjam()`"
)]
#[allow(missing_docs)]
pub trait Drive<F>: Lend {
    fn drive_connect(&self) -> impl Attempt<Self, Self::Resource>;
    fn drive_validate(&self, resource: &mut Self::Resource) -> impl Attempt<Self, ()>;
    fn drive_reset(&self, resource: &mut Self::Resource) -> impl Attempt<Self, ()>;
    fn drive_close(&self, resource: Self::Resource) -> impl Future<Output = ()> + Send;
}

pub trait Attempt<C: Lend + ?Sized, T>: Future<Output = Result<T, C::Error>> + Send {}

impl<C: Lend + ?Sized, T, F: Future<Output = Result<T, C::Error>> + Send> Attempt<C, T> for F {}

/// The marker of a function that a pool of the flavor `F` can run.
#[diagnostic::on_unimplemented(
    message = "a blocking pool needs a plain `fn`",
    label = "this one is async",
    note = "remove `async` from the function, or `blocking` from the pool"
)]
pub trait Runs<F> {}

/// The marker of a `connect` that holds up nothing in a pool of the flavor `F`.
#[diagnostic::on_unimplemented(
    message = "`connect` must be an `async fn`, or it would hold up the runtime",
    label = "this one is plain",
    note = "for a plain function, add `blocking` to `#[pool(..)]`"
)]
pub trait Connects<F> {}

#[diagnostic::do_not_recommend]
impl<F> Runs<F> for Now {}
#[diagnostic::do_not_recommend]
impl<F> Connects<F> for Later {}
#[diagnostic::do_not_recommend]
impl Connects<Plain> for Now {}

/// A pool with `blocking`.
pub struct Plain;

impl Plain {
    /// Starts the pool.
    pub fn start<C: Config<Flavor = Self>>(parts: Parts<C>) -> Lender<C> {
        Lender::clone(&blocking::Pool::assemble(parts))
    }
}

#[diagnostic::do_not_recommend]
impl<C: blocking::Connector> Drive<Plain> for C {
    fn drive_connect(&self) -> impl Attempt<C, C::Resource> {
        async { self.connect() }
    }

    fn drive_validate(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        async { self.validate(resource) }
    }

    fn drive_reset(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        async { self.reset(resource) }
    }

    async fn drive_close(&self, resource: C::Resource) {
        self.close(resource);
    }
}

#[cfg(feature = "tokio")]
mod asynchronous {
    use super::{Assemble, Attempt, Config, Drive, Later, Lender, Parts, Runs};
    use crate::{Connector, Pool};

    /// A pool without `blocking`.
    pub struct Async;

    impl Async {
        /// Starts the pool.
        pub fn start<C: Config<Flavor = Self>>(parts: Parts<C>) -> Lender<C> {
            Lender::clone(&Pool::assemble(parts))
        }
    }

    #[diagnostic::do_not_recommend]
    impl Runs<Async> for Later {}

    #[diagnostic::do_not_recommend]
    impl<C: Connector> Drive<Async> for C {
        fn drive_connect(&self) -> impl Attempt<C, C::Resource> {
            self.connect()
        }

        fn drive_validate(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
            self.validate(resource)
        }

        fn drive_reset(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
            self.reset(resource)
        }

        fn drive_close(&self, resource: C::Resource) -> impl Future<Output = ()> + Send {
            self.close(resource)
        }
    }
}
