//! The slow work that belongs to the pool: connects, checks, resets and closes.

use rustc_hash::FxHashMap;

use super::backoff::Backoff;
use super::{Action, JobSpec, Machine, Phase, Reply, ReplySender, Step, Tracked};
use crate::types::error::{Cause, HookError, Work};
use crate::types::time::{Instant, Nanos};
use crate::{BoxError, CloseReason, ErrorKind};

/// How long a check or a reset is waited for before the pool looks elsewhere.
const GRACE: Nanos = Nanos::millis(100);

/// How a job went wrong.
pub(crate) struct Failure {
    pub cause: Cause,
    pub permanent: bool,
}

impl Failure {
    pub fn new(error: impl Into<BoxError>, permanent: bool) -> Self {
        let cause = error.into().into();
        Self { cause, permanent }
    }
}

impl From<HookError> for Failure {
    fn from(error: HookError) -> Self {
        Self::new(error, false)
    }
}

/// A job goes from left to right as time passes, and keeps its slot until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    OnTime,
    Slow,
    Overdue,
}

struct Job<W> {
    work: Work,
    progress: Progress,
    started: Instant,
    deadline: Instant,
    failure_epoch: u64,
    /// Whom to tell when it is overdue.
    driver: Option<W>,
}

impl<W> Job<W> {
    fn next_change(&self) -> Instant {
        match (self.progress, self.work) {
            (Progress::OnTime, Work::Check | Work::Reset) => {
                self.deadline.min(self.started.after(GRACE))
            }
            (Progress::Overdue, _) => Instant::NEVER,
            _ => self.deadline,
        }
    }
}

/// The jobs under way, by the id of their resource, with the counts that policy asks for.
pub(super) struct Jobs<W> {
    table: FxHashMap<u64, Job<W>>,
    opening: usize,
    opening_in_time: usize,
    in_maintenance: usize,
    tending_promptly: usize,
}

