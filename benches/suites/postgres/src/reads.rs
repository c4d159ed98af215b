//! `read()` against the fastest call of each peer: throughput, and latency at a fixed offered load.

use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use deadpool_postgres::RecyclingMethod::Fast;
use futures_util::future::try_join_all;
use harness::{Contender, Load, Table, on_tasks, on_threads};
use pinjam::postgres::{PostgresPool, Query, ScopeExt};
use pinjam::{BoxError, Pool};
use tokio::runtime::Runtime;

use crate::pools::{self, AnyPool, Call, Route, SIZE, Work};
use crate::{POINT, TRANSACTION, id};

type Db = Pool<pinjam::postgres::Postgres>;

const WRITE: Work = Work {
    sql: "update counters set n = n + 1 where id = $1 returning id",
    ..POINT
};
/// It takes 100 ms for one id in a hundred, so its text does not tell which calls are slow.
const SOMETIMES_SLOW: Work = Work {
    sql: "select id, case when id % 100 = 0 then pg_sleep(0.1)::text end from items where id = $1",
    ..POINT
};
const SLOW: Work = Work {
    sql: "select id, pg_sleep(0.005)::text from items where id = $1",
    ..POINT
};

/// The table that [`WRITE`] changes.
pub const SETUP: &str = "create table counters as select id, 0 n from items;
    alter table counters add primary key (id)";

/// What a load's operations are.
#[derive(Clone, Copy)]
enum Mix {
    Only(&'static Work),
    /// Eight reads, a write and a transaction.
    WithWrites,
    /// Point queries for this many tenants in turn. The peers set nothing.
    Tenants(u64),
}

#[derive(Clone)]
enum Caller {
    Read(Db),
    Plain(AnyPool),
}

impl Caller {
    async fn run(&self, mix: Mix, turn: u64) -> Result<(), BoxError> {
        let (work, is_read) = match (mix, turn % 10) {
            (Mix::Only(work), _) => (*work, true),
            (Mix::WithWrites, 0) => (WRITE, false),
            (Mix::WithWrites, 5) => (TRANSACTION, false),
            _ => (POINT, true),
        };
        let params: &pinjam::postgres::Params<'_> = &[&id(turn)];
        let scope =
            |db: &Db, count: u64| db.scope().setting("app.tenant", (turn % count).to_string());
        let rows = match (self, mix) {
            (Self::Read(db), Mix::Tenants(count)) => {
                scope(db, count).read().query(work.sql, params).await?
            }
            (Self::Plain(AnyPool::Pinjam(db)), Mix::Tenants(count)) => {
                scope(db, count).query(work.sql, params).await?
            }
            (Self::Read(db), _) if is_read => db.read().query(work.sql, params).await?,
            (Self::Read(db), _) => return AnyPool::Pinjam(db.clone()).run(work, id(turn)).await,
            (Self::Plain(pool), _) => return pool.run(work, id(turn)).await,
        };
        work.read(rows);
        Ok(())
    }
}

fn callers(route: &Route) -> Vec<(&'static str, Caller)> {
    let ours = || pools::pinjam(route, true).expect("the pool is built");
    let peer = |pool: Result<_, BoxError>| Caller::Plain(pool.expect("the pool is built"));
    vec![
        ("pinjam, `read()`", Caller::Read(ours())),
        ("pinjam, plain", Caller::Plain(AnyPool::Pinjam(ours()))),
        (
            "deadpool, `prepare_cached`",
            peer(AnyPool::deadpool(route, Fast, Call::Cached)),
        ),
        ("bb8, `query(&str)`", peer(AnyPool::bb8(route))),
        ("sqlx", peer(AnyPool::sqlx(route))),
    ]
}

/// Each task takes its own range of turns.
fn closed_loop(
    runtime: &Runtime,
    caller: &Caller,
    mix: Mix,
    tasks: u64,
    operations: u64,
) -> harness::Run {
    let started = std::cell::Cell::new(0);
    on_tasks(runtime, tasks, operations, |share| {
        let (caller, first) = (caller.clone(), started.replace(started.get() + share));
        async move {
            for turn in first..first + share {
                caller.run(mix, turn).await.expect("the query runs");
            }
        }
    })
}

fn contenders<'a>(runtime: &'a Runtime, route: &Route, mix: Mix, tasks: u64) -> Vec<Contender<'a>> {
    let contender = |(name, caller)| {
        let run = move |operations| closed_loop(runtime, &caller, mix, tasks, operations);
        // Opens the connections, which is no part of what is timed.
        run(tasks * 4);
        Contender::new(name, run)
    };
    // The other peers are slower than deadpool on every load, so only the plainest one times them.
    let is_plain = matches!(mix, Mix::Only(work) if work.sql == POINT.sql);
    let count = if is_plain && tasks == 64 { 5 } else { 3 };
    callers(route)
        .into_iter()
        .take(count)
        .map(contender)
        .collect()
}

