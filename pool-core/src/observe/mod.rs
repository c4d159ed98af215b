//! The listeners that the `tracing` and `metrics` features give every pool.

#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "tracing")]
mod tracing;

use crate::types::event::Listener;
use crate::{Events, Limits};

/// The events of a pool, heard by the user's `listeners` and by those of the enabled features.
#[allow(unused, reason = "without the features there is nothing to add")]
pub(crate) fn events(label: &str, mut listeners: Vec<Listener>, limits: &Limits) -> Events {
    #[cfg(feature = "metrics")]
    listeners.push(metrics::listener(label, limits));
    let each_loan = !listeners.is_empty();
    // The log has nothing to say about a loan that did not wait, so it leaves the fast path alone.
    #[cfg(feature = "tracing")]
    listeners.push(tracing::listener(limits));
    Events::new(label, listeners, each_loan)
}
