//! Reading the clocks and the caller's identity, which the layers below take as arguments.

use super::sync;
use crate::types::record::{Borrower, Caller, Site};
use crate::types::time::{CoarseInstant, Instant, Now};

impl Instant {
    #[inline]
    pub fn now() -> Self {
        Self(sync::exact_nanos())
    }
}

impl CoarseInstant {
    #[inline]
    pub fn now() -> Self {
        Self(sync::coarse_nanos())
    }
}

impl Now {
    #[inline]
    pub fn read() -> Self {
        let (exact, coarse) = (Instant::now(), CoarseInstant::now());
        Self { exact, coarse }
    }
}

impl Borrower {
    /// The task that is running, or else this thread.
    #[inline]
    pub fn current() -> Self {
        #[cfg(feature = "tokio")]
        if let Some(task) = tokio::task::try_id() {
            // Hashing is the only way to get a number from a task's id.
            return Self::task(std::hash::BuildHasher::hash_one(
                &rustc_hash::FxBuildHasher,
                task,
            ));
        }
        Self::thread(sync::thread_number() as u64)
    }
}

impl Caller {
    /// The call at `site`, in the span that is current. With no subscriber that costs one load.
    #[inline]
    pub fn current(site: Site) -> Self {
        #[cfg(feature = "tracing")]
        use tracing::{dispatcher::get_default, level_filters::LevelFilter};
        Self {
            site,
            #[cfg(feature = "tracing")]
            span: (LevelFilter::current() != LevelFilter::OFF)
                .then(|| get_default(|it| it.current_span().metadata()))
                .flatten(),
        }
    }
}
