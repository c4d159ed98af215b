//! Seeded random borrows. `PINJAM_BORROWS` sets how many, and `PINJAM_SEED` the seed.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use pinjam::Loan;
use pinjam::postgres::{Error, ErrorKind, Pooler, Postgres, SqlState};
use pinjam::prelude::*;

use crate::clean::SPOIL_RESET;
use crate::pooler::behind;
use crate::{Database, Db, builder, count_sessions, fill, poll_times, value};

const SIZE: usize = 4;
const TASKS: u64 = 8;
const WRITER: &str = "pg_write_all_data";

/// It echoes its parameter, and lists whatever an earlier borrower left.
const INSPECT: &str = "select $1::int8, concat_ws(' ',
    nullif(current_setting('app.mark', true), ''),
    nullif(current_user::text, 'pinjam'),
    nullif(current_setting('timezone'), 'UTC'),
    to_regclass('scratch'),
    pg_current_xact_id_if_assigned(),
    (select 'listening' from pg_listening_channels()),
    (select 'cursor' from pg_cursors where name <> '' limit 1),
    (select 'lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid() limit 1))";

const MESSES: [&str; 13] = [
    "set app.mark = 'set'",
    "select set_config('app.mark', 'function', false)",
    "set role pg_monitor",
    "set time zone 'Asia/Jakarta'",
    "create temp table scratch ()",
    "listen news",
    "declare c cursor with hold for select 1",
    "select pg_advisory_lock(pg_backend_pid())",
    "begin; select pg_current_xact_id()",
    "begin; select 1/0",
    "select 1/0",
    "select generate_series(1, 3000)",
    "select leak()",
];

/// It changes the session in a way that no reading of the SQL could find.
const LEAK: &str = "create function leak() returns void language plpgsql as $$ begin \
    set app.mark = 'hidden'; set time zone 'Asia/Jakarta'; listen news; \
    create temp table if not exists scratch (); \
    perform pg_advisory_lock(pg_backend_pid()); set role pg_monitor; end $$";

const KILL: &str = "select pg_terminate_backend(pg_backend_pid())";
/// Batches hold this lock for longer than a shared read waits behind another.
const HOLD_LOCK: &str = "select pg_advisory_xact_lock(0), pg_sleep(0.015)";
const AWAIT_LOCK: &str = "select pg_advisory_xact_lock_shared(0)";

pub fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.trim().parse().expect(name))
}

