//! Row streams and COPY. Unlike the driver's, they cannot outlive their loan.

use std::fmt;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::{SinkExt, Stream, StreamExt, stream};
use tokio_postgres::{CopyInSink, Row};

use crate::call::Call;
use crate::{Connection, Error, Held, Params, Target};

/// A [`Stream`] of what one statement sends.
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
pub type Incoming<'a, T> = pool_sql::Incoming<'a, Connection, T>;

/// The rows of [`Query::query_stream`](crate::Query::query_stream).
pub type Rows<'a> = Incoming<'a, Row>;

/// The data of [`Query::copy_out`](crate::Query::copy_out).
pub type CopyOut<'a> = Incoming<'a, Bytes>;

pub(crate) async fn rows<'a>(
    target: Target<'_, 'a>,
    sql: &str,
    params: &Params<'_>,
) -> Result<Rows<'a>, Error> {
    let start = |held: Held<'a>| async move {
        let (call, rows) = held.start(sql, params).await?;
        Ok(read_to_end(held, call, rows))
    };
    let (rows, call) = target.writing().open(sql, start).await?;
    Ok(Incoming::new(rows, call))
}

pub(crate) async fn copy_out<'a>(target: Target<'_, 'a>, sql: &str) -> Result<CopyOut<'a>, Error> {
    let start = |held: Held<'a>| async move {
        let call = held.begin_call(sql)?;
        let data = (held.poll_inline(call, pin!(held.client.copy_out(sql)))).await;
        let data = held.end_on_error(call, data)?;
        Ok(read_to_end(held, call, data))
    };
    let (data, call) = target.writing().open(sql, start).await?;
    Ok(Incoming::new(data, call))
}

pub(crate) async fn copy_in<'a>(target: Target<'_, 'a>, sql: &str) -> Result<CopyIn<'a>, Error> {
    let start = |held: Held<'a>| async move {
        let call = held.begin_call(sql)?;
        let sink = (held.poll_inline(call, pin!(held.client.copy_in(sql)))).await;
        Ok((held.end_on_error(call, sink)?, call))
    };
    let ((sink, request), call) = target.writing().open(sql, start).await?;
    let sink = Box::pin(sink);
    Ok(CopyIn {
        sink,
        request,
        call,
    })
}

/// The driver's stream, which ends `call` at its end or at its first error.
fn read_to_end<T>(
    held: Held<'_>,
    call: Call,
    items: impl Stream<Item = Result<T, tokio_postgres::Error>>,
) -> impl Stream<Item = Result<T, Error>> {
    let mut items = Box::pin(items);
    stream::poll_fn(move |context| {
        let next = pin!(held.poll_inline(call, pin!(items.next()))).poll(context);
        Poll::Ready(match ready!(next) {
            Some(Ok(item)) => Some(Ok(item)),
            end => held.end(call, end.transpose()).transpose(),
        })
    })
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
    request: Call,
    call: pool_sql::Call<'a, Connection>,
}

impl CopyIn<'_> {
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
        let rows = self.call.end(self.request, rows);
        self.call.finish(rows.map(|rows| (rows, Some(rows))))
    }
}

impl fmt::Debug for CopyIn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CopyIn").finish_non_exhaustive()
    }
}
