//! The machine under random operations and faults, and under a few chosen ones, on virtual time.
//!
//! `PINJAM_SIMULATION_STEPS` sets the length of the random run.

mod overload;
mod world;

use std::time::Duration;

use fastrand::Rng;
use world::{Shared, World};

use super::{Goal, Timeout};
use crate::config::Limits;
use crate::types::error::Work;
use crate::types::time::{Instant, Nanos};
use crate::{CloseReason, ErrorKind, TimeLimit};

const STEPS_PER_SEED: u64 = 1000;

fn random_limits(rng: &mut Rng) -> Limits {
    let mut time = |shortest: u64, longest: u64| match rng.u8(..6) {
        0 => TimeLimit::Never,
        _ => Duration::from_millis(rng.u64(shortest..=longest)).into(),
    };
    let times = Limits {
        acquire_timeout: time(1, 3000),
        connect_timeout: time(1, 1000),
        validate_after: time(1, 500),
        validate_timeout: time(1, 500),
        reset_timeout: time(1, 500),
        idle_timeout: time(1, 2000),
        max_lifetime: time(100, 5000),
        keepalive: time(1, 2000),
        leak_threshold: time(1, 2000),
        ..Limits::DEFAULT
    };
    let max_size = rng.usize(1..=8);
    Limits {
        max_size,
        min_idle: rng.usize(..=max_size) * usize::from(rng.bool()),
        max_waiters: rng.bool().then(|| rng.usize(..6)),
        max_connecting: rng.usize(1..=3),
        ..times
    }
}

fn random_step(world: &mut World, rng: &mut Rng, failure_rate: f32) {
    let limits = world.machine.limits;
    let loan = (!world.loans.is_empty()).then(|| rng.usize(..world.loans.len()));
    let waiter = rng.choice(world.waiters.keys().copied().collect::<Vec<_>>());
    let job = rng.choice(world.jobs.keys().copied().collect::<Vec<_>>());
    match (rng.u8(..100), loan, waiter, job) {
        (0..14, ..) => world.acquire(Nanos::from(limits.acquire_timeout)),
        (14..17, ..) => {
            let (wait, scope) = (Nanos::millis(300), Nanos::millis(300));
            (world.machine).record_scoped_hold(scope, Nanos::millis(rng.u64(..400)));
            world.acquire(Timeout { wait, scope });
        }
        (17, ..) => world.step(|world, step| _ = world.machine.probe(step)),
        (18..22, ..) => world.acquire(Nanos::millis(rng.u64(..500))),
        (22..26, ..) => world.try_acquire(),
        (26..46, Some(index), ..) => {
            let mut thing = world.loans.swap_remove(index);
            thing.dirty = rng.u8(..4) == 0;
            world.give_back(thing);
        }
        (46..48, Some(index), ..) => {
            let thing = world.loans.swap_remove(index);
            world.step(|world, step| {
                world
                    .machine
                    .discard(thing, CloseReason::Broken, None, step)
            });
        }
        (48, Some(index), ..) => {
            let id = world.loans.swap_remove(index).meta.id;
            world.step(|world, _| world.machine.detach(id));
        }
        (49..54, _, Some(ticket), _) => {
            if let Some(place) = world.cancel(ticket).filter(|_| rng.bool()) {
                world.rejoin(place);
            }
        }
        (54..80, .., Some(id)) => {
            world.finish(id, (rng.f32() < failure_rate).then(|| rng.u8(..4) == 0));
        }
        (80, ..) => {
            let size = rng.usize(limits.min_idle.max(1)..=8);
            world.step(|world, step| world.machine.resize(size, step));
        }
        (81, ..) => world.step(|world, step| world.machine.pause(step)),
        (82..86, ..) => world.step(|world, step| world.machine.resume(step)),
        (86, ..) => world.step(|world, step| world.machine.clear(step)),
        (87, ..) => world.step(|world, step| {
            let timeout = limits.acquire_timeout.into();
            (world.machine).watch(Goal::Warm, Shared::default(), timeout, step);
        }),
        (88..90, ..) => world.advance(Nanos::millis(rng.u64(..2000))),
        (90.., ..) => world.advance(Nanos(rng.u64(..Nanos::millis(30).0))),
        _ => {}
    }
}

/// With the faults over, exactly `max_size` loans can be held.
fn assert_recovers(world: &mut World) {
    world.step(|world, step| world.machine.resume(step));
    while let Some(&ticket) = world.waiters.keys().next() {
        world.cancel(ticket);
    }
    world.give_back_all();
    let max_size = world.machine.limits.max_size;
    for _ in 0..max_size {
        world.acquire(Nanos::NEVER);
    }
    for _ in 0..2 {
        world.finish_all();
        world.advance(Nanos::millis(1000));
    }
    assert_eq!(world.loans.len(), max_size);
    world.try_acquire();
    assert_eq!(world.refusals.last(), Some(&ErrorKind::AllInUse));
}

fn assert_closes(world: &mut World) {
    world.step(|world, step| world.machine.close(step));
    assert!(world.waiters.is_empty());
    world.give_back_all();
    world.finish_all();
    world.advance(Nanos::millis(60_000));
    let totals = world.machine.totals();
    assert_eq!((world.machine.size(), totals.closed), (0, totals.created));
    assert_eq!(world.wake_at, Instant::NEVER, "a closed pool still wakes");
}

