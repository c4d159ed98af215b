//! Transactions that last over several calls.

use std::fmt;
use std::ops::Deref;
use std::panic::Location;

use pool_core::adapter::{Held, IsPool};
use pool_core::{Lend, Lender};

use crate::writers::{Intent, Lease};
use crate::{Blocking, Connection, Error, Query, Session, Site, Sqlite, Target};

/// A transaction, or a savepoint inside one. Its statements are those of [`Query`]. It rolls back
/// when dropped.
///
/// One that can write has the database to itself among writers from its start, so what it has read
/// still holds when it writes. Readers run beside it.
///
/// ```
/// use pinjam::prelude::*;
/// use pinjam::sqlite::{Error, Sqlite};
///
/// async fn pay(db: &pinjam::blocking::Pool<Sqlite>) -> Result<(), Error> {
///     let tx = db.begin().await?;
///     tx.execute("update accounts set balance = balance - 5 where id = ?", [1]).await?;
///     tx.execute("update accounts set balance = balance + 5 where id = ?", [2]).await?;
///     tx.commit().await
/// }
/// ```
#[must_use = "a transaction is rolled back as soon as it is dropped"]
pub struct Transaction<'a> {
    held: Held<'a, Connection>,
    level: usize,
    site: Site,
    /// Whether its drop may wait.
    blocks: bool,
    ended: bool,
}

/// The calls that only a pool has, as they keep the connection that they borrow.
///
/// # Errors
///
/// If the pool gives no loan or no turn to write, or SQLite refuses.
///
/// # Cancel safety
///
/// The futures may be dropped at any point, and leave no transaction open.
pub trait PoolExt {
    /// Waits for the turn to write, and starts a transaction that owns its loan.
    #[track_caller]
    fn begin(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send;

    /// Starts a transaction that only reads, from one snapshot, beside any writer.
    #[track_caller]
    fn begin_read(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send;
}

impl<C: Lend<Resource = Connection> + AsRef<Sqlite>> PoolExt for Lender<C> {
    fn begin(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send {
        Transaction::on_pool(self, Intent::Write, Location::caller())
    }

    fn begin_read(&self) -> impl Future<Output = Result<Transaction<'static>, Error>> + Send {
        Transaction::on_pool(self, Intent::Read, Location::caller())
    }
}

impl Connection {
    /// Like [`PoolExt::begin`], but the transaction borrows this loan.
    ///
    /// # Errors
    ///
    /// If the turn does not come within `acquire_timeout`, or SQLite refuses.
    #[track_caller]
    pub fn transaction(&mut self) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
        Transaction::start(Held::Given(self), 0, Intent::Write, Location::caller())
    }

    /// Like [`PoolExt::begin_read`], but the transaction borrows this loan.
    ///
    /// # Errors
    ///
    /// If SQLite refuses.
    #[track_caller]
    pub fn read_transaction(
        &mut self,
    ) -> impl Future<Output = Result<Transaction<'_>, Error>> + Send {
        Transaction::start(Held::Given(self), 0, Intent::Read, Location::caller())
    }

    /// The blocking form of [`transaction`](Self::transaction). The loan is out of reach meanwhile:
    ///
    /// ```compile_fail,E0502
    /// # use pinjam::sqlite::{Error, Query, Sqlite};
    /// # fn example(db: pinjam::blocking::Pool<Sqlite>) -> Result<(), Error> {
    /// let mut conn = db.pinjam()?;
    /// let tx = conn.transaction_blocking()?;
    /// conn.blocking().execute("delete from notes", ())?;
    /// tx.commit()
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`transaction`](Self::transaction).
    #[track_caller]
    pub fn transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        Blocking::start(Held::Given(self), 0, Intent::Write, Location::caller())
    }

    /// The blocking form of [`read_transaction`](Self::read_transaction).
    ///
    /// # Errors
    ///
    /// If SQLite refuses.
    #[track_caller]
    pub fn read_transaction_blocking(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        Blocking::start(Held::Given(self), 0, Intent::Read, Location::caller())
    }
}