/// The best that a peer's user can write by hand: each task has a loan, and sends its share of
/// `in_flight` queries at once. That needs a caller who has all those queries in hand.
fn pipelined<'a>(runtime: &'a Runtime, route: &Route, in_flight: u64) -> Contender<'a> {
    let Ok(AnyPool::Deadpool(pool, _)) = AnyPool::deadpool(route, Fast, Call::Cached) else {
        panic!("the pool is built");
    };
    let depth = in_flight.div_ceil(SIZE.into());
    let send = move |pool: deadpool_postgres::Pool, first: u64| async move {
        let client = pool.get().await?;
        let statement = client.prepare_cached(POINT.sql).await?;
        let query = async |turn| client.query(&statement, &[&id(turn)]).await;
        let results = try_join_all((first..first + depth).map(query)).await?;
        results.into_iter().for_each(|rows| POINT.read(rows));
        Ok::<(), BoxError>(())
    };
    Contender::new("deadpool, pipelined by hand", move |operations| {
        let mut run = on_tasks(runtime, SIZE.into(), operations.div_ceil(depth), |share| {
            let pool = pool.clone();
            async move {
                for round in 0..share {
                    send(pool.clone(), round * depth)
                        .await
                        .expect("the queries run");
                }
            }
        });
        run.operations *= depth;
        run
    })
}

fn on_many_threads(route: &Route, threads: u64) -> Vec<Contender<'static>> {
    let db = pools::pinjam(route, true).expect("the pool is built");
    let read = move |turn| db.read().blocking().query(POINT.sql, &[&id(turn)]);
    let ours = Contender::new("pinjam, `read()`", move |operations| {
        on_threads(threads, operations, |share| {
            (0..share).for_each(|turn| POINT.read(read(turn).expect("the query runs")));
        })
    });
    let others = crate::blocking(route, POINT, threads).expect("the pools are built");
    std::iter::once(ours).chain(others).collect()
}

/// Starts operations at a fixed rate for one second, in bursts a millisecond apart, whether or not
/// earlier ones have ended. Gives the sorted latencies of the reads, and of the other calls.
fn open_loop(runtime: &Runtime, caller: &Caller, mix: Mix, per_second: u64) -> [Vec<Duration>; 2] {
    let (caller, start) = (Arc::new(caller.clone()), Instant::now());
    // Join handles would keep every task's memory, and fresh memory slows the first contender.
    let (sender, results) = std::sync::mpsc::channel();
    for turn in 0..per_second {
        let due = start + Duration::from_millis(turn * 1_000 / per_second);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let (caller, sender) = (Arc::clone(&caller), sender.clone());
        runtime.spawn(async move {
            caller.run(mix, turn).await.expect("the query runs");
            sender.send((turn, due.elapsed()))
        });
    }
    drop(sender);
    let results: Vec<_> = results.into_iter().collect();
    assert_eq!(results.len() as u64, per_second, "a call failed");
    let mut latencies = [Vec::new(), Vec::new()];
    for (turn, latency) in results {
        // The slow hundredth would be the 99th percentile by itself, so it is listed apart.
        let is_other = match mix {
            Mix::WithWrites => turn % 5 == 0,
            Mix::Only(work) => work.sql == SOMETIMES_SLOW.sql && turn % 100 == 0,
            Mix::Tenants(_) => false,
        };
        latencies[usize::from(is_other)].push(latency);
    }
    latencies.iter_mut().for_each(|list| list.sort());
    latencies
}

