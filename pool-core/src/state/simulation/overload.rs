//! Four resources and a 20 ms query serve 200 calls a second. Here 400 are offered, and each must
//! finish within 200 ms.

use std::collections::HashMap;

use super::world::World;
use crate::config::Limits;
use crate::state::{Abandoned, Timeout};
use crate::types::time::{Instant, Nanos};

const TIMEOUT: Nanos = Nanos::millis(200);
const TICK: Nanos = Nanos(250_000);
const CAPACITY: u64 = 200;

struct Service {
    world: World,
    rng: fastrand::Rng,
    /// Whether the pool knows the deadline. If not, the callers keep it and drop their calls.
    has_scope: bool,
    /// For each lent resource: when its query began, when it would end, and its deadline.
    queries: HashMap<u64, [Instant; 3]>,
    warnings: usize,
}

impl Service {
    fn new(has_scope: bool, seed: u64) -> Self {
        let limits = Limits {
            max_size: 4,
            ..Limits::DEFAULT
        };
        Self {
            world: World::new(limits, seed),
            rng: fastrand::Rng::with_seed(seed),
            has_scope,
            queries: HashMap::new(),
            warnings: 0,
        }
    }

    /// Offers `rate` calls a second, at random times, whose queries take `query` give or take a
    /// quarter. It returns how many a second were completed in time.
    fn run(&mut self, seconds: u64, rate: u64, query: Nanos) -> u64 {
        let (ticks, mut completed) = (Nanos::millis(1000).0 / TICK.0, 0);
        for _ in 0..seconds * ticks {
            if self.rng.u64(..ticks) < rate {
                let wait = if self.has_scope {
                    TIMEOUT
                } else {
                    Nanos::NEVER
                };
                self.world.acquire(Timeout { wait, scope: wait });
            }
            while let Some((&number, first)) = self.world.waiters.first_key_value()
                && !self.has_scope
                && first.since.after(TIMEOUT) <= self.world.time
            {
                self.world.cancel(number);
                self.abandon(Abandoned::Wait);
            }
            self.world.finish_all();
            for thing in std::mem::take(&mut self.world.loans) {
                let now = self.world.time;
                let end = now.after(Nanos(self.rng.u64(query.0 * 3 / 4..query.0 * 5 / 4)));
                let deadline = thing.queued_since.unwrap_or(now).after(TIMEOUT);
                self.queries
                    .entry(thing.meta.id)
                    .or_insert([now, end, deadline]);
                self.world.loans.push(thing);
            }
            completed += self.end_queries();
            self.world.advance(TICK);
        }
        completed / seconds
    }

    fn abandon(&mut self, what: Abandoned) {
        let now = self.world.now().coarse;
        let warning = self.world.machine.count_abandoned(what, now);
        self.warnings += usize::from(warning.is_some());
    }

    fn end_queries(&mut self) -> u64 {
        let (now, mut completed) = (self.world.time, 0);
        let is_over = |_: &u64, [_, end, deadline]: &mut [Instant; 3]| now >= *end.min(deadline);
        let mut over: Vec<_> = self.queries.extract_if(is_over).collect();
        over.sort();
        for (id, [start, end, deadline]) in over {
            if end <= deadline {
                completed += 1;
            } else {
                self.abandon(Abandoned::Query);
            }
            let index = self.world.loans.iter().position(|it| it.meta.id == id);
            let thing = self.world.loans.swap_remove(index.unwrap());
            self.world.give_back(thing);
            self.world
                .machine
                .record_scoped_hold(TIMEOUT, now.since(start));
        }
        completed
    }
}

#[test]
fn without_a_scope_twice_the_capacity_completes_little() {
    let mut service = Service::new(false, 0);
    service.run(1, 2 * CAPACITY, Nanos::millis(20));
    let completed = service.run(5, 2 * CAPACITY, Nanos::millis(20));
    assert!(completed < CAPACITY / 3, "{completed}");
}

#[test]
fn with_a_scope_it_completes_nine_tenths_and_recovers_from_a_stall() {
    for seed in 0..3 {
        let mut service = Service::new(true, seed);
        let completed = service.run(5, 2 * CAPACITY, Nanos::millis(20));
        assert!(completed >= CAPACITY * 9 / 10, "{completed}");
        assert_eq!(service.warnings, 0);

        assert!(service.run(3, 2 * CAPACITY, Nanos::millis(60_000)) <= 1);
        let completed = service.run(3, 2 * CAPACITY, Nanos::millis(20));
        assert!(
            completed >= CAPACITY * 9 / 10,
            "{completed} after the stall"
        );
    }
}

#[test]
fn the_estimate_follows_queries_that_become_slower() {
    let mut service = Service::new(true, 0);
    service.run(2, 2 * CAPACITY, Nanos::millis(20));
    let completed = service.run(5, 2 * CAPACITY, Nanos::millis(80));
    assert!(completed >= CAPACITY / 4 * 9 / 10, "{completed}");
}

#[test]
fn nobody_is_shed_below_capacity() {
    let mut service = Service::new(true, 0);
    service.run(10, CAPACITY * 7 / 10, Nanos::millis(20));
    assert_eq!(service.world.refusals, []);
}

#[test]
fn there_is_one_warning_for_each_period_in_which_most_calls_are_abandoned() {
    let mut service = Service::new(false, 0);
    for periods in 1..=2 {
        service.run(4, 2 * CAPACITY, Nanos::millis(20));
        assert_eq!(service.warnings, periods);
        service.run(60, CAPACITY / 2, Nanos::millis(20));
    }
}
