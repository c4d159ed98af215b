//! SQLite through the pool, against r2d2_sqlite and against opening a connection for each request.
//!
//! All use one file in WAL mode, and both pools have their default limits. r2d2_sqlite is entered
//! with rusqlite's everyday calls, which compile their statement each time, and with
//! `prepare_cached`. Tasks reach it through `spawn_blocking`.
//!
//! Where 16 threads write, the others' time is mostly the sleeps of SQLite's busy timeout. Rounds
//! are short, so that row shows a burst, and overstates the lead under a steady load.

use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;

use harness::{Contender, Load, Table, on_tasks, on_threads, runtime};
use pinjam::prelude::*;
use pinjam::sqlite::Sqlite;
use pinjam::sqlite::rusqlite::{self, Connection, Row, Statement, TransactionBehavior};
use r2d2_sqlite::SqliteConnectionManager;

const SCHEMA: &str = "
    pragma journal_mode = wal;
    create table users (id integer primary key, name text, visits integer);
    with recursive n(id) as (select 0 union all select id + 1 from n limit 2000)
    insert into users select id, 'user ' || id, 0 from n";
const POINT: &str = "select name, visits from users where id = ?";
const RANGE: &str = "select name, visits from users where id >= ? limit 1000";
const UPDATE: &str = "update users set visits = ? where id = ?";

#[derive(Pool)]
#[pool(blocking)]
struct DbConfig {
    #[pool(connector)]
    file: Sqlite,
}

type User = (String, i64);
type Peer = r2d2::Pool<SqliteConnectionManager>;

fn user(row: &Row<'_>) -> rusqlite::Result<User> {
    Ok((row.get(0)?, row.get(1)?))
}

fn id(turn: u64) -> i64 {
    (turn % 1000) as i64
}

#[derive(Clone, Copy)]
enum Work {
    Point,
    Range,
    Transaction,
}

impl Work {
    fn ours(self, db: &DbPool, id: i64) -> Result<(), pinjam::sqlite::Error> {
        match self {
            Self::Point => drop(black_box(db.blocking().query_one(POINT, [id], user)?)),
            Self::Range => drop(black_box(db.blocking().query(RANGE, [id], user)?)),
            Self::Transaction => {
                let tx = db.blocking().begin()?;
                let (_, visits) = tx.query_one(POINT, [id], user)?;
                tx.execute(UPDATE, [visits + 1, id])?;
                tx.commit()?;
            }
        }
        Ok(())
    }

    fn theirs(self, conn: &mut Connection, cached: bool, id: i64) -> rusqlite::Result<()> {
        let point = |conn: &Connection| with(conn, cached, POINT, |it| it.query_row([id], user));
        match self {
            Self::Point => drop(black_box(point(conn)?)),
            Self::Range => {
                let all = |it: &mut Statement<'_>| it.query_map([id], user)?.collect();
                black_box::<Vec<User>>(with(conn, cached, RANGE, all)?);
            }
            Self::Transaction => {
                let tx = conn.transaction_with_behavior(TransactionBehavior::Immediate)?;
                let (_, visits) = point(&tx)?;
                with(&tx, cached, UPDATE, |it| it.execute([visits + 1, id]))?;
                tx.commit()?;
            }
        }
        Ok(())
    }
}

fn with<T>(
    conn: &Connection,
    cached: bool,
    sql: &str,
    run: impl FnOnce(&mut Statement<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    if cached {
        run(&mut *conn.prepare_cached(sql)?)
    } else {
        run(&mut conn.prepare(sql)?)
    }
}

const PEERS: [(&str, bool); 2] = [("r2d2_sqlite", false), ("r2d2_sqlite, cached", true)];

fn through(peer: &Peer, work: Work, cached: bool, id: i64) {
    let mut conn = peer.get().expect("a connection");
    work.theirs(&mut conn, cached, id)
        .expect("the work succeeds");
}

fn threaded<'a>(name: &str, threads: u64, request: impl Fn(i64) + Sync + 'a) -> Contender<'a> {
    Contender::new(name, move |operations| {
        on_threads(threads, operations, |share| {
            (0..share).map(id).for_each(&request)
        })
    })
}

fn on_threads_of<'a>(
    db: &'a DbPool,
    peer: &'a Peer,
    path: &'a Path,
    work: Work,
    threads: u64,
) -> Vec<Contender<'a>> {
    let ours = move |id| work.ours(db, id).expect("the work succeeds");
    let unpooled = move |id| {
        let mut conn = Connection::open(path).expect("the file opens");
        work.theirs(&mut conn, false, id)
            .expect("the work succeeds");
    };
    let mut contenders = vec![threaded("pinjam", threads, ours)];
    contenders.extend(
        PEERS.map(|(name, cached)| {
            threaded(name, threads, move |id| through(peer, work, cached, id))
        }),
    );
    contenders.push(threaded("no pool", threads, unpooled));
    contenders
}

fn main() {
    let directory = tempfile::tempdir().expect("a directory");
    let path = directory.path().join("bench.db");
    let created = Connection::open(&path).and_then(|conn| conn.execute_batch(SCHEMA));
    created.expect("the rows go in");
    let db = DbPool::new(DbConfig {
        file: Sqlite::file(&path),
    })
    .expect("valid limits");
    let peer = Arc::new(Peer::new(SqliteConnectionManager::file(&path)).expect("it connects"));

    let mut table = Table::new("sqlite");
    for (name, work, threads) in [
        ("point query, 1 thread", Work::Point, 1),
        ("point query, 2 threads", Work::Point, 2),
        ("point query, 16 threads", Work::Point, 16),
        ("1,000 rows, 1 thread", Work::Range, 1),
        (
            "read-then-write transaction, 1 thread",
            Work::Transaction,
            1,
        ),
        (
            "read-then-write transaction, 16 threads",
            Work::Transaction,
            16,
        ),
    ] {
        table.compare(Load::new(name), || {
            on_threads_of(&db, &peer, &path, work, threads)
        });
    }

    let runtime = &runtime();
    for (name, tasks) in [("point query, 1 task", 1), ("point query, 64 tasks", 64)] {
        let ours = |operations| {
            on_tasks(runtime, tasks, operations, |share| {
                let db = db.clone();
                async move {
                    for id in (0..share).map(id) {
                        black_box(db.query_one(POINT, [id], user).await.expect("a row"));
                    }
                }
            })
        };
        let peer = &peer;
        let theirs = PEERS.map(|(name, cached)| {
            Contender::new(name, move |operations| {
                on_tasks(runtime, tasks, operations, |share| {
                    let peer = Arc::clone(peer);
                    async move {
                        for id in (0..share).map(id) {
                            let peer = Arc::clone(&peer);
                            let request = move || through(&peer, Work::Point, cached, id);
                            tokio::task::spawn_blocking(request)
                                .await
                                .expect("no panic");
                        }
                    }
                })
            })
        });
        let ours = Contender::new("pinjam", ours);
        table.compare(Load::new(name).at_least(2000), || {
            [ours].into_iter().chain(theirs).collect()
        });
    }
    table.finish();
}