#[tokio::test(flavor = "multi_thread")]
async fn random_borrows_leak_nothing_and_get_their_own_replies() {
    let database = Database::new();
    let db = database.pool(SIZE);
    borrow_at_random(&database, &db, 4_000).await;
    assert_eq!(value::<i64>(&db, &count_sessions("true")).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn random_borrows_leak_nothing_through_a_pooler_in_transaction_mode() {
    let database = Database::new();
    let (_bouncer, db) = behind(&["default_pool_size = 3"], &database);
    borrow_at_random(&database, &db, 2_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn random_borrows_leak_nothing_through_a_pooler_in_session_mode() {
    let database = Database::new();
    let (bouncer, _) = behind(&["pool_mode = session"], &database);
    let connector = database
        .connector_at(bouncer.port())
        .pooler(Pooler::Session);
    borrow_at_random(&database, &builder(connector, SIZE).build().unwrap(), 2_000).await;
}

async fn borrow_at_random(database: &Database, db: &Db, borrows: u64) {
    let (borrows, seed) = (
        variable("PINJAM_BORROWS", borrows),
        variable("PINJAM_SEED", 1),
    );
    database.sql(LEAK);
    database.sql("create table halves (id int8)");
    database.sql("create table t (id int); create table undone (); create view v as select 1");
    let tasks = (0..TASKS).map(|task| {
        let (db, mut random) = (db.clone(), Rng::with_seed(seed * TASKS + task));
        tokio::spawn(async move {
            let mut inspected = 0;
            for _ in 0..borrows / TASKS {
                inspected += u64::from(borrow(&db, &mut random).await);
            }
            inspected
        })
    });
    let inspected = futures_util::future::try_join_all(tasks).await.unwrap();
    let inspected: u64 = inspected.iter().sum();
    println!("{inspected} borrows inspected; {:?}", db.stats());
    assert!(inspected > borrows * 9 / 10);

    fill(db, SIZE, "select").await;
    assert_eq!(db.stats().in_use, 0);
    assert_eq!(database.sql("select count(*) from undone"), "0");
    let whole_and_once = "select sum(id) = 0 and count(*) = count(distinct id) from halves";
    assert_eq!(database.sql(whole_and_once), "t", "batches");
}

/// False if the connection was lost before it could be inspected.
async fn borrow(db: &Db, random: &mut Rng) -> bool {
    if random.u8(..8) == 0 {
        let insert = "insert into undone default values";
        let uncommitted = async { db.begin().await?.execute(insert, &[]).await };
        poll_times(random.usize(1..6), uncommitted).await;
    }
    if random.u8(..8) == 0 {
        run_batch(db, random).await;
    }
    if random.u8(..8) == 0 {
        join_all((0..6).map(|_| read(db, random.fork()))).await;
    }
    let token = random.i64(..);
    let (scope, expected) = match random.u8(..16) {
        0..3 => (
            db.scope().setting("app.mark", token.to_string()),
            token.to_string(),
        ),
        3..6 => (
            db.scope().role(WRITER).setting("app.mark", "a"),
            format!("a {WRITER}"),
        ),
        6 if random.u8(..4) == 0 => return borrow_with_failing_scope(db).await,
        _ => (db.scope(), String::new()),
    };
    let mut conn = scope.acquire().await.unwrap();
    // The scope outlasts an error in the loan's first statement.
    if random.u8(..8) == 0 {
        conn.batch_execute("select 1/0").await.unwrap_err();
    }
    match conn.query_one(INSPECT, &[&token]).await {
        Ok(row) => assert_eq!((row.get(0), row.get(1)), (token, expected)),
        Err(error) => {
            assert!(is_lost(&error), "{error:?}");
            return false;
        }
    }
    for _ in 0..random.u8(..4) {
        let polls = random.choice([1, 2, 3, usize::MAX, usize::MAX]).unwrap();
        if let Some(Err(error)) = poll_times(polls, misbehave(&mut conn, random.fork())).await
            && error.code() == Some(&SqlState::QUERY_CANCELED)
        {
            assert!(error.to_string().contains("COPY"), "{error:?}");
        }
    }
    match random.u16(..1_000) {
        0 => drop(poll_times(1, conn.batch_execute("select pg_sleep(600)")).await),
        1..10 => {
            drop(conn);
            tokio::time::sleep(Duration::from_millis(random.u64(..15))).await;
        }
        _ => {}
    }
    true
}

/// Runs a batch that writes two rows, with a statement between them that may fail, wait for a lock
/// or kill the backend. The batch may be part of a transaction, and may be dropped.
async fn run_batch(db: &Db, random: &mut Rng) {
    let (middle, succeeds) = match random.u8(..32) {
        0 => (KILL, false),
        1..5 => (HOLD_LOCK, true),
        5..9 => ("select 1 / (random() * 0)::int", false),
        9..11 => ("select $1::int", false),
        11..15 => ("lock t in access share mode", true),
        _ => ("select 1", true),
    };
    let (id, is_in_transaction) = (random.i64(1..), random.u8(..4) == 0);
    let (half, opposite) = ("insert into halves values ($1)", -id);
    let work = async {
        let tx = match is_in_transaction {
            true => Some(db.begin().await?),
            false => None,
        };
        let batch = tx.as_ref().map_or_else(|| db.batch(), |tx| tx.batch());
        let batch = batch.add(INSPECT, &[&id]).add(half, &[&id]);
        let results = batch.add(middle, &[]).add(half, &[&opposite]).run().await?;
        if let Some(tx) = tx {
            tx.commit().await?;
        }
        Ok::<_, Error>(results)
    };
    let polls = random.choice([1, 2, 3, usize::MAX, usize::MAX]).unwrap();
    let expected_rows = match poll_times(polls, work).await {
        None => return,
        Some(Ok(results)) => {
            let row = &results[0].rows[0];
            assert_eq!((row.get(0), row.get(1), succeeds), (id, "", true));
            2
        }
        Some(Err(_)) if !succeeds => 0,
        Some(Err(error)) => return assert!(is_lost(&error), "{error:?}"),
    };
    let count = "select count(*) from halves where abs(id) = $1";
    let row = db.read().query_one(count, &[&id]).await.unwrap();
    assert_eq!(row.get::<_, i64>(0), expected_rows, "{middle}");
}

/// Makes a read that either inspects its session, or troubles the reads that share its connection.
async fn read(db: &Db, mut random: Rng) {
    let mark = random.choice(["", "", "read"]).unwrap();
    let scope = match mark {
        "" => db.scope(),
        _ => db.scope().setting("app.mark", mark),
    };
    let polls = random.choice([1, 2, 3, usize::MAX, usize::MAX]).unwrap();
    let trouble = match random.u8(..200) {
        0 => KILL,
        1..20 => AWAIT_LOCK,
        20..40 => "select set_config('app.mark', 'left', false), pg_advisory_lock_shared(1), 1",
        40..70 => random.choice(MESSES).unwrap(),
        _ => {
            let token = random.i64(..);
            if let Some(row) = poll_times(polls, scope.read().query_one(INSPECT, &[&token])).await {
                let row = row.unwrap();
                assert_eq!((row.get(0), row.get(1)), (token, mark));
            }
            return;
        }
    };
    poll_times(polls, scope.read().execute(trouble, &[])).await;
}

fn is_lost(error: &Error) -> bool {
    error.kind() == ErrorKind::Connection
}

async fn borrow_with_failing_scope(db: &Db) -> bool {
    let conn = db.scope().role("no such role").acquire().await.unwrap();
    let insert = || conn.batch_execute("insert into undone default values");
    let (first, second) = tokio::join!(insert(), insert());
    assert!(first.is_err() && second.is_err() && insert().await.is_err());
    true
}

async fn misbehave(conn: &mut Loan<Postgres>, mut random: Rng) -> Result<(), Error> {
    let (mess, token) = (random.choice(MESSES).unwrap(), random.i64(..));
    match random.u16(..1_000) {
        0..3 => conn.batch_execute(KILL).await?,
        3..6 => conn.batch_execute(SPOIL_RESET).await?,
        6..300 => conn.batch_execute(mess).await?,
        300..450 => drop(conn.execute(mess, &[]).await?),
        450..520 => conn.client().batch_execute(mess).await?,
        520..600 => drop(conn.query_stream(mess, &[]).await?.next().await),
        600..720 => {
            let tx = conn.transaction().await?;
            tx.batch_execute(mess).await?;
            tx.commit().await?;
        }
        720..850 => {
            let into = random.choice(["t", "t", "v", "t (missing)"]).unwrap();
            let mut copy = conn.copy_in(&format!("copy {into} from stdin")).await?;
            copy.send(random.choice(["1\n", "bad\n"]).unwrap()).await?;
            if random.bool() {
                copy.finish().await?;
            }
        }
        _ => match conn.query_one("select $1::int8", &[&token]).await {
            Ok(row) => assert_eq!(row.get::<_, i64>(0), token),
            Err(error) => {
                let kinds = [ErrorKind::Server, ErrorKind::Connection];
                assert!(kinds.contains(&error.kind()), "{error:?}");
            }
        },
    }
    Ok(())
}
