//! The peers, at their fastest settings: no timeouts, lifetimes or checks that can be turned off.

use std::convert::Infallible;
use std::ops::DerefMut;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use asyncband::blocking::FutureExt;

use crate::ours::{check, clear};
use crate::{ForTasks, ForThreads};

/// With `HOOKS`, it checks and clears a resource between borrowers.
#[derive(Clone, Copy)]
pub struct Manager<const HOOKS: bool>;

pub const BARE: Manager<false> = Manager;
pub const HOOKED: Manager<true> = Manager;

impl<const HOOKS: bool> Manager<HOOKS> {
    fn recycle<E>(resource: &mut u64) -> Result<(), E> {
        if HOOKS {
            check(resource);
            clear(resource);
        }
        Ok(())
    }
}

/// Which idle resource is lent first.
#[derive(Clone, Copy)]
pub enum Order {
    Fifo,
    Lifo,
}

impl Order {
    fn pick<T>(self, fifo: T, lifo: T) -> T {
        match self {
            Self::Fifo => fifo,
            Self::Lifo => lifo,
        }
    }
}

pub type Asyncband<const HOOKS: bool> = Arc<asyncband::pool::bounded::Pool<Manager<HOOKS>>>;

pub fn asyncband<const H: bool>(manager: Manager<H>, size: usize, order: Order) -> Asyncband<H> {
    use asyncband::pool::{QueueStrategy, bounded};
    let strategy = order.pick(QueueStrategy::Fifo, QueueStrategy::Lifo);
    bounded::Pool::new(
        bounded::PoolConfig::new(size).with_queue_strategy(strategy),
        manager,
    )
}

impl<const H: bool> asyncband::pool::ManageObject for Manager<H> {
    type Object = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn is_recyclable(
        &self,
        resource: &mut u64,
        _: &asyncband::pool::ObjectStatus,
    ) -> Result<(), Infallible> {
        Self::recycle(resource)
    }
}

impl<const H: bool> ForTasks for Asyncband<H> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().await.unwrap()
    }
}

impl<const H: bool> ForThreads for Asyncband<H> {
    fn borrow(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().block_on().unwrap()
    }
}

pub type Deadpool<const HOOKS: bool> = deadpool::managed::Pool<Manager<HOOKS>>;

pub fn deadpool<const H: bool>(manager: Manager<H>, size: usize, order: Order) -> Deadpool<H> {
    use deadpool::managed::QueueMode;
    let builder = Deadpool::builder(manager).max_size(size);
    let mode = order.pick(QueueMode::Fifo, QueueMode::Lifo);
    builder.queue_mode(mode).build().unwrap()
}

impl<const H: bool> deadpool::managed::Manager for Manager<H> {
    type Type = u64;
    type Error = Infallible;

    async fn create(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn recycle(
        &self,
        resource: &mut u64,
        _: &deadpool::managed::Metrics,
    ) -> deadpool::managed::RecycleResult<Infallible> {
        Self::recycle(resource)
    }
}

/// deadpool's way of not waiting.
pub fn try_get<const H: bool>(pool: &Deadpool<H>) -> Option<impl DerefMut<Target = u64> + use<H>> {
    let mut timeouts = deadpool::managed::Timeouts::new();
    timeouts.wait = Some(Duration::ZERO);
    match pin!(pool.timeout_get(&timeouts)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(loan) => loan.ok(),
        Poll::Pending => unreachable!("nothing here waits"),
    }
}

impl<const H: bool> ForTasks for Deadpool<H> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().await.unwrap()
    }
}

pub fn bb8<const H: bool>(manager: Manager<H>, size: usize, order: Order) -> bb8::Pool<Manager<H>> {
    bb8::Pool::builder()
        .max_size(size as u32)
        .test_on_check_out(H)
        .max_lifetime(None)
        .idle_timeout(None)
        .queue_strategy(order.pick(bb8::QueueStrategy::Fifo, bb8::QueueStrategy::Lifo))
        .build_unchecked(manager)
}

impl<const H: bool> bb8::ManageConnection for Manager<H> {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn is_valid(&self, resource: &mut u64) -> Result<(), Infallible> {
        Self::recycle(resource)
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

impl<const H: bool> ForTasks for bb8::Pool<Manager<H>> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().await.unwrap()
    }
}

pub fn mobc<const H: bool>(manager: Manager<H>, size: usize) -> mobc::Pool<Manager<H>> {
    mobc::Pool::builder()
        .max_open(size as u64)
        .max_idle(size as u64)
        .test_on_check_out(H)
        .get_timeout(None)
        .build(manager)
}

#[mobc::async_trait]
impl<const H: bool> mobc::Manager for Manager<H> {
    type Connection = u64;
    type Error = Infallible;

    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    async fn check(&self, mut resource: u64) -> Result<u64, Infallible> {
        Self::recycle(&mut resource).map(|()| resource)
    }
}

impl<const H: bool> ForTasks for mobc::Pool<Manager<H>> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().await.unwrap()
    }
}

pub fn r2d2<const H: bool>(manager: Manager<H>, size: usize) -> r2d2::Pool<Manager<H>> {
    let builder = r2d2::Pool::builder()
        .max_size(size as u32)
        .test_on_check_out(H)
        .max_lifetime(None)
        .idle_timeout(None);
    builder.build(manager).unwrap()
}

impl<const H: bool> r2d2::ManageConnection for Manager<H> {
    type Connection = u64;
    type Error = Infallible;

    fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn is_valid(&self, resource: &mut u64) -> Result<(), Infallible> {
        Self::recycle(resource)
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

impl<const H: bool> ForThreads for r2d2::Pool<Manager<H>> {
    fn borrow(&self) -> impl DerefMut<Target = u64> + Send {
        self.get().unwrap()
    }
}
