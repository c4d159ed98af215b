//! Our pools, all with the default limits.

use std::convert::Infallible;
use std::hint::black_box;
use std::ops::DerefMut;

use pinjam::{Lend, Lender, Pool, Returned};

use crate::{ForTasks, ForThreads};

async fn open<C>(_: &C) -> Result<u64, Infallible> {
    Ok(0)
}

fn open_plainly<C>(_: &C) -> Result<u64, Infallible> {
    Ok(0)
}

pub fn check(resource: &mut u64) {
    black_box(resource);
}

pub fn clear(resource: &mut u64) {
    *resource = 0;
}

async fn clear_asynchronously(resource: &mut u64) {
    clear(resource);
}

/// Declares a configuration, and a function that gives its pool of a size.
macro_rules! derived {
    ($function:ident, $config:ident, $pool:ident, $($options:tt)*) => {
        #[derive(Pool)]
        #[pool(resource = u64, $($options)*)]
        pub struct $config {
            #[pool(max_size)]
            pub size: usize,
        }

        pub fn $function(size: usize) -> Lender<$config> {
            Lender::clone(&$pool::new($config { size }).unwrap())
        }
    };
}

derived!(bare, Bare, BarePool, connect = open, reset = none);
derived!(
    blocking,
    Blocking,
    BlockingPool,
    blocking,
    connect = open_plainly,
    reset = none
);
derived!(
    hooked,
    Hooked,
    HookedPool,
    connect = open,
    validate = check,
    reset = clear
);
derived!(
    awaited,
    Awaited,
    AwaitedPool,
    connect = open,
    validate = check,
    reset = clear_asynchronously
);
derived!(
    blocking_hooked,
    BlockingHooked,
    BlockingHookedPool,
    blocking,
    connect = open_plainly,
    validate = check,
    reset = clear
);

/// A pool whose listener does nothing with what it hears.
pub fn heard(size: usize) -> Lender<Bare> {
    let builder = BarePool::builder(Bare { size }).on_event(|event| {
        black_box(event);
    });
    Lender::clone(&builder.build().unwrap())
}

pub struct ByHand;

impl Lend for ByHand {
    type Resource = u64;
    type Error = Infallible;

    fn on_return(&self, _: &mut u64) -> Returned {
        Returned::Clean
    }
}

impl pinjam::Connector for ByHand {
    async fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }
}

impl pinjam::blocking::Connector for ByHand {
    fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }
}

pub fn built(size: usize) -> Lender<ByHand> {
    Lender::clone(&Pool::builder(ByHand).max_size(size).build().unwrap())
}

pub fn built_blocking(size: usize) -> Lender<ByHand> {
    let builder = pinjam::blocking::Pool::builder(ByHand).max_size(size);
    Lender::clone(&builder.build().unwrap())
}

impl<C: Lend<Resource = u64>> ForTasks for Lender<C> {
    async fn acquire(&self) -> impl DerefMut<Target = u64> + Send {
        self.acquire().await.unwrap()
    }
}

impl<C: Lend<Resource = u64>> ForThreads for Lender<C> {
    fn borrow(&self) -> impl DerefMut<Target = u64> + Send {
        self.pinjam().unwrap()
    }
}
