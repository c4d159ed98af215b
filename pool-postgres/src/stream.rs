//! Row streams and COPY. Unlike the driver's, they cannot outlive their loan.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{SinkExt, Stream, StreamExt};
use tokio_postgres::{CopyInSink, Row};

use crate::connection::Call;
use crate::target::{Held, check_committed, check_lasting};
use crate::{Error, Params};

/// The rows of [`Query::query_stream`](crate::Query::query_stream).
pub type Rows<'a> = Incoming<'a, Row>;

/// The data of [`Query::copy_out`](crate::Query::copy_out).
pub type CopyOut<'a> = Incoming<'a, Bytes>;

/// A call that has its connection to itself. Another would wait behind it for ever.
struct Exclusive<'a> {
    held: Held<'a>,
    call: Call,
    ended: bool,
}

impl<'a> Exclusive<'a> {
    fn new(held: Held<'a>, call: Call) -> Self {
        held.borrower.streaming.store(true, Relaxed);
        Self {
            held,
            call,
            ended: false,
        }
    }

    fn end<T>(mut self, result: Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        self.ended = true;
        let value = self.held.end(self.call, result)?;
        check_committed(&self.held)?;
        Ok(value)
    }
}

impl Drop for Exclusive<'_> {
    fn drop(&mut self) {
        self.held.borrower.streaming.store(false, Relaxed);
        // Dropping a stream early is deliberate, so it does not keep a transaction from committing.
        if !self.ended {
            self.held.forget_open_calls(1);
        }
    }
}

/// A [`Stream`] of what one statement sends, read no faster than it is taken.
///
/// Until it ends or is dropped, its connection refuses other calls. One from a pool then returns
/// its loan, which stops the statement if it still runs.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let mut rows = db.query_stream("select name from users", &[]).await?;
/// while let Some(row) = rows.next().await {
///     println!("{}", row?.get::<_, &str>(0));
/// }
/// # Ok(()) }
/// ```
#[must_use = "the statement is abandoned as soon as its stream is dropped"]
pub struct Incoming<'a, T> {
    items: BoxStream<'static, Result<T, tokio_postgres::Error>>,
    /// `None` after the end.
    call: Option<Exclusive<'a>>,
}

impl<'a> Rows<'a> {
    pub(crate) async fn start(
        held: Held<'a>,
        sql: &str,
        params: &Params<'_>,
    ) -> Result<Self, Error> {
        check_lasting(&held, sql)?;
        let (call, rows) = held.start(sql, params).await?;
        Ok(Self::new(rows.boxed(), held, call))
    }
}

impl<'a> CopyOut<'a> {
    pub(crate) async fn start(held: Held<'a>, sql: &str) -> Result<Self, Error> {
        let call = held.begin_call(sql)?;
        let data = held.carry_on(call, held.client.copy_out(sql).await)?;
        Ok(Self::new(data.boxed(), held, call))
    }
}

impl<'a, T> Incoming<'a, T> {
    fn new(
        items: BoxStream<'static, Result<T, tokio_postgres::Error>>,
        held: Held<'a>,
        call: Call,
    ) -> Self {
        let call = Some(Exclusive::new(held, call));
        Self { items, call }
    }

    /// The next item. An error is the last.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        StreamExt::next(self).await
    }
}

impl<T> Stream for Incoming<'_, T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self {
            items,
            call: Some(Exclusive { held, call, .. }),
        } = &mut *self
        else {
            return Poll::Ready(None);
        };
        let next = pin!(held.attend(*call, pin!(items.next()))).poll(context);
        Poll::Ready(match ready!(next) {
            Some(Ok(item)) => Some(Ok(item)),
            end => (self.call.take()).and_then(|call| call.end(end.transpose()).transpose()),
        })
    }
}

/// A `COPY .. FROM STDIN` under way. Dropped before [`finish`](Self::finish), it stores nothing.
///
/// Until then its connection refuses other calls.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let mut copy = db.copy_in("copy users (id, name) from stdin (format csv)").await?;
/// copy.send("1,Ani\n2,Budi\n").await?;
/// assert_eq!(copy.finish().await?, 2);
/// # Ok(()) }
/// ```
#[must_use = "a COPY stores nothing unless it is finished"]
pub struct CopyIn<'a> {
    /// Dropped first, which aborts the COPY before its loan ends.
    sink: Pin<Box<CopyInSink<Bytes>>>,
    call: Exclusive<'a>,
}

impl<'a> CopyIn<'a> {
    pub(crate) async fn start(held: Held<'a>, sql: &str) -> Result<Self, Error> {
        let call = held.begin_call(sql)?;
        let sink = held.carry_on(call, held.client.copy_in(sql).await)?;
        Ok(Self {
            sink: Box::pin(sink),
            call: Exclusive::new(held, call),
        })
    }

    /// Sends data in the statement's format. It may be split anywhere, and small pieces are
    /// gathered.
    ///
    /// # Errors
    ///
    /// If the connection is lost. Bad data is reported by [`finish`](Self::finish).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, none of `data` is sent.
    pub async fn send(&mut self, data: impl Into<Bytes>) -> Result<(), Error> {
        Ok(self.sink.feed(data.into()).await?)
    }

    /// Ends the COPY, and gives the number of rows stored.
    ///
    /// # Errors
    ///
    /// If the server refused any of the data. Nothing is then stored.
    pub async fn finish(mut self) -> Result<u64, Error> {
        let rows = self.sink.as_mut().finish().await;
        self.call.end(rows)
    }
}

impl<T> fmt::Debug for Incoming<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming").finish_non_exhaustive()
    }
}

impl fmt::Debug for CopyIn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyIn").finish_non_exhaustive()
    }
}
