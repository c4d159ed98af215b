//! Both kinds of connector behind one trait, so that what calls their hooks is written once.

use super::connector::plain;
use crate::Lend;

/// The flavor of a pool of plain functions, whose futures are ready at their first poll.
pub struct Plain;

/// The flavor of a pool whose hooks are async.
#[cfg(feature = "tokio")]
pub struct Async;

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
    fn drive_abort_work(&self, resource: &mut Self::Resource) -> impl Attempt<Self, ()>;
    fn drive_reset(&self, resource: &mut Self::Resource) -> impl Attempt<Self, ()>;
    fn drive_close(&self, resource: Self::Resource) -> impl Future<Output = ()> + Send;
}

pub trait Attempt<C: Lend + ?Sized, T>: Future<Output = Result<T, C::Error>> + Send {}

impl<C: Lend + ?Sized, T, F: Future<Output = Result<T, C::Error>> + Send> Attempt<C, T> for F {}

#[diagnostic::do_not_recommend]
impl<C: plain::Connector> Drive<Plain> for C {
    fn drive_connect(&self) -> impl Attempt<C, C::Resource> {
        async { self.connect() }
    }

    fn drive_validate(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        async { self.validate(resource) }
    }

    fn drive_abort_work(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        async { self.abort_work(resource) }
    }

    fn drive_reset(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        async { self.reset(resource) }
    }

    async fn drive_close(&self, resource: C::Resource) {
        self.close(resource);
    }
}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<C: crate::Connector> Drive<Async> for C {
    fn drive_connect(&self) -> impl Attempt<C, C::Resource> {
        self.connect()
    }

    fn drive_validate(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        self.validate(resource)
    }

    fn drive_abort_work(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        self.abort_work(resource)
    }

    fn drive_reset(&self, resource: &mut C::Resource) -> impl Attempt<C, ()> {
        self.reset(resource)
    }

    fn drive_close(&self, resource: C::Resource) -> impl Future<Output = ()> + Send {
        self.close(resource)
    }
}