impl<W> Jobs<W> {
    pub fn new() -> Self {
        Self {
            table: FxHashMap::default(),
            opening: 0,
            opening_in_time: 0,
            in_maintenance: 0,
            tending_promptly: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn opening(&self) -> usize {
        self.opening
    }

    /// Checks and resets.
    pub fn in_maintenance(&self) -> usize {
        self.in_maintenance
    }

    /// The checks and resets that are still worth waiting for.
    pub fn due_back(&self) -> usize {
        self.tending_promptly
    }

    /// How long the oldest connect has run, and the oldest other job.
    pub fn longest(&self, now: Instant) -> [Option<Nanos>; 2] {
        [true, false].map(|connects| {
            let jobs = (self.table.values()).filter(|job| (job.work == Work::Connect) == connects);
            jobs.map(|job| now.since(job.started)).max()
        })
    }

    pub fn next_change(&self) -> Instant {
        let changes = self.table.values().map(Job::next_change);
        changes.min().unwrap_or(Instant::NEVER)
    }

    fn insert(&mut self, id: u64, job: Job<W>) {
        self.count(&job, |count| *count += 1);
        self.table.insert(id, job);
    }

    fn remove(&mut self, id: u64) -> Job<W> {
        let job = self.table.remove(&id).expect("a job ends only once");
        self.count(&job, |count| *count -= 1);
        job
    }

    fn count(&mut self, job: &Job<W>, change: impl Fn(&mut usize)) {
        let (all, prompt) = match job.work {
            Work::Connect => (&mut self.opening, &mut self.opening_in_time),
            Work::Check | Work::Reset => (&mut self.in_maintenance, &mut self.tending_promptly),
            Work::Close(_) => return,
        };
        change(all);
        if job.progress == Progress::OnTime {
            change(prompt);
        }
    }
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Takes the result of a job. A close and a failed connect have no resource to bring back.
    /// Gives back the way to reach the job, which may hold a waker, to be dropped outside the lock.
    pub fn finish(
        &mut self,
        id: u64,
        resource: Option<R>,
        result: Result<(), Failure>,
        step: &mut Step<R, W>,
    ) -> Option<W> {
        let job = self.jobs.remove(id);
        match (job.work, resource, result) {
            (Work::Connect, Some(resource), _) => self.opened(resource, &job, step),
            (Work::Connect, None, Err(failure)) => {
                self.connect_failed(failure, job.progress != Progress::Overdue, step);
            }
            (Work::Check | Work::Reset, Some(mut resource), Ok(())) => {
                // A reset shows that the resource works only where its loan did too.
                let meta = resource.meta_mut();
                if job.work == Work::Check || meta.verified_at >= meta.idle_since {
                    meta.verified_at = step.now.coarse;
                }
                self.admit(resource, None, step);
            }
            (Work::Check | Work::Reset, Some(resource), Err(failure)) => {
                let reason = match job.work {
                    Work::Check => CloseReason::ValidateFailed,
                    _ => CloseReason::ResetFailed,
                };
                self.retire(resource, reason, Some(failure.cause), step);
                self.suspect_idle(job.work, job.failure_epoch, step);
            }
            (Work::Close(_), None, Ok(())) => self.registry.close(id),
            (work, ..) => unreachable!("{work:?} ended in a way that it cannot"),
        }
        job.driver
    }

    /// Starts the connects that waiters, `min_idle` and `warm_up` call for.
    pub(super) fn grow(&mut self, step: &mut Step<R, W>) {
        if !self.started {
            return;
        }
        let spare = self.limits.min_idle.max(self.missed.into());
        let supply = self.idle.len() + self.jobs.due_back();
        let lacking = (self.queue.len() + spare).saturating_sub(supply);
        let wanted = lacking.max(self.lacking_for_warm_up());
        // One probe at a time is enough to learn that a failing server is back.
        let at_once = match self.backoff.last_error {
            Some(_) => 1,
            None => self.limits.max_connecting,
        };
        while self.jobs.opening_in_time < wanted.min(at_once) && self.size() < self.limits.max_size
        {
            if step.now.exact < self.backoff.retry_at {
                return self.wake_by(self.backoff.retry_at, step);
            }
            self.next_id += 1;
            self.start(self.next_id - 1, Work::Connect, None, None, step);
            let peak_size = self.size().max(self.registry.totals.peak_size);
            self.registry.totals.peak_size = peak_size;
        }
    }

    /// Turns a loan into a job: the driver is resetting it. Gives the receiver for "overdue".
    pub fn begin_reset(&mut self, id: u64, step: &mut Step<R, W>) -> W::Receiver {
        self.lent -= 1;
        self.register(id, Work::Reset, step)
    }

    pub(super) fn check(&mut self, resource: R, step: &mut Step<R, W>) {
        self.start(resource.meta().id, Work::Check, Some(resource), None, step);
    }

    pub(super) fn retire(
        &mut self,
        resource: R,
        reason: CloseReason,
        cause: Option<Cause>,
        step: &mut Step<R, W>,
    ) {
        let id = resource.meta().id;
        self.start(id, Work::Close(reason), Some(resource), cause, step);
    }

    /// Stops counting on the jobs that are slow, and gives up on those that are overdue.
    pub(super) fn age_jobs(&mut self, step: &mut Step<R, W>) {
        let now = step.now.exact;
        let jobs = self.jobs.table.iter();
        let late = jobs.filter_map(|(&id, job)| (job.next_change() <= now).then_some(id));
        for id in late.collect::<Vec<u64>>() {
            let mut job = self.jobs.remove(id);
            if now < job.deadline {
                job.progress = Progress::Slow;
                self.jobs.insert(id, job);
                continue;
            }
            job.progress = Progress::Overdue;
            if let Some(driver) = job.driver.take() {
                step.reply(driver, Reply::Notice);
            }
            let (work, failure_epoch) = (job.work, job.failure_epoch);
            self.jobs.insert(id, job);
            match work {
                Work::Connect => self.connect_failed(HookError::Overdue(work).into(), true, step),
                Work::Check | Work::Reset => self.suspect_idle(work, failure_epoch, step),
                Work::Close(_) => {}
            }
        }
    }

    fn start(
        &mut self,
        id: u64,
        work: Work,
        resource: Option<R>,
        cause: Option<Cause>,
        step: &mut Step<R, W>,
    ) {
        let overdue = self.register(id, work, step);
        step.actions.push(Action::Start(Box::new(JobSpec {
            id,
            work,
            resource,
            cause,
            overdue,
        })));
    }

    fn register(&mut self, id: u64, work: Work, step: &mut Step<R, W>) -> W::Receiver {
        let limit = match work {
            Work::Connect => self.limits.connect_timeout,
            Work::Check => self.limits.validate_timeout,
            Work::Reset | Work::Close(_) => self.limits.reset_timeout,
        };
        let (driver, overdue) = W::channel();
        let job = Job {
            work,
            progress: match work {
                Work::Reset if self.reset_is_slow => Progress::Slow,
                _ => Progress::OnTime,
            },
            started: step.now.exact,
            deadline: step.now.exact.after(limit.into()),
            failure_epoch: self.failure_epoch,
            driver: Some(driver),
        };
        self.wake_by(job.next_change(), step);
        self.jobs.insert(id, job);
        overdue
    }

    fn opened(&mut self, mut resource: R, job: &Job<W>, step: &mut Step<R, W>) {
        let before = std::mem::replace(&mut self.backoff, Backoff::new());
        step.actions
            .extend(before.last_error.map(|(cause, _)| Action::Forget(cause)));

        let now = step.now.coarse;
        let expires = now.after(self.ages.draw_lifetime(&mut self.rng));
        resource.meta_mut().rest(now);
        resource.meta_mut().expires = expires;
        self.sweep_by(expires, step);

        let took = step.now.exact.since(job.started);
        self.registry.totals.connects.record(took, 1);
        let id = resource.meta().id;
        self.registry.open(id, resource.record(), expires);
        self.extend_warm_up(step);
        self.admit(resource, Some(took), step);
    }

    /// `is_news` is false for a connect that was already counted as failed when it became overdue.
    fn connect_failed(&mut self, failure: Failure, is_news: bool, step: &mut Step<R, W>) {
        let now = step.now.exact;
        let before = self.backoff.last_error.replace((failure.cause, now));
        step.actions
            .extend(before.map(|(cause, _)| Action::Forget(cause)));
        if is_news {
            self.registry.totals.connect_failures += 1;
            self.backoff.lengthen(now, &mut self.rng);
            self.fail_warm_up(step);
        }
        // With a live resource the waiters can still be served: a rotated password is no outage.
        if failure.permanent && self.live() == 0 && self.phase == Phase::Open {
            self.refuse_all(ErrorKind::ConnectFailed, step);
        }
    }

    /// One dead resource casts doubt on the idle ones. After a failed check they are all checked
    /// at once, or a waiter would sit through one timeout after another.
    fn suspect_idle(&mut self, work: Work, failure_epoch: u64, step: &mut Step<R, W>) {
        if failure_epoch != self.failure_epoch {
            return;
        }
        self.failure_epoch += 1;
        while work == Work::Check
            && let Some(resource) = self.idle.pop_back()
        {
            self.check(resource, step);
        }
    }
}
