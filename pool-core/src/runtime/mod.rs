//! The engine, which both pool types share. It feeds events to the [`Machine`] under one lock, and
//! carries out the machine's actions after unlocking. So no hook, destructor, listener or waker runs
//! under that lock.

mod checkin;
mod checkout;
mod clock;
mod entry;
pub(crate) mod hooks;
mod job;
#[cfg(all(test, pinjam_loom))]
mod models;
mod oneshot;
mod park;
mod report;
pub(crate) mod runner;
mod stopwatch;
mod sync;
mod thread_cache;
mod timer;
mod watching;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

pub(crate) use checkout::Request;
pub(crate) use entry::Entry;
pub(crate) use job::Job;
use oneshot::{Receiver, Sender};
pub use park::block_on;
pub use report::withdraw;
use thread_cache::ThreadCache;
pub use timer::Timer;

use crate::config::{Limits, Options};
use crate::runtime::hooks::Hooks;
use crate::runtime::runner::{Role, Runner};
use crate::runtime::sync::Mutex;
use crate::state::{self, Action, AgeLimits};
use crate::types::error::Refusal;
use crate::types::stats::{LoanTotals, Stats};
use crate::types::time::{Nanos, Now};
use crate::{ErrorKind, EventKind, Events, Health, Lend};

type Reply<C> = state::Reply<Box<Entry<C>>>;
type Machine<C> = state::Machine<Box<Entry<C>>, Sender<C>>;
type Step<C> = state::Step<Box<Entry<C>>, Sender<C>>;

pub(crate) struct Engine<C: Lend> {
    pub connector: C,
    hooks: Hooks<C>,
    pub events: Events,
    /// The options as the user wrote them, against which a resize is checked.
    pub options: Options,
    pub limits: Limits,
    /// These two come from `limits`, in the form that the fast path needs.
    pub acquire_timeout: Nanos,
    ages: AgeLimits,
    address: Option<Box<str>>,
    cache: &'static ThreadCache<Entry<C>>,
    runner: Box<dyn Runner<C>>,
    pub timer: Timer,
    machine: CachePadded<Mutex<Machine<C>>>,
    loan_totals: CachePadded<parking_lot::Mutex<LoanTotals>>,
}

impl<C: Lend> Engine<C> {
    pub fn new(
        connector: C,
        hooks: Hooks<C>,
        options: Options,
        limits: Limits,
        events: Events,
        runner: Box<dyn Runner<C>>,
    ) -> Arc<Self> {
        let ages = AgeLimits::new(&limits, C::DETECTS_BROKEN);
        let machine = Machine::new(limits, ages, C::RESET_IS_SLOW, fastrand::Rng::new());
        let engine = Arc::new_cyclic(|this: &Weak<Self>| Self {
            address: report::address_of(&connector, &events, None),
            connector,
            hooks,
            events,
            options,
            limits,
            acquire_timeout: limits.acquire_timeout.into(),
            ages,
            cache: ThreadCache::lease(),
            runner,
            timer: Self::timer(this.clone()),
            machine: Mutex::new(machine).into(),
            loan_totals: CachePadded::default(),
        });
        let this = Arc::downgrade(&engine);
        (engine.events).on_abandoned_query(move || {
            this.upgrade()
                .iter()
                .for_each(|it| it.record_abandoned_query())
        });
        engine.emit(EventKind::PoolCreated);
        engine
    }

    fn timer(this: Weak<Self>) -> Timer {
        Timer::new(move || {
            Role::Timer.assume();
            if let Some(engine) = this.upgrade() {
                engine.step(|machine, step| machine.tick(step));
            }
        })
    }

    /// Every request starts here, because the pool must accept no work whose deadline it cannot keep.
    #[inline]
    fn start_timer(&self) -> Result<(), Arc<Refusal>> {
        let refuse = |error| Refusal::caused_by(ErrorKind::NoThread, Arc::new(error));
        self.timer.start().map_err(refuse)
    }

    /// Tells the machine of an event, after giving it the resources in the thread cache.
    #[inline(always)]
    pub fn step<T>(self: &Arc<Self>, event: impl FnOnce(&mut Machine<C>, &mut Step<C>) -> T) -> T {
        self.step_without_drain(|machine, step| {
            self.cache.drain(|entry| machine.give_back(entry, step));
            event(machine, step)
        })
    }

    /// Like [`step`](Self::step), for a frequent event that cannot close the gate.
    #[inline]
    fn step_without_drain<T>(
        self: &Arc<Self>,
        event: impl FnOnce(&mut Machine<C>, &mut Step<C>) -> T,
    ) -> T {
        let mut step = Step::new(Now::read());
        let mut machine = self.machine.lock();
        let answer = event(&mut machine, &mut step);
        machine.settle(&mut step);
        self.cache.set_gate(machine.gate());
        drop(machine);
        if !step.actions.is_empty() {
            self.carry_out(&mut step);
        }
        answer
    }

    #[inline(never)]
    fn carry_out(self: &Arc<Self>, step: &mut Step<C>) {
        for action in step.actions.drain(..) {
            match action {
                Action::Reply(waiter, reply) => waiter.send(reply),
                Action::Start(spec) => self.runner.run(Job::new(Arc::clone(self), *spec)),
                Action::Emit(event) => self.emit(*event),
                Action::ReportLeaks(leaks) => self.report_leaks(leaks),
                Action::WakeAt(time) => self.timer.tick_by(time),
                Action::Drop(cause) => drop(catch_panic(|| drop(cause))),
            }
        }
    }

    pub fn stats(self: &Arc<Self>) -> Stats {
        let (counts, totals) = self.step(|machine, _| (machine.counts(), machine.totals()));
        let loans = self.loan_totals.lock().clone();
        let stats = Stats::new(counts, totals, loans);
        match self.connector.driver_pool() {
            Some(driver) => driver.connections().overlay(stats),
            None => stats,
        }
    }

    pub fn health(self: &Arc<Self>) -> Health {
        match self.start_timer() {
            Ok(()) => self.step(|machine, step| machine.probe(step)),
            Err(_) => Health::Unreachable,
        }
    }

    /// Reads or updates the machine's estimates, which needs no step.
    pub fn with_machine<T>(&self, work: impl FnOnce(&mut Machine<C>) -> T) -> T {
        work(&mut self.machine.lock())
    }

    pub fn close(self: &Arc<Self>) {
        if let Some(driver) = self.connector.driver_pool() {
            driver.close();
        }
        self.step(|machine, step| machine.close(step));
    }

    pub fn lends_handles(&self) -> bool {
        self.connector.driver_pool().is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.machine.lock().is_closed()
    }
}

impl<C: Lend> Drop for Engine<C> {
    fn drop(&mut self) {
        self.cache.release();
    }
}

/// Runs a user's code, and returns `None` if it panics. Unwind safety does not matter, because the
/// resource that the code was working on is then closed.
#[inline]
fn catch_panic<T>(hook: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(hook)).ok()
}
