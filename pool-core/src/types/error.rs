//! Why a pool gave no loan.

use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::types::diagnosis::Diagnosis;
use crate::types::record::{Borrower, Site};
use crate::types::time::Nanos;
use crate::{BoxError, CloseReason, Health};

/// What a program can match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The deadline passed, or an overloaded pool saw that a scope's `timeout` could not be met.
    TimedOut,
    /// `max_waiters` callers already wait.
    QueueFull,
    /// The pool is closed.
    Closed,
    /// A connect failed permanently, or during `warm_up`.
    ConnectFailed,
    /// From `warm_up`: the declared budget does not fit the real server.
    OverBudget,
    /// From `try_acquire`: every resource is lent or promised to a waiter.
    AllInUse,
    /// From `try_acquire`: there is room, but nothing is idle yet. A later call may succeed.
    NotReady,
    /// From `try_acquire`: the pool is paused.
    Paused,
    /// The system refused to start the thread that keeps the pool's deadlines. The next call tries
    /// again.
    NoThread,
    /// The connector refused, or failed to apply, a scope's session values.
    ScopeRejected,
}

/// Why a pool could not do what it was asked.
///
/// Its text is complete: it names the pool, says how things stood, and includes the latest connect
/// error. So it has no [`source`](std::error::Error::source), which a report would print a second
/// time. To inspect the connect error, use [`connector_error`](Self::connector_error).
#[derive(Clone)]
pub struct Error {
    /// A short label is stored inline, so a refused `try_acquire` touches no reference count.
    pool: SmolStr,
    /// `None` for `AllInUse`, which must be cheap to make.
    report: Option<Arc<Report>>,
}

enum Report {
    Refused {
        refusal: Arc<Refusal>,
        asked: Asked,
        waited: Nanos,
    },
    Custom {
        kind: ErrorKind,
        message: String,
    },
}

/// What the caller was waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Asked {
    Loan(Site, Borrower),
    WarmUp,
    Close,
}

/// The machine's part of an error. Callers who are refused at the same moment share one.
pub(crate) struct Refusal {
    pub kind: ErrorKind,
    pub diagnosis: Diagnosis,
}

impl Refusal {
    /// A refusal that `cause` explains in full.
    pub fn caused_by(kind: ErrorKind, cause: Cause) -> Arc<Self> {
        let diagnosis = Diagnosis {
            last_error: Some((cause, Nanos::ZERO)),
            ..Diagnosis::default()
        };
        Arc::new(Self { kind, diagnosis })
    }
}

