//! What the derive adds to a loan.

use std::alloc::System;
use std::io;

use pinjam::prelude::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

use crate::process::with_variables;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Pool)]
#[pool(resource = String, connect = Self::open, reset = String::clear)]
struct Text;

impl Text {
    async fn open(&self) -> io::Result<String> {
        Ok(String::with_capacity(1))
    }
}

#[test]
fn a_loan_with_a_plain_reset_allocates_nothing() {
    with_variables(&[] as &[(&str, &str)], || {
        let pool = TextPool::new(Text).unwrap();
        // The count is the whole process's, and the pool's threads may still be starting.
        let quiet = (0..100).any(|_| {
            let region = Region::new(HEAP);
            (0..10_000).for_each(|_| pool.pinjam().unwrap().push('x'));
            region.change().allocations + region.change().reallocations == 0
        });
        assert!(quiet);
    });
}
