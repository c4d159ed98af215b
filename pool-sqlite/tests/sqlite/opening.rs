//! Files, memory and the defaults.

use std::time::Duration;

use pinjam::prelude::*;
use pinjam::sqlite::Sqlite;
use rusqlite::ErrorCode;

use crate::{Db, File, SCHEMA, items, number, wait_until};

fn journal_mode(db: &Db) -> String {
    db.blocking()
        .query_one("pragma journal_mode", (), |row| row.get(0))
        .unwrap()
}

#[test]
fn a_missing_file_is_created_with_wal_and_foreign_keys() {
    let file = File::new();
    let path = file.path().with_file_name("new.db");
    let db = Db::builder(Sqlite::file(&path)).build().unwrap();
    assert!(!path.exists(), "building does no I/O");
    assert_eq!(journal_mode(&db), "wal");
    assert_eq!(number(&db, "pragma foreign_keys"), 1);
    assert!(path.exists());
}

#[test]
fn a_pragma_replaces_the_default() {
    let file = File::new();
    let sqlite = file
        .sqlite()
        .pragma("Journal_Mode", "truncate")
        .pragma("foreign_keys", false);
    let db = Db::builder(sqlite).build().unwrap();
    assert_eq!(journal_mode(&db), "truncate");
    assert_eq!(number(&db, "pragma foreign_keys"), 0);
}

#[test]
fn a_pragmas_value_stays_text_and_is_never_printed() {
    let file = File::new();
    let sqlite = file
        .sqlite()
        .pragma("cache_size", "1'; drop table items; --hunter2");
    assert!(!format!("{sqlite:?}").contains("hunter2"));
    let error = Db::builder(sqlite).build().unwrap().pinjam().unwrap_err();
    assert!(!format!("{error:?}").contains("hunter2"));
    assert_eq!(items(&file.pool(1)), [0; 0]);
}

#[test]
fn a_pragma_must_read_back_as_it_was_asked_for() {
    let connect = |name, value| {
        let file = File::new();
        let db = Db::builder(file.sqlite().pragma(name, value));
        db.build().unwrap().warm_up_blocking()
    };
    for (name, value) in [
        ("foreign_keys", "enabled"),
        ("synchronous", "fast"),
        ("journal_mode", "wall"),
        ("locking_mode", "shared"),
        ("temp_store", "ram"),
        ("cache_size", "64MB"),
        ("cache_spill", "enabled"),
        ("case_sensitive_like", "y"),
        ("busy_timeout", "5s"),
        // The file exists, so it is too late for these.
        ("page_size", "8192"),
        ("auto_vacuum", "full"),
    ] {
        let error = connect(name, value).expect_err(name);
        let error = pool_core::adapter::Chain(&error).to_string();
        assert!(
            error.contains(name) && error.contains("reads back"),
            "{error}"
        );
    }
    for (name, value) in [
        ("foreign_keys", "Yes"),
        ("synchronous", "NORMAL"),
        ("synchronous", "3"),
        ("journal_mode", "WAL"),
        ("temp_store", "memory"),
        ("secure_delete", "fast"),
        ("encoding", "utf8"),
        ("cache_size", "-64000"),
        ("cache_spill", "true"),
        ("cache_spill", "off"),
        ("case_sensitive_like", "on"),
        ("mmap_size", "268435456"),
        ("application_id", "0x0F055112"),
        ("optimize", "0x10002"),
        ("query_only", "on"),
    ] {
        connect(name, value).expect(name);
    }
}

#[test]
fn a_busy_timeout_that_is_asked_for_applies() {
    let file = File::new();
    let db = Db::builder(file.sqlite().pragma("busy_timeout", 1234));
    let db = db.max_size(1).build().unwrap();
    assert_eq!(number(&db, "pragma busy_timeout"), 1234);
    let change = db
        .blocking()
        .run(|conn| Ok(conn.busy_timeout(Duration::ZERO)?));
    change.unwrap();
    assert_eq!(number(&db, "pragma busy_timeout"), 1234);
}

#[test]
fn a_path_that_cannot_be_meant_is_a_short_configuration_error() {
    for path in [
        "app.db\0.bak",
        ":memory:",
        "sqlite://app.db",
        &"a".repeat(10_000_000),
    ] {
        let error = Db::builder(Sqlite::file(path)).build().unwrap_err();
        assert!(error.to_string().len() < 200);
    }
}

#[test]
fn in_memory_a_file_that_the_sql_names_is_real_or_refused() {
    let (file, db) = (File::new(), Db::builder(Sqlite::memory()).build().unwrap());
    let backup = file.path().with_file_name("backup.db");
    let name = backup.to_str().unwrap();
    let conn = db.pinjam().unwrap();
    let conn = conn.blocking();
    conn.batch_execute(SCHEMA).unwrap();
    for refused in [
        conn.execute(&format!("vacuum into '{name}'"), ()),
        conn.execute(&format!("vacuum into 'file:{name}?mode=rwc'"), ()),
        conn.execute("vacuum into ?", [name]),
        conn.execute(&format!("attach '{name}' as other"), ()),
        conn.execute("attach ? as other", [name]),
    ] {
        let error = refused.unwrap_err();
        assert_eq!(error.kind(), pinjam::sqlite::ErrorKind::Refused);
        assert!(error.to_string().contains("vfs=unix"), "{error}");
    }
    let raw = conn.run(|conn| Ok(conn.prepare("vacuum into ?")?.execute([name])?));
    raw.unwrap_err();

    conn.batch_execute("vacuum; attach ':memory:' as other")
        .unwrap();
    let vfs = if cfg!(windows) { "win32" } else { "unix" };
    conn.execute("vacuum into ?", [format!("file:{name}?vfs={vfs}")])
        .unwrap();
    let copy = Db::builder(Sqlite::file(&backup).must_exist())
        .build()
        .unwrap();
    assert_eq!(number(&copy, "select count(*) from counter"), 1);
}

