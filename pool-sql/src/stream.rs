//! A stream of what one statement sends.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt};

use crate::{Call, Session};

/// The items come first, so that they are dropped before the loan is.
type Open<'a, S, T> = (BoxStream<'a, Result<T, <S as Session>::Error>>, Call<'a, S>);

/// A [`Stream`] of the rows or the data that one statement sends, read no faster than it is taken.
///
/// Until it ends or is dropped, its connection refuses other calls. One from a pool then returns
/// its loan, which stops the statement if it is still running.
#[must_use = "the statement is abandoned as soon as its stream is dropped"]
pub struct Incoming<'a, S: Session, T> {
    /// `None` after the end.
    open: Option<Open<'a, S, T>>,
    count: u64,
}

impl<'a, S: Session, T> Incoming<'a, S, T> {
    /// The stream of a call that [`Target::open`](crate::Target::open) started.
    pub fn new(
        items: impl Stream<Item = Result<T, S::Error>> + Send + 'a,
        call: Call<'a, S>,
    ) -> Self {
        Self {
            open: Some((items.boxed(), call)),
            count: 0,
        }
    }

    /// The next item. An error is the last one.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<T, S::Error>> {
        StreamExt::next(self).await
    }
}

impl<S: Session, T> Stream for Incoming<'_, S, T> {
    type Item = Result<T, S::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some((items, _)) = &mut self.open else {
            return Poll::Ready(None);
        };
        let result = match ready!(items.poll_next_unpin(context)) {
            Some(Ok(item)) => {
                self.count += 1;
                return Poll::Ready(Some(Ok(item)));
            }
            Some(Err(error)) => Err(error),
            None => Ok((None, Some(self.count))),
        };
        let call = self.open.take().map(|(_, call)| call);
        Poll::Ready(call.and_then(|call| call.finish(result).transpose()))
    }
}

impl<S: Session, T> Unpin for Incoming<'_, S, T> {}

impl<S: Session, T> fmt::Debug for Incoming<'_, S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").finish_non_exhaustive()
    }
}
