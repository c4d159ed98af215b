//! How far apart the cores are, which a virtual machine's host may change at any time.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

const HERE: u8 = 0;
const THERE: u8 = 1;
const OVER: u8 = 2;
const TRIPS: u32 = 200;

/// The nanoseconds that a write takes to reach another core.
pub(crate) fn hop() -> f64 {
    let ball = AtomicU8::new(HERE);
    let rally = || {
        let started = Instant::now();
        for _ in 0..TRIPS {
            ball.store(THERE, Relaxed);
            while ball.load(Relaxed) == THERE {}
        }
        started.elapsed()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                match ball.load(Relaxed) {
                    THERE => ball.store(HERE, Relaxed),
                    OVER => return,
                    _ => {}
                }
            }
        });
        // The best, as the two threads may begin on one core.
        let best: Duration = (0..10).map(|_| rally()).min().expect("there are rallies");
        ball.store(OVER, Relaxed);
        best.as_nanos() as f64 / f64::from(2 * TRIPS)
    })
}
