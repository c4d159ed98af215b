//! The limits in force, and their defaults.

use std::time::Duration;

use super::{Options, PoolOption, TimeLimit};

/// A pool's limits, checked, with the defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most resources, counting those being opened and closed.
    pub max_size: usize,
    /// How many are kept ready, while under `max_size`.
    pub min_idle: usize,
    /// How many callers may queue for a busy pool, if there is a limit.
    pub max_waiters: Option<usize>,
    /// How many connects may run at a time.
    pub max_connecting: usize,
    /// The time limit on one acquire.
    pub acquire_timeout: TimeLimit,
    /// The time limit on one connect.
    pub connect_timeout: TimeLimit,
    /// A resource not seen to work for this long is checked before it is lent.
    pub validate_after: TimeLimit,
    /// The time limit on one check.
    pub validate_timeout: TimeLimit,
    /// The time limit on one reset, or one close.
    pub reset_timeout: TimeLimit,
    /// A resource idle for longer is closed, down to `min_idle`.
    pub idle_timeout: TimeLimit,
    /// The longest life of a resource.
    pub max_lifetime: TimeLimit,
    /// How often idle resources are checked.
    pub keepalive: TimeLimit,
    /// A loan held for longer is reported.
    pub leak_threshold: TimeLimit,
    /// A SQL statement that takes longer is logged.
    pub slow_statement: TimeLimit,
}

impl Limits {
    /// The limits of a pool that sets none.
    pub const DEFAULT: Self = Self {
        max_size: 10,
        min_idle: 0,
        max_waiters: None,
        max_connecting: 2,
        acquire_timeout: TimeLimit::After(Duration::from_secs(10)),
        connect_timeout: TimeLimit::After(Duration::from_secs(5)),
        validate_after: TimeLimit::After(Duration::from_secs(1)),
        validate_timeout: TimeLimit::After(Duration::from_secs(2)),
        reset_timeout: TimeLimit::After(Duration::from_secs(5)),
        idle_timeout: TimeLimit::After(Duration::from_mins(10)),
        max_lifetime: TimeLimit::After(Duration::from_mins(30)),
        keepalive: TimeLimit::After(Duration::from_mins(2)),
        leak_threshold: TimeLimit::Never,
        slow_statement: TimeLimit::After(Duration::from_secs(1)),
    };

    pub(super) fn of(options: &Options) -> Self {
        let default = Self::adjusted_defaults(options);
        // An `Option` field that is `None` gets the default, but never more than its `at_most`.
        let ceilings = options.ceilings();
        let count = |option, default| {
            let ceiling = ceilings.count(option);
            (options.count(option)).unwrap_or(ceiling.map_or(default, |it| it.min(default)))
        };
        let refused = |option| options.refused.iter().any(|&(it, _)| it == option);
        let time = |option, default: TimeLimit| match options.time(option) {
            Some(written) => written,
            None if refused(option) => TimeLimit::Never,
            None => ceilings.time(option).map_or(default, |it| it.min(default)),
        };
        Self {
            max_size: count(PoolOption::MaxSize, default.max_size),
            min_idle: count(PoolOption::MinIdle, default.min_idle),
            max_waiters: (options.count(PoolOption::MaxWaiters))
                .or(ceilings.count(PoolOption::MaxWaiters)),
            max_connecting: count(PoolOption::MaxConnecting, default.max_connecting),
            acquire_timeout: time(PoolOption::AcquireTimeout, default.acquire_timeout),
            connect_timeout: time(PoolOption::ConnectTimeout, default.connect_timeout),
            validate_after: time(PoolOption::ValidateAfter, default.validate_after),
            validate_timeout: time(PoolOption::ValidateTimeout, default.validate_timeout),
            reset_timeout: time(PoolOption::ResetTimeout, default.reset_timeout),
            idle_timeout: time(PoolOption::IdleTimeout, default.idle_timeout),
            max_lifetime: time(PoolOption::MaxLifetime, default.max_lifetime),
            keepalive: time(PoolOption::Keepalive, default.keepalive),
            leak_threshold: time(PoolOption::LeakThreshold, default.leak_threshold),
            slow_statement: time(PoolOption::SlowStatement, default.slow_statement),
        }
    }

    /// The defaults, adjusted so that they do not conflict with the limits that the user set.
    fn adjusted_defaults(options: &Options) -> Self {
        let mut default = Self::DEFAULT;
        if options.own_resource && options.switch(PoolOption::Validate).is_none() {
            (default.validate_after, default.keepalive) = (TimeLimit::Never, TimeLimit::Never);
        }
        let idle = options.time(PoolOption::IdleTimeout);
        if let Some(idle) = idle.and_then(TimeLimit::duration) {
            // A lifetime is shortened by up to a fifth, and must still exceed the `idle_timeout`.
            let outlasting = idle.saturating_add(idle / 2);
            default.max_lifetime = default.max_lifetime.max(outlasting.into());
        }
        default
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Value;

    #[test]
    fn a_time_that_the_connector_refuses_is_off_by_default() {
        let mut options = Options::NONE;
        options.refused = &[(PoolOption::Keepalive, "")];
        let expected = Limits {
            keepalive: TimeLimit::Never,
            ..Limits::DEFAULT
        };
        assert_eq!(Limits::of(&options), expected);
    }

    #[test]
    fn a_resource_of_ones_own_is_checked_only_if_there_is_a_hook() {
        let own = Options::NONE.with_own_resource();
        let unchecked = Limits::of(&own);
        assert_eq!(
            [unchecked.validate_after, unchecked.keepalive],
            [TimeLimit::Never; 2]
        );
        let checked = own.with(PoolOption::Validate, Value::Switch(true));
        assert_eq!(Limits::of(&checked), Limits::DEFAULT);
    }
}
