//! The listeners that the `tracing` and `metrics` features give every pool.

#[cfg(feature = "metrics")]
mod metrics;
#[cfg(feature = "tracing")]
mod tracing;

use crate::Limits;
use crate::event::Listener;

/// Those that need to hear of every loan.
#[allow(unused_variables, reason = "without the feature there are none")]
pub(crate) fn of_each_loan(label: &str, limits: &Limits) -> Vec<Listener> {
    vec![
        #[cfg(feature = "metrics")]
        metrics::listener(label, limits),
    ]
}

/// Those that can do without the loans that involve no wait, and so leave the hot path alone.
#[allow(unused_variables, reason = "without the feature there are none")]
pub(crate) fn of_the_unusual(limits: &Limits) -> Vec<Listener> {
    vec![
        #[cfg(feature = "tracing")]
        tracing::listener(limits),
    ]
}
