//! Behind PgBouncer.

use futures_util::future::join_all;
use pinjam::postgres::{Error, ErrorKind, Pooler};
use pinjam::prelude::*;
use testkit::Proxy;
use testkit::postgres::{PgBouncer, PostgresServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{Database, Db, SLEEPING, abandon_when, builder, ids, pid, text, value};

pub fn behind(settings: &[&str], database: &Database) -> (PgBouncer, Db) {
    let bouncer = PgBouncer::start(PostgresServer::shared(), settings);
    let db = builder(database.connector_at(bouncer.port()), 4).build();
    (bouncer, db.unwrap())
}

#[tokio::test]
async fn two_pools_share_few_sessions_without_a_missing_or_duplicate_statement() {
    let database = Database::new();
    database.sql("create type mood as enum ('calm')");
    let (bouncer, first) = behind(&["default_pool_size = 2"], &database);
    let second = builder(database.connector_at(bouncer.port()), 4)
        .build()
        .unwrap();
    let caller = async |caller: i32| {
        let db = if caller % 2 == 0 { &first } else { &second };
        let sql = format!("select $1::int + {caller}, 'calm'::mood");
        for number in 0..50 {
            let row = db.query_one(&sql, &[&number]).await.unwrap();
            assert_eq!(row.get::<_, i32>(0), number + caller);
        }
    };
    join_all((0..12).map(caller)).await;
}

#[tokio::test]
async fn what_would_change_a_shared_session_is_refused_with_the_remedy() -> Result<(), Error> {
    let (_bouncer, db) = behind(&["default_pool_size = 1"], &Database::with_table());
    let error = db.batch_execute("set work_mem = '77MB'").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("SET LOCAL"), "{error}");
    assert_eq!(
        db.listen(["news"]).await.unwrap_err().kind(),
        ErrorKind::Refused
    );

    let tx = db.begin().await?;
    tx.batch_execute("set local work_mem = '77MB'").await?;
    tx.execute("insert into t values ($1)", &[&1]).await?;
    tx.commit().await?;
    db.acquire()
        .await?
        .batch_execute("begin; delete from t")
        .await?;
    assert_eq!(ids(&db).await, [1]);
    assert_ne!(text(&db, "show work_mem").await, "77MB");
    Ok(())
}

#[tokio::test]
async fn copy_and_cancel_work_through_a_pooler() -> Result<(), Error> {
    let database = Database::with_table();
    let (_bouncer, db) = behind(&["default_pool_size = 1"], &database);
    crate::copy::fail_in_every_way(&db).await?;
    let mut copy = db.copy_in("copy t from stdin").await?;
    copy.send("1\n").await?;
    copy.finish().await?;
    let sleep = db.execute("select pg_sleep(600)", &[]);
    abandon_when(sleep, || database.sessions(SLEEPING) == 1).await;
    assert_eq!(ids(&db).await, [1]);
    database.wait_for_sessions(SLEEPING, 0);
    Ok(())
}

#[tokio::test]
async fn a_pooler_declared_to_keep_sessions_gets_the_full_reset() -> Result<(), Error> {
    let database = Database::new();
    let (bouncer, _) = behind(&["pool_mode = session"], &database);
    let connector = database
        .connector_at(bouncer.port())
        .pooler(Pooler::Session);
    let db = builder(connector, 1).build().unwrap();
    db.batch_execute("set work_mem = '77MB'; select").await?;
    assert_ne!(text(&db, "show work_mem").await, "77MB");
    assert_eq!(db.stats().created, 1);
    Ok(())
}

const LEAK: &str = "create function leak() returns text language plpgsql as $$ begin \
    perform pg_advisory_lock(1); return set_config('app.tenant', 'a', false); end $$";
const LEFT: &str = "select concat(current_setting('app.tenant', true), \
    (select 'lock' from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()))";

