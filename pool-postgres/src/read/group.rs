//! The reads that share one loan.
//!
//! Each member sends its own request, from its own task or thread. The connection is *corked* until
//! all of them have done so, which puts their requests in one write.
//!
//! The server runs the requests in order, so a slow read holds up those behind it. A watchdog finds
//! the members that have waited behind another for [`STALL_THRESHOLD`]. They leave, and try again on
//! a loan of their own. A ping leads the write, and the watchdog's clock starts at its reply, so that
//! the distance to the server does not count as a stall.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, maybe_done};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use pool_core::adapter::AnyLoan;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::Connection;
use crate::driver_task::InlinePoll;

/// The most reads that share a loan. A set of members must fit in [`Members`].
const MAX_SIZE: usize = 32;
/// How long a read waits behind another before it is sent again.
const STALL_THRESHOLD: Duration = Duration::from_millis(10);
/// How long the write waits for a member whose task has not run yet.
const CORK_TIMEOUT: Duration = Duration::from_millis(2);
/// How long the watchdog waits for the ping's reply before it starts its clock anyway.
const PING_TIMEOUT: Duration = Duration::from_millis(500);

/// A set of members, with one bit for each.
type Members = u32;

/// How many reads a pool lets share a loan at present.
///
/// Sharing only helps quick reads, and a stalled read costs the server twice. So a stall halves the
/// size, and each group that is quick raises it by one.
pub(super) struct GroupSize(AtomicUsize);

impl Default for GroupSize {
    fn default() -> Self {
        Self(AtomicUsize::new(MAX_SIZE))
    }
}

impl GroupSize {
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Updates may overwrite each other, which does no harm to an estimate.
    fn set(&self, size: usize) {
        self.0.store(size.clamp(1, MAX_SIZE), Relaxed);
    }
}

struct Group {
    state: Mutex<State>,
    /// Held while a member sends, because one statement may take several of the driver's requests,
    /// which the tap must get together.
    sending: Mutex<()>,
    size_limit: Arc<GroupSize>,
    watchdog: OnceLock<AbortHandle>,
}

struct State {
    cork: Option<InlinePoll>,
    /// The members that have neither sent a request nor left.
    expected: Members,
    /// The members that may have a request on the connection. One that left early stays in this set.
    unfinished: Members,
    /// The members that have to leave.
    stalled: Members,
    /// For each member that waits for its statement to start: those that may be ahead of it.
    waiting: Vec<Option<(Members, Waker)>>,
    /// When the server is known to have had the requests.
    started: Option<Instant>,
}

/// One read's place in a group.
pub(super) struct Member {
    group: Arc<Group>,
    index: usize,
}

/// Makes a group of `size` on a loan on which nothing has been sent.
pub(super) fn form(
    loan: &AnyLoan<Connection>,
    size: usize,
    size_limit: &Arc<GroupSize>,
) -> impl Iterator<Item = Member> + use<> {
    let state = State {
        cork: loan.task.driver_task.poll_inline(),
        expected: Members::MAX >> (Members::BITS as usize - size),
        unfinished: 0,
        stalled: 0,
        waiting: vec![None; size],
        started: None,
    };
    let group = Arc::new(Group {
        state: Mutex::new(state),
        sending: Mutex::new(()),
        size_limit: Arc::clone(size_limit),
        watchdog: OnceLock::new(),
    });
    // Behind a pooler, the members cannot do this themselves while others are waiting for replies.
    loan.expire_types(false);
    let connection = Arc::clone(loan);
    let mut ping = async move { drop(connection.ping().await) }.boxed();
    // The first poll queues the ping, ahead of every member's request.
    if (&mut ping).now_or_never().is_none() {
        let watchdog = loan.task.runtime.spawn(watch(Arc::downgrade(&group), ping));
        group.watchdog.get_or_init(|| watchdog.abort_handle());
    }
    (0..size).map(move |index| Member {
        group: Arc::clone(&group),
        index,
    })
}

