//! A connector that learns of a resource's death only by checking it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use pinjam::blocking::{Connector, Pool};
use pinjam::{Lend, Returned};

use crate::support::*;

/// A resource is whether it is alive. `RESETS` says whether each return is followed by a reset.
struct Blind<const RESETS: bool>;

impl<const RESETS: bool> Lend for Blind<RESETS> {
    type Resource = AtomicBool;
    type Error = &'static str;

    fn on_return(&self, _: &mut AtomicBool) -> Returned {
        match RESETS {
            true => Returned::NeedsReset,
            false => Returned::Clean,
        }
    }
}

impl<const RESETS: bool> Connector for Blind<RESETS> {
    fn connect(&self) -> Result<AtomicBool, &'static str> {
        Ok(AtomicBool::new(true))
    }

    fn validate(&self, alive: &mut AtomicBool) -> Result<(), &'static str> {
        alive.load(SeqCst).then_some(()).ok_or("it has died")
    }
}

/// Kills a pool's only resource, and borrows without a pause until it has been replaced.
async fn is_replaced<const RESETS: bool>(
    borrow: fn(&Lender<Blind<RESETS>>) -> Result<Loan<Blind<RESETS>>, pinjam::Error>,
) {
    let pool = Pool::builder(Blind::<RESETS>).max_size(1).build().unwrap();
    pool.pinjam().unwrap().store(false, SeqCst);
    eventually(|| borrow(&pool).is_ok_and(|alive| alive.load(SeqCst))).await;
    assert_eq!(pool.stats().created, 2);
}

#[tokio::test]
async fn a_dead_resource_in_constant_use_is_replaced() {
    is_replaced::<false>(Lender::pinjam).await;
}

#[tokio::test]
async fn a_reset_that_notices_nothing_is_no_check() {
    is_replaced::<true>(Lender::pinjam).await;
}

#[tokio::test]
async fn a_check_that_try_acquire_skips_follows_the_return() {
    is_replaced::<false>(Lender::try_acquire).await;
}
