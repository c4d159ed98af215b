//! Nothing of one borrower reaches the next, and all of the pool's own does.

use pinjam::prelude::*;
use pinjam::sqlite::{Connection, Error, ErrorKind, Session, Sqlite};
use rusqlite::functions::FunctionFlags;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::{File, items, number, wait_until};

fn define(conn: &Session, name: &str) -> Result<(), Error> {
    Ok(conn.create_scalar_function(name, 0, FunctionFlags::SQLITE_UTF8, |_| Ok(7))?)
}

#[test]
fn an_open_transaction_is_rolled_back_at_return_and_counted() {
    for (begin, resets) in [("begin", true), ("savepoint s", true), ("begin", false)] {
        let file = File::new();
        let builder = file.builder().max_size(1);
        let db = if resets { builder } else { builder.no_reset() }
            .build()
            .unwrap();
        let conn = db.pinjam().unwrap();
        let sql = format!("{begin}; insert into items values (1); select nonsense");
        conn.blocking().batch_execute(&sql).unwrap_err();
        drop(conn);

        // Nobody has borrowed since, and the lock goes all the same.
        file.outsider()
            .execute("insert into items values (2)", ())
            .unwrap();
        db.blocking()
            .execute("insert into items values (3)", ())
            .unwrap();
        assert_eq!(items(&db), [2, 3]);
        let stats = db.stats();
        assert_eq!((stats.returned_in_transaction, stats.created), (1, 1));
    }
}

#[test]
fn temp_objects_attachments_and_pragmas_do_not_reach_the_next_borrower() {
    let temp = "select count(*) from sqlite_temp_master";
    let file = File::new();
    let db = file.pool(1);
    for (change, probe) in [
        ("create temp table t (n)", temp),
        ("create table TEMP.t as select 1", temp),
        ("create temp view v as select 1", temp),
        (
            "create temp trigger g after insert on main.items begin select 1; end",
            temp,
        ),
        ("create virtual table temp.f using fts5(body)", temp),
        (
            "attach ':memory:' as x",
            "select count(*) from pragma_database_list where name = 'x'",
        ),
        (
            "attach ':mem' || 'ory:' as x",
            "select count(*) from pragma_database_list where name = 'x'",
        ),
        ("PRAGMA Foreign_Keys = off", "pragma foreign_keys"),
        ("pragma main.cache_size(17)", "pragma cache_size"),
        ("pragma query_only = on", "pragma query_only"),
        ("pragma case_sensitive_like = on", "select 'a' like 'A'"),
        (
            "pragma journal_mode = delete",
            "select journal_mode = 'wal' from pragma_journal_mode",
        ),
    ] {
        for through_the_driver in [false, true] {
            let baseline = number(&db, probe);
            let conn = db.pinjam().unwrap();
            let changed = conn.blocking().run(|conn| match through_the_driver {
                true => Ok(conn.execute_batch(change)?),
                false => conn.batch_execute(change),
            });
            changed.unwrap();
            assert_ne!(number(&conn, probe), baseline, "{change}");
            drop(conn);
            assert_eq!(number(&db, probe), baseline, "{change}");
        }
    }
}

#[test]
fn ordinary_work_keeps_its_connection() {
    let file = File::new();
    let db = file.pool(1);
    for sql in [
        "create table more (n); create index by_n on more (n); drop table more",
        "select abs(-1), UPPER('a'), count(*), date(), '{}' ->> 'a', 'a' like 'b' from items",
        "select row_number() over (order by n), current_timestamp from items group by n",
        "pragma user_version = 3; pragma table_info(items); pragma foreign_keys; pragma optimize",
        "create virtual table text using fts5(body); insert into text values ('a b')",
        "select bm25(text), highlight(text, 0, '[', ']') from text where text match 'a'",
    ] {
        db.blocking().batch_execute(sql).unwrap();
        assert_eq!(pool_core::Loan::id(&db.pinjam().unwrap()), 1, "{sql}");
    }
}

