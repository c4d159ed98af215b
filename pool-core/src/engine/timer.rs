//! The thread that keeps a pool's deadlines.
//!
//! It is a plain thread because a runtime's timer never fires while that runtime is not running.
//! It starts before the first request, sleeps until the earliest deadline, and ends with the engine.
//!
//! The thread also *beats*, once in a few thousand loans and at most once a [`TICK`]. Until the
//! next beat is due, a loan that began since the last is brief, and its return needs no clock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Engine, shielded};
use crate::clock::{Coarse, Exact, TICK};
use crate::error::Refusal;
use crate::runner::Role;
use crate::{ErrorKind, Lend};

/// The loans that pay for one beat, in readings of the clock saved.
const LOANS_A_BEAT: u64 = 4096;

pub(super) struct Timer(Arc<Alarm>);

struct Alarm {
    started: AtomicBool,
    /// `NEVER` while there are no beats.
    latest_beat: AtomicU64,
    setting: Mutex<Setting>,
    changed: Condvar,
}

struct Setting {
    next_tick: Exact,
    next_beat: Exact,
    loans_since_beat: u64,
    stopped: bool,
}

impl Timer {
    pub fn new() -> Self {
        let setting = Setting {
            next_tick: Exact::NEVER,
            next_beat: Exact::NEVER,
            loans_since_beat: 0,
            stopped: false,
        };
        Self(Arc::new(Alarm {
            started: AtomicBool::new(false),
            latest_beat: AtomicU64::new(Coarse::NEVER.0),
            setting: Mutex::new(setting),
            changed: Condvar::new(),
        }))
    }

    /// Starts the thread, unless it is running.
    #[inline]
    pub fn start<C: Lend>(&self, engine: &Arc<Engine<C>>) -> std::io::Result<()> {
        if self.0.started.load(Relaxed) || crate::sync::MODELLED {
            return Ok(());
        }
        let _setting = self.0.setting.lock();
        if !self.0.started.load(Relaxed) {
            let (alarm, engine) = (Arc::clone(&self.0), Arc::downgrade(engine));
            let thread = std::thread::Builder::new().name("pinjam-timer".into());
            thread.spawn(move || alarm.keep(&engine))?;
            self.0.started.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn wake_at(&self, time: Exact) {
        let mut setting = self.0.setting.lock();
        setting.next_tick = setting.next_tick.min(time);
        self.0.changed.notify_one();
    }

    /// Takes note of loans that have ended, and starts to beat after enough of them.
    pub fn count_loans(&self, loans: u64) {
        let mut setting = self.0.setting.lock();
        setting.loans_since_beat += loans;
        if setting.loans_since_beat >= LOANS_A_BEAT && setting.next_beat == Exact::NEVER {
            setting.next_beat = Exact::now();
            self.0.changed.notify_one();
        }
    }

    /// Whether `time` is known to be less than a [`TICK`] ago. A late beat makes this wrong, so
    /// nothing is ever lent on its word.
    #[inline]
    pub fn is_recent(&self, time: Coarse) -> bool {
        time.0 >= self.0.latest_beat.load(Relaxed)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.setting.lock().stopped = true;
        self.0.changed.notify_one();
    }
}

impl Alarm {
    fn keep<C: Lend>(&self, engine: &Weak<Engine<C>>) {
        Role::Timer.assume();
        let mut setting = self.setting.lock();
        while !setting.stopped {
            let now = Exact::now();
            if setting.next_beat <= now {
                self.beat(&mut setting, now);
            } else if setting.next_tick <= now {
                setting.next_tick = Exact::NEVER;
                MutexGuard::unlocked(&mut setting, || shielded(|| tick(engine)));
            } else {
                match setting.next_tick.min(setting.next_beat) {
                    Exact::NEVER => self.changed.wait(&mut setting),
                    due => _ = self.changed.wait_for(&mut setting, due.since(now).into()),
                }
            }
        }
    }

    fn beat(&self, setting: &mut Setting, now: Exact) {
        let (beat, next) = match std::mem::take(&mut setting.loans_since_beat) {
            LOANS_A_BEAT.. => (Coarse::now(), now.after(TICK)),
            _ => (Coarse::NEVER, Exact::NEVER),
        };
        self.latest_beat.store(beat.0, Relaxed);
        setting.next_beat = next;
    }
}

fn tick<C: Lend>(engine: &Weak<Engine<C>>) {
    if let Some(engine) = engine.upgrade() {
        engine.step(|machine, step| machine.tick(step));
    }
}

impl<C: Lend> Engine<C> {
    /// Every request starts here, because the pool must accept no work whose deadline it cannot keep.
    #[inline]
    pub(super) fn start_timer(self: &Arc<Self>) -> Result<(), Arc<Refusal>> {
        let refuse = |error| Refusal::caused_by(ErrorKind::NoThread, Arc::new(error));
        self.timer.start(self).map_err(refuse)
    }
}
