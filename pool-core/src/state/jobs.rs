//! The slow work that belongs to the pool: connects, checks, resets and closes.

use rustc_hash::FxHashMap;

use super::{Action, Goal, JobSpec, Machine, Phase, Reply, ReplySender, Step, Tracked};
use crate::types::error::{Cause, HookError, Work};
use crate::types::time::{Instant, Nanos};
use crate::{BoxError, CloseReason, ErrorKind};

/// How long a waiter counts on a check or a reset before the pool checks or opens another resource.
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

/// A job keeps its slot until it ends, whatever its progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    /// The job is expected to serve a waiter, so no other is started for that waiter.
    OnTime,
    /// A check or a reset past its [`GRACE`].
    Slow,
    /// Past its deadline, and told to stop.
    Overdue,
}

struct Job<W> {
    work: Work,
    progress: Progress,
    started: Instant,
    deadline: Instant,
    /// The pool's failure epoch when the job began.
    failure_epoch: u64,
    /// Tells the running job that it is overdue.
    overdue: Option<W>,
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

/// The jobs under way, by the id of their resource, with running counts of each kind.
pub(super) struct Jobs<W> {
    table: FxHashMap<u64, Job<W>>,
    opening: usize,
    opening_on_time: usize,
    in_maintenance: usize,
    due_back: usize,
}

impl<W> Jobs<W> {
    pub fn new() -> Self {
        Self {
            table: FxHashMap::default(),
            opening: 0,
            opening_on_time: 0,
            in_maintenance: 0,
            due_back: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn opening(&self) -> usize {
        self.opening
    }

    /// The checks and resets.
    pub fn in_maintenance(&self) -> usize {
        self.in_maintenance
    }

    /// The checks and resets that are still worth waiting for.
    pub fn due_back(&self) -> usize {
        self.due_back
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
        let (all, on_time) = match job.work {
            Work::Connect => (&mut self.opening, &mut self.opening_on_time),
            Work::Check | Work::Reset => (&mut self.in_maintenance, &mut self.due_back),
            Work::Close(_) => return,
        };
        change(all);
        if job.progress == Progress::OnTime {
            change(on_time);
        }
    }
}

impl<R: Tracked, W: ReplySender> Machine<R, W> {
    /// Takes the result of a job. A close brings back no resource, and neither does a connect that
    /// failed or was interrupted.
    ///
    /// It returns the job's sender, which may hold a waker and so must be dropped outside the lock.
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
            (Work::Connect, None, Ok(())) => {}
            (Work::Connect, None, Err(failure)) => {
                self.connect_failed(failure, job.progress != Progress::Overdue, step);
            }
            (Work::Check | Work::Reset, Some(mut resource), Ok(())) => {
                if job.work == Work::Check || self.ages.use_verifies {
                    resource.meta_mut().mark_verified(step.now.coarse);
                    self.last_was_dead = false;
                    self.is_probing &= self.backoff.last_error.is_some();
                }
                self.admit(resource, None, step);
            }
            (Work::Check | Work::Reset, Some(resource), Err(failure)) => {
                self.retire(resource, job.work.failure(), Some(failure.cause), step);
                self.suspect_idle(job.work.failure(), job.failure_epoch, step);
            }
            (Work::Close(_), None, Ok(())) => self.registry.close(id),
            (work, ..) => unreachable!("{work:?} ended in a way that it cannot"),
        }
        job.overdue
    }

    /// Turns a loan into a reset that the runtime has already begun. The receiver hears if it
    /// becomes overdue.
    pub fn begin_reset(&mut self, id: u64, step: &mut Step<R, W>) -> W::Receiver {
        self.lent -= 1;
        self.register(id, Work::Reset, step)
    }

    /// Starts the connects that waiters, `min_idle` and `warm_up` call for.
    pub(super) fn grow(&mut self, step: &mut Step<R, W>) {
        let spare = self.limits.min_idle.max(self.missed.into());
        let supply = self.idle.len() + self.jobs.due_back();
        let lacking = (self.queue.len() + spare).saturating_sub(supply);
        let wanted = (lacking.max(self.lacking_for_warm_up().unwrap_or(0)))
            .max(self.probe_needs_connect().into());
        // One connect at a time is enough to learn that a failing server is back.
        let at_once = match self.backoff.last_error {
            Some(_) => 1,
            None => self.limits.max_connecting,
        };
        while self.jobs.opening_on_time < wanted.min(at_once) && self.size() < self.limits.max_size
        {
            if step.now.exact < self.backoff.retry_at {
                return self.wake_by(self.backoff.retry_at, step);
            }
            self.next_id += 1;
            self.start(self.next_id - 1, Work::Connect, None, None, step);
            self.registry.totals.peak_size = self.size().max(self.registry.totals.peak_size);
        }
    }

