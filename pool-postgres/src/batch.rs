//! Several statements as one transaction, in one round trip.

use std::collections::HashMap;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::task::Poll;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::{join_all, maybe_done};
use pool_core::block_on;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, RowStream, Statement};

use crate::sql::{Class, Outline};
use crate::statement::DriverResult;
use crate::tap::Marker;
use crate::{Blocking, Connection, Error, ErrorKind, Held, Params, Query, Target, Transaction};

/// Statements that run as one transaction, from [`Query::batch`].
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let results = db
///     .batch()
///     .add("update accounts set balance = balance - 5 where id = $1", &[&1])
///     .add("update accounts set balance = balance + 5 where id = $1 returning balance", &[&2])
///     .run()
///     .await?;
/// assert_eq!(results[0].rows_affected, 1);
/// let balance: i64 = results[1].rows[0].get(0);
/// # Ok(()) }
/// ```
#[must_use = "a batch does nothing until it is run"]
pub struct Batch<'a> {
    target: Target<'a, 'a>,
    /// Each statement's SQL, and where its values are in `params`.
    statements: Vec<(&'a str, Range<usize>)>,
    params: Vec<&'a (dyn ToSql + Sync)>,
}

/// What one statement of a [`Batch`] gave.
#[derive(Debug)]
#[non_exhaustive]
pub struct BatchResult {
    /// The rows that it returned.
    pub rows: Vec<Row>,
    /// The number of rows that it changed or found.
    pub rows_affected: u64,
}

struct Failure {
    error: tokio_postgres::Error,
    /// The position of the statement that caused it, unless the commit did.
    index: Option<usize>,
    /// Whether that statement had begun to run.
    has_started: bool,
}

impl Failure {
    fn before(index: usize) -> impl FnOnce(tokio_postgres::Error) -> Self {
        move |error| Self {
            error,
            index: Some(index),
            has_started: false,
        }
    }
}

/// Makes the server roll back a chain that was not written to its end, as after a panic.
struct OpenChain<'a>(&'a Connection);

impl Drop for OpenChain<'_> {
    fn drop(&mut self) {
        self.0.mark(Marker::Abort);
    }
}

impl<'a> Batch<'a> {
    pub(crate) fn new(target: Target<'a, 'a>) -> Self {
        Self {
            target,
            statements: Vec::new(),
            params: Vec::new(),
        }
    }

