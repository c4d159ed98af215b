//! Running a closure in a transaction, and retrying it after a conflict with another transaction.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::target::TIMER;
use crate::{Error, ErrorKind, Modes, Nest, Session, Source, Target, Transaction};

/// How often the closure runs at most.
const ATTEMPTS: u32 = 10;
/// The longest pause before the second attempt. It doubles for each later one.
const FIRST_PAUSE: Duration = Duration::from_millis(4);

/// Transactions that commit and retry by themselves, on a pool, a loan or another transaction.
pub trait Transact: Nest {
    /// Runs `work` in a transaction. It commits if `work` gives `Ok`, and otherwise rolls back.
    ///
    /// If the transaction fails because it lost a conflict with another, which is a serialization
    /// failure or a deadlock, `work` runs again after a random pause, ten times at most in all. So
    /// `work` must be safe to repeat, apart from its statements. Inside another transaction this is
    /// a savepoint, and only the outermost `transact` retries.
    ///
    /// On a scope, one `timeout` covers the waits and the statements of all attempts. It does not
    /// interrupt the commit, or the other things that `work` does.
    ///
    /// # Errors
    ///
    /// The last error of `work`, or that of the start or the commit. A commit whose outcome is
    /// unknown is never repeated.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the transaction is either committed or rolled back, as a whole.
    #[track_caller]
    fn transact<'a, T, E, F>(
        &'a self,
        work: impl FnMut(Arc<Transaction<'a, Self::Resource>>) -> F + Send + 'a,
    ) -> BoxFuture<'a, Result<T, E>>
    where
        F: Future<Output = Result<T, E>> + Send + 'a,
        T: Send + 'a,
        E: From<<Self::Resource as Session>::Error> + Send + 'a,
    {
        self.transact_with(Modes::new(), work)
    }

    /// Like [`transact`](Self::transact), with an [`Isolation`](crate::Isolation) or other modes.
    #[track_caller]
    fn transact_with<'a, T, E, F>(
        &'a self,
        modes: impl Into<Modes>,
        work: impl FnMut(Arc<Transaction<'a, Self::Resource>>) -> F + Send + 'a,
    ) -> BoxFuture<'a, Result<T, E>>
    where
        F: Future<Output = Result<T, E>> + Send + 'a,
        T: Send + 'a,
        E: From<<Self::Resource as Session>::Error> + Send + 'a,
    {
        // The box hides the closure's type. With that type in view, the compiler cannot prove that a
        // function which is generic over `Query` and calls this gives a future that is `Send`.
        Box::pin(Target::of(self).transact(modes.into(), work))
    }
}

impl<Q: Source<Resource: Session> + Send + Sync + ?Sized> Transact for Q {}

impl<'a, S: Session> Target<'_, 'a, S> {
    /// [`Transact::transact_with`], for a closure that need not be `Send`.
    ///
    /// # Errors
    ///
    /// Those of [`Transact::transact`].
    pub async fn transact<T, E: From<S::Error>, F: Future<Output = Result<T, E>>>(
        mut self,
        modes: Modes,
        mut work: impl FnMut(Arc<Transaction<'a, S>>) -> F,
    ) -> Result<T, E> {
        let (deadline, mut attempt) = (self.new_deadline(), 1);
        loop {
            let transaction = Arc::new(self.nest(modes).await?);
            if let Some(deadline) = deadline {
                transaction.set_deadline(deadline);
            }
            let result = work(Arc::clone(&transaction)).await;
            let Some(transaction) = Arc::into_inner(transaction) else {
                let text = "the closure kept its transaction, which therefore cannot be committed";
                return result.and(Err(
                    S::Error::from(Error::new(ErrorKind::Refused, text)).into()
                ));
            };
            let may_retry = transaction.is_outermost() && attempt < ATTEMPTS;
            let pause = (FIRST_PAUSE * 2_u32.pow(attempt - 1)).mul_f64(fastrand::f64());
            let has_time = || deadline.is_none_or(|it| Instant::now() + pause < it);
            match end(transaction, result).await {
                Ok(value) => return Ok(value),
                Err(Failure::Conflict(_)) if may_retry && has_time() => {}
                Err(Failure::Conflict(error) | Failure::Other(error)) => return Err(error),
            }
            // If the timer has no thread, the next attempt is made at once.
            let _ = TIMER.timeout(pause, pending::<()>()).await;
            self.request.deadline = deadline;
            attempt += 1;
        }
    }
}

enum Failure<E> {
    /// The transaction lost a conflict, and none of it was committed.
    Conflict(E),
    Other(E),
}

/// Commits or rolls back, as `result` says. The user's error type tells nothing of its cause, so a
/// conflict is known from the connection, which notes the errors of its statements.
async fn end<S: Session, T, E: From<S::Error>>(
    transaction: Transaction<'_, S>,
    result: Result<T, E>,
) -> Result<T, Failure<E>> {
    let had_conflict = transaction.saw_conflict() || transaction.state().lock().has_conflict;
    let (error, is_conflict) = match result {
        Ok(value) => match transaction.commit().await {
            Ok(()) => return Ok(value),
            Err(error) => {
                let is_rolled_back = error.as_ref().kind() == ErrorKind::RolledBack;
                let is_conflict = error.as_ref().is_conflict() || (had_conflict && is_rolled_back);
                (error.into(), is_conflict)
            }
        },
        // Dropping the transaction rolls it back too, and does not wait for a stalled server.
        Err(error) if transaction.state().lock().is_late() => (error, false),
        Err(error) => {
            let may_have_committed =
                |it: S::Error| it.as_ref().kind() == ErrorKind::TransactionEnded;
            let may_have_committed = transaction.rollback().await.is_err_and(may_have_committed);
            (error, had_conflict && !may_have_committed)
        }
    };
    Err(match is_conflict {
        true => Failure::Conflict(error),
        false => Failure::Other(error),
    })
}
