//! Waiters in order of arrival, each with a deadline of its own.
//!
//! Most waiters are served long before their deadline, so joining and being served touch only a
//! deque. Deadlines are sorted later, and only for those who still wait when the timer asks.
//!
//! Neither joining nor being served reads another waiter's entry. Another core has often just written
//! it, and fetching it would keep the pool's lock held for longer.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::types::time::{Instant, Nanos};

/// How many dead entries a container may hold, beyond one for each waiter, before it is cleaned.
const SLACK: usize = 32;

/// A waiter's position. The waiter keeps it if the resource that it was handed proves unfit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub number: u64,
    pub since: Instant,
    pub deadline: Instant,
    /// See [`Timeout::scope`](super::Timeout::scope).
    pub scope_timeout: Nanos,
}

#[repr(C)]
pub(super) struct Queue<W> {
    /// Sorted by ticket number. A waiter who leaves is replaced with `None`. The first entry is
    /// never `None`.
    entries: VecDeque<(Ticket, Option<W>)>,
    len: usize,
    /// The number of every entry is below this.
    end: u64,
    /// The deadline and number of each waiter below `unsorted_from`, and of some who have gone.
    deadlines: BinaryHeap<Reverse<(Instant, u64)>>,
    unsorted_from: u64,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            len: 0,
            end: 0,
            deadlines: BinaryHeap::new(),
            unsorted_from: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a waiter at the position of its ticket, which for a new ticket is the back.
    #[inline(always)]
    pub fn insert(&mut self, ticket: Ticket, waiter: W) {
        self.len += 1;
        if ticket.number < self.unsorted_from {
            self.deadlines
                .push(Reverse((ticket.deadline, ticket.number)));
        }
        if ticket.number >= self.end {
            self.end = ticket.number + 1;
            return self.entries.push_back((ticket, Some(waiter)));
        }
        match self.position(ticket.number) {
            Ok(index) => self.entries[index] = (ticket, Some(waiter)),
            Err(index) => self.entries.insert(index, (ticket, Some(waiter))),
        }
    }

    /// Takes the waiter who came first.
    #[inline]
    pub fn pop(&mut self) -> Option<(Ticket, W)> {
        let (ticket, waiter) = self.entries.pop_front()?;
        self.note_departure();
        Some((ticket, waiter.expect("the first entry has a waiter")))
    }

    pub fn remove(&mut self, number: u64) -> Option<(Ticket, W)> {
        self.take(self.position(number).ok()?)
    }

    /// Takes a waiter whose deadline has come.
    pub fn pop_expired(&mut self, now: Instant) -> Option<(Ticket, W)> {
        let (deadline, index) = self.earliest()?;
        (deadline <= now).then(|| self.take(index))?
    }

    pub fn next_deadline(&mut self) -> Instant {
        self.earliest()
            .map_or(Instant::NEVER, |(deadline, _)| deadline)
    }

    /// Frees the memory that a past crowd needed.
    pub fn shrink(&mut self) {
        if self.deadlines.len() > 2 * self.len + SLACK {
            (self.deadlines, self.unsorted_from) = (BinaryHeap::new(), 0);
        }
        self.deadlines.shrink_to(4 * self.len + SLACK);
        self.entries.shrink_to(4 * self.len + SLACK);
    }

    fn position(&self, number: u64) -> Result<usize, usize> {
        (self.entries).binary_search_by_key(&number, |(ticket, _)| ticket.number)
    }

    fn take(&mut self, index: usize) -> Option<(Ticket, W)> {
        let (ticket, waiter) = self.entries.get_mut(index)?;
        let taken = (*ticket, waiter.take()?);
        self.note_departure();
        Some(taken)
    }

    /// Counts a waiter as gone, and removes dead entries if there are any.
    #[inline(always)]
    fn note_departure(&mut self) {
        self.len -= 1;
        while self.entries.len() > self.len
            && (self.entries.pop_front_if(|(_, waiter)| waiter.is_none())).is_some()
        {}
        if self.entries.len() > 2 * self.len + SLACK {
            self.entries.retain(|(_, waiter)| waiter.is_some());
        }
    }

    /// The earliest deadline, and the index of its waiter.
    fn earliest(&mut self) -> Option<(Instant, usize)> {
        let (Ok(first) | Err(first)) = self.position(self.unsorted_from);
        for (ticket, _) in self.entries.range(first..) {
            self.deadlines
                .push(Reverse((ticket.deadline, ticket.number)));
            self.unsorted_from = ticket.number + 1;
        }
        loop {
            let &Reverse((deadline, number)) = self.deadlines.peek()?;
            if let Ok(index) = self.position(number)
                && let (ticket, Some(_)) = &self.entries[index]
                && ticket.deadline == deadline
            {
                return Some((deadline, index));
            }
            self.deadlines.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::time::TimePoint;

    /// The queue is compared with a plain list. Most waiters leave early, and some come back.
    #[test]
    fn it_keeps_order_and_deadlines_in_little_room() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut queue, mut list) = (Queue::new(), Vec::<Ticket>::new());
        let mut now = TimePoint(0);
        for number in 0..100_000 {
            now = now.after(Nanos(rng.u64(..100_000)));
            match rng.u32(..1000) {
                0..5 => {
                    let first = (!list.is_empty()).then(|| list.remove(0).number);
                    assert_eq!(queue.pop().map(|(_, waiter)| waiter), first);
                }
                5..500 => {
                    let timeout = Nanos::millis(if rng.u8(..) == 0 { 1 } else { 300 });
                    let (since, deadline) = (now, now.after(timeout));
                    let ticket = Ticket {
                        number,
                        since,
                        deadline,
                        scope_timeout: Nanos::NEVER,
                    };
                    queue.insert(ticket, number);
                    list.push(ticket);
                }
                _ if list.len() > 5 => {
                    let index = rng.usize(3..list.len());
                    let ticket = list.remove(index);
                    let removed = [(); 2].map(|()| queue.remove(ticket.number).map(|it| it.1));
                    assert_eq!(removed, [Some(ticket.number), None]);
                    if rng.u8(..50) == 0 {
                        queue.insert(ticket, ticket.number);
                        list.insert(index, ticket);
                    }
                }
                _ => {}
            }
            assert_eq!(queue.len(), list.len());
            assert!(queue.entries.len() <= 2 * list.len() + SLACK);
            if rng.u8(..4) == 0 {
                while let Some((_, number)) = queue.pop_expired(now) {
                    let index = list.iter().position(|it| it.number == number).unwrap();
                    assert!(list.remove(index).deadline <= now);
                }
                queue.shrink();
                assert!(queue.deadlines.len() <= 2 * list.len() + SLACK);
                let earliest = list.iter().map(|it| it.deadline).min();
                assert_eq!(queue.next_deadline(), earliest.unwrap_or(Instant::NEVER));
                assert!(queue.next_deadline() > now);
            }
        }
    }
}