async fn watch(group: Weak<Group>, ping: BoxFuture<'static, ()>) -> Option<()> {
    let mut ping = maybe_done(ping);
    if timeout(CORK_TIMEOUT, &mut ping).await.is_err() {
        let cork = group.upgrade()?.state.lock().cork.take();
        drop(cork);
        let _ = timeout(PING_TIMEOUT, &mut ping).await;
    }
    // The ping's future holds the loan.
    drop(ping);
    group.upgrade()?.state.lock().started = Some(Instant::now());
    loop {
        sleep(STALL_THRESHOLD).await;
        group.upgrade()?.evict_stalled();
    }
}

impl Group {
    fn evict_stalled(&self) {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let is_first_stall = state.stalled == 0;
        let mut wakers = Vec::new();
        for (index, entry) in state.waiting.iter_mut().enumerate() {
            if let Some((_, waker)) = entry.take_if(|(ahead, _)| *ahead & state.unfinished != 0) {
                state.stalled |= 1 << index;
                wakers.push(waker);
            }
        }
        drop(guard);
        if is_first_stall && !wakers.is_empty() {
            self.size_limit.set(self.size_limit.get() / 2);
        }
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(watchdog) = self.watchdog.get() {
            watchdog.abort();
        }
        let state = self.state.get_mut();
        let was_quick = (state.started).is_none_or(|it| it.elapsed() < STALL_THRESHOLD / 2);
        if was_quick && state.unfinished == 0 {
            self.size_limit.set(self.size_limit.get() + 1);
        }
    }
}

impl Member {
    /// Awaits the start of this member's statement. Gives `None` if it is stuck behind another.
    pub async fn unless_stalled<F: Future>(&self, mut start: Pin<&mut F>) -> Option<F::Output> {
        let wake_flag = Arc::new(WakeFlag::default());
        let waker = Waker::from(Arc::clone(&wake_flag));
        waker.wake_by_ref();
        poll_fn(|context| {
            wake_flag.task.register(context.waker());
            // The task may have been woken for something else. Polling the statement then would
            // count the members behind it as ahead, and make a slow read start again.
            if !wake_flag.is_set.swap(false, SeqCst) {
                return Poll::Pending;
            }
            let sending = self.group.sending.lock();
            let progress = start.as_mut().poll(&mut Context::from_waker(&waker));
            let mut state = self.group.state.lock();
            drop(sending);
            state.unfinished |= self.bit();
            // Any poll may have sent a request: a statement is sent once it has been prepared. So all
            // members that have begun may be ahead. Counting one too many only sends this read again.
            let ahead = state.unfinished & !self.bit();
            let progress = match progress {
                Poll::Pending if state.stalled & self.bit() != 0 => Poll::Ready(None),
                progress => progress.map(Some),
            };
            state.waiting[self.index] = (progress.is_pending()).then(|| (ahead, waker.clone()));
            let cork = state.arrive(self.bit());
            // Dropping the cork writes to the socket, so the lock is released first.
            drop((state, cork));
            progress
        })
        .await
    }

    /// Leaves the group after the whole reply has been read.
    pub fn finish(self) {
        self.group.state.lock().unfinished &= !self.bit();
    }

    fn bit(&self) -> Members {
        1 << self.index
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let mut state = self.group.state.lock();
        let (waiting, cork) = (state.waiting[self.index].take(), state.arrive(self.bit()));
        drop((state, waiting, cork));
    }
}

/// A waker that records its use, and then wakes a member's task.
#[derive(Default)]
struct WakeFlag {
    is_set: AtomicBool,
    task: AtomicWaker,
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, SeqCst);
        self.task.wake();
    }
}

impl State {
    /// Stops waiting for a member, and gives the cork if that was the last one.
    fn arrive(&mut self, member: Members) -> Option<InlinePoll> {
        self.expected &= !member;
        self.cork.take_if(|_| self.expected == 0)
    }
}