/// Another program's client of the pooler, which resets nothing.
fn stranger(bouncer: &PgBouncer, database: &Database) -> Db {
    builder(database.connector_at(bouncer.port()), 1)
        .no_reset()
        .build()
        .unwrap()
}

#[tokio::test]
async fn each_transaction_finds_a_clean_session_and_leaves_one() -> Result<(), Error> {
    let database = Database::new();
    database.sql(LEAK);
    let (bouncer, db) = behind(&["default_pool_size = 1"], &database);
    let (stranger, mut conn) = (stranger(&bouncer, &database), db.acquire().await?);
    for way in 0..5 {
        match way {
            0 => drop(db.execute("select leak()", &[]).await?),
            1 => conn.batch_execute("select leak()").await?,
            2 => conn.batch_execute("begin; select leak(); commit").await?,
            3 => drop(conn.execute("select leak()::int", &[]).await.unwrap_err()),
            _ => {
                let tx = conn.transaction().await?;
                tx.execute("select leak()", &[]).await?;
                assert_eq!(text(&tx, LEFT).await, "alock");
                tx.commit().await?;
            }
        }
        assert_eq!(text(&stranger, LEFT).await, "", "way {way}");
        stranger.execute("select leak()", &[]).await?;
        assert_eq!(text(&conn, LEFT).await, "", "way {way}");
    }
    Ok(())
}