fn latency_table(runtime: &Runtime, loads: &[(&str, &Route, Mix, u64)]) -> String {
    let mut text = String::from(
        "| load | calls a second | pinjam, `read()` | pinjam, plain | deadpool, `prepare_cached` |\n\
         | --- | --: | --: | --: | --: |\n",
    );
    for &(load, route, mix, per_second) in loads {
        let mut rows =
            [load, "the same: its other calls"].map(|it| format!("| {it} | {per_second} |"));
        let mut row_count = 1;
        for (_, caller) in &callers(route)[..3] {
            closed_loop(runtime, caller, Mix::Only(&POINT), 64, 2_000);
            let latencies = open_loop(runtime, caller, mix, per_second);
            for (index, list) in latencies
                .iter()
                .enumerate()
                .filter(|(_, it)| !it.is_empty())
            {
                let at = |percent: usize| list[list.len() * percent / 100].as_secs_f64() * 1e3;
                let _ = write!(rows[index], " {:.1} / {:.1} ms |", at(50), at(99));
                row_count = index + 1;
            }
        }
        text += &(rows[..row_count].join("\n") + "\n");
    }
    text
}

/// Times reads on a server that is near, one that is 1 ms away, and a near one with TLS.
pub fn run(runtime: &Runtime, [near, far, secure]: [&Route; 3]) {
    let _inside = runtime.enter();
    let (point, sometimes_slow) = (Mix::Only(&POINT), Mix::Only(&SOMETIMES_SLOW));
    let mut table = Table::new("postgres-reads");
    for (load, route, mix, tasks) in [
        ("point query, 64 tasks", near, point, 64),
        ("point query, 256 tasks", near, point, 256),
        ("point query, 1 ms added, 1 task", far, point, 1),
        ("point query, 1 ms added, 64 tasks", far, point, 64),
        ("point query, 1 ms added, 256 tasks", far, point, 256),
        ("TLS, 256 tasks", secure, point, 256),
        (
            "a fifth writes and transactions, 256 tasks",
            near,
            Mix::WithWrites,
            256,
        ),
        (
            "a fifth writes and transactions, 1 ms added, 256 tasks",
            far,
            Mix::WithWrites,
            256,
        ),
        (
            "scopes of 4 tenants, 1 ms added, 256 tasks",
            far,
            Mix::Tenants(4),
            256,
        ),
        (
            "scopes of 1,000 tenants, 1 ms added, 256 tasks",
            far,
            Mix::Tenants(1_000),
            256,
        ),
        (
            "1% take 100 ms, 1 ms added, 64 tasks",
            far,
            sometimes_slow,
            64,
        ),
        ("all take 5 ms, 64 tasks", near, Mix::Only(&SLOW), 64),
    ] {
        let least = match mix {
            Mix::Only(work) if work.sql == SOMETIMES_SLOW.sql => 640,
            Mix::Only(work) if work.sql == SLOW.sql => tasks * 2,
            _ => tasks * 4,
        };
        table.compare(Load::new(load).at_least(least), || {
            contenders(runtime, route, mix, tasks)
        });
    }
    table.finish();

    let mut table = Table::new("postgres-reads-blocking");
    for (load, route) in [("64 threads", near), ("64 threads, 1 ms added", far)] {
        table.compare(Load::new(load).at_least(64 * 20), || {
            on_many_threads(route, 64)
        });
    }
    table.finish();

    let mut table = Table::new("postgres-reads-by-hand");
    for (load, route) in [("256 in flight", near), ("256 in flight, 1 ms added", far)] {
        table.compare(Load::new(load).at_least(256 * 8), || {
            let ours = contenders(runtime, route, point, 256).swap_remove(0);
            vec![ours, pipelined(runtime, route, 256)]
        });
    }
    table.finish();

    let loads = [
        ("point query", near, point, 25_000),
        ("point query, 1 ms added", far, point, 7_000),
        (
            "a fifth writes and transactions, 1 ms added",
            far,
            Mix::WithWrites,
            5_800,
        ),
        ("1% take 100 ms, 1 ms added", far, sometimes_slow, 4_000),
        ("all take 5 ms", near, Mix::Only(&SLOW), 1_750),
    ];
    Table::new("postgres-reads-latency").finish_with(|| latency_table(runtime, &loads));
}