    /// Adds a statement. All are prepared before the first one runs, so a statement cannot use a
    /// table that the batch creates.
    pub fn add(mut self, sql: &'a str, params: &[&'a (dyn ToSql + Sync)]) -> Self {
        let start = self.params.len();
        self.params.extend(params);
        self.statements.push((sql, start..self.params.len()));
        self
    }

    /// Runs the statements in order, and gives a result for each. All of them commit, or none. In a
    /// transaction, they are part of that transaction.
    ///
    /// # Errors
    ///
    /// Those of any query. [`Error::statement_index`] says which statement failed. Transaction
    /// control and `COPY` are [refused](ErrorKind::Refused).
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the batch commits as a whole or not at all.
    pub async fn run(self) -> Result<Vec<BatchResult>, Error> {
        let mut is_plain = true;
        for (index, (sql, _)) in self.each().enumerate() {
            let outline = Outline::of(sql.as_bytes());
            if outline.class >= Class::Begin || outline.has_savepoint || outline.has_copy {
                let text = "a batch is one transaction, and takes no transaction control or COPY";
                return Err(Error::new(ErrorKind::Refused, text).in_statement(index));
            }
            is_plain &= matches!(outline.class, Class::Select | Class::Write);
        }
        if self.statements.is_empty() {
            return Ok(Vec::new());
        }
        // Other statements may need a transaction block, or commit by themselves outside one.
        let chain = if is_plain {
            Marker::Chain
        } else {
            Marker::ExplicitChain
        };
        // The line break ends a comment that a statement may end with.
        let (batch, texts) = (&self, self.each().map(|(sql, _)| sql));
        let sql = texts.collect::<Vec<_>>().join("\n; ");
        self.target
            .writing()
            .run(&sql, |held| batch.run_on(held, chain))
            .await
    }

    fn each(&self) -> impl Iterator<Item = (&'a str, &Params<'a>)> {
        (self.statements.iter()).map(|(sql, range)| (*sql, &self.params[range.clone()]))
    }

    async fn run_on(
        &self,
        held: Held<'_>,
        chain: Marker<'static>,
    ) -> Result<(Vec<BatchResult>, Option<u64>), Error> {
        for (index, (sql, _)) in self.each().enumerate() {
            held.check_pooled(sql)
                .map_err(|error| error.in_statement(index))?;
        }
        let call = held.begin_call("")?;
        let cached = self
            .each()
            .map(|(sql, _)| held.look_up(sql).map(|hit| hit.statement));
        let work = pin!(self.exchange(&held, cached.collect(), chain));
        let (index, result) = match held.awaited(held.poll_inline(call, work)).await {
            Ok(results) => (None, Ok(results)),
            Err(Failure { index, error, .. }) => (index, Err(error)),
        };
        let results = held.end(call, result).map_err(|error| match index {
            Some(index) if error.kind() != ErrorKind::Connection => error.in_statement(index),
            _ => error,
        })?;
        let rows = results.iter().map(|result| result.rows_affected).sum();
        Ok((results, Some(rows)))
    }

    async fn exchange(
        &self,
        connection: &Connection,
        cached: Vec<Option<Statement>>,
        chain: Marker<'_>,
    ) -> Result<Vec<BatchResult>, Failure> {
        let was_cached: Vec<bool> = cached.iter().map(Option::is_some).collect();
        let statements = self.prepare(connection, cached).await?;
        match self.send(connection, &statements, chain).await {
            // The batch is sent again only if none of it has run.
            Err(Failure {
                error,
                index: Some(index),
                has_started: false,
            }) if was_cached[index]
                && connection.expire_if_stale(&error)
                && (index == 0 || self.first_invalid(&statements) == Some(index)) => {}
            result => return result,
        }
        let again = async {
            let statements = self
                .prepare(connection, vec![None; statements.len()])
                .await?;
            self.send(connection, &statements, chain).await
        };
        Box::pin(again).await
    }

    /// Prepares the statements that are not cached, each text once, and all in one write.
    async fn prepare(
        &self,
        connection: &Connection,
        cached: Vec<Option<Statement>>,
    ) -> Result<Vec<Statement>, Failure> {
        let (mut missing, mut positions) = (Vec::new(), HashMap::new());
        for (index, (sql, _)) in self
            .each()
            .enumerate()
            .filter(|&(it, _)| cached[it].is_none())
        {
            positions.entry(sql).or_insert_with(|| {
                missing.push(async move {
                    connection
                        .prepare(sql)
                        .await
                        .map_err(Failure::before(index))
                });
                missing.len() - 1
            });
        }
        // The first error is the one to report, as it may have caused the others.
        let prepared = join_all(missing)
            .await
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        let choose = |(hit, (sql, _)): (Option<Statement>, (&str, _))| {
            hit.unwrap_or_else(|| prepared[positions[sql]].clone())
        };
        Ok(cached.into_iter().zip(self.each()).map(choose).collect())
    }

    /// The position of the first statement whose values the driver will refuse.
    fn first_invalid(&self, statements: &[Statement]) -> Option<usize> {
        let mut scratch = BytesMut::new();
        self.each()
            .zip(statements)
            .position(|((_, params), statement)| {
                params.len() != statement.params().len()
                    || params.iter().zip(statement.params()).any(|(value, kind)| {
                        scratch.clear();
                        value.to_sql_checked(kind, &mut scratch).is_err()
                    })
            })
    }

    async fn send(
        &self,
        connection: &Connection,
        statements: &[Statement],
        chain: Marker<'_>,
    ) -> Result<Vec<BatchResult>, Failure> {
        // If a statement has invalid values, only that one is given to the driver, to get the
        // driver's error. The chain is then aborted.
        let first_invalid = self.first_invalid(statements);
        let mut requests: Vec<_> = (self.each().zip(statements).enumerate())
            .filter(|&(index, _)| first_invalid.is_none_or(|invalid| invalid == index))
            .map(|(index, ((sql, params), statement))| {
                (
                    index,
                    Box::pin(maybe_done(connection.send(sql, statement, params))),
                )
            })
            .collect();
        let commit = Marker::Commit.encode(&connection.marker_secret);
        let mut end = pin!(maybe_done(connection.client.batch_execute(&commit)));

        // The driver queues a request at its first poll. No await lies between these polls, so the
        // chain is never left open.
        poll_fn(|context| {
            connection.announce_types(statements);
            connection.mark(chain);
            let open_chain = OpenChain(connection);
            for (_, request) in &mut requests {
                let _ = request.as_mut().poll(context);
                if let Some(Err(_)) = request.as_mut().output_mut() {
                    return Poll::Ready(());
                }
            }
            if first_invalid.is_none() {
                let _ = end.as_mut().poll(context);
                std::mem::forget(open_chain);
            }
            Poll::Ready(())
        })
        .await;

        let read = async {
            let mut results = Vec::with_capacity(requests.len());
            for (index, mut request) in requests {
                request.as_mut().await;
                let started = request.as_mut().take_output().expect("it was awaited");
                results.push(collect(index, started).await?);
            }
            Ok(results)
        };
        let results = read.await;
        // This is awaited after an error too, since the rollback may still be on its way.
        end.as_mut().await;
        let results = results?;
        match end.take_output().expect("it was awaited") {
            Ok(()) => Ok(results),
            Err(error) => Err(Failure {
                error,
                index: None,
                has_started: true,
            }),
        }
    }
}

async fn collect(index: usize, started: DriverResult<RowStream>) -> Result<BatchResult, Failure> {
    let mut stream = pin!(started.map_err(Failure::before(index))?);
    let rows = stream
        .as_mut()
        .try_collect()
        .await
        .map_err(|error| Failure {
            error,
            index: Some(index),
            has_started: true,
        })?;
    let rows_affected = stream.rows_affected().unwrap_or(0);
    Ok(BatchResult {
        rows,
        rows_affected,
    })
}

impl<'a, Q: Query + ?Sized> Blocking<&'a Q> {
    /// See [`Query::batch`].
    #[track_caller]
    pub fn batch(self) -> Blocking<Batch<'a>> {
        Blocking(self.0.batch())
    }
}

impl Blocking<Transaction<'_>> {
    /// See [`Query::batch`].
    #[track_caller]
    pub fn batch(&self) -> Blocking<Batch<'_>> {
        Blocking(Query::batch(&self.0))
    }
}

impl<'a> Blocking<Batch<'a>> {
    /// See [`Batch::add`].
    pub fn add(self, sql: &'a str, params: &[&'a (dyn ToSql + Sync)]) -> Self {
        Self(self.0.add(sql, params))
    }

    /// See [`Batch::run`].
    pub fn run(self) -> Result<Vec<BatchResult>, Error> {
        block_on(self.0.run())
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("statements", &self.statements.len())
            .finish_non_exhaustive()
    }
}
