//! The thread that keeps a pool's deadlines.
//!
//! It is a plain thread because a runtime's timer never fires while that runtime is not running.
//! It starts on first need, sleeps until the earliest deadline, and ends with the engine.

use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Engine, shielded};
use crate::Lend;
use crate::clock::Exact;
use crate::runner::Role;

#[derive(Default)]
pub(super) struct Timer(Arc<Alarm>);

#[derive(Default)]
struct Alarm {
    setting: Mutex<Setting>,
    changed: Condvar,
}

#[derive(Default)]
struct Setting {
    due: Option<Exact>,
    started: bool,
    stopped: bool,
}

impl Timer {
    pub fn wake_at<C: Lend>(&self, time: Exact, engine: &Arc<Engine<C>>) {
        let mut setting = self.0.setting.lock();
        setting.due = Some(setting.due.map_or(time, |due| due.min(time)));
        self.0.changed.notify_one();
        if !setting.started && !crate::sync::MODELLED {
            let (alarm, engine) = (Arc::clone(&self.0), Arc::downgrade(engine));
            let thread = std::thread::Builder::new().name("pinjam-timer".into());
            setting.started = thread.spawn(move || alarm.keep(&engine)).is_ok();
        }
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
            match setting.due {
                None => self.changed.wait(&mut setting),
                Some(due) if now < due => {
                    self.changed.wait_for(&mut setting, due.since(now).into());
                }
                Some(_) => {
                    setting.due = None;
                    MutexGuard::unlocked(&mut setting, || shielded(|| tick(engine)));
                }
            }
        }
    }
}

fn tick<C: Lend>(engine: &Weak<Engine<C>>) {
    if let Some(engine) = engine.upgrade() {
        engine.step(|machine, step| machine.tick(step));
    }
}
