//! The waiters, in order of arrival, each with a deadline.
//!
//! Nearly all have the pool's own timeout, so their deadlines are in order too, and a deque serves
//! both orders. The few that would break that order go in a pair of trees.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::clock::Exact;

/// A waiter's place. It keeps it if the resource that it was handed proves broken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub ticket: u64,
    pub since: Exact,
    pub deadline: Exact,
}

pub(super) struct Queue<W> {
    /// Sorted by ticket and by deadline. A waiter who left is a `None`, never at either end.
    line: VecDeque<(Place, Option<W>)>,
    len: usize,
    others: BTreeMap<u64, (Place, W)>,
    other_deadlines: BTreeSet<(Exact, u64)>,
}

impl<W> Queue<W> {
    pub fn new() -> Self {
        Self {
            line: VecDeque::new(),
            len: 0,
            others: BTreeMap::new(),
            other_deadlines: BTreeSet::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, place: Place, waiter: W) {
        self.len += 1;
        let follows = |last: &Place| last.ticket < place.ticket && last.deadline <= place.deadline;
        if self.line.back().is_none_or(|(last, _)| follows(last)) {
            self.line.push_back((place, Some(waiter)));
        } else {
            self.others.insert(place.ticket, (place, waiter));
            self.other_deadlines.insert((place.deadline, place.ticket));
        }
    }

    /// Takes the waiter who came first.
    pub fn pop(&mut self) -> Option<(Place, W)> {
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
        let found = self
            .line
            .binary_search_by_key(&ticket, |seat| seat.0.ticket);
        let in_line = found.ok().and_then(|index| self.take_from_line(index));
        let (_, waiter) = in_line.or_else(|| self.take_other(ticket))?;
        // Keeps memory in step with the waiters when many leave behind one who stays.
        if self.line.len() > 2 * self.len {
            self.line.retain(|(_, waiter)| waiter.is_some());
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

    fn take_from_line(&mut self, index: usize) -> Option<(Place, W)> {
        let (place, waiter) = self.line.get_mut(index)?;
        let taken = (*place, waiter.take()?);
        self.len -= 1;
        while self.line.pop_front_if(|seat| seat.1.is_none()).is_some() {}
        if index > 0 {
            while self.line.pop_back_if(|seat| seat.1.is_none()).is_some() {}
        }
        Some(taken)
    }

    fn take_other(&mut self, ticket: u64) -> Option<(Place, W)> {
        let (place, waiter) = self.others.remove(&ticket)?;
        self.other_deadlines.remove(&(place.deadline, ticket));
        self.len -= 1;
        Some((place, waiter))
    }
}
