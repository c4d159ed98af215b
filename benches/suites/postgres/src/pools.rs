//! Each pool, at its defaults but for the size, doing the same work.

use std::sync::Arc;

use bb8_postgres::PostgresConnectionManager;
use deadpool_postgres::{Manager, ManagerConfig, RecyclingMethod};
use pinjam::postgres::tokio_postgres::{Config, GenericClient, Row};
use pinjam::postgres::types::Type;
use pinjam::postgres::{PoolExt, Postgres, Query};
use pinjam::{BoxError, Pool};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use sqlx_core::{query::query, row::Row as _};
use sqlx_postgres::{PgPool, PgPoolOptions, PgRow};
use tokio_postgres_rustls::MakeRustlsConnect;

pub const SIZE: u32 = 10;

/// What one operation does.
#[derive(Clone, Copy)]
pub struct Work {
    /// It takes one `int4`, and its first column is an `int4`.
    pub sql: &'static str,
    pub rows: usize,
    /// Whether to run it twice in a transaction.
    pub transaction: bool,
}

impl Work {
    pub fn check(self, ids: impl Iterator<Item = i32>) {
        assert_eq!(ids.filter(|&id| id >= 0).count(), self.rows);
    }

    pub fn read(self, rows: Vec<Row>) {
        self.check(rows.iter().map(|row| row.get(0)));
    }
}

/// Where the server is.
#[derive(Clone)]
pub struct Route {
    pub port: u16,
    /// The certificate authority's file, which is trusted if `tls` is set.
    pub root: std::path::PathBuf,
    pub tls: bool,
}

impl Route {
    /// For the peers on tokio-postgres, whose connector does the verifying.
    fn config(&self) -> String {
        let mode = if self.tls { "require" } else { "disable" };
        self.with(&format!("sslmode={mode}"))
    }

    fn url(&self) -> String {
        match self.tls {
            true => self.with(&format!(
                "sslmode=verify-full&sslrootcert={}",
                self.root.display()
            )),
            false => self.config(),
        }
    }

    fn with(&self, options: &str) -> String {
        use testkit::postgres::{DATABASE, url};
        format!("{}?{options}", url(self.port, DATABASE))
    }

    pub fn driver(&self) -> Result<(Config, MakeRustlsConnect), BoxError> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.root)?)?;
        #[allow(deprecated, reason = "pinjam and sqlx use ring too")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok((self.config().parse()?, MakeRustlsConnect::new(tls)))
    }
}

/// How deadpool is given a statement.
#[derive(Clone, Copy)]
pub enum Call {
    Text,
    Cached,
    Typed,
}

#[derive(Clone)]
pub enum AnyPool {
    Pinjam(Pool<Postgres>),
    Deadpool(deadpool_postgres::Pool, Call),
    Bb8(bb8::Pool<PostgresConnectionManager<MakeRustlsConnect>>),
    Sqlx(PgPool),
}

pub fn pinjam(route: &Route, reset: bool) -> Result<Pool<Postgres>, BoxError> {
    let builder = Pool::builder(route.url().parse::<Postgres>()?).max_size(SIZE as usize);
    Ok(if reset { builder } else { builder.no_reset() }.build()?)
}

impl AnyPool {
    pub fn deadpool(route: &Route, recycle: RecyclingMethod, call: Call) -> Result<Self, BoxError> {
        let (config, tls) = route.driver()?;
        let recycle = ManagerConfig {
            recycling_method: recycle,
        };
        let builder = deadpool_postgres::Pool::builder(Manager::from_config(config, tls, recycle));
        Ok(Self::Deadpool(
            builder.max_size(SIZE as usize).build()?,
            call,
        ))
    }

    pub fn bb8(route: &Route) -> Result<Self, BoxError> {
        let (config, tls) = route.driver()?;
        let builder = bb8::Pool::builder().max_size(SIZE);
        Ok(Self::Bb8(builder.build_unchecked(
            PostgresConnectionManager::new(config, tls),
        )))
    }

    pub fn sqlx(route: &Route) -> Result<Self, BoxError> {
        let options = PgPoolOptions::new().max_connections(SIZE);
        Ok(Self::Sqlx(options.connect_lazy(&route.url())?))
    }

    pub async fn run(&self, work: Work, id: i32) -> Result<(), BoxError> {
        match self {
            Self::Pinjam(pool) => on_pinjam(pool, work, id).await,
            Self::Deadpool(pool, call) => on_deadpool(pool, *call, work, id).await,
            Self::Bb8(pool) => on_driver(&mut *pool.get().await?, work, id).await,
            Self::Sqlx(pool) => on_sqlx(pool, work, id).await,
        }
    }
}

async fn on_pinjam(pool: &Pool<Postgres>, work: Work, id: i32) -> Result<(), BoxError> {
    if !work.transaction {
        work.read(pool.query(work.sql, &[&id]).await?);
        return Ok(());
    }
    let tx = pool.begin().await?;
    for _ in 0..2 {
        work.read(tx.query(work.sql, &[&id]).await?);
    }
    Ok(tx.commit().await?)
}

async fn on_driver(client: &mut impl GenericClient, work: Work, id: i32) -> Result<(), BoxError> {
    if !work.transaction {
        work.read(client.query(work.sql, &[&id]).await?);
        return Ok(());
    }
    let tx = client.transaction().await?;
    for _ in 0..2 {
        work.read(tx.query(work.sql, &[&id]).await?);
    }
    Ok(tx.commit().await?)
}

async fn on_deadpool(
    pool: &deadpool_postgres::Pool,
    call: Call,
    work: Work,
    id: i32,
) -> Result<(), BoxError> {
    let mut client = pool.get().await?;
    match call {
        Call::Text => on_driver(&mut **client, work, id).await?,
        Call::Typed if work.transaction => {
            let tx = client.transaction().await?;
            for _ in 0..2 {
                work.read(tx.query_typed(work.sql, &[(&id, Type::INT4)]).await?);
            }
            tx.commit().await?;
        }
        Call::Typed => work.read(client.query_typed(work.sql, &[(&id, Type::INT4)]).await?),
        Call::Cached => {
            let statement = client.prepare_cached(work.sql).await?;
            if !work.transaction {
                work.read(client.query(&statement, &[&id]).await?);
                return Ok(());
            }
            let tx = client.transaction().await?;
            for _ in 0..2 {
                work.read(tx.query(&statement, &[&id]).await?);
            }
            tx.commit().await?;
        }
    }
    Ok(())
}

async fn on_sqlx(pool: &PgPool, work: Work, id: i32) -> Result<(), BoxError> {
    let read = |rows: Vec<PgRow>| work.check(rows.iter().map(|row| row.get(0)));
    if !work.transaction {
        read(query(work.sql).bind(id).fetch_all(pool).await?);
        return Ok(());
    }
    let mut tx = pool.begin().await?;
    for _ in 0..2 {
        read(query(work.sql).bind(id).fetch_all(&mut *tx).await?);
    }
    Ok(tx.commit().await?)
}
