//! Borrow, query and return on PostgreSQL. Only pinjam's default and deadpool's `Clean` reset.

mod pools;
mod reads;
mod round_trips;

use std::time::Duration;

use deadpool_postgres::RecyclingMethod::{Clean, Fast};
use harness::{Contender, Load, Table, on_tasks, on_threads, runtime};
use pinjam::BoxError;
use pinjam::postgres::Query;
use pools::{AnyPool, Call, Route, SIZE, Work};
use r2d2_postgres::PostgresConnectionManager;
use testkit::postgres::PostgresServer;
use testkit::{Authority, Proxy};
use tokio::runtime::{Builder, Runtime};

const ROWS: u64 = 10_000;

const POINT: Work = Work {
    sql: "select id, name from items where id = $1",
    rows: 1,
    transaction: false,
};
const LARGE: Work = Work {
    sql: "select id, name from items where id <> $1",
    rows: ROWS as usize - 1,
    ..POINT
};
const TRANSACTION: Work = Work {
    transaction: true,
    ..POINT
};

type Lineup = Result<Vec<(&'static str, AnyPool)>, BoxError>;

fn everyday(route: &Route) -> Lineup {
    Ok(vec![
        ("pinjam", AnyPool::Pinjam(pools::pinjam(route, true)?)),
        (
            "deadpool, `query(&str)`",
            AnyPool::deadpool(route, Fast, Call::Text)?,
        ),
        ("bb8, `query(&str)`", AnyPool::bb8(route)?),
        ("sqlx", AnyPool::sqlx(route)?),
        (
            "deadpool, `Clean` and `prepare_cached`",
            AnyPool::deadpool(route, Clean, Call::Cached)?,
        ),
    ])
}

fn unclean(route: &Route) -> Lineup {
    Ok(vec![
        ("pinjam", AnyPool::Pinjam(pools::pinjam(route, true)?)),
        (
            "pinjam, `reset = none`",
            AnyPool::Pinjam(pools::pinjam(route, false)?),
        ),
        (
            "deadpool, `prepare_cached`",
            AnyPool::deadpool(route, Fast, Call::Cached)?,
        ),
        (
            "deadpool, `query_typed`",
            AnyPool::deadpool(route, Fast, Call::Typed)?,
        ),
    ])
}

fn id(turn: u64) -> i32 {
    (turn % ROWS) as i32
}

/// What a load does in each turn.
trait Operation: Copy + Send + Sync + 'static {
    fn run(self, pool: &AnyPool, id: i32) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl Operation for Work {
    async fn run(self, pool: &AnyPool, id: i32) -> Result<(), BoxError> {
        pool.run(self, id).await
    }
}

fn contenders(
    runtime: &Runtime,
    lineup: Lineup,
    work: impl Operation,
    tasks: u64,
) -> Vec<Contender<'_>> {
    let contender = |(name, pool): (&str, AnyPool)| {
        let run = move |operations| {
            on_tasks(runtime, tasks, operations, |share| {
                let pool = pool.clone();
                async move {
                    for turn in 0..share {
                        work.run(&pool, id(turn)).await.expect("the query runs");
                    }
                }
            })
        };
        // Opens the connections, which is no part of what is timed.
        run(tasks * 4);
        Contender::new(name, run)
    };
    let lineup = lineup.expect("the pools are built");
    lineup.into_iter().map(contender).collect()
}