    pub(super) fn check(&mut self, resource: R, step: &mut Step<R, W>) {
        self.start(resource.meta().id, Work::Check, Some(resource), None, step);
    }

    pub(super) fn check_newest(&mut self, step: &mut Step<R, W>) {
        if let Some(resource) = self.idle.pop_back() {
            self.check(resource, step);
        }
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

    /// Marks the jobs that have become slow, and tells those that are overdue to stop.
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
            if let Some(overdue) = job.overdue.take() {
                step.reply(overdue, Reply::Notice);
            }
            let (work, epoch) = (job.work, job.failure_epoch);
            self.jobs.insert(id, job);
            match work {
                Work::Connect => self.connect_failed(HookError::Overdue(work).into(), true, step),
                Work::Check | Work::Reset => self.suspect_idle(work.failure(), epoch, step),
                Work::Close(_) => {}
            }
        }
    }

    /// If `reason` means that a resource has died, has the idle ones checked before their next
    /// loan. A failure from an earlier `epoch` is ignored, as that outage is already known.
    ///
    /// After a failed check they are all checked at once, or a waiter would sit through one
    /// `validate_timeout` after another.
    pub(super) fn suspect_idle(&mut self, reason: CloseReason, epoch: u64, step: &mut Step<R, W>) {
        use CloseReason::{Broken, ResetFailed, ValidateFailed};
        if matches!(reason, Broken | ResetFailed | ValidateFailed) && epoch == self.failure_epoch {
            self.failure_epoch += 1;
            self.last_was_dead = true;
            while reason == ValidateFailed
                && let Some(resource) = self.idle.pop_back()
            {
                self.check(resource, step);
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
        let spec = JobSpec {
            id,
            work,
            resource,
            cause,
            overdue,
        };
        step.actions.push(Action::Start(Box::new(spec)));
    }

    fn register(&mut self, id: u64, work: Work, step: &mut Step<R, W>) -> W::Receiver {
        let limit = match work {
            Work::Connect => self.limits.connect_timeout,
            Work::Check => self.limits.validate_timeout,
            Work::Reset | Work::Close(_) => self.limits.reset_timeout,
        };
        let (sender, receiver) = W::channel();
        let job = Job {
            work,
            progress: match work {
                Work::Reset if self.reset_is_slow => Progress::Slow,
                _ => Progress::OnTime,
            },
            started: step.now.exact,
            deadline: step.now.exact.after(limit.into()),
            failure_epoch: self.failure_epoch,
            overdue: Some(sender),
        };
        self.wake_by(job.next_change(), step);
        self.jobs.insert(id, job);
        receiver
    }

    fn opened(&mut self, mut resource: R, job: &Job<W>, step: &mut Step<R, W>) {
        step.drop_later(std::mem::take(&mut self.backoff).last_error);
        (self.is_probing, self.last_was_dead) = (false, false);

        self.ages
            .mark_opened(resource.meta_mut(), step.now.coarse, &mut self.rng);
        let (meta, took) = (*resource.meta(), step.now.exact.since(job.started));
        self.sweep_by(meta.expires, step);
        self.registry.totals.connects.record(took, 1);
        self.registry.open(meta.id, resource.record(), meta.expires);
        self.extend_warm_up(step);
        self.admit(resource, Some(took), step);
    }

    /// `is_new` is false for a connect that was already counted as failed when it became overdue.
    fn connect_failed(&mut self, failure: Failure, is_new: bool, step: &mut Step<R, W>) {
        let now = step.now.exact;
        step.drop_later(self.backoff.last_error.replace((failure.cause, now)));
        if is_new {
            self.is_probing = false;
            self.registry.totals.connect_failures += 1;
            self.backoff.lengthen(now, &mut self.rng);
            self.refuse_watchers(Goal::Warm, ErrorKind::ConnectFailed, Instant::NEVER, step);
        }
        // A live resource can still serve the waiters, so a rotated password is no outage.
        if failure.permanent && self.live() == 0 && self.phase == Phase::Open {
            self.refuse_waiters(ErrorKind::ConnectFailed, step);
        }
    }
}
