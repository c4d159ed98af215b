//! The span, the log line and the histogram of each statement. Without the features `tracing` and
//! `metrics`, none of this does anything.

#![cfg_attr(
    not(all(feature = "metrics", feature = "tracing")),
    allow(
        dead_code,
        unused_variables,
        clippy::extra_unused_type_parameters,
        reason = "each feature uses a part"
    )
)]

#[cfg(feature = "metrics")]
mod histogram;
#[cfg(feature = "tracing")]
mod redact;
#[cfg(feature = "tracing")]
mod span;

use std::borrow::Cow;
use std::time::{Duration, Instant};

use pool_core::Settings;

use crate::{Error, ErrorKind, Request, Session};

/// What a connection's statements are reported under.
pub(crate) struct Labels {
    pub pool: String,
    pub address: Option<String>,
    pub port: Option<u16>,
    pub database: Option<String>,
    slow_statement: Option<Duration>,
    #[cfg(feature = "metrics")]
    successes: std::sync::OnceLock<metrics::Histogram>,
}

impl Labels {
    pub fn new(settings: &Settings) -> Self {
        Self {
            pool: settings.events.label().to_owned(),
            address: None,
            port: None,
            database: None,
            slow_statement: settings.limits.slow_statement.duration(),
            #[cfg(feature = "metrics")]
            successes: std::sync::OnceLock::new(),
        }
    }
}

/// How a call ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    /// It succeeded, and returned or changed this many rows, if that is known.
    Rows(Option<u64>),
    Failed(&'a Error),
    /// Its future was dropped.
    Abandoned,
}

impl<'a> Outcome<'a> {
    /// The outcome of a call that has no rows.
    pub fn of<T>(result: &'a Result<T, impl AsRef<Error>>) -> Self {
        match result {
            Ok(_) => Self::Rows(None),
            Err(error) => Self::Failed(error.as_ref()),
        }
    }

    /// The value of `db.response.status_code`.
    fn code(self) -> Option<&'a str> {
        match self {
            Self::Failed(error) => error.code(),
            Self::Rows(_) | Self::Abandoned => None,
        }
    }

    /// The value of `error.type`. An error's text is never reported, as it may quote a parameter.
    fn error_type(self) -> Option<Cow<'a, str>> {
        match (self, self.code()) {
            (_, Some(code)) => Some(code.into()),
            (Self::Failed(error), None) => Some(format!("{:?}", error.kind()).into()),
            (Self::Abandoned, None) => Some("Abandoned".into()),
            (Self::Rows(_), None) => None,
        }
    }
}

/// One call, from before its wait for a loan to its end.
pub(crate) struct Observation {
    #[cfg(feature = "tracing")]
    span: span::StatementSpan,
    /// When the call got its connection. The clock is read only if a feature needs it.
    running_since: Option<Instant>,
}

impl Observation {
    pub fn start<S: Session>(sql: &str, request: Request) -> Self {
        Self {
            #[cfg(feature = "tracing")]
            span: span::StatementSpan::new::<S>(sql, request),
            running_since: None,
        }
    }

    /// Ends a call that got no connection, or was refused.
    pub fn end_wait(&self, pool: &str, outcome: Outcome<'_>) {
        #[cfg(feature = "tracing")]
        self.span.end_wait(pool, outcome);
    }

    /// Notes that the call has its connection. Keep the guard until the statement has answered.
    pub fn run<'a, S: Session>(&mut self, session: &'a S, sql: &'a str) -> impl Sized + use<'a, S> {
        let is_timed = cfg!(any(feature = "metrics", feature = "tracing"));
        self.running_since = is_timed.then(Instant::now);
        #[cfg(feature = "tracing")]
        return (self.running_since).map(|since| self.span.run(session, sql, since));
    }

    pub fn end<S: Session>(self, session: &S, outcome: Outcome<'_>) {
        match outcome {
            Outcome::Failed(error) if error.kind() != ErrorKind::TimedOut => {}
            Outcome::Failed(_) | Outcome::Abandoned => session.state().events.query_abandoned(),
            Outcome::Rows(_) => {}
        }
        let Some(since) = self.running_since else {
            return;
        };
        #[cfg(feature = "metrics")]
        histogram::record::<S>(&session.state().labels, since.elapsed(), outcome);
        #[cfg(feature = "tracing")]
        self.span.end(since, outcome);
    }
}
