//! The service's pool. A real service would keep only one of the two.

use std::time::{Duration, Instant};

use pinjam::Stats;
use pinjam::postgres::Postgres;
use pinjam::prelude::*;
use pinjam::sqlite::Sqlite;
use tokio::time::sleep;

use crate::url::{self, Database};

#[derive(Pool)]
#[pool(blocking)]
pub struct SqliteConfig {
    #[pool(connector)]
    database: Sqlite,
    #[pool(max_size)]
    size: usize,
    #[pool(min_idle)]
    ready: usize,
    #[pool(acquire_timeout)]
    timeout: Duration,
}

#[derive(Pool)]
pub struct PostgresConfig {
    #[pool(connector)]
    server: Postgres,
    #[pool(max_size)]
    size: usize,
    #[pool(min_idle)]
    ready: usize,
    #[pool(acquire_timeout)]
    timeout: Duration,
}

#[derive(Clone)]
pub enum Db {
    Sqlite(SqlitePool),
    Postgres(PostgresPool),
}

impl Db {
    /// Opens every connection now, so that a wrong URL fails at start-up and no request waits for a
    /// connect.
    pub async fn open(url: Option<&str>, size: usize, timeout: Duration) -> anyhow::Result<Self> {
        let url = url.map(str::trim).filter(|url| !url.is_empty());
        let ready = size;
        match url::parse(url.unwrap_or(":memory:"))? {
            Database::Postgres(server) => {
                let pool = PostgresPool::new(PostgresConfig {
                    server: *server,
                    size,
                    ready,
                    timeout,
                })?;
                pool.warm_up().await?;
                Ok(Self::Postgres(pool))
            }
            Database::MySql(_) => anyhow::bail!("this example runs on PostgreSQL or SQLite"),
            Database::Sqlite(database) => {
                let pool = SqlitePool::new(SqliteConfig {
                    database,
                    size,
                    ready,
                    timeout,
                })?;
                pool.warm_up().await?;
                Ok(Self::Sqlite(pool))
            }
        }
    }

    /// One request's work, in which the sleep stands for slow queries. Gives the wait for the loan.
    pub async fn work(&self, hold: Duration) -> anyhow::Result<Duration> {
        let asked = Instant::now();
        let waited;
        match self {
            Self::Sqlite(pool) => {
                let conn = pool.acquire().await?;
                waited = asked.elapsed();
                conn.query_one("select ?", [1], |row| row.get::<_, i32>(0))
                    .await?;
                sleep(hold).await;
            }
            Self::Postgres(pool) => {
                let conn = pool.acquire().await?;
                waited = asked.elapsed();
                conn.query_one("select $1::int", &[&1]).await?;
                sleep(hold).await;
            }
        }
        Ok(waited)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "SQLite",
            Self::Postgres(_) => "PostgreSQL",
        }
    }

    pub fn stats(&self) -> Stats {
        match self {
            Self::Sqlite(pool) => pool.stats(),
            Self::Postgres(pool) => pool.stats(),
        }
    }

    pub async fn close(&self, timeout: Duration) -> Result<(), pinjam::Error> {
        match self {
            Self::Sqlite(pool) => pool.close(timeout).await,
            Self::Postgres(pool) => pool.close(timeout).await,
        }
    }
}