impl<'a> Transaction<'a> {
    /// Starts a transaction inside this one, which can be rolled back alone.
    ///
    /// # Errors
    ///
    /// If this one is already over.
    pub async fn savepoint(&mut self) -> Result<Transaction<'_>, Error> {
        Transaction::start(
            Held::Given(&self.held),
            self.level + 1,
            Intent::Read,
            self.site,
        )
        .await
    }

    /// Keeps what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses, or has already rolled it back. Nothing is then kept.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the transaction is either committed or rolled back, whole.
    pub async fn commit(self) -> Result<(), Error> {
        self.end(Session::commit).await
    }

    /// Undoes what the transaction did.
    ///
    /// # Errors
    ///
    /// If SQLite refuses.
    pub async fn rollback(self) -> Result<(), Error> {
        self.end(Session::roll_back).await
    }

    async fn on_pool<C>(pool: &Lender<C>, intent: Intent, site: Site) -> Result<Self, Error>
    where
        C: Lend<Resource = Connection> + AsRef<Sqlite>,
    {
        let lease = Lease::take(pool, intent, site).await?;
        Self::start(Held::Loan(Box::new(lease)), 0, intent, site).await
    }

    async fn start(
        held: Held<'a, Connection>,
        level: usize,
        intent: Intent,
        site: Site,
    ) -> Result<Self, Error> {
        // Made first, so that it rolls back if this future is dropped.
        let mut transaction = Self {
            held,
            level,
            site,
            blocks: false,
            ended: false,
        };
        let began = transaction
            .call(site, move |it| it.begin(level, intent))
            .await;
        transaction.ended = began.is_err();
        began.map(|()| transaction)
    }

    async fn end(mut self, how: Ending) -> Result<(), Error> {
        let level = self.level;
        self.call(self.site, move |it| how(it, level)).await?;
        self.ended = true;
        Ok(())
    }
}

type Ending = fn(&mut Session, usize) -> Result<(), Error>;

#[allow(clippy::missing_errors_doc, reason = "they are those of `PoolExt`")]
impl<P: IsPool<Lends: Lend<Resource = Connection> + AsRef<Sqlite>>> Blocking<&P> {
    /// The blocking form of [`PoolExt::begin`]. A loan has [`Connection::transaction_blocking`].
    #[track_caller]
    pub fn begin(self) -> Result<Blocking<Transaction<'static>>, Error> {
        Blocking::on_pool(self.0.lender(), Intent::Write)
    }

    /// The blocking form of [`PoolExt::begin_read`].
    #[track_caller]
    pub fn begin_read(self) -> Result<Blocking<Transaction<'static>>, Error> {
        Blocking::on_pool(self.0.lender(), Intent::Read)
    }
}

#[allow(
    clippy::missing_errors_doc,
    reason = "they are those of the async forms"
)]
impl<'a> Blocking<Transaction<'a>> {
    /// The transaction, for code that takes any [`Query`].
    pub fn get_ref(&self) -> &Transaction<'a> {
        &self.0
    }

    /// The blocking form of [`Transaction::savepoint`].
    pub fn savepoint(&mut self) -> Result<Blocking<Transaction<'_>>, Error> {
        let outer = &self.0;
        Blocking::start(
            Held::Given(outer),
            outer.level + 1,
            Intent::Read,
            outer.site,
        )
    }

    /// The blocking form of [`Transaction::commit`].
    pub fn commit(self) -> Result<(), Error> {
        self.end(Session::commit)
    }

    /// The blocking form of [`Transaction::rollback`].
    pub fn rollback(self) -> Result<(), Error> {
        self.end(Session::roll_back)
    }

    #[track_caller]
    fn on_pool<C>(pool: &Lender<C>, intent: Intent) -> Result<Self, Error>
    where
        C: Lend<Resource = Connection> + AsRef<Sqlite>,
    {
        let lease = Lease::take_blocking(pool, intent)?;
        Self::start(Held::Loan(Box::new(lease)), 0, intent, Location::caller())
    }

    fn start(
        held: Held<'a, Connection>,
        level: usize,
        intent: Intent,
        site: Site,
    ) -> Result<Self, Error> {
        held.call_blocking(site, |it| it.begin(level, intent))?;
        Ok(Self(Transaction {
            held,
            level,
            site,
            blocks: true,
            ended: false,
        }))
    }

    fn end(mut self, how: Ending) -> Result<(), Error> {
        self.0
            .call_blocking(self.0.site, |it| how(it, self.0.level))?;
        self.0.ended = true;
        Ok(())
    }
}

impl Query for Transaction<'_> {
    type Connector = Sqlite;

    fn target(&self) -> Target<'_, Sqlite> {
        Target::Connection(self)
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.held
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        self.control.abandon(self.level);
        // Any next call rolls it back, and so does the return of the loan.
        if self.blocks
            && let Some(mut session) = self.try_lock()
        {
            let _ = session.call(self.site, |_| Ok(()));
        } else if !self.held.is_loan() {
            self.nudge(self.site);
        }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("depth", &self.level)
            .finish_non_exhaustive()
    }
}