impl Error {
    /// An error from a queue that stands in front of the pool `label`, such as an adapter's own.
    /// Its text is the pool's name and then `message`, which must not show a secret.
    pub fn custom(label: &str, kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            pool: label.into(),
            report: Some(Arc::new(Report::Custom { kind, message })),
        }
    }

    pub(crate) fn new(pool: SmolStr, refusal: Arc<Refusal>, asked: Asked, waited: Nanos) -> Self {
        let report = Some(Arc::new(Report::Refused {
            refusal,
            asked,
            waited,
        }));
        Self { pool, report }
    }

    #[inline]
    pub(crate) fn all_in_use(pool: SmolStr) -> Self {
        Self { pool, report: None }
    }

    /// An error that the connector's `cause` explains in full.
    pub(crate) fn caused_by(label: &str, kind: ErrorKind, cause: BoxError) -> Self {
        let refusal = Refusal::caused_by(kind, cause.into());
        Self::new(label.into(), refusal, Asked::WarmUp, Nanos::ZERO)
    }

    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        match self.report.as_deref() {
            None => ErrorKind::AllInUse,
            Some(Report::Refused { refusal, .. }) => refusal.kind,
            Some(Report::Custom { kind, .. }) => *kind,
        }
    }

    /// The pool's [health](crate::Lender::health) when it refused the call. It tells a timeout in a
    /// busy pool from one whose server is away.
    ///
    /// It is `None` where the pool's own state was not the cause, as for a wait under `max_loans`.
    pub fn health(&self) -> Option<Health> {
        match self.report.as_deref() {
            None => Some(Health::Busy),
            Some(Report::Refused { refusal, .. }) => refusal.diagnosis.health,
            Some(Report::Custom { .. }) => None,
        }
    }

    /// The connector's own error, to downcast: that of the latest connect if it failed, or for
    /// [`OverBudget`](ErrorKind::OverBudget) that of the budget check.
    pub fn connector_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let Some(Report::Refused { refusal, .. }) = self.report.as_deref() else {
            return None;
        };
        match refusal.kind {
            ErrorKind::Closed | ErrorKind::Paused | ErrorKind::NoThread => None,
            _ => Some(&**refusal.diagnosis.last_error()?),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ALL_IN_USE: &str = "has lent or promised every resource";
        write!(f, "pool `{}` ", self.pool.escape_debug())?;
        let (diagnosis, asked, waited) = match self.report.as_deref() {
            None => return f.write_str(ALL_IN_USE),
            Some(Report::Custom { message, .. }) => return f.write_str(message),
            Some(Report::Refused {
                refusal,
                asked,
                waited,
            }) => (&refusal.diagnosis, *asked, *waited),
        };
        let kind = self.kind();
        f.write_str(match kind {
            ErrorKind::TimedOut => return diagnosis.explain(f, asked, waited),
            ErrorKind::Closed => return f.write_str("is closed"),
            ErrorKind::Paused => return f.write_str("is paused"),
            ErrorKind::ConnectFailed => "could not connect",
            ErrorKind::OverBudget => "does not fit its server",
            ErrorKind::NoThread => "could not start its timer thread",
            ErrorKind::ScopeRejected => "could not apply a scope's session values",
            ErrorKind::QueueFull => "has as many waiters as `max_waiters` allows",
            ErrorKind::AllInUse => ALL_IN_USE,
            ErrorKind::NotReady => "has no resource ready yet",
        })?;
        match (kind, diagnosis.last_error()) {
            (ErrorKind::QueueFull | ErrorKind::NotReady, _) | (_, None) => diagnosis.summarize(f),
            (_, Some(cause)) => write!(f, ": {}", Chain(&**cause)),
        }
    }
}

/// `unwrap` and `main` print this form, so it is written for people to read.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// A connector's error, which many callers may be told of.
pub(crate) type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// Shows an error with those of its sources that its own text leaves out.
pub struct Chain<'a>(pub &'a (dyn std::error::Error + 'static));

impl fmt::Display for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for source in std::iter::successors(self.0.source(), |error| error.source()) {
            let more = source.to_string();
            if !text.contains(&more) {
                text = format!("{text}: {more}");
            }
        }
        f.write_str(&text)
    }
}

/// What a job does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    Connect,
    Check,
    Reset,
    Close(CloseReason),
}

impl Work {
    /// The connector's hook, and the option that limits it.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Connect => ("connect", "connect_timeout"),
            Self::Check => ("validate", "validate_timeout"),
            Self::Reset => ("reset", "reset_timeout"),
            Self::Close(_) => ("close", "reset_timeout"),
        }
    }

    /// Why a resource is closed when this work on it fails.
    pub fn failure(self) -> CloseReason {
        match self {
            Self::Connect => CloseReason::ConnectFailed,
            Self::Check => CloseReason::ValidateFailed,
            Self::Reset => CloseReason::ResetFailed,
            Self::Close(reason) => reason,
        }
    }
}

/// A job's failure that is not an error returned by its hook.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HookError {
    Overdue(Work),
    /// The panic's message may hold a secret, so it is left to the panic hook.
    Panicked(Work),
    /// The job was dropped unfinished, with its runtime or for lack of a thread.
    Abandoned(Work),
    BrokenWhenNew,
}

impl fmt::Display for HookError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Overdue(work) => {
                let (hook, limit) = work.names();
                write!(f, "`{hook}` did not finish within `{limit}`")
            }
            Self::Panicked(work) => write!(f, "`{}` panicked", work.names().0),
            Self::Abandoned(work) => write!(f, "`{}` lost its thread or runtime", work.names().0),
            Self::BrokenWhenNew => f.write_str("the new resource was already broken"),
        }
    }
}

impl std::error::Error for HookError {}
