//! The waiters, in order of arrival, each with a deadline.
//!
//! Nearly all have the pool's own timeout, so their deadlines are in order too, and one line serves
//! both orders. The few that would break that order go in a pair of trees.
//!
//! Every core writes to the line, so a seat is small. Its position gives its ticket, and those who
//! arrive together share a deadline.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::types::time::{Instant, Nanos};

/// A waiter's place. It keeps it if the resource that it was handed proves broken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    pub ticket: u64,
    pub since: Instant,
    pub deadline: Instant,
}

/// How much later than asked a deadline may be made, to share it. Half is for those who come next,
/// and half for callers who read the clock earlier but took the lock later.
const SLACK: Nanos = Nanos(500_000);

/// How many empty seats are not worth closing up.
const VACANCIES: usize = 256;

/// The fields that every push and pop write come first, so that they share a cache line.
#[repr(C)]
pub(super) struct Queue<W> {
    /// A waiter and when it came, for each ticket from the first on. The front seat is not empty.
    line: VecDeque<Option<(Instant, W)>>,
    first_ticket: u64,
    vacant: usize,
    /// The line's deadlines, each with the ticket from which it holds.
    deadlines: VecDeque<(u64, Instant)>,
    others: BTreeMap<u64, (Ticket, W)>,
    other_deadlines: BTreeSet<(Instant, u64)>,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            line: VecDeque::new(),
            first_ticket: 0,
            vacant: 0,
            deadlines: VecDeque::new(),
            others: BTreeMap::new(),
            other_deadlines: BTreeSet::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.line.len() - self.vacant + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty() && self.others.is_empty()
    }

    pub fn next_ticket(&self) -> u64 {
        self.first_ticket + self.line.len() as u64
    }

    /// Uses up the next ticket, for one who will not be in the line.
    pub fn skip_ticket(&mut self) -> u64 {
        let ticket = self.next_ticket();
        self.line.push_back(None);
        self.vacant += 1;
        self.close_up();
        ticket
    }

    /// Adds the waiter with the next ticket, and gives the deadline that it gets.
    #[inline]
    pub fn push(&mut self, place: Ticket, waiter: W) -> Instant {
        let deadline = match self.deadlines.back() {
            Some(&(_, last)) if last >= place.deadline && last.since(place.deadline) <= SLACK => {
                last
            }
            Some(&(_, last)) if last > place.deadline && !self.line.is_empty() => {
                self.skip_ticket();
                return self.insert(place, waiter);
            }
            _ => self.add_deadline(place),
        };
        self.line.push_back(Some((place.since, waiter)));
        deadline
    }

    /// Adds a waiter whose ticket is used up, and gives its deadline.
    #[cold]
    pub fn insert(&mut self, place: Ticket, waiter: W) -> Instant {
        self.others.insert(place.ticket, (place, waiter));
        self.other_deadlines.insert((place.deadline, place.ticket));
        place.deadline
    }

    /// Takes the waiter who came first, and says when it came.
    #[inline]
    pub fn pop(&mut self) -> Option<(Instant, W)> {
        match self.others.first_key_value() {
            Some((&ticket, _)) if ticket < self.first_ticket => self.take_other(ticket),
            _ => self.take_front(),
        }
    }

    /// Takes any waiter whose deadline has come.
    pub fn pop_expired(&mut self, now: Instant) -> Option<(Instant, W)> {
        match self.other_deadlines.first() {
            Some(&(deadline, ticket)) if deadline <= now => self.take_other(ticket),
            _ => (self.front_deadline() <= now).then(|| self.take_front())?,
        }
    }

    pub fn remove(&mut self, ticket: u64) -> Option<W> {
        let index = ticket.checked_sub(self.first_ticket);
        let Some((_, waiter)) = index.and_then(|index| self.line.get_mut(index as usize)?.take())
        else {
            return self.take_other(ticket).map(|(_, waiter)| waiter);
        };
        self.vacant += 1;
        if index == Some(0) || self.is_sparse() {
            self.close_up();
        }
        Some(waiter)
    }

    pub fn next_deadline(&self) -> Instant {
        let other = self.other_deadlines.first();
        (self.front_deadline()).min(other.map_or(Instant::NEVER, |&(deadline, _)| deadline))
    }

    /// Gives back the memory of a past crowd.
    pub fn shrink(&mut self) {
        self.forget_deadlines();
        self.line.shrink_to(4 * self.line.len().max(16));
        self.deadlines.shrink_to(4 * self.deadlines.len().max(16));
    }

    #[cold]
    fn add_deadline(&mut self, place: Ticket) -> Instant {
        let deadline = place.deadline.after(Nanos(SLACK.0 / 2));
        self.deadlines.push_back((place.ticket, deadline));
        self.forget_deadlines();
        deadline
    }

    fn forget_deadlines(&mut self) {
        self.deadlines.drain(..self.past_deadlines());
    }

    /// How many of the deadlines were those of waiters before the first.
    fn past_deadlines(&self) -> usize {
        let begun = (self.deadlines).partition_point(|&(from, _)| from <= self.first_ticket);
        begun.saturating_sub(1)
    }

    fn front_deadline(&self) -> Instant {
        match self.line.is_empty() {
            true => Instant::NEVER,
            false => self.deadlines[self.past_deadlines()].1,
        }
    }

    #[inline]
    fn take_front(&mut self) -> Option<(Instant, W)> {
        let seat = self.line.pop_front()?;
        self.first_ticket += 1;
        while self.vacant > 0 && self.line.pop_front_if(|seat| seat.is_none()).is_some() {
            self.first_ticket += 1;
            self.vacant -= 1;
        }
        seat
    }

    fn is_sparse(&self) -> bool {
        self.vacant > VACANCIES.max(self.line.len() / 8 * 7)
    }

    /// Drops the empty seats at the front. Where many have left behind a few who stay, those few
    /// move to the trees, which keeps memory in step with the waiters.
    fn close_up(&mut self) {
        if self.line.front().is_some_and(Option::is_none) {
            self.vacant -= 1;
            self.take_front();
        }
        while self.is_sparse() {
            let (ticket, deadline) = (self.first_ticket, self.front_deadline());
            let (since, waiter) = self.take_front().expect("the front seat is not empty");
            self.insert(
                Ticket {
                    ticket,
                    since,
                    deadline,
                },
                waiter,
            );
        }
    }

    fn take_other(&mut self, ticket: u64) -> Option<(Instant, W)> {
        let (place, waiter) = self.others.remove(&ticket)?;
        self.other_deadlines.remove(&(place.deadline, ticket));
        Some((place.since, waiter))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::time::TimePoint;

    /// Against a plain list. Most waiters leave early, so the line is often closed up.
    #[test]
    fn it_keeps_order_and_deadlines_in_little_room() {
        let mut rng = fastrand::Rng::with_seed(7);
        let (mut queue, mut list) = (Queue::new(), Vec::<Ticket>::new());
        let (mut now, mut moved) = (TimePoint(0), false);
        for _ in 0..100_000 {
            now = now.after(Nanos(rng.u64(..100_000)));
            match rng.u32(..1000) {
                0 => {
                    let first = (!list.is_empty()).then(|| list.remove(0));
                    assert_eq!(queue.pop(), first.map(|it| (it.since, it.ticket)));
                }
                1..10 => _ = queue.skip_ticket(),
                10..500 => {
                    let timeout = if rng.u8(..) == 0 { 1 } else { 300 };
                    let place = Ticket {
                        ticket: queue.next_ticket(),
                        since: now,
                        deadline: now.after(Nanos::millis(timeout)),
                    };
                    assert!(queue.push(place, place.ticket).since(place.deadline) <= SLACK);
                    list.push(place);
                }
                _ if list.len() > 5 => {
                    let ticket = list.remove(rng.usize(3..list.len())).ticket;
                    assert_eq!([(); 2].map(|()| queue.remove(ticket)), [Some(ticket), None]);
                }
                _ => {}
            }
            while let Some((_, ticket)) = queue.pop_expired(now) {
                let index = list.iter().position(|it| it.ticket == ticket).unwrap();
                assert!(list.remove(index).deadline <= now);
            }
            let earliest = list
                .iter()
                .map(|it| it.deadline)
                .min()
                .unwrap_or(Instant::NEVER);
            assert!((earliest..=earliest.after(SLACK)).contains(&queue.next_deadline()));
            assert!(queue.next_deadline() > now);
            assert_eq!(queue.len(), list.len());
            assert!(queue.line.len() <= 2 * VACANCIES + 8 * list.len());
            moved |= queue.others.len() >= 3;
        }
        assert!(moved);
    }
}