fn blocking(route: &Route, work: Work, threads: u64) -> Result<Vec<Contender<'static>>, BoxError> {
    let ours = pools::pinjam(route, true)?;
    let ours = move |turn| -> Result<(), BoxError> {
        if !work.transaction {
            work.read(ours.blocking().query(work.sql, &[&id(turn)])?);
            return Ok(());
        }
        let tx = ours.blocking().begin()?;
        for _ in 0..2 {
            work.read(tx.query(work.sql, &[&id(turn)])?);
        }
        Ok(tx.commit()?)
    };
    let (config, tls) = route.driver()?;
    let manager = PostgresConnectionManager::new(config.into(), tls);
    let theirs = r2d2::Pool::builder().max_size(SIZE).build(manager)?;
    let theirs = move |turn| -> Result<(), BoxError> {
        let mut client = theirs.get()?;
        if !work.transaction {
            work.read(client.query(work.sql, &[&id(turn)])?);
            return Ok(());
        }
        let mut tx = client.transaction()?;
        for _ in 0..2 {
            work.read(tx.query(work.sql, &[&id(turn)])?);
        }
        Ok(tx.commit()?)
    };
    Ok(vec![
        Contender::new("pinjam", move |operations| {
            on_threads(threads, operations, |share| {
                (0..share).try_for_each(&ours).expect("the query runs")
            })
        }),
        Contender::new("r2d2_postgres, `query(&str)`", move |operations| {
            on_threads(threads, operations, |share| {
                (0..share).try_for_each(&theirs).expect("the query runs")
            })
        }),
    ])
}

fn main() {
    let authority = Authority::new("bench");
    let identity = authority.issue("loopback", &["subjectAltName=IP:127.0.0.1"]);
    let server = PostgresServer::builder().tls(&authority, &identity).start();
    server.sql(&format!(
        "create table items (id int primary key, name text);
         insert into items select id, 'item ' || id from generate_series(0, {ROWS} - 1) id;
         analyze items"
    ));
    server.sql(reads::SETUP);
    let proxy = Proxy::start(server.port());
    proxy.set_delay(Duration::from_millis(1));
    let route = |port, tls| Route {
        port,
        root: authority.root().certificate.clone(),
        tls,
    };
    let near = route(server.port(), false);
    let (far, secure) = (route(proxy.port(), false), route(server.port(), true));

    let runtime = runtime();
    let single = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime starts");
    let loads = [
        ("point query, 1 task", &near, POINT, 1),
        ("point query, 64 tasks", &near, POINT, 64),
        ("point query, 1 task, 1 ms added", &far, POINT, 1),
        ("point query, 64 tasks, 1 ms added", &far, POINT, 64),
        (
            "two queries in a transaction, 64 tasks",
            &near,
            TRANSACTION,
            64,
        ),
        ("10,000 rows, 1 task", &near, LARGE, 1),
        ("TLS: point query, 64 tasks", &secure, POINT, 64),
        (
            "TLS: two queries in a transaction, 64 tasks",
            &secure,
            TRANSACTION,
            64,
        ),
        ("TLS: 10,000 rows, 1 task", &secure, LARGE, 1),
    ];
    let on_one_thread = [
        (
            "current-thread runtime: point query, 1 task",
            &near,
            POINT,
            1,
        ),
        (
            "current-thread runtime: point query, 64 tasks",
            &near,
            POINT,
            64,
        ),
    ];
    let on_both = [(&runtime, &loads[..]), (&single, &on_one_thread)];
    for (name, lineup, groups) in [
        ("postgres", everyday as fn(&Route) -> Lineup, &on_both[..]),
        ("postgres-no-reset", unclean, &[(&runtime, &loads[..6])]),
    ] {
        let mut table = Table::new(name);
        for &(runtime, loads) in groups {
            let _inside = runtime.enter();
            for &(load, route, work, tasks) in loads {
                let load = Load::new(load).at_least(tasks * 4);
                table.compare(load, || contenders(runtime, lineup(route), work, tasks));
            }
        }
        table.finish();
    }

    round_trips::run(&runtime, &server, &near, &far);

    let mut table = Table::new("postgres-blocking");
    for (load, route, work, threads) in [
        ("point query, 1 thread", &near, POINT, 1),
        ("point query, 16 threads", &near, POINT, 16),
        (
            "two queries in a transaction, 16 threads",
            &near,
            TRANSACTION,
            16,
        ),
        ("10,000 rows, 1 thread", &near, LARGE, 1),
        ("TLS: point query, 16 threads", &secure, POINT, 16),
    ] {
        let load = Load::new(load).at_least(threads * 20);
        table.compare(load, || {
            blocking(route, work, threads).expect("the pools are built")
        });
    }
    table.finish();

    reads::run(&runtime, [&near, &far, &secure]);
}
