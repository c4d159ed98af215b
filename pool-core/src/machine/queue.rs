//! The waiters, in order of arrival, each with a deadline.
//!
//! Nearly all have the pool's own timeout, so their deadlines are in order too, and a deque serves
//! both orders. The few that would break that order go in a pair of trees.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::clock::{Exact, Span};

/// A waiter's place. It keeps it if the resource that it was handed proves broken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub ticket: u64,
    pub since: Exact,
    pub deadline: Exact,
}

/// How much later than asked a deadline may be made, to keep it in the line. Callers read the clock
/// before they take the lock, so they arrive a little out of order.
const SLACK: Span = Span(500_000);

/// How many empty seats are not worth closing up.
const VACANCIES: usize = 256;

/// The fields that every push and pop write come first, so that they share a cache line.
#[repr(C)]
pub(super) struct Queue<W> {
    /// Sorted by ticket and by deadline. A waiter who left is a `None`, never at the front.
    line: VecDeque<(Place, Option<W>)>,
    last_ticket: u64,
    last_deadline: Exact,
    vacant: usize,
    others: BTreeMap<u64, (Place, W)>,
    other_deadlines: BTreeSet<(Exact, u64)>,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            line: VecDeque::new(),
            last_ticket: 0,
            last_deadline: Exact::NEVER,
            vacant: 0,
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

    pub fn take_ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    /// Adds the waiter with the newest ticket.
    #[inline]
    pub fn push(&mut self, mut place: Place, waiter: W) {
        if !self.line.is_empty() {
            if self.last_deadline.since(place.deadline) > SLACK {
                return self.insert(place, waiter);
            }
            place.deadline = place.deadline.max(self.last_deadline);
        }
        self.last_deadline = place.deadline;
        self.line.push_back((place, Some(waiter)));
    }

    /// Takes the waiter who came first.
    #[inline]
    pub fn pop(&mut self) -> Option<(Place, W)> {
        if self.vacant == 0 && self.others.is_empty() {
            let (place, waiter) = self.line.pop_front()?;
            return Some((place, waiter?));
        }
        let in_line = self.line.front().map(|(place, _)| place.ticket);
        match self.others.keys().next() {
            Some(&ticket) if in_line.is_none_or(|first| ticket < first) => self.take_other(ticket),
            _ => self.take_from_line(0),
        }
    }

    /// Takes any waiter whose deadline has come.
    pub fn pop_expired(&mut self, now: Exact) -> Option<(Place, W)> {
        match (self.other_deadlines.first(), self.line.front()) {
            (Some(&(deadline, ticket)), _) if deadline <= now => self.take_other(ticket),
            (_, Some((place, _))) if place.deadline <= now => self.take_from_line(0),
            _ => None,
        }
    }

    pub fn remove(&mut self, ticket: u64) -> Option<W> {
        let in_line = self
            .find(ticket)
            .and_then(|index| self.take_from_line(index));
        let (_, waiter) = in_line.or_else(|| self.take_other(ticket))?;
        // Keeps memory in step with the waiters when many leave behind one who stays.
        if self.vacant > VACANCIES.max(self.line.len() / 2) {
            self.line.retain(|(_, waiter)| waiter.is_some());
            self.vacant = 0;
        }
        Some(waiter)
    }

    pub fn next_deadline(&self) -> Exact {
        let in_line = self.line.front().map(|(place, _)| place.deadline);
        let other = self.other_deadlines.first().map(|&(deadline, _)| deadline);
        let earliest = in_line.into_iter().chain(other).min();
        earliest.unwrap_or(Exact::NEVER)
    }

    /// Gives back the memory of a past crowd.
    pub fn shrink(&mut self) {
        self.line.shrink_to(4 * self.line.len().max(16));
    }

    /// Tickets are mostly consecutive, which spares a search through seats that other cores wrote.
    fn find(&self, ticket: u64) -> Option<usize> {
        let guess = ticket.checked_sub(self.line.front()?.0.ticket)? as usize;
        match self.line.get(guess) {
            Some((place, _)) if place.ticket == ticket => Some(guess),
            _ => (self
                .line
                .binary_search_by_key(&ticket, |seat| seat.0.ticket))
            .ok(),
        }
    }

    fn take_from_line(&mut self, index: usize) -> Option<(Place, W)> {
        let (place, waiter) = self.line.get_mut(index)?;
        let taken = (*place, waiter.take()?);
        self.vacant += 1;
        while self.line.pop_front_if(|seat| seat.1.is_none()).is_some() {
            self.vacant -= 1;
        }
        Some(taken)
    }

    /// Adds a waiter at any place.
    #[cold]
    pub fn insert(&mut self, place: Place, waiter: W) {
        self.others.insert(place.ticket, (place, waiter));
        self.other_deadlines.insert((place.deadline, place.ticket));
    }

    fn take_other(&mut self, ticket: u64) -> Option<(Place, W)> {
        let (place, waiter) = self.others.remove(&ticket)?;
        self.other_deadlines.remove(&(place.deadline, ticket));
        Some((place, waiter))
    }
}
