//! The error kinds of every SQL database, and the error that each adapter's own type wraps.

use std::error::Error as StdError;
use std::fmt;

use pool_core::BoxError;

/// What a program can match on. It is the same for every SQL database.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The pool gave no loan, so nothing ran. `as_pool_error` says why.
    Pool,
    /// The database answered with an error. `code` says which.
    Server,
    /// The connection could not be made, or was lost. A statement that was under way may have run.
    Connection,
    /// The parameters do not fit the statement, or the driver failed in another way.
    Driver,
    /// A row or a column does not fit the type that was asked for.
    Conversion,
    /// `query_one` or `query_opt` got another number of rows. The statement did run. `is_no_rows`
    /// tells none from too many.
    RowCount,
    /// A scope's `timeout` passed after the call got its first loan. A running statement is stopped,
    /// and may or may not have taken effect. A first wait that times out has the kind `Pool`.
    TimedOut,
    /// The call cannot work here, and nothing ran. The text gives the remedy.
    Refused,
    /// A call on a pool left a transaction open, which was rolled back.
    TransactionLeftOpen,
    /// The database has rolled the whole transaction back, because of an earlier error.
    RolledBack,
    /// An earlier statement ended the transaction, and may have committed it.
    TransactionEnded,
    /// An error of the program's own, from `Error::other`.
    Other,
}

/// An error with its [`ErrorKind`]. It prints as the error that it wraps, and has that one's source.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    cause: BoxError,
    code: Option<String>,
    /// The position of the statement that failed, in a batch.
    statement_index: Option<usize>,
    never_ran: bool,
    is_conflict: bool,
}

impl Error {
    /// Wraps an error, or a text.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<BoxError>) -> Self {
        Self(Box::new(Details {
            kind,
            cause: cause.into(),
            code: None,
            statement_index: None,
            never_ran: false,
            is_conflict: false,
        }))
    }

    /// The error of a `query_one` that got no row.
    pub fn no_rows() -> Self {
        Self::new(ErrorKind::RowCount, NoRows)
    }

    /// The error of a `query_one` or `query_opt` that got several rows. `count` is their number, if
    /// the adapter read them all.
    pub fn too_many_rows(count: Option<u64>) -> Self {
        let count = count.map_or("more".into(), |count| count.to_string());
        let text = format!("expected one row, but got {count}");
        Self::new(ErrorKind::RowCount, text)
    }

    /// The error of a statement that was still running at its [deadline](crate::Held::deadline).
    pub fn timed_out() -> Self {
        let text = "the scope's `timeout` passed while the statement was running, so it was \
                    stopped; it may or may not have taken effect";
        Self::new(ErrorKind::TimedOut, text)
    }

    /// The error of a call that had no time left for its next statement.
    pub(crate) fn too_late() -> Self {
        let text = "the scope's `timeout` passed before the statement could start";
        Self::new(ErrorKind::TimedOut, text)
    }

    /// Changes the kind.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Adds the database's code for the error, such as a SQLSTATE, for traces and metrics.
    #[must_use]
    pub fn with_code(mut self, code: impl fmt::Display) -> Self {
        self.0.code = Some(code.to_string());
        self
    }

    /// Says whether the connection was lost before the call could have any effect. If it was, a call
    /// on a pool is made again on another connection.
    #[must_use]
    pub fn with_never_ran(mut self, never_ran: bool) -> Self {
        self.0.never_ran = never_ran;
        self
    }

    /// Says which statement of a batch failed, counting from 0.
    #[must_use]
    pub fn with_statement_index(mut self, index: usize) -> Self {
        self.0.statement_index = Some(index);
        self
    }

    /// See [`with_statement_index`](Self::with_statement_index).
    pub fn statement_index(&self) -> Option<usize> {
        self.0.statement_index
    }

    /// Says whether the error is a serialization failure or a deadlock, after which the transaction
    /// is worth running again.
    #[must_use]
    pub fn with_conflict(mut self, is_conflict: bool) -> Self {
        self.0.is_conflict = is_conflict;
        self
    }

    /// What [`with_conflict`](Self::with_conflict) was given.
    pub fn is_conflict(&self) -> bool {
        self.0.is_conflict
    }

    /// What went wrong, for a program to match on.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What [`with_code`](Self::with_code) was given.
    pub fn code(&self) -> Option<&str> {
        self.0.code.as_deref()
    }

    /// What [`with_never_ran`](Self::with_never_ran) was given.
    pub fn never_ran(&self) -> bool {
        self.0.never_ran
    }

    /// Whether this is the error of a `query_one` that got no row.
    pub fn is_no_rows(&self) -> bool {
        self.0.cause.is::<NoRows>()
    }

    /// The first `T` among the wrapped error and its sources. The pool's error is followed by that
    /// of the connect that it reports.
    pub fn downcast_ref<T: StdError + 'static>(&self) -> Option<&T> {
        let cause: &(dyn StdError + 'static) = &*self.0.cause;
        let mut chain = std::iter::successors(Some(cause), |&error| match error.downcast_ref() {
            Some(pool) => pool_core::Error::connector_error(pool).map(|error| error as _),
            None => error.source(),
        });
        chain.find_map(|error| error.downcast_ref())
    }
}

impl From<pool_core::Error> for Error {
    fn from(error: pool_core::Error) -> Self {
        Self::new(ErrorKind::Pool, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(index) = self.0.statement_index {
            write!(f, "the batch's statement at index {index} failed: ")?;
        }
        fmt::Display::fmt(&self.0.cause, f)
    }
}

/// `unwrap` and `main` print this form, so it is written for people to read.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.source()
    }
}

#[derive(Debug)]
struct NoRows;

impl fmt::Display for NoRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expected one row, but got none")
    }
}

impl StdError for NoRows {}