#[tokio::test]
async fn a_poolers_connect_query_and_login_values_survive_the_reset() -> Result<(), Error> {
    const LOGIN: &str = "select concat_ws(' ', current_user, current_setting('search_path'), \
        current_setting('application_name'), current_setting('client_encoding'))";
    let server = PostgresServer::shared();
    for (mode, pooler) in [
        ("session", Pooler::Session),
        ("transaction", Pooler::Transaction),
    ] {
        let database = Database(format!("latin_{mode}"));
        server.sql(&format!(
            "create database {} encoding latin1 template template0",
            database.0
        ));
        database.sql("create schema app; create table app.words (word text)");
        let settings = [&*format!("pool_mode = {mode}"), "default_pool_size = 1"];
        let query = "set search_path = app; set role pg_write_all_data";
        let bouncer = PgBouncer::with_connect_query(server, &settings, query);
        let connector = database.connector_at(bouncer.port()).pooler(pooler);
        let db = builder(connector.application_name("café"), 1)
            .build()
            .unwrap();
        let login = text(&db, LOGIN).await;
        assert!(
            login.starts_with("pg_write_all_data app caf") && login.ends_with("UTF8"),
            "{login}"
        );
        for _ in 0..3 {
            db.execute("insert into words values ($1)", &[&"é"]).await?;
            assert_eq!(text(&db, LOGIN).await, login);
        }
        assert_eq!(
            database.sql("select string_agg(word, '') from app.words"),
            "ééé"
        );
        if pooler == Pooler::Transaction {
            assert_eq!(
                text(&stranger(&bouncer, &database), "show search_path").await,
                "app"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_repeated_query_takes_one_round_trip_behind_a_pooler() {
    let database = Database::new();
    database.sql("create type mood as enum ('calm')");
    let (bouncer, _) = behind(&[], &database);
    let proxy = Proxy::start(bouncer.port());
    // The reset that follows a query is answered before the next query gets through.
    proxy.set_delay(std::time::Duration::from_millis(20));
    let db = builder(database.connector_at(proxy.port()), 1)
        .build()
        .unwrap();
    let mut counts = Vec::new();
    for _ in 0..10 {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        let before = proxy.round_trips();
        db.query("select $1::int, 'calm'::mood", &[&1])
            .await
            .unwrap();
        counts.push(proxy.round_trips() - before);
    }
    assert!(
        counts.iter().filter(|&&count| count == 1).count() >= 5,
        "{counts:?}"
    );
}

#[tokio::test]
async fn a_cached_statement_has_the_servers_current_columns_behind_a_pooler() {
    const ALL: &str = "select * from t, generate_series(1, 100000)";
    let database = Database::with_table();
    database.sql("insert into t values (1); create type mood as enum ('calm')");
    let ((_bouncer, db), other) = (behind(&[], &database), database.pool(1));
    pid(&other).await;
    assert_eq!(value::<i32>(&db, "select id from t").await, 1);
    other
        .batch_execute("alter table t alter id type real")
        .await
        .unwrap();
    assert_eq!(value::<f32>(&db, "select id from t").await, 1.0);

    let sql = format!("{ALL} limit $1");
    db.query(&sql, &[&1_i64]).await.unwrap();
    other
        .batch_execute("alter table t add mood mood")
        .await
        .unwrap();
    let rows = tokio::time::timeout(crate::TEST_TIMEOUT, db.query(&sql, &[&100_000_i64])).await;
    assert_eq!(rows.expect("the query ends").unwrap().len(), 100_000);
    let row = db.query_one(&sql, &[&1_i64]).await.unwrap();
    assert_eq!(row.columns()[1].type_().name(), "mood");
}

#[tokio::test]
async fn a_bad_parameter_does_not_hang_another_calls_large_result() -> Result<(), Error> {
    let database = Database::new();
    database.sql("create type mood as enum ('calm')");
    let (_bouncer, db) = behind(&[], &database);
    let moods = "select 'calm'::mood from generate_series(1, $1::int)";
    let conn = db.acquire().await?;
    // The first call looks up the type, and the second caches the statement.
    for _ in 0..2 {
        conn.execute(moods, &[&1]).await?;
    }
    let large = conn.execute(moods, &[&100_000]);
    let bad = conn.execute(moods, &[&"not a number"]);
    let both = async { tokio::join!(biased; large, bad) };
    let (large, bad) = tokio::time::timeout(crate::TEST_TIMEOUT, both)
        .await
        .unwrap();
    assert_eq!((large?, bad.is_err()), (100_000, true));
    Ok(())
}

/// Listens on a new port, and passes what its clients send on to `port` in small, slow pieces.
async fn start_slow_link(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let carry = move |mut client: TcpStream| async move {
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        server.set_nodelay(true)?;
        let ((mut requests, mut to_client), (mut replies, mut to_server)) =
            (client.split(), server.split());
        let trickle = async {
            let mut piece = [0; 150];
            while let length @ 1.. = requests.read(&mut piece).await? {
                to_server.write_all(&piece[..length]).await?;
                tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            }
            Ok(0)
        };
        tokio::select! {
            ended = trickle => ended,
            ended = tokio::io::copy(&mut replies, &mut to_client) => ended,
        }
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(carry(client));
        }
    });
    own_port
}

#[tokio::test]
async fn the_pooler_gives_no_session_away_in_the_middle_of_a_request() {
    let database = Database::with_table();
    let (bouncer, _) = behind(&["default_pool_size = 1"], &database);
    let connector = database.connector_at(start_slow_link(bouncer.port()).await);
    let db = builder(connector, 2).build().unwrap();
    let caller = async |caller: i32| {
        let (scope, sql) = (db.scope().setting("app.a", "b"), "select $1::int");
        for number in (0..8).map(|turn| 8 * caller + turn) {
            let row = match number % 8 {
                0 | 4 => db.query_one(sql, &[&number]).await,
                1 => scope.query_one(sql, &[&number]).await,
                2 => {
                    let mut copy = scope.copy_in("copy t from stdin").await.unwrap();
                    copy.send(format!("{number}\n")).await.unwrap();
                    assert_eq!(copy.finish().await.unwrap(), 1);
                    continue;
                }
                _ => db.read().query_one(sql, &[&number]).await,
            };
            assert_eq!(row.unwrap().get::<_, i32>(0), number);
        }
    };
    let callers = tokio::time::timeout(crate::TEST_TIMEOUT, join_all((0..6).map(caller)));
    callers.await.expect("no reply is lost");
}