#[test]
fn a_borrowers_function_or_hook_does_not_reach_the_next() {
    let file = File::new();
    let db = file.pool(1);
    let use_it = |conn: &mut Session| conn.batch_execute("select mine()");
    db.blocking()
        .run(|conn| define(conn, "mine").and_then(|()| use_it(conn)))
        .unwrap();
    let error = db.blocking().run(use_it).unwrap_err();
    assert!(error.to_string().contains("no such function"), "{error}");

    db.blocking()
        .run(|conn| Ok(conn.driver_mut().commit_hook(Some(|| true))?))
        .unwrap();
    db.blocking()
        .execute("insert into items values (1)", ())
        .unwrap();
}

#[test]
fn nothing_that_the_drivers_connection_can_change_reaches_the_next_borrower() {
    use rusqlite::config::DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW;
    use rusqlite::limits::Limit::SQLITE_LIMIT_LENGTH;

    fn constant(conn: &rusqlite::Connection, name: &str, arguments: i32) -> rusqlite::Result<()> {
        conn.create_scalar_function(name, arguments, FunctionFlags::SQLITE_UTF8, |_| Ok(-1))
    }
    type Change = fn(&rusqlite::Connection) -> rusqlite::Result<()>;
    let changes: [(Change, &str); 9] = [
        (|conn| constant(conn, "uncalled", 0), "select uncalled()"),
        (|conn| constant(conn, "abs", 1), "select abs(3)"),
        (|conn| constant(conn, "max", 2), "select max(3, 4)"),
        (|conn| constant(conn, "seven", 0), "select seven()"),
        (
            |conn| conn.create_collation("mine", |a, b| b.cmp(a)),
            "select 'a' < 'b' collate mine",
        ),
        (
            |conn| conn.create_collation("nocase", |a, b| b.cmp(a)),
            "select 'a' < 'b' collate nocase",
        ),
        (
            rusqlite::vtab::series::load_module,
            "select count(*) from generate_series(1, 3)",
        ),
        (
            |conn| conn.set_limit(SQLITE_LIMIT_LENGTH, 500).map(drop),
            "select length(zeroblob(999))",
        ),
        (
            |conn| {
                conn.set_db_config(SQLITE_DBCONFIG_ENABLE_VIEW, false)
                    .map(drop)
            },
            "select * from one",
        ),
    ];
    let file = File::new();
    file.outsider()
        .execute_batch("create view one as select 1")
        .unwrap();
    let db = SetUpPool::new(SetUp {
        file: file.sqlite(),
    })
    .unwrap();
    for (change, probe) in changes {
        let read = || {
            db.blocking()
                .query_one(probe, (), |row| row.get::<_, i64>(0))
                .ok()
        };
        let before = read();
        db.blocking().run(|conn| Ok(change(conn)?)).unwrap();
        assert_eq!(read(), before, "{probe}");
    }
}

#[test]
fn ordinary_work_through_the_drivers_connection_keeps_it() {
    let file = File::new();
    let db = file.pool(1);
    for sql in [
        "insert into items values (1)",
        "begin; update items set n = 2; rollback",
        "select * from json_each('[1]'), pragma_table_info('items')",
    ] {
        let work = |conn: &mut Session| Ok(rusqlite::Connection::execute_batch(conn, sql)?);
        db.blocking().run(work).unwrap();
    }
    drop(db.pinjam().unwrap());
    assert_eq!(db.stats().created, 1);
}

#[test]
fn the_last_borrowers_row_id_and_count_are_not_seen() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    let insert = |sql| {
        db.blocking().run(|conn| {
            conn.execute(sql, ())?;
            let raw = rusqlite::Connection::last_insert_rowid(conn);
            let in_sql = conn.query_one("select last_insert_rowid()", (), |row| row.get(0))?;
            Ok([conn.last_insert_rowid(), raw, in_sql])
        })
    };
    assert_eq!(insert("insert into items values (5)")?, [1; 3]);
    assert_eq!(number(&db, "select changes()"), 0);
    assert_eq!(insert("insert or ignore into items values (5)")?, [0; 3]);

    db.blocking()
        .begin()?
        .execute("insert into items values (6)", ())?;
    assert_eq!(number(&db, "select last_insert_rowid()"), 0);
    assert_eq!(db.stats().created, 1);
    Ok(())
}

