//! Reading a statement's rows to their end, since only then has it committed.

use std::pin::{Pin, pin};

use futures_util::TryStreamExt;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_postgres::{Row, RowStream};

use crate::call::Call;
use crate::{Connection, Error, ErrorKind, Params};

/// A result with more rows than this may be read on the connection's runtime.
///
/// The driver hands rows over 8 KiB at a time, and each time a caller on another thread has to be
/// woken. For 10,000 rows that costs a third more time than waking the caller once.
const MANY_ROWS: u64 = 200;

/// Only one result at a time is read that way, because the runtime may have a single thread.
static HAND_OFF: Semaphore = Semaphore::const_new(1);

/// What a call gives, as a function of its reply.
pub(crate) struct Shape<T> {
    rows_to_keep: usize,
    finish: fn(Reply) -> Result<T, Error>,
}

pub(crate) const ALL_ROWS: Shape<Vec<Row>> = Shape {
    rows_to_keep: usize::MAX,
    finish: |reply| Ok(reply.rows),
};
pub(crate) const ONE_ROW: Shape<Row> = Shape {
    rows_to_keep: 1,
    finish: |reply| Ok(reply.at_most_one()?.ok_or_else(pool_sql::Error::no_rows)?),
};
pub(crate) const OPTIONAL_ROW: Shape<Option<Row>> = Shape {
    rows_to_keep: 1,
    finish: Reply::at_most_one,
};
pub(crate) const ROW_COUNT: Shape<u64> = Shape {
    rows_to_keep: 0,
    finish: |reply| Ok(reply.rows_affected()),
};

struct Reply {
    stream: Pin<Box<RowStream>>,
    rows: Vec<Row>,
    rows_to_keep: usize,
    /// How many rows have been read, whether or not they were kept.
    count: u64,
}

impl Reply {
    /// Returns true at the end of the rows, or false once `limit` of them have been read.
    async fn read(&mut self, limit: u64) -> Result<bool, tokio_postgres::Error> {
        while self.count < limit {
            let Some(row) = self.stream.try_next().await? else {
                return Ok(true);
            };
            self.count += 1;
            if self.rows.len() < self.rows_to_keep {
                self.rows.push(row);
            }
        }
        Ok(false)
    }

    fn rows_affected(&self) -> u64 {
        self.stream.rows_affected().unwrap_or(0)
    }

    fn at_most_one(mut self) -> Result<Option<Row>, Error> {
        match self.count {
            0 | 1 => Ok(self.rows.pop()),
            count => Err(pool_sql::Error::too_many_rows(Some(count)).into()),
        }
    }
}

impl Connection {
    /// Runs a statement. Gives the call's value, and the number of rows that it changed or found.
    pub(crate) async fn run<T>(
        &self,
        sql: &str,
        params: &Params<'_>,
        shape: &Shape<T>,
    ) -> Result<(T, Option<u64>), Error> {
        let (call, stream) = self.start(sql, params).await?;
        self.read_reply(call, stream, shape).await
    }

    /// The second half of [`run`](Self::run), for a statement that has started.
    pub(crate) async fn read_reply<T>(
        &self,
        call: Call,
        stream: RowStream,
        shape: &Shape<T>,
    ) -> Result<(T, Option<u64>), Error> {
        let mut reply = Reply {
            stream: Box::pin(stream),
            rows: Vec::new(),
            rows_to_keep: shape.rows_to_keep,
            count: 0,
        };
        let mut result = self.poll_inline(call, pin!(reply.read(MANY_ROWS))).await;
        if let Ok(false) = result {
            if call.polls_inline
                && let Ok(_permit) = HAND_OFF.try_acquire()
            {
                // Dropping the set stops the task.
                let mut task = JoinSet::new();
                task.spawn_on(
                    async { (reply.read(u64::MAX).await, reply) },
                    &self.task.runtime,
                );
                let Some(Ok(rest)) = task.join_next().await else {
                    let text = "the connection was closed, as its runtime has shut down";
                    return Err(Error::new(ErrorKind::Connection, text));
                };
                (result, reply) = rest;
            } else {
                result = self.poll_inline(call, pin!(reply.read(u64::MAX))).await;
            }
        }
        self.end(call, result)?;
        let rows = reply.rows_affected();
        Ok(((shape.finish)(reply)?, Some(rows)))
    }
}
