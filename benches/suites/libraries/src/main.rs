//! A point query through sqlx, diesel-async and diesel, on pinjam and on each library's usual pools.
//! Every pool has its defaults and ten connections. Only pinjam resets them.

use std::time::Duration;

use diesel::r2d2::ConnectionManager;
use diesel::{PgConnection, QueryDsl};
use diesel_async::AsyncPgConnection;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, bb8, deadpool};
use harness::{Contender, Load, Table, on_tasks, on_threads, runtime};
use pinjam::BoxError;
use pinjam::sqlx::PoolExt;
use sqlx_postgres::{PgExecutor, PgPoolOptions};
use testkit::Proxy;
use testkit::postgres::{DATABASE, PostgresServer, url};
use tokio::runtime::Runtime;

const SIZE: u32 = 10;
const ROWS: u64 = 10_000;

diesel::table! {
    items (id) {
        id -> Integer,
        name -> Text,
    }
}

type Lineup<'a> = Result<Vec<Contender<'a>>, BoxError>;

fn id(turn: u64) -> i32 {
    (turn % ROWS) as i32
}

/// Times `query`, which gives the id of the row that it read.
fn tasks_of<'a, P: Clone + Send + 'static, F>(
    (runtime, tasks): (&'a Runtime, u64),
    name: &'static str,
    pool: P,
    query: fn(P, i32) -> F,
) -> Contender<'a>
where
    F: Future<Output = Result<i32, BoxError>> + Send + 'static,
{
    let run = move |operations| {
        on_tasks(runtime, tasks, operations, |share| {
            let pool = pool.clone();
            async move {
                for id in (0..share).map(id) {
                    assert_eq!(query(pool.clone(), id).await.expect("the query runs"), id);
                }
            }
        })
    };
    // Opens the connections, which is no part of what is timed.
    run(tasks * 20);
    Contender::new(name, run)
}

fn threads_of(
    threads: u64,
    name: &'static str,
    query: impl Fn(i32) -> Result<i32, BoxError> + Sync + 'static,
) -> Contender<'static> {
    let run = move |operations| {
        on_threads(threads, operations, |share| {
            for id in (0..share).map(id) {
                assert_eq!(query(id).expect("the query runs"), id);
            }
        })
    };
    run(threads * 20);
    Contender::new(name, run)
}

fn sqlx<'a>(url: &str, load: (&'a Runtime, u64)) -> Lineup<'a> {
    async fn read(db: impl PgExecutor<'_>, id: i32) -> Result<i32, BoxError> {
        let query = sqlx_core::query_as::query_as("select id, name from items where id = $1");
        let (id, _): (i32, String) = query.bind(id).fetch_one(db).await?;
        Ok(id)
    }
    let ours = pinjam::Pool::builder(url.parse::<pinjam::sqlx::Postgres>()?).build()?;
    let theirs = PgPoolOptions::new()
        .max_connections(SIZE)
        .connect_lazy(url)?;
    Ok(vec![
        tasks_of(load, "pinjam", ours, |db, id| async move {
            read(db.executor(), id).await
        }),
        tasks_of(load, "sqlx's pool", theirs, |db, id| async move {
            read(&db, id).await
        }),
    ])
}

fn diesel_async<'a>(url: &str, load: (&'a Runtime, u64)) -> Lineup<'a> {
    async fn read(connection: &mut AsyncPgConnection, id: i32) -> Result<i32, BoxError> {
        let query = diesel_async::RunQueryDsl::get_result(items::table.find(id), connection);
        let (id, _): (i32, String) = query.await?;
        Ok(id)
    }
    let manager = || AsyncDieselConnectionManager::<AsyncPgConnection>::new(url);
    let ours = pinjam::Pool::builder(url.parse::<pinjam::diesel_async::Postgres>()?).build()?;
    let bb8 = bb8::Pool::builder()
        .max_size(SIZE)
        .build_unchecked(manager());
    let deadpool = deadpool::Pool::builder(manager())
        .max_size(SIZE as usize)
        .build()?;
    Ok(vec![
        tasks_of(load, "pinjam", ours, |db, id| async move {
            read(&mut *db.acquire().await?, id).await
        }),
        tasks_of(load, "bb8", bb8, |db, id| async move {
            read(&mut *db.get().await?, id).await
        }),
        tasks_of(load, "deadpool", deadpool, |db, id| async move {
            read(&mut *db.get().await?, id).await
        }),
    ])
}

fn diesel<'a>(url: &str, (_, threads): (&'a Runtime, u64)) -> Lineup<'a> {
    fn read(connection: &mut PgConnection, id: i32) -> Result<i32, BoxError> {
        let (id, _): (i32, String) =
            diesel::RunQueryDsl::get_result(items::table.find(id), connection)?;
        Ok(id)
    }
    let ours = pinjam::blocking::Pool::builder(url.parse::<pinjam::diesel::Postgres>()?).build()?;
    let manager = ConnectionManager::<PgConnection>::new(url);
    let theirs = diesel::r2d2::Pool::builder()
        .max_size(SIZE)
        .build(manager)?;
    Ok(vec![
        threads_of(threads, "pinjam", move |id| read(&mut *ours.pinjam()?, id)),
        threads_of(threads, "r2d2", move |id| read(&mut *theirs.get()?, id)),
    ])
}

fn main() {
    let server = PostgresServer::start();
    server.sql(&format!(
        "create table items (id int primary key, name text not null);
         insert into items select id, 'item ' || id from generate_series(0, {ROWS} - 1) id;
         analyze items"
    ));
    let proxy = Proxy::start(server.port());
    proxy.set_delay(Duration::from_millis(1));
    let runtime = runtime();
    let _inside = runtime.enter();

    type Library = for<'a> fn(&str, (&'a Runtime, u64)) -> Lineup<'a>;
    for (name, library, (one, several), many) in [
        ("sqlx", sqlx as Library, ("task", "tasks"), 64),
        ("diesel-async", diesel_async, ("task", "tasks"), 64),
        ("diesel", diesel, ("thread", "threads"), 16),
    ] {
        let mut table = Table::new(name);
        for (port, distance) in [(server.port(), ""), (proxy.port(), ", 1 ms added")] {
            let url = format!("{}?sslmode=disable", url(port, DATABASE));
            for (callers, noun) in [(1, one), (many, several)] {
                let load = Load::new(format!("{name}: {callers} {noun}{distance}"));
                table.compare(load.at_least(callers * 10), || {
                    library(&url, (&runtime, callers)).expect("the pools are built")
                });
            }
        }
        table.finish();
    }
}
