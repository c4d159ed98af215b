//! A stand-in for the engine, on virtual time, which checks the promises after every step.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use crate::ErrorKind;
use crate::config::Limits;
use crate::state::{
    Action, AgeLimits, Answer, Failure, Gate, JobSpec, Machine, Metadata, Phase, Reply,
    ReplySender, SharedRecord, Step, Ticket, Timeout, Tracked,
};
use crate::types::error::{HookError, Work};
use crate::types::record::{Borrower, Caller, Record};
use crate::types::time::{COARSE_LAG, Instant, Nanos, Now, TimePoint};

/// How late a deadline may be acted on.
const LATENESS: Nanos = Nanos::millis(2);

pub struct Thing {
    pub meta: Metadata,
    pub dirty: bool,
    born: Instant,
    record: Arc<OwnRecord>,
    /// When its latest borrower queued, if it did.
    pub queued_since: Option<Instant>,
}

struct OwnRecord(Record);

impl AsRef<Record> for OwnRecord {
    fn as_ref(&self) -> &Record {
        &self.0
    }
}

impl Tracked for Thing {
    fn meta(&self) -> &Metadata {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut Metadata {
        &mut self.meta
    }

    fn record(&self) -> SharedRecord {
        self.record.clone()
    }
}

#[derive(Clone, Copy, Default)]
pub enum Who {
    #[default]
    Watcher,
    Waiter(u64),
    Job(u64),
}

/// Both ends of a reply: the world writes who it is for, and reads that when the reply comes.
pub type Shared = Rc<Cell<Who>>;

impl ReplySender for Shared {
    type Receiver = Self;