#[tokio::test]
async fn a_call_on_the_pool_that_only_changes_its_connection_is_refused() -> Result<(), Error> {
    let file = File::new();
    let db = file.pool(1);
    for sql in [
        "pragma foreign_keys = off",
        "/* first */ PRAGMA main.Cache_Size(17); pragma recursive_triggers = on;",
        "pragma journal_mode = delete",
        "create temp table t as select * from items",
        "create table temp.t (n)",
        "create temp trigger g after insert on main.items begin select 1; end",
        "attach ':memory:' as other",
        "begin; create temp view v as select 1; commit",
    ] {
        for refused in [
            db.batch_execute(sql).await,
            db.blocking().batch_execute(sql),
            db.run(move |conn| Ok(conn.execute_batch(sql)?)).await,
        ] {
            let error = refused.expect_err(sql);
            assert_eq!(error.kind(), ErrorKind::Refused, "{sql}");
            assert!(error.to_string().contains("on a loan"), "{error}");
        }
    }
    for refused in [
        db.execute("pragma foreign_keys = off", ()).await.map(drop),
        (db.blocking())
            .run(|conn| Ok(conn.query_row("pragma busy_timeout = 5", (), |_| Ok(()))?)),
        (db.blocking()).run(|conn| {
            Ok(conn
                .prepare("pragma foreign_keys = 0")?
                .execute(())
                .map(drop)?)
        }),
        db.query("pragma busy_timeout = 5", (), |_| Ok(()))
            .await
            .map(drop),
        db.run(|conn| Ok(conn.pragma_update(None, "foreign_keys", false)?))
            .await,
    ] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Refused);
    }

    for sql in [
        "pragma user_version = 3",
        "pragma journal_mode = WAL",
        "pragma wal_checkpoint(truncate)",
        "vacuum",
        "pragma foreign_keys = off; drop table counter; pragma foreign_keys = on",
        "create temp table t as select 1; insert into items select * from t",
    ] {
        db.batch_execute(sql).await.expect(sql);
    }
    assert_eq!(
        (items(&db), number(&db, "pragma user_version")),
        (vec![1], 3)
    );
    Ok(())
}

#[test]
fn a_borrowers_busy_timeout_does_not_reach_the_next() {
    let file = File::new();
    let db = file.pool(1);
    let baseline = number(&db, "pragma busy_timeout");
    let minute = std::time::Duration::from_secs(60);
    db.blocking()
        .run(|conn| Ok(conn.busy_timeout(minute)?))
        .unwrap();
    let now = db
        .blocking()
        .run(|conn| Ok(conn.pragma_query_value(None, "busy_timeout", |row| row.get::<_, i64>(0))?));
    assert_eq!(baseline, now.unwrap());
}

#[test]
fn a_forgotten_statement_does_not_pin_the_next_borrower_to_its_snapshot() {
    let file = File::new();
    let db = file.pool(1);
    let forget = |conn: &mut Session| {
        let statement = Box::leak(Box::new(conn.prepare("select * from counter")?));
        let mut rows = statement.query(())?;
        rows.next()?;
        std::mem::forget(rows);
        Ok(())
    };
    db.blocking().run(forget).unwrap();
    file.outsider()
        .execute("insert into items values (1)", ())
        .unwrap();
    assert_eq!(items(&db), [1]);
}

#[test]
fn a_call_on_the_pool_that_leaves_a_transaction_open_is_an_error() {
    let file = File::new();
    let db = file.pool(1);
    let left = db
        .blocking()
        .batch_execute("begin; insert into items values (1)");
    assert_eq!(left.unwrap_err().kind(), ErrorKind::TransactionLeftOpen);
    assert_eq!(items(&db), [0; 0]);
}

