//! The state of the pool when a caller was refused, and the error text that describes it.

use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Health;
use crate::types::driver_pool::HANDLE_ID;
use crate::types::error::{Asked, Cause, Chain};
use crate::types::record::Holder;
use crate::types::time::{COARSE_LAG, Nanos};

/// How many of the oldest loans a timeout names.
const NAMED_LOANS: usize = 3;

/// Where the pool's resources and callers are.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub max_size: usize,
    pub size: usize,
    pub idle: usize,
    pub in_use: usize,
    pub opening: usize,
    pub waiting: usize,
    pub paused: bool,
}

impl Counts {
    /// Resources in a check, a reset or a close.
    fn in_maintenance(&self) -> usize {
        self.size - self.idle - self.in_use - self.opening
    }
}

#[derive(Default)]
pub(crate) struct Diagnosis {
    pub counts: Counts,
    pub health: Option<Health>,
    /// For a waiter that was shed: the time that it should have had left.
    pub time_needed: Option<Nanos>,
    /// The latest connect's error, and its age.
    pub last_error: Option<(Cause, Nanos)>,
    /// The remaining fields need a scan of every resource, so they are filled only for a timeout.
    pub holders: Arc<[Holder]>,
    pub longest_connect: Option<Nanos>,
    pub longest_maintenance: Option<Nanos>,
}

impl Diagnosis {
    pub fn last_error(&self) -> Option<&Cause> {
        self.last_error.as_ref().map(|(cause, _)| cause)
    }

    /// Writes the text of a timeout: its likely cause, the counts, and the oldest loans.
    pub fn explain(&self, f: &mut fmt::Formatter<'_>, asked: Asked, waited: Nanos) -> fmt::Result {
        write!(f, "timed out after {} ", Rounded(waited))?;
        match asked {
            Asked::Loan(site, _) => write!(f, "waiting for a loan at {site}: ")?,
            Asked::WarmUp => f.write_str("warming up: ")?,
            Asked::Close => f.write_str("closing: ")?,
        }
        match self.time_needed {
            Some(needed) => write!(f, "{}", TooLate(needed))?,
            None => self.likely_cause(f, asked, waited)?,
        }
        self.summarize(f)?;
        let mut oldest: Vec<&Holder> = self.holders.iter().collect();
        oldest.sort_unstable_by_key(|holder| (Reverse(holder.held), holder.id));
        for (index, holder) in oldest.iter().take(NAMED_LOANS).enumerate() {
            let lead = if index == 0 { "; oldest loans: " } else { ", " };
            let (id, site, held) = (Numbered(holder.id), holder.caller, Rounded(holder.held));
            write!(f, "{lead}{id} from {site} for {held}")?;
        }
        if let Asked::Loan(_, caller) = asked
            && let Some(own) = oldest.iter().find(|each| each.borrower == caller)
        {
            let (noun, id, site) = (caller.noun(), Numbered(own.id), own.caller);
            write!(f, "; the waiting {noun} itself borrowed {id} at {site}")?;
        }
        Ok(())
    }

    /// Writes the counts and the last connect error.
    pub fn summarize(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = &self.counts;
        write!(f, " ({} of {} in use", counts.in_use, counts.max_size)?;
        let others = [
            (counts.idle, "idle"),
            (counts.opening, "connecting"),
            (counts.in_maintenance(), "in a check, reset or close"),
            (counts.waiting, "waiting"),
        ];
        for (count, state) in others.into_iter().filter(|&(count, _)| count > 0) {
            write!(f, ", {count} {state}")?;
        }
        f.write_str(")")?;
        self.last_error.as_ref().map_or(Ok(()), |(cause, age)| {
            let (age, cause) = (Rounded(*age), Chain(&**cause));
            write!(f, "; last connect error, {age} ago: {cause}")
        })
    }

    fn likely_cause(&self, f: &mut fmt::Formatter<'_>, asked: Asked, waited: Nanos) -> fmt::Result {
        let counts = &self.counts;
        let has_room = counts.in_use < counts.max_size;
        let outlasted = |holder: &&Holder| holder.held.0.saturating_add(COARSE_LAG.0) >= waited.0;
        let stuck = self.holders.iter().filter(outlasted).count();
        // A quick job that merely happened to be running is not why the caller waited.
        let held_up = |job: Option<Nanos>| has_room && job.is_some_and(|age| age.0 >= waited.0 / 2);
        f.write_str(match asked {
            Asked::Close if counts.in_use > 0 => "loans are still out",
            Asked::Close => "a hook has not finished",
            _ if counts.paused => "the pool is paused",
            _ if has_room && self.last_error.is_some() => "connects are failing",
            _ if held_up(self.longest_connect) => "connects are slow",
            _ if held_up(self.longest_maintenance) => "checks, resets or closes are slow",
            _ if counts.in_use > 0 && stuck >= counts.in_use => {
                "no loan came back in that time, so look for a leak or a long hold"
            }
            _ if counts.in_use > self.holders.len() && stuck == self.holders.len() => {
                "a backlog, or a waiter that was served and is not being polled"
            }
            _ => "loans come back too slowly for the backlog",
        })
    }
}

/// Why a waiter was shed, given the time that it needed.
pub(crate) struct TooLate(pub Nanos);

impl fmt::Display for TooLate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let needed = Rounded(self.0);
        write!(
            f,
            "overloaded, with less of its scope's timeout left than the {needed} that such calls need"
        )
    }
}

/// A loan, by the id of its resource if it has one.
struct Numbered(u64);

impl fmt::Display for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            HANDLE_ID => f.write_str("one"),
            id => write!(f, "#{id}"),
        }
    }
}

/// A time in whole milliseconds, or from one second on in tenths of a second.
struct Rounded(Nanos);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Duration::from(self.0) {
            time if time.as_secs() == 0 => write!(f, "{}ms", time.as_millis()),
            time => write!(f, "{time:.1?}"),
        }
    }
}