    fn channel() -> (Self, Self) {
        let shared = Self::default();
        (Rc::clone(&shared), shared)
    }
}

type WorldStep = Step<Thing, Shared>;

pub struct Running {
    pub work: Work,
    thing: Option<Thing>,
    deadline: Instant,
    pub overdue: bool,
}

pub struct World {
    pub machine: Machine<Thing, Shared>,
    pub time: Instant,
    /// How far the coarse clock is from the exact one.
    pub skew: u64,
    pub wake_at: Instant,
    pub loans: Vec<Thing>,
    pub cache: Vec<Thing>,
    pub waiters: BTreeMap<u64, Ticket>,
    pub jobs: BTreeMap<u64, Running>,
    pub connects: u64,
    pub refusals: Vec<ErrorKind>,
    /// Off while the clocks are being tampered with.
    pub checks_ages: bool,
}

impl World {
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            machine: Machine::new(
                limits,
                AgeLimits::new(&limits, true),
                false,
                fastrand::Rng::with_seed(seed),
            ),
            time: TimePoint(1),
            skew: Nanos::millis(1 << 32).0,
            wake_at: Instant::NEVER,
            loans: Vec::new(),
            cache: Vec::new(),
            waiters: BTreeMap::new(),
            jobs: BTreeMap::new(),
            connects: 0,
            refusals: Vec::new(),
            checks_ages: true,
        }
    }

    pub fn now(&self) -> Now {
        let lag = self.time.0 % Nanos::millis(4).0;
        Now {
            exact: self.time,
            coarse: TimePoint(self.time.0 - lag + self.skew),
        }
    }

    pub fn step(&mut self, event: impl FnOnce(&mut Self, &mut WorldStep)) {
        self.step_without_drain(|world, step| {
            for thing in std::mem::take(&mut world.cache) {
                world.machine.give_back(thing, step);
            }
            event(world, step);
        });
    }

    pub fn advance(&mut self, span: Nanos) {
        let end = self.time.after(span);
        while self.wake_at <= end {
            self.time = self.time.max(self.wake_at);
            self.wake_at = Instant::NEVER;
            self.step(|world, step| world.machine.tick(step));
        }
        self.time = end;
        self.check();
    }

    pub fn acquire(&mut self, timeout: impl Into<Timeout>) {
        if let Some(thing) = self.cache.pop() {
            let is_fresh = self.machine.ages.is_fresh(&thing.meta, self.now().coarse);
            if is_fresh && self.machine.gate().admits(thing.meta.id) {
                return self.lend(thing, None, true);
            }
            self.step_without_drain(|world, step| world.machine.give_back(thing, step));
        }
        self.step(|world, step| {
            let address = Shared::default();
            let answer = world.machine.request(address.clone(), timeout.into(), step);
            world.take_answer(answer, &address);
        });
    }

    pub fn try_acquire(&mut self) {
        self.step(|world, step| match world.machine.try_request(step) {
            Ok(Some(thing)) => world.lend(thing, None, false),
            Ok(None) => world.refusals.push(ErrorKind::AllInUse),
            Err(refusal) => world.refusals.push(refusal.kind),
        });
    }

    /// Puts a waiter back at an old place, as one does who was handed a broken resource.
    pub fn rejoin(&mut self, place: Ticket) {
        self.step(|world, step| {
            let address = Shared::default();
            let answer = world.machine.enqueue(address.clone(), place, step);
            world.take_answer(answer, &address);
        });
    }

    pub fn cancel(&mut self, ticket: u64) -> Option<Ticket> {
        let place = self.waiters.remove(&ticket)?;
        drop(self.machine.leave(place));
        self.check();
        Some(place)
    }

    pub fn give_back(&mut self, mut thing: Thing) {
        let now = self.now().coarse;
        let ages = self.machine.ages;
        thing.record.0.end_loan();
        ages.mark_returned(&mut thing.meta, now);
        if thing.dirty {
            self.step_without_drain(|world, step| {
                let (id, work) = (thing.meta.id, Work::Reset);
                let overdue = world.machine.begin_reset(id, step);
                let (resource, cause) = (Some(thing), None);
                world.carry_out(Action::Start(Box::new(JobSpec {
                    id,
                    work,
                    resource,
                    cause,
                    overdue,
                })));
            });
        } else if ages.was_fresh_at_return(&thing.meta)
            && self.machine.gate().admits(thing.meta.id)
            && self.cache.len() < 2
        {
            self.cache.push(thing);
        } else {
            self.step_without_drain(
                |world, step| match world.machine.pass_on(&thing.meta, step) {
                    Some(waiter) => step
                        .actions
                        .push(Action::Reply(waiter, Reply::Resource(thing))),
                    None => world.machine.give_back(thing, step),
                },
            );
        }
    }

    /// Ends a job. `failure` says whether it fails, and if so whether permanently.
    pub fn finish(&mut self, id: u64, failure: Option<bool>) {
        let Running {
            work, mut thing, ..
        } = self.jobs.remove(&id).unwrap();
        let result = match failure {
            Some(permanent) if !matches!(work, Work::Close(_)) => Err(Failure {
                permanent,
                ..HookError::Panicked(work).into()
            }),
            _ => Ok(()),
        };
        match (work, &mut thing) {
            (Work::Connect, _) if result.is_ok() => {
                let (meta, born) = (Metadata::new(id), self.time);
                thing = Some(Thing {
                    meta,
                    dirty: false,
                    born,
                    record: Arc::new(OwnRecord(Record::new(false))),
                    queued_since: None,
                });
            }
            (Work::Reset, Some(thing)) => thing.dirty = result.is_err(),
            (Work::Close(_), _) => thing = None,
            _ => {}
        }
        self.step(|world, step| drop(world.machine.finish(id, thing, result, step)));
    }

    pub fn finish_all(&mut self) {
        while let Some(&id) = self.jobs.keys().next() {
            self.finish(id, None);
        }
    }

    pub fn give_back_all(&mut self) {
        while let Some(thing) = self.loans.pop() {
            self.give_back(thing);
        }
    }

    fn step_without_drain(&mut self, event: impl FnOnce(&mut Self, &mut WorldStep)) {
        let mut step = Step::new(self.now());
        event(self, &mut step);
        self.machine.settle(&mut step);
        for action in step.actions {
            self.carry_out(action);
        }
        self.check();
    }

    fn take_answer(&mut self, answer: Answer<Thing>, address: &Shared) {
        match answer {
            Answer::Lent(thing) => self.lend(thing, None, true),
            Answer::Refused(refusal) => self.refusals.push(refusal.kind),
            Answer::Queued(place) => {
                address.set(Who::Waiter(place.number));
                self.waiters.insert(place.number, place);
            }
        }
    }

    fn carry_out(&mut self, action: Action<Thing, Shared>) {
        match action {
            Action::Reply(to, reply) => match (to.get(), reply) {
                (Who::Waiter(ticket), Reply::Resource(thing)) => {
                    self.lend(thing, Some(ticket), true)
                }
                (Who::Waiter(ticket), Reply::Refusal(refusal)) => {
                    let place = self.waiters.remove(&ticket).expect("one reply each");
                    if refusal.diagnosis.time_needed.is_some() {
                        assert!(
                            place.scope_timeout != Nanos::NEVER && !self.waiters.is_empty(),
                            "shed for nobody"
                        );
                    } else {
                        assert!(refusal.kind != ErrorKind::TimedOut || place.deadline <= self.time);
                    }
                    self.refusals.push(refusal.kind);
                }
                (Who::Job(id), Reply::Notice) => {
                    let job = self.jobs.get_mut(&id).unwrap();
                    assert!(job.deadline <= self.time && !job.overdue);
                    job.overdue = true;
                }
                (Who::Watcher, Reply::Notice | Reply::Refusal(_)) => {}
                _ => panic!("a reply went to the wrong address"),
            },
            Action::Start(spec) => {
                let limits = &self.machine.limits;
                let limit = match spec.work {
                    Work::Connect => limits.connect_timeout,
                    Work::Check => limits.validate_timeout,
                    Work::Reset | Work::Close(_) => limits.reset_timeout,
                };
                if spec.work == Work::Connect {
                    self.connects += 1;
                    assert!(self.machine.size() <= limits.max_size, "over max_size");
                    assert_eq!(self.machine.phase, Phase::Open);
                }
                spec.overdue.set(Who::Job(spec.id));
                let job = Running {
                    work: spec.work,
                    thing: spec.resource,
                    deadline: self.time.after(limit.into()),
                    overdue: false,
                };
                assert!(self.jobs.insert(spec.id, job).is_none());
            }
            Action::WakeAt(time) => self.wake_at = self.wake_at.min(time),
            Action::Emit(_) | Action::ReportLeaks(_) | Action::Drop(_) => {}
        }
    }

    fn lend(&mut self, mut thing: Thing, ticket: Option<u64>, checked: bool) {
        let (machine, now) = (&self.machine, self.now().coarse);
        let first = self.waiters.pop_first().map(|(_, first)| first);
        thing.queued_since = first.map(|first| first.since);
        assert_eq!(ticket, first.map(|first| first.number), "lent out of order");
        assert_eq!(machine.phase, Phase::Open);
        assert!(!thing.dirty, "lent before its reset");
        assert!(
            thing.meta.id >= machine.first_current_id,
            "lent after a clear"
        );
        assert!(self.loans.len() < machine.limits.max_size, "too many loans");
        if self.checks_ages {
            assert!(
                self.time.since(thing.born) < machine.ages.max_lifetime,
                "lent too old"
            );
            let idle = now.since(thing.meta.verified_at);
            assert!(
                !checked || idle < machine.ages.validate_after,
                "lent unchecked"
            );
        }
        let caller = Caller {
            site: std::panic::Location::caller(),
            #[cfg(feature = "tracing")]
            span: None,
        };
        (thing.record.0).start_loan(caller, Borrower::thread(1), now, ticket.is_some());
        self.loans.push(thing);
    }

    fn check(&self) {
        let (machine, limits) = (&self.machine, &self.machine.limits);
        let running = |work: Work| {
            let jobs = self.jobs.values();
            jobs.filter(|job| job.work == work && !job.overdue).count()
        };
        assert_eq!(machine.lent, self.loans.len() + self.cache.len());
        assert_eq!(machine.jobs.len(), self.jobs.len());
        assert_eq!(machine.queue.len(), self.waiters.len());
        assert!(
            machine.gate().is_open() || self.cache.is_empty(),
            "stranded on the cache"
        );
        assert!(machine.gate() != Gate::EXHAUSTED || self.loans.len() >= limits.max_size);
        assert!(running(Work::Connect) <= limits.max_connecting);
        assert!(machine.idle.is_empty() || machine.surplus() == 0);
        assert!(
            machine
                .idle
                .iter()
                .is_sorted_by_key(|thing| thing.meta.idle_since)
        );

        let waiters = self.waiters.values().map(|place| place.deadline);
        let jobs = self.jobs.values().filter(|job| !job.overdue);
        for deadline in waiters.chain(jobs.map(|job| job.deadline)) {
            assert!(
                self.wake_at <= deadline.after(LATENESS),
                "the timer is not set for a deadline"
            );
        }

        let due_back = running(Work::Check) + running(Work::Reset);
        if machine.phase == Phase::Open && self.waiters.len() > due_back {
            assert!(
                machine.idle.is_empty(),
                "a waiter waits beside an idle resource"
            );
            let retry_at = machine.backoff.retry_at.after(LATENESS);
            let will_connect = running(Work::Connect) > 0 || self.wake_at <= retry_at;
            assert!(
                will_connect || machine.size() >= limits.max_size,
                "a waiter is forgotten"
            );
        }

        if self.checks_ages {
            // A resource in the cache is found by one sweep, and acted on by the next at the
            // latest.
            let then = TimePoint(self.now().coarse.0 - 3 * COARSE_LAG.0);
            for thing in machine.idle.iter().chain(&self.cache) {
                assert!(then < thing.meta.expires, "kept too old");
                let unchecked = then.since(thing.meta.verified_at);
                // If loans verify nothing, a resource can come back with its keepalive already due.
                let is_next = !machine.ages.use_verifies
                    && self.wake_at <= self.time.after(Nanos(2 * COARSE_LAG.0));
                assert!(
                    unchecked < machine.ages.keepalive || is_next,
                    "keepalive missed"
                );
            }
            for thing in machine.idle.iter().rev().skip(limits.min_idle) {
                assert!(
                    then.since(thing.meta.idle_since) < machine.ages.idle_timeout
                        || self.wake_at <= self.time.after(Nanos(2 * COARSE_LAG.0)),
                    "kept idle too long"
                );
            }
        }
    }
}