#[test]
fn the_log_shrinks_once_the_readers_stop() {
    let file = File::new();
    let db = Db::builder(file.sqlite().pragma("synchronous", "off"))
        .build()
        .unwrap();
    let log_size = || {
        file.path()
            .with_extension("db-wal")
            .metadata()
            .unwrap()
            .len()
    };
    let mut readers = std::collections::VecDeque::new();
    for _ in 0..300 {
        let reader = db.blocking().begin_read().unwrap();
        reader.batch_execute("select * from items").unwrap();
        readers.push_front(reader);
        readers.truncate(4);
        let update = "update counter set n = randomblob(65536)";
        db.blocking().execute(update, ()).unwrap();
    }
    assert!(log_size() > 16 << 20);
    drop(readers);
    wait_until(|| log_size() == 0);
}

#[test]
fn many_connections_can_open_a_new_file_at_once() {
    for _ in 0..20 {
        let file = File::new();
        let db = file
            .builder()
            .min_idle(8)
            .max_connecting(8)
            .build()
            .unwrap();
        db.warm_up_blocking().unwrap();
    }
}

#[derive(Pool)]
#[pool(blocking)]
struct Derived {
    #[pool(connector)]
    file: Sqlite,
}

#[test]
fn what_cannot_be_opened_fails_at_the_first_attempt_and_says_why() {
    let file = File::new();
    let beside = |name| Sqlite::file(file.path().with_file_name(name));
    std::fs::write(file.path().with_file_name("text"), [b'x'; 200]).unwrap();
    for (file, code, cause) in [
        (
            beside("absent.db").must_exist(),
            ErrorCode::CannotOpen,
            "absent.db",
        ),
        (beside("nowhere/a.db"), ErrorCode::CannotOpen, "nowhere"),
        (beside("text"), ErrorCode::NotADatabase, "not a database"),
        (
            file.sqlite().pragma("foreign_key", 1),
            ErrorCode::Unknown,
            "\"foreign_key\"",
        ),
    ] {
        let db = DerivedPool::new(Derived { file }).unwrap();
        let error = db.blocking().batch_execute("select 1").unwrap_err();
        let kind = error.as_pool_error().unwrap().kind();
        assert_eq!(
            (kind, error.code()),
            (pinjam::ErrorKind::ConnectFailed, Some(code))
        );
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(db.stats().connect_failures, 1);
    }
}

#[test]
fn a_read_only_pool_reads_and_cannot_write_or_create() {
    let file = File::new();
    let odd = file.path().with_file_name("50% a#b.db");
    std::fs::copy(file.path(), &odd).unwrap();
    let odd = odd.display().to_string().replace('%', "%25");
    let by_url = |url: String| Db::builder(url.parse().unwrap());
    for builder in [
        file.builder().read_only(),
        by_url(format!("sqlite:{odd}?mode=ro")),
        by_url(format!("sqlite:{odd}?immutable=1")),
    ] {
        let db = builder.build().unwrap();
        assert_eq!(items(&db), [0; 0]);
        let error = db
            .blocking()
            .execute("insert into items values (1)", ())
            .unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::ReadOnly));
    }
    let absent = Sqlite::file(file.path().with_file_name("absent.db"));
    Db::builder(absent)
        .read_only()
        .build()
        .unwrap()
        .warm_up_blocking()
        .unwrap_err();
}

#[test]
fn memory_is_one_database_that_outlasts_every_connection() {
    let memory: Sqlite = ":memory:".parse().unwrap();
    let brief = Duration::from_millis(20);
    let db = Db::builder(memory.clone())
        .idle_timeout(brief)
        .build()
        .unwrap();
    db.blocking().batch_execute(SCHEMA).unwrap();
    db.blocking()
        .execute("insert into items values (1)", ())
        .unwrap();

    let loans = [(); 3].map(|()| db.pinjam().unwrap());
    assert!(loans.iter().all(|conn| items(conn) == [1]));
    drop(loans);
    wait_until(|| db.stats().size == 0);
    assert_eq!(items(&db), [1]);

    let other = Db::builder(memory).build().unwrap();
    assert_eq!(number(&other, "select count(*) from sqlite_master"), 0);
}

#[test]
fn closing_the_pool_leaves_all_in_the_one_file() {
    let file = File::new();
    let db = file.pool(2);
    pinjam::block_on(db.execute("insert into items values (1)", ())).unwrap();
    let log = file.path().with_extension("db-wal");
    assert!(log.exists());
    db.close_blocking(Duration::from_secs(60)).unwrap();
    assert!(!log.exists());
}

#[test]
fn a_url_is_read_by_serde() {
    let sqlite: Sqlite = serde_json::from_str(r#""sqlite:app.db?mode=ro""#).unwrap();
    assert!(format!("{sqlite:?}").contains("ReadOnly"));
    serde_json::from_str::<Sqlite>(r#""mysql://db/app""#).unwrap_err();
}

#[test]
fn a_key_is_refused_by_a_build_that_cannot_encrypt() {
    for name in ["key", "hexkey", "cipher_page_size"] {
        let file = File::new();
        let db = Db::builder(file.sqlite().pragma(name, "hunter2"));
        let error = db.build().unwrap().warm_up_blocking().expect_err(name);
        let error = pool_core::adapter::Chain(&error).to_string();
        assert!(
            error.contains("encryption") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