#[tokio::test]
async fn a_panic_reaches_the_caller_and_closes_the_connection() {
    let file = File::new();
    let db = file.builder().max_size(1).no_reset().build().unwrap();
    let conn = std::sync::Arc::new(db.acquire().await.unwrap());
    let shared = conn.clone();
    let call = async move {
        let fail = |conn: &mut Session| -> Result<(), Error> {
            conn.batch_execute("begin; insert into items values (1)")?;
            panic!("on purpose")
        };
        shared.run(fail).await
    };
    assert!(tokio::spawn(call).await.unwrap_err().is_panic());
    drop(conn);
    db.execute("insert into items values (2)", ())
        .await
        .unwrap();
    assert_eq!((items(&db), db.stats().created), (vec![2], 2));
}

#[test]
fn without_a_reset_the_session_carries_over() {
    let file = File::new();
    let db = file.builder().max_size(1).no_reset().build().unwrap();
    db.blocking()
        .batch_execute("create temp table t as select 5")
        .unwrap();
    assert_eq!(number(&db, "select * from t"), 5);
}

#[derive(Pool)]
#[pool(blocking, max_size = 1, setup = set_up)]
struct SetUp {
    #[pool(connector)]
    file: Sqlite,
}

fn set_up(conn: &mut Connection) -> Result<(), Error> {
    conn.blocking().run(|conn| {
        conn.execute("create temp table scratch (n)", ())?;
        conn.execute("pragma recursive_triggers = on", ())?;
        conn.driver_mut().rollback_hook(Some(|| ()))?;
        define(conn, "seven")
    })
}

#[test]
fn the_pools_pragmas_and_setup_reach_every_borrower() {
    let file = File::new();
    let db = SetUpPool::new(SetUp {
        file: file.sqlite().pragma("cache_size", 33),
    })
    .unwrap();
    let check = |id: u64| {
        let conn = db.pinjam().unwrap();
        assert_eq!(number(&conn, "select seven() + count(*) from scratch"), 7);
        assert_eq!(number(&conn, "pragma recursive_triggers"), 1);
        assert_eq!(number(&conn, "pragma cache_size"), 33);
        assert_eq!(pool_core::Loan::id(&conn), id);
    };
    check(1);
    check(1);
    db.blocking()
        .execute("insert into scratch values (1)", ())
        .unwrap();
    check(2);
    db.blocking()
        .execute("alter table scratch rename to other", ())
        .unwrap();
    check(3);
}

#[derive(Pool)]
#[pool(blocking, max_size = 1, setup = forbid_deletes)]
struct Guarded {
    #[pool(connector)]
    file: Sqlite,
}

fn forbid_deletes(conn: &mut Connection) -> Result<(), Error> {
    let judge = |context: AuthContext<'_>| match context.action {
        AuthAction::Delete { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    };
    conn.blocking()
        .run(|conn| Ok(conn.driver_mut().authorizer(Some(judge))?))
}

#[test]
fn an_authorizer_from_setup_stays_and_still_nothing_leaks() {
    let file = File::new();
    let db = GuardedPool::new(Guarded {
        file: file.sqlite(),
    })
    .unwrap();
    db.blocking().execute("delete from items", ()).unwrap_err();
    db.blocking()
        .execute("create temp table t (n)", ())
        .unwrap();
    assert_eq!(number(&db, "select count(*) from sqlite_temp_master"), 0);
    wait_until(|| db.stats().closed == 3);
}

#[test]
fn a_reset_hook_runs_after_the_borrowers_transaction_is_rolled_back() -> Result<(), Error> {
    let file = File::new();
    let count = |conn: &mut Connection| conn.blocking().batch_execute("update counter set n = 1");
    let db = file.builder().max_size(1).reset(count).build().unwrap();
    db.pinjam()?
        .blocking()
        .batch_execute("begin; insert into items values (1)")?;
    assert_eq!(number(&db, "select n from counter"), 1);
    assert_eq!(items(&db), [0; 0]);
    Ok(())
}
