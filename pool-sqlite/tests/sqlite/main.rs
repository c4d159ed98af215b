//! SQLite through the facade, on real files and in memory.

mod cancellation;
mod isolation;
mod opening;
mod scopes;
mod statements;
mod transact;
mod writers;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pinjam::Builder;
use pinjam::sqlite::{Query, Sqlite};

type Db = pinjam::blocking::Pool<Sqlite>;

const SCHEMA: &str = "create table items (n integer unique); create table counter as select 0 n";
const ENDLESS: &str = "with recursive r(n) as (select 1 union all select n + 1 from r)";

/// A database file with [`SCHEMA`], which is deleted with this.
struct File(tempfile::TempDir);

impl File {
    fn new() -> Self {
        let file = Self(tempfile::tempdir().unwrap());
        file.outsider().execute_batch(SCHEMA).unwrap();
        file
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("test.db")
    }

    fn sqlite(&self) -> Sqlite {
        Sqlite::file(self.path())
    }

    fn builder(&self) -> Builder<Db> {
        Db::builder(self.sqlite())
    }

    fn pool(&self, max_size: usize) -> Db {
        self.builder().max_size(max_size).build().unwrap()
    }

    /// A connection that knows nothing of the pool, like another process's.
    fn outsider(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path()).unwrap()
    }
}

#[track_caller]
fn number(db: &impl Query, sql: &str) -> i64 {
    db.blocking().query_one(sql, (), |row| row.get(0)).unwrap()
}

#[track_caller]
fn items(db: &impl Query) -> Vec<i64> {
    let sql = "select n from items order by rowid";
    db.blocking().query(sql, (), |row| row.get(0)).unwrap()
}

#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(1));
    }
}
