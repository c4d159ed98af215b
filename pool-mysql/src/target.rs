//! The kinds of call, on a pool or on one connection.

use futures_util::stream;
use pool_sql::{Held, Incoming};

use crate::session::{Cursor, Session};
use crate::sql::{Outline, Template};
use crate::{Connection, Error, FromRow, Outcome, Params, Rows};

pub(crate) type Target<'p, 'a> = pool_sql::Target<'p, 'a, Connection>;

/// Runs one statement. If `keeps_rows` is false, its rows are only counted.
pub(crate) async fn run<'a, T: FromRow + Send>(
    target: Target<'_, 'a>,
    sql: &str,
    params: Params,
    keeps_rows: bool,
) -> Result<Outcome<T>, Error> {
    let (template, outline) = (&Template::new(sql, &params), Outline::of(sql));
    let values = &template.values(params)?;
    let work = |held: Held<'a, Connection>| async move {
        let mut session = held.lock().await;
        let start = session.start_statement(&template.sql, outline, values, held.is_loan());
        let mut cursor = start.await?;
        // A row that does not fit is reported at the end, so that the connection is left idle.
        let mut rows = Ok(Vec::new());
        while session.advance(&mut cursor).await? {
            if keeps_rows && let Ok(kept) = &mut rows {
                match decode(&mut session) {
                    Ok(row) => kept.push(row),
                    Err(error) => rows = Err(error),
                }
            }
        }
        let outcome = Outcome {
            rows: rows?,
            rows_affected: cursor.rows_affected(sql),
            last_insert_id: cursor.last_insert_id(),
        };
        let count = cursor.rows.max(outcome.rows_affected);
        Ok((outcome, Some(count)))
    };
    described(target, outline).run(sql, work).await
}

/// Runs one statement for each set of parameters, and adds up the rows that it changed.
pub(crate) async fn run_many<'a>(
    target: Target<'_, 'a>,
    sql: &str,
    sets: Vec<Params>,
) -> Result<u64, Error> {
    let Some(first) = sets.first() else {
        return Ok(0);
    };
    let (template, outline) = (&Template::new(sql, first), Outline::of(sql));
    let sets = sets.into_iter().map(|params| template.values(params));
    let sets = &sets.collect::<Result<Vec<_>, _>>()?;
    let work = |held: Held<'a, Connection>| async move {
        let mut session = held.lock().await;
        let mut total = 0;
        for (index, values) in sets.iter().enumerate() {
            let ends_loan = held.is_loan() && index + 1 == sets.len();
            let run = async {
                let mut cursor = session
                    .start_statement(&template.sql, outline, values, ends_loan)
                    .await?;
                while session.advance(&mut cursor).await? {}
                Ok(cursor.rows_affected(sql))
            };
            // Once one set has run, the call must not be made again, unless that set is undone
            // with its transaction.
            total += run.await.map_err(|error: pool_sql::Error| match index {
                0 => error,
                _ if held.state.in_transaction() => error.with_never_ran(false),
                _ => error.with_never_ran(false).with_conflict(false),
            })?;
        }
        Ok((total, Some(total)))
    };
    described(target, outline).run(sql, work).await
}

pub(crate) async fn script<'a>(target: Target<'_, 'a>, sql: &str) -> Result<(), Error> {
    let outline = Outline::of(sql);
    let work = |held: Held<'a, Connection>| async move {
        let mut session = held.lock().await;
        let mut cursor = session.start_script(sql, outline, held.is_loan()).await?;
        while session.advance(&mut cursor).await? {}
        Ok(((), None))
    };
    described(target, outline).run(sql, work).await
}

pub(crate) async fn rows<'a, T: FromRow + Send + 'a>(
    target: Target<'_, 'a>,
    sql: &str,
    params: Params,
) -> Result<Rows<'a, T>, Error> {
    let (template, outline) = (&Template::new(sql, &params), Outline::of(sql));
    let values = &template.values(params)?;
    let work = |held: Held<'a, Connection>| async move {
        let mut session = held.lock().await;
        let start = session.start_statement(&template.sql, outline, values, held.is_loan());
        let cursor = start.await?;
        drop(session);
        Ok((held, cursor))
    };
    let (start, call) = described(target, outline).open(sql, work).await?;
    let next = |(held, mut cursor): (Held<'a, Connection>, Cursor)| async move {
        let mut session = held.lock().await;
        if !session.advance(&mut cursor).await? {
            return Ok(None);
        }
        let row = decode(&mut session)?;
        drop(session);
        Ok(Some((row, (held, cursor))))
    };
    Ok(Incoming::new(stream::try_unfold(start, next), call))
}

/// Tells the SQL layer whether the call may write.
fn described<'p, 'a>(target: Target<'p, 'a>, outline: Outline) -> Target<'p, 'a> {
    if outline.may_write {
        target.writing()
    } else {
        target
    }
}

fn decode<T: FromRow>(session: &mut Session) -> Result<T, Error> {
    T::from_row_opt(session.row()?).map_err(|refused| Error::conversion::<T>(&refused.0))
}
