//! A pool's limits, and the rules that they obey.

use std::fmt;
use std::time::Duration;

/// A length of time, or none at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeLimit {
    /// This long.
    After(Duration),
    /// Switched off.
    Never,
}

impl TimeLimit {
    /// The length, unless this is [`Never`](Self::Never).
    pub const fn duration(self) -> Option<Duration> {
        match self {
            Self::After(duration) => Some(duration),
            Self::Never => None,
        }
    }
}

impl From<Duration> for TimeLimit {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

/// The limits in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Limits {
    pub max_size: usize,
    pub min_idle: usize,
    pub max_waiters: Option<usize>,
    pub max_connecting: usize,
    pub acquire_timeout: TimeLimit,
    pub connect_timeout: TimeLimit,
    pub validate_after: TimeLimit,
    pub validate_timeout: TimeLimit,
    pub reset_timeout: TimeLimit,
    pub idle_timeout: TimeLimit,
    pub max_lifetime: TimeLimit,
    pub keepalive: TimeLimit,
    pub leak_threshold: TimeLimit,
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
        idle_timeout: TimeLimit::After(Duration::from_secs(600)),
        max_lifetime: TimeLimit::After(Duration::from_secs(1800)),
        keepalive: TimeLimit::After(Duration::from_secs(120)),
        leak_threshold: TimeLimit::Never,
    };
}

/// The connections that a server has, and the fleet that shares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Budget {
    pub server: usize,
    pub reserved: usize,
    pub instances: usize,
}

/// What the user wrote.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Options {
    pub max_size: Option<usize>,
    pub min_idle: Option<usize>,
    pub max_waiters: Option<usize>,
    pub max_connecting: Option<usize>,
    pub acquire_timeout: Option<TimeLimit>,
    pub connect_timeout: Option<TimeLimit>,
    pub validate_after: Option<TimeLimit>,
    pub validate_timeout: Option<TimeLimit>,
    pub reset_timeout: Option<TimeLimit>,
    pub idle_timeout: Option<TimeLimit>,
    pub max_lifetime: Option<TimeLimit>,
    pub keepalive: Option<TimeLimit>,
    pub leak_threshold: Option<TimeLimit>,
    pub budget: Option<Budget>,
}

impl Options {
    /// Fills in the defaults.
    pub(crate) fn resolve(&self) -> Result<Limits, ConfigError> {
        let default = Limits::DEFAULT;
        Ok(Limits {
            max_size: self.max_size.unwrap_or(default.max_size),
            min_idle: self.min_idle.unwrap_or(default.min_idle),
            max_waiters: self.max_waiters,
            max_connecting: self.max_connecting.unwrap_or(default.max_connecting),
            acquire_timeout: self.acquire_timeout.unwrap_or(default.acquire_timeout),
            connect_timeout: self.connect_timeout.unwrap_or(default.connect_timeout),
            validate_after: self.validate_after.unwrap_or(default.validate_after),
            validate_timeout: self.validate_timeout.unwrap_or(default.validate_timeout),
            reset_timeout: self.reset_timeout.unwrap_or(default.reset_timeout),
            idle_timeout: self.idle_timeout.unwrap_or(default.idle_timeout),
            max_lifetime: self.max_lifetime.unwrap_or(default.max_lifetime),
            keepalive: self.keepalive.unwrap_or(default.keepalive),
            leak_threshold: self.leak_threshold.unwrap_or(default.leak_threshold),
        })
    }

    /// Judges a new `max_size` for a running pool.
    pub(crate) fn check_resize(&self, max_size: usize) -> Result<(), ConfigError> {
        let max_size = Some(max_size);
        Self { max_size, ..*self }.resolve().map(drop)
    }
}

/// A configuration that was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(String);

impl ConfigError {
    /// A refusal in a connector's own words.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ConfigError {}
