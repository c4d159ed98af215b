//! The reads that are waiting for a loan, and how a read that gets one invites them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::panic::Location;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::{Either, poll_fn, select};
use parking_lot::Mutex;
use pool_core::SessionValues;
use pool_core::adapter::{AnyLoan, AnyPool, withdraw};
use tokio::sync::oneshot;

use super::group::{self, GroupSize, Member};
use crate::{Connection, Error};

/// A loan in read mode, and the read's place in its group if it shares the loan.
type Borrowed = (AnyLoan<Connection>, Option<Member>);

/// The waiting reads of one pool.
#[derive(Default)]
pub(crate) struct Queue {
    waiters: Mutex<Waiters>,
    hasher: RandomState,
    group_size: Arc<GroupSize>,
}

#[derive(Default)]
struct Waiters {
    by_ticket: BTreeMap<Ticket, (Conditions, oneshot::Sender<Borrowed>)>,
    arrivals: u64,
}

/// The hash of a read's conditions, and then its number in the order of arrival.
type Ticket = (u64, u64);

/// What two reads must have in common to share a loan.
#[derive(PartialEq, Eq, Hash)]
struct Conditions {
    session: Option<SessionValues>,
    /// Reads under a scope's `max_loans` must not keep other loans busy.
    loan_limit: Option<usize>,
}

/// Borrows a connection for a read. With a queue, the loan may be shared with other reads.
pub(super) async fn borrow(
    pool: &dyn AnyPool<Connection>,
    site: &'static Location<'static>,
    queue: Option<&Queue>,
) -> Result<Borrowed, Error> {
    let mut own_loan = pool.borrow(site);
    let conditions = || Conditions {
        session: pool.session_values().cloned(),
        loan_limit: pool.loan_limit_id(),
    };
    let loan = match (
        poll_fn(|context| Poll::Ready(own_loan.as_mut().poll(context))).await,
        queue,
    ) {
        (Poll::Ready(loan), _) => loan?,
        (Poll::Pending, None) => own_loan.await?,
        (Poll::Pending, Some(queue)) => {
            let (mut entry, invitation) = queue.enter(conditions());
            match select(invitation, own_loan).await {
                Either::Left((Ok(borrowed), own_loan)) => {
                    withdraw(own_loan);
                    entry.ticket = None;
                    return Ok(borrowed);
                }
                Either::Left((Err(_), own_loan)) => own_loan.await?,
                Either::Right((loan, _)) => loan?,
            }
        }
    };
    loan.enter_read_mode();
    let member = queue.and_then(|queue| queue.invite(&loan, conditions));
    Ok((loan, member))
}

impl Queue {
    fn enter(&self, conditions: Conditions) -> (Entry<'_>, oneshot::Receiver<Borrowed>) {
        let (sender, receiver) = oneshot::channel();
        let hash = self.hasher.hash_one(&conditions);
        let mut waiters = self.waiters.lock();
        waiters.arrivals += 1;
        let ticket = (hash, waiters.arrivals);
        waiters.by_ticket.insert(ticket, (conditions, sender));
        let entry = Entry {
            queue: self,
            ticket: Some(ticket),
        };
        (entry, receiver)
    }

    /// Shares a loan with the reads that have waited longest under the same conditions, if there are
    /// any. Gives the caller's own place in the group.
    fn invite(
        &self,
        loan: &AnyLoan<Connection>,
        conditions: impl FnOnce() -> Conditions,
    ) -> Option<Member> {
        let mut waiters = self.waiters.lock();
        if waiters.by_ticket.is_empty() {
            return None;
        }
        let conditions = conditions();
        let hash = self.hasher.hash_one(&conditions);
        let size_limit = self.group_size.get();
        let guests: Vec<_> = (waiters.by_ticket)
            .extract_if((hash, 0)..=(hash, u64::MAX), |_, (theirs, _)| {
                *theirs == conditions
            })
            .take(size_limit - 1)
            .map(|(_, (_, sender))| sender)
            .collect();
        drop(waiters);
        // While the limit is one, a group of one is timed, so that the limit can rise again.
        if guests.is_empty() && size_limit > 1 {
            return None;
        }

        let mut members = group::form(loan, 1 + guests.len(), &self.group_size);
        let own = members.next();
        for (guest, member) in guests.into_iter().zip(members) {
            // A guest that has just left drops its place, and the group goes on without it.
            let _ = guest.send((Arc::clone(loan), Some(member)));
        }
        own
    }
}

/// Takes a read off the queue when it stops waiting, unless an invitation already has.
struct Entry<'a> {
    queue: &'a Queue,
    ticket: Option<Ticket>,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            // The sender is dropped after the lock is released, because that may wake a task.
            let _waiter = self.queue.waiters.lock().by_ticket.remove(&ticket);
        }
    }
}
