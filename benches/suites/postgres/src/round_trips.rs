//! Work that takes pinjam fewer round trips than it takes the peers: scopes, batches, transactions
//! and queries behind a pooler.

use deadpool_postgres::RecyclingMethod::Fast;
use harness::{Load, Table};
use pinjam::BoxError;
use pinjam::postgres::{Query, ScopeExt};
use sqlx_core::{query::query, row::Row as _};
use testkit::Proxy;
use testkit::postgres::{PgBouncer, PostgresServer};
use tokio::runtime::Runtime;

use crate::pools::{self, AnyPool, Call, Route};
use crate::{Operation, POINT, TRANSACTION, contenders};

const ROLE: &str = "pg_read_all_data";
/// What the peers run first in their transaction, in place of a scope.
const ENTER: &str = "select set_config('role', $1, true), set_config('app.tenant', $2, true)";

#[derive(Clone, Copy)]
enum Kind {
    /// A point query under a role and a setting.
    Scoped,
    /// Two queries in a transaction, which pinjam sends as a batch.
    Batch,
    Transaction,
    /// A point query through PgBouncer, where the peers' named statements do not work.
    Pooled,
}

impl Operation for Kind {
    async fn run(self, pool: &AnyPool, id: i32) -> Result<(), BoxError> {
        match (self, pool) {
            (Kind::Scoped, AnyPool::Pinjam(db)) => {
                let scope = db.scope().role(ROLE).setting("app.tenant", "42");
                POINT.read(scope.query(POINT.sql, &[&id]).await?);
            }
            (Kind::Scoped, AnyPool::Deadpool(pool, _)) => {
                let mut client = pool.get().await?;
                let enter = client.prepare_cached(ENTER).await?;
                let statement = client.prepare_cached(POINT.sql).await?;
                let tx = client.transaction().await?;
                tx.execute(&enter, &[&ROLE, &"42"]).await?;
                POINT.read(tx.query(&statement, &[&id]).await?);
                tx.commit().await?;
            }
            (Kind::Scoped, AnyPool::Sqlx(pool)) => {
                let mut tx = pool.begin().await?;
                query(ENTER).bind(ROLE).bind("42").execute(&mut *tx).await?;
                let rows = query(POINT.sql).bind(id).fetch_all(&mut *tx).await?;
                POINT.check(rows.iter().map(|row| row.get(0)));
                tx.commit().await?;
            }
            (Kind::Scoped, AnyPool::Bb8(_)) => unreachable!("it is not in this line-up"),
            (Kind::Batch, AnyPool::Pinjam(db)) => {
                let batch = db.batch().add(POINT.sql, &[&id]).add(POINT.sql, &[&id]);
                for result in batch.run().await? {
                    POINT.read(result.rows);
                }
            }
            (Kind::Batch | Kind::Transaction, _) => pool.run(TRANSACTION, id).await?,
            (Kind::Pooled, _) => pool.run(POINT, id).await?,
        }
        Ok(())
    }
}

fn lineup(kind: Kind, route: &Route) -> crate::Lineup {
    let mut pools = vec![("pinjam", AnyPool::Pinjam(pools::pinjam(route, true)?))];
    if let Kind::Pooled = kind {
        let unclean = AnyPool::Pinjam(pools::pinjam(route, false)?);
        pools.push(("pinjam, `reset = none`", unclean));
        pools.push((
            "deadpool, `query_typed`",
            AnyPool::deadpool(route, Fast, Call::Typed)?,
        ));
        return Ok(pools);
    }
    pools.push((
        "deadpool, `prepare_cached`",
        AnyPool::deadpool(route, Fast, Call::Cached)?,
    ));
    pools.push(("sqlx", AnyPool::sqlx(route)?));
    if !matches!(kind, Kind::Scoped) {
        pools.push(("bb8, `query(&str)`", AnyPool::bb8(route)?));
    }
    Ok(pools)
}

pub fn run(runtime: &Runtime, server: &PostgresServer, near: &Route, far: &Route) {
    let _inside = runtime.enter();
    let mut table = Table::new("postgres-round-trips");
    for (name, kind, route, tasks) in [
        ("scoped query, 1 task", Kind::Scoped, near, 1),
        ("scoped query, 64 tasks", Kind::Scoped, near, 64),
        ("scoped query, 1 task, 1 ms added", Kind::Scoped, far, 1),
        ("scoped query, 64 tasks, 1 ms added", Kind::Scoped, far, 64),
        ("batch of two queries, 64 tasks", Kind::Batch, near, 64),
        (
            "batch of two queries, 64 tasks, 1 ms added",
            Kind::Batch,
            far,
            64,
        ),
        (
            "transaction of two queries, 1 task, 1 ms added",
            Kind::Transaction,
            far,
            1,
        ),
    ] {
        let load = Load::new(name).at_least(tasks * 4);
        table.compare(load, || {
            contenders(runtime, lineup(kind, route), kind, tasks)
        });
    }
    table.finish();

    let bouncer = PgBouncer::start(server, &[]);
    let proxy = Proxy::start(bouncer.port());
    proxy.set_delay(std::time::Duration::from_millis(1));
    let mut table = Table::new("postgres-pooler");
    for (name, port, tasks) in [
        ("point query, 64 tasks", bouncer.port(), 64),
        ("point query, 1 task, 1 ms added", proxy.port(), 1),
    ] {
        let (load, route) = (
            Load::new(name).at_least(tasks * 4),
            Route {
                port,
                ..near.clone()
            },
        );
        table.compare(load, || {
            contenders(runtime, lineup(Kind::Pooled, &route), Kind::Pooled, tasks)
        });
    }
    table.finish();
}
