//! The three kinds of call, on a pool or on one connection.
//!
//! The driver cannot tell that an idle connection has died. So each call on a pool opens with a
//! request that changes nothing, and if that finds the connection lost, borrows another. The
//! statement itself is sent only once.

use std::mem;
use std::panic::Location;

use mysql_async::Params;
use mysql_async::prelude::FromRow;
use parking_lot::Mutex;
use pool_core::adapter::{Held, Place};

use crate::session::{Scope, Session};
use crate::{Connection, Error, Modes, Outcome};

type Site = &'static Location<'static>;

/// Where the calls of a [`Query`](crate::Query) go: to a pool, or to one connection.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub(crate) place: Place<'a, Connection>,
    pub(crate) scope: Scope,
}

impl<'a> Target<'a> {
    pub(crate) async fn run<T: FromRow + Send + 'static>(
        self,
        site: Site,
        sql: &str,
        params: Params,
    ) -> Result<Outcome<T>, Error> {
        let unsent = &Mutex::new(params);
        let call = |held: Held<'a, Connection>| async move {
            let mut session = held.lock().await;
            session.enter(self.scope).await.map_err(Error::unsent)?;
            let statement = session.prepare(sql).await.map_err(Error::unsent)?;
            let params = mem::replace(&mut *unsent.lock(), Params::Empty);
            let outcome = session.execute(sql, statement, params).await?;
            check_committed(&held, &session).map(|()| outcome)
        };
        self.place.run(site, call).await
    }

    pub(crate) async fn batch(self, site: Site, sql: &str) -> Result<(), Error> {
        let call = |held: Held<'a, Connection>| async move {
            let mut session = held.lock().await;
            session.enter(self.scope).await.map_err(Error::unsent)?;
            if held.is_loan() {
                session.ping().await.map_err(Error::unsent)?;
            }
            session.batch(sql).await?;
            check_committed(&held, &session)
        };
        self.place.run(site, call).await
    }

    pub(crate) async fn begin(
        self,
        site: Site,
        modes: Modes,
    ) -> Result<Held<'a, Connection>, Error> {
        let call = |held: Held<'a, Connection>| async move {
            let begun = held.lock().await.begin(&modes.sql()).await;
            begun.map(|()| held).map_err(Error::unsent)
        };
        self.place.run(site, call).await
    }
}

/// Fails a call that succeeded, if returning its loan will undo it.
fn check_committed(held: &Held<'_, Connection>, session: &Session) -> Result<(), Error> {
    match held.is_loan() && session.in_transaction() {
        true => Err(Error::left_open()),
        false => Ok(()),
    }
}
