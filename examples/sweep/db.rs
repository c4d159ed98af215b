//! The few things that a sweep asks of each database.

use std::path::Path;
use std::time::Duration;

use pinjam::mysql::{MySql, Row};
use pinjam::postgres::Postgres;
use pinjam::prelude::*;
use pinjam::sqlite::{Sqlite, rusqlite};
use pinjam::{Stats, TimeLimit, blocking};

use crate::url::{self, Database};

pub const SAMPLE_QUERY: &str =
    "select count(*), sum(amount) from orders where id between 1000 and 3000";

/// Makes a database for [`SAMPLE_QUERY`], and gives its path.
pub fn create_sample(directory: &Path) -> anyhow::Result<String> {
    let path = directory.join("sample.db");
    rusqlite::Connection::open(&path)?.execute_batch(
        "create table orders (id integer primary key, amount integer);
         with recursive n(id) as (select 1 union all select id + 1 from n limit 10000)
         insert into orders select id, id % 100 from n",
    )?;
    Ok(path.display().to_string())
}

#[derive(Clone)]
pub enum Db {
    Sqlite(blocking::Pool<Sqlite>),
    Postgres(Pool<Postgres>),
    MySql(Pool<MySql>),
}

/// Runs the same code on any of the pools.
macro_rules! on_pool {
    ($db:expr, $pool:ident => $body:expr) => {
        match $db {
            Db::Sqlite($pool) => $body,
            Db::Postgres($pool) => $body,
            Db::MySql($pool) => $body,
        }
    };
}

impl Db {
    /// Opens all `size` connections. A long wait is a result here, so none times out.
    pub async fn open(url: &str, size: usize) -> anyhow::Result<Self> {
        let never = TimeLimit::Never;
        let db = match url::parse(url)? {
            Database::Postgres(server) => {
                let builder = Pool::builder(*server).acquire_timeout(never);
                Self::Postgres(builder.max_size(size).min_idle(size).build()?)
            }
            Database::MySql(server) => {
                let builder = Pool::builder(*server).acquire_timeout(never);
                Self::MySql(builder.max_size(size).min_idle(size).build()?)
            }
            Database::Sqlite(file) => {
                let builder = blocking::Pool::builder(file.must_exist()).acquire_timeout(never);
                Self::Sqlite(builder.max_size(size).min_idle(size).build()?)
            }
        };
        on_pool!(&db, pool => pool.warm_up().await)?;
        Ok(db)
    }

    pub async fn run(&self, query: &str) -> anyhow::Result<()> {
        match self {
            Self::Sqlite(pool) => drop(pool.query(query, (), |_| Ok(())).await?),
            Self::Postgres(pool) => drop(pool.query(query, &[]).await?),
            Self::MySql(pool) => drop(pool.query::<Row>(query, ()).await?),
        }
        Ok(())
    }

    /// Leaves the next request to open a connection.
    pub async fn run_and_discard(&self, query: &str) -> anyhow::Result<()> {
        self.run(query).await?;
        on_pool!(self, pool => pool.clear());
        Ok(())
    }

    /// How many connections the server would give us, where it has a limit.
    pub async fn free_connections(&self) -> anyhow::Result<Option<usize>> {
        let limits = match self {
            Self::Sqlite(_) => return Ok(None),
            Self::Postgres(pool) => pool.server_limits().await?,
            Self::MySql(pool) => pool.server_limits().await?,
        };
        // One of those in use is this pool's.
        let free = (limits.max_connections + 1).saturating_sub(limits.reserved + limits.used);
        Ok([Some(free), limits.role_limit, limits.database_limit]
            .into_iter()
            .flatten()
            .min())
    }

    pub fn stats(&self) -> Stats {
        on_pool!(self, pool => pool.stats())
    }

    pub async fn close(&self) -> Result<(), pinjam::Error> {
        on_pool!(self, pool => pool.close(Duration::from_secs(10)).await)
    }
}
