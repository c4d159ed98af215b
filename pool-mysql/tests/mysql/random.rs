//! Random borrows, with dropped futures and killed sessions. `PINJAM_BORROWS` sets their number.

use pool_mysql::{Error, ErrorKind, PoolExt, Query};

use crate::{Db, Fixture, TEST_TIMEOUT, builder, drop_after};

const TASKS: u64 = 4;

/// Each leaves something that the next borrower would see.
const MESSES: &[&str] = &[
    "SELECT @mess := 1",
    "SET @mess = 1; SET ROLE chaos; DO 1",
    "SET NAMES latin1; USE app; DO 1",
    "BEGIN; INSERT INTO t () VALUES ()",
    "BEGIN; INSERT INTO t () VALUES (); nonsense",
    "CREATE TEMPORARY TABLE t (id INT); DO 1",
    "SELECT 1; SELECT @mess := 2",
    "SET @mess = 1; PREPARE s FROM 'SELECT 0, 0, 0, 0, 0, 0'; EXECUTE s",
];

const CHECK: &str = "SELECT CAST(? AS UNSIGNED), @mess IS NULL, DATABASE(), (SELECT SUM(n + 1) FROM t), \
    COALESCE(CURRENT_ROLE(), 'NONE'), CHAR_LENGTH('é')";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn random_borrows_leak_nothing_and_get_their_own_replies() {
    let borrows = std::env::var("PINJAM_BORROWS").map_or(2_000, |text| text.parse().unwrap());
    let fixture = Fixture::new();
    fixture.server.create_user("random", "pw");
    fixture.sql("CREATE ROLE chaos; GRANT chaos TO random");
    let url = format!("{}?user=random&password=pw", fixture.url());
    let db = builder(&url)
        .max_size(3)
        .reset_timeout(TEST_TIMEOUT)
        .build()
        .unwrap();
    let tasks = (0..TASKS).map(|seed| {
        let (db, home) = (db.clone(), fixture.database.clone());
        tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..borrows / TASKS {
                match random.u8(..4) {
                    0 => check(&db, &home, &mut random).await.unwrap(),
                    1 => misuse_the_pool(&db, &mut random).await,
                    _ => misuse_a_loan(&db, &home, &mut random).await,
                }
            }
        })
    });
    for task in tasks.collect::<Vec<_>>() {
        task.await.unwrap();
    }
    assert_eq!(fixture.ids(), "1,2");
    assert!(db.stats().created > 3, "sessions were killed");
}

async fn check(db: &impl Query, home: &str, random: &mut fastrand::Rng) -> Result<(), Error> {
    let nonce = random.u32(..);
    let found: (u32, bool, String, u8, String, u8) = db.query_one(CHECK, (nonce,)).await?;
    assert_eq!(found, (nonce, true, home.into(), 2, "NONE".into(), 1));
    Ok(())
}

async fn misuse_the_pool(db: &Db, random: &mut fastrand::Rng) {
    let (mess, polls) = (random.choice(MESSES).unwrap(), random.usize(1..5));
    match random.u8(..40) {
        0 => drop(db.batch_execute("KILL CONNECTION_ID()").await),
        1..10 => {
            let work = async {
                let transaction = db.begin().await.unwrap();
                transaction
                    .execute("INSERT INTO t () VALUES ()", ())
                    .await
                    .unwrap();
                transaction.rollback().await.unwrap();
            };
            drop_after(polls + 1, work).await;
        }
        10..20 => _ = drop_after(polls, db.execute(CHECK, (0,))).await,
        20..25 => _ = drop_after(polls, db.execute(mess, ())).await,
        _ => _ = drop_after(polls, db.batch_execute(mess)).await,
    }
}

async fn misuse_a_loan(db: &Db, home: &str, random: &mut fastrand::Rng) {
    let mut conn = db.acquire().await.unwrap();
    check(&conn, home, random).await.unwrap();
    let (mess, polls) = (random.choice(MESSES).unwrap(), random.usize(1..5));
    match random.u8(..40) {
        0 => {
            drop_after(polls, conn.batch_execute("KILL CONNECTION_ID()")).await;
            let error = check(&conn, home, random).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Connection);
        }
        1..5 => {
            let mut rows = conn
                .query_stream::<u8>("SELECT id FROM t ORDER BY id", ())
                .await
                .unwrap();
            assert_eq!(rows.next().await.unwrap().unwrap(), 1);
        }
        5..15 => {
            let work = async {
                let mut transaction = conn.transaction().await.unwrap();
                let savepoint = transaction.savepoint().await.unwrap();
                savepoint
                    .execute("INSERT INTO t () VALUES ()", ())
                    .await
                    .unwrap();
                savepoint.commit().await.unwrap();
            };
            drop_after(polls, work).await;
            check(&conn, home, random).await.unwrap();
        }
        15..20 => {
            drop_after(1, conn.execute("SELECT ?, 'stale'", (0,))).await;
            check(&conn, home, random).await.unwrap();
        }
        20..25 => _ = drop_after(polls, conn.execute(mess, ())).await,
        _ => _ = drop_after(polls, conn.batch_execute(mess)).await,
    }
}
