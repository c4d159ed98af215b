//! The two kinds of call, on a pool or on one connection.
//!
//! The driver cannot tell that an idle connection has died. So each call on a pool opens with a
//! request that changes nothing, and if that finds the connection lost, borrows another. The
//! statement itself is sent only once.

use std::mem;

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use parking_lot::Mutex;

use crate::{Connection, Error, Outcome};

pub(crate) type Target<'a> = pool_sql::Target<'a, 'a, Connection>;
type Held<'a> = pool_sql::Held<'a, Connection>;

pub(crate) async fn run<'a, T: FromRow + Send + 'static>(
    target: Target<'a>,
    sql: &str,
    params: Params,
) -> Result<Outcome<T>, Error> {
    let unsent = &Mutex::new(params);
    let call = |held: Held<'a>| async move {
        let mut session = held.lock().await;
        session.enter(held.scope()).await.map_err(Error::unsent)?;
        let statement = session.prepare(sql).await.map_err(Error::unsent)?;
        let params = mem::replace(&mut *unsent.lock(), Params::Empty);
        let outcome: Outcome<T> = session.execute(sql, statement, params).await?;
        let rows = outcome.rows_affected.max(outcome.rows.len() as u64);
        Ok((outcome, Some(rows)))
    };
    target.writing().run(sql, call).await
}

pub(crate) async fn batch<'a>(target: Target<'a>, sql: &str) -> Result<(), Error> {
    let call = |held: Held<'a>| async move {
        let mut session = held.lock().await;
        session.enter(held.scope()).await.map_err(Error::unsent)?;
        if held.is_loan() {
            session.ping().await.map_err(Error::unsent)?;
        }
        session.batch(sql).await?;
        Ok(((), None))
    };
    target.writing().run(sql, call).await
}