#[test]
fn the_promises_hold_after_every_random_step() {
    let steps = std::env::var("PINJAM_SIMULATION_STEPS");
    let steps: u64 = steps.map_or(200_000, |text| text.trim().parse().unwrap());
    for seed in 0..steps.div_ceil(STEPS_PER_SEED) {
        let run = std::panic::catch_unwind(|| {
            let mut rng = Rng::with_seed(seed);
            let mut world = World::new(random_limits(&mut rng), seed);
            world.machine.reset_is_slow = seed % 4 == 0;
            world.machine.ages.use_verifies = seed % 3 != 0;
            let failure_rate = rng.f32().powi(2);
            for _ in 0..STEPS_PER_SEED {
                random_step(&mut world, &mut rng, failure_rate);
            }
            if rng.bool() {
                assert_recovers(&mut world);
            }
            assert_closes(&mut world);
        });
        assert!(run.is_ok(), "seed {seed}");
    }
}

/// Has `callers` borrow together, every `every`, for `rounds`.
fn traffic(world: &mut World, callers: usize, every: Nanos, rounds: usize) {
    for _ in 0..rounds {
        (0..callers).for_each(|_| world.acquire(Nanos::NEVER));
        world.finish_all();
        assert_eq!(world.loans.len(), callers);
        world.give_back_all();
        world.advance(every);
    }
}

#[test]
fn a_jump_of_the_clock_costs_one_round_of_replacement_at_most() {
    let day = Nanos::millis(24 * 3600 * 1000);
    for (forward, most_connects) in [(true, 10), (false, 5)] {
        let mut world = World::new(Limits::DEFAULT, 0);
        traffic(&mut world, 5, Nanos::millis(100), 10);
        world.checks_ages = false;
        world.skew = if forward {
            world.skew + day.0
        } else {
            world.skew - day.0
        };
        traffic(&mut world, 5, Nanos::millis(100), 6000);
        assert_eq!(world.connects, most_connects);
    }
}

#[test]
fn after_a_burst_one_request_a_second_keeps_about_one_resource() {
    let limits = Limits {
        max_size: 20,
        ..Limits::DEFAULT
    };
    let mut world = World::new(limits, 0);
    traffic(&mut world, 20, Nanos::ZERO, 1);
    traffic(&mut world, 1, Nanos::millis(1000), 602);
    // A request that meets a round of keepalives is served by whichever is checked first.
    assert!(world.machine.live() <= 2);
    assert_eq!(world.connects, 20);
}

#[test]
fn resources_opened_together_expire_apart() {
    let limits = Limits {
        max_size: 100,
        ..Limits::DEFAULT
    };
    let mut world = World::new(limits, 0);
    (0..100).for_each(|_| world.acquire(Nanos::NEVER));
    world.finish_all();
    let now = world.now().coarse;
    let minutes = world
        .loans
        .iter()
        .map(|it| it.meta.expires.since(now).0 / 60_000_000_000);
    let minutes: std::collections::BTreeSet<u64> = minutes.collect();
    assert_eq!(Vec::from_iter(minutes), [24, 25, 26, 27, 28, 29]);
}

#[test]
fn a_lone_caller_gets_a_second_resource_only_if_resets_are_slow() {
    for (reset_is_slow, connects) in [(false, 1), (true, 2)] {
        let mut world = World::new(Limits::DEFAULT, 0);
        world.machine.reset_is_slow = reset_is_slow;
        for _ in 0..10 {
            world.acquire(Nanos::NEVER);
            world.finish_all();
            let mut thing = world.loans.pop().unwrap();
            thing.dirty = true;
            world.give_back(thing);
        }
        assert_eq!(world.connects, connects);
    }
}

#[test]
fn an_empty_pool_sets_no_alarm() {
    let mut world = World::new(Limits::DEFAULT, 0);
    traffic(&mut world, 3, Nanos::ZERO, 1);
    for _ in 0..40 {
        world.advance(Nanos::millis(60_000));
        world.finish_all();
    }
    assert_eq!((world.machine.size(), world.wake_at), (0, Instant::NEVER));
}

#[test]
fn a_reset_is_waited_for_only_for_its_first_100_ms() {
    let mut world = World::new(Limits::DEFAULT, 0);
    world.acquire(Nanos::NEVER);
    world.finish_all();
    world.loans[0].dirty = true;
    world.give_back_all();
    world.acquire(Nanos::NEVER);
    world.advance(Nanos::millis(99));
    assert_eq!(world.connects, 1);
    world.advance(Nanos::millis(2));
    assert_eq!(world.connects, 2);
}

#[test]
fn an_outage_of_any_length_is_probed_about_once_a_second() {
    let mut counts = std::collections::BTreeSet::new();
    for seed in 0..50 {
        let mut world = World::new(Limits::DEFAULT, seed);
        (0..200).for_each(|_| world.acquire(Nanos::NEVER));
        for _ in 0..6000 {
            while let Some((&id, _)) = world.jobs.iter().find(|it| it.1.work == Work::Connect) {
                world.finish(id, Some(false));
            }
            world.advance(Nanos::millis(10));
        }
        assert!((75..=150).contains(&world.connects), "{}", world.connects);
        counts.insert(world.connects);
        world.advance(Nanos::millis(801));
        world.finish_all();
        assert_eq!(world.loans.len(), 10);
    }
    assert!(counts.len() > 1, "a fleet would retry in step");
}
