//! Events as log lines, under the target `pinjam`.

use std::time::Duration;

use tracing::{debug, field, info, warn};

use crate::types::error::{Chain, HookError};
use crate::types::event::Listener;
use crate::{CheckoutFailure, CloseReason, ErrorKind, Event, EventKind, Limits};

/// A wait is slow after this long, or after half of `acquire_timeout` if that is sooner.
const SLOW: Duration = Duration::from_secs(1);

pub(super) fn listener(limits: &Limits) -> Listener {
    let timeout = limits.acquire_timeout.duration();
    let slow = timeout.map_or(SLOW, |timeout| SLOW.min(timeout / 2));
    Box::new(move |event| log(event, slow))
}

fn log(event: &Event<'_>, slow: Duration) {
    let (pool, address) = (event.pool, event.address);
    match event.kind {
        EventKind::CheckedOut { id, site, duration } if duration >= slow => {
            warn!(target: "pinjam", pool, id, %site, waited = ?duration, "slow acquire");
        }
        EventKind::CheckoutFailed {
            reason: CheckoutFailure::Error(ErrorKind::TimedOut),
            site,
            duration,
        } => warn!(target: "pinjam", pool, %site, waited = ?duration, "acquire timed out"),
        EventKind::ReturnedInTransaction { id, site } => {
            warn!(target: "pinjam", pool, id, %site, "loan returned inside a transaction");
        }
        EventKind::LeakSuspected { id, site, held } => {
            warn!(target: "pinjam", pool, id, %site, ?held, "loan held past leak_threshold");
        }
        EventKind::MostlyAbandoned { abandoned, calls } => warn!(
            target: "pinjam", pool, abandoned, calls,
            "most calls are abandoned before they finish; give the callers' deadline to a scope's \
             `timeout` or set `max_waiters`, and if they have one already, look for slow queries"
        ),
        EventKind::ConnectionReady { id, duration } => {
            debug!(target: "pinjam", pool, address, id, took = ?duration, "connection ready");
        }
        EventKind::ConnectionClosed { id, reason, error } => {
            let hook_error = error.and_then(|error| error.downcast_ref());
            let abandoned = matches!(hook_error, Some(HookError::Abandoned(_)));
            // Recorded as a string, so that a subscriber escapes whatever a server put in it.
            let text = error.map(|error| Chain(error).to_string());
            let (error, why) = (text.as_deref(), field::debug(reason));
            match reason {
                // A connect that its runtime's shutdown cut short says nothing about the server.
                CloseReason::ConnectFailed if !abandoned => {
                    warn!(target: "pinjam", pool, address, id, error, "connect failed");
                }
                CloseReason::ValidateFailed | CloseReason::ResetFailed | CloseReason::Panicked => {
                    warn!(target: "pinjam", pool, address, id, reason = why, error, "connection closed");
                }
                _ => debug!(target: "pinjam", pool, address, id, reason = why, "connection closed"),
            }
        }
        EventKind::PoolPaused => info!(target: "pinjam", pool, "pool paused"),
        EventKind::PoolResumed => info!(target: "pinjam", pool, "pool resumed"),
        EventKind::PoolCleared => info!(target: "pinjam", pool, "pool cleared"),
        EventKind::PoolResized { max_size } => {
            info!(target: "pinjam", pool, max_size, "pool resized")
        }
        EventKind::PoolClosed => debug!(target: "pinjam", pool, "pool closed"),
        _ => {}
    }
}
