//! Seeded random loans give the same results with the statement cache as without it.
//!
//! `PINJAM_LOANS` sets how many, and `PINJAM_SEED` the seed.

use std::time::SystemTime;

use fastrand::Rng;
use pinjam::postgres::types::{FromSql, Type};
use pinjam::postgres::{Connection, Params};
use pinjam::prelude::*;
use testkit::postgres::{PgBouncer, PostgresServer};

use crate::cache::MAX_AGE;
use crate::random::variable;
use crate::{Database, Db, builder};

const SCHEMA: &str = "
    do $$ begin create role tenant; exception when duplicate_object or unique_violation then end $$;
    create function change(name text, value text, is_local bool) returns text
        language plpgsql as $$ begin return set_config(name, value, is_local); end $$;
    create function run(sql text) returns void language plpgsql as $$ begin execute sql; end $$;
    create table t as select 1 id, timestamp 'epoch' at;
    create type mood as enum ('calm');
    create schema a; create table a.t as select 2.5::real id, timestamptz 'epoch' at;
    create type a.mood as enum ('glad');
    create schema private; create function private.get() returns int language sql as 'select 7';
    create schema tenant authorization tenant; create table tenant.t as select 'x' id;
    create schema pinjam;
    grant usage on schema a to public; grant all on t, a.t, tenant.t to public";

const SETTINGS: [(&str, [&str; 2]); 7] = [
    ("role", ["tenant", "pg_signal_backend"]),
    ("session_authorization", ["tenant", "pinjam"]),
    ("search_path", ["a", "public"]),
    ("timezone", ["Asia/Jakarta", "UTC"]),
    ("datestyle", ["dmy", "mdy"]),
    ("array_nulls", ["off", "on"]),
    ("transform_null_equals", ["on", "off"]),
];

const QUERIES: [&str; 7] = [
    "select * from t",
    "select count(*) from t where at = $1",
    "select private.get()",
    "select null::mood",
    "select timestamptz '01/02/2000 00:00'",
    "select ('{NULL}'::text[])[1], 1 = null",
    "update t set id = id returning id",
];

const TEMPORARY: [&str; 3] = [
    "create temp table if not exists t as select true id",
    "create temp table if not exists other ()",
    "discard temp",
];

const MIGRATIONS: [&str; 10] = [
    "alter table public.t alter at type timestamptz",
    "alter table public.t alter at type timestamp",
    "alter table public.t alter id type real",
    "alter table public.t alter id type int",
    "create table if not exists pinjam.t as select 9::int8 id",
    "drop table if exists pinjam.t",
    "alter type public.mood rename value 'calm' to 'still'",
    "alter type public.mood rename value 'still' to 'calm'",
    "grant usage on schema private to public",
    "revoke usage on schema private from public",
];

const CONTROL: [&str; 7] = [
    "begin",
    "begin",
    "commit",
    "rollback",
    "savepoint s",
    "rollback to s",
    "commit and chain",
];

#[derive(Debug)]
struct Bytes(#[expect(dead_code, reason = "it is read through Debug")] Vec<u8>);

impl FromSql<'_> for Bytes {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, pinjam::BoxError> {
        Ok(Self(raw.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// All that a caller can see of a statement's result.
async fn outcome(conn: &Connection, sql: &str, is_simple: bool) -> String {
    let params: &Params<'_> = if sql.contains("$1") {
        &[&SystemTime::UNIX_EPOCH]
    } else {
        &[]
    };
    let result = match is_simple {
        true => conn.batch_execute(sql).await.map(|()| Vec::new()),
        false => conn.query(sql, params).await,
    };
    let rows = match result {
        Ok(rows) => rows,
        Err(error) => return format!("{:?} {:?}", error.kind(), error.code()),
    };
    let mut text = String::new();
    for row in rows {
        for (index, column) in row.columns().iter().enumerate() {
            let (kind, value) = (column.type_(), row.get::<_, Option<Bytes>>(index));
            text += &format!(
                "{}.{} {:?} {value:?}; ",
                kind.schema(),
                kind.name(),
                kind.kind()
            );
        }
    }
    text
}

/// SQL, and whether to send it as a simple query.
fn statement(random: &mut Rng) -> (String, bool) {
    let (name, values) = random.choice(SETTINGS).unwrap();
    let (value, is_local) = (random.choice(values).unwrap(), random.bool());
    let temporary = random.choice(TEMPORARY).unwrap();
    let sql = match random.u8(..40) {
        0..3 => format!(
            "set {} {name} = '{value}'",
            if is_local { "local" } else { "" }
        ),
        3..7 => format!("select public.change('{name}', '{value}', {is_local})"),
        7 => temporary.to_owned(),
        8 => format!("select public.run('{temporary}')"),
        9 => random.choice(MIGRATIONS).unwrap().to_owned(),
        10..16 => random.choice(CONTROL).unwrap().to_owned(),
        _ => return (random.choice(QUERIES).unwrap().to_owned(), false),
    };
    (sql, random.bool())
}

/// Runs the same loans on two databases, of which only the first has a cache.
async fn compare(pool: impl Fn(&Database, usize) -> Db, loans: u64) {
    let databases = [Database::new(), Database::new()];
    let pools = [0, 1].map(|index| {
        databases[index].sql(SCHEMA);
        pool(&databases[index], [256, 0][index])
    });
    let (seed, loans) = (variable("PINJAM_SEED", 1), variable("PINJAM_LOANS", loans));
    let (mut random, mut history, mut rows) = (Rng::with_seed(seed), Vec::new(), 0);
    for loan in 0..loans {
        if loan % 200 == 199 {
            let migration = random.choice(&MIGRATIONS[..6]).unwrap();
            databases
                .iter()
                .for_each(|database| drop(database.sql(migration)));
            tokio::time::sleep(MAX_AGE).await;
        }
        let (name, values) = random.choice(SETTINGS).unwrap();
        let value = random.choice(values).filter(|_| random.u8(..4) == 0);
        let mut conns = Vec::new();
        for db in &pools {
            let scope = match value {
                Some(value) if name != "session_authorization" => db.scope().setting(name, value),
                _ => db.scope(),
            };
            conns.push(scope.acquire().await.unwrap());
        }
        history.push(format!("-- a new loan, with {name} = {value:?}"));
        for _ in 0..random.u8(1..12) {
            let (sql, is_simple) = statement(&mut random);
            let (cached, uncached) = tokio::join!(
                outcome(&conns[0], &sql, is_simple),
                outcome(&conns[1], &sql, is_simple)
            );
            history.push(format!("{sql} (simple: {is_simple}) -- {uncached}"));
            let recent = || history[history.len().saturating_sub(40)..].join("\n");
            assert_eq!(cached, uncached, "seed {seed}, loan {loan}:\n{}", recent());
            rows += u64::from(cached.ends_with("; "));
        }
    }
    assert!(rows > loans, "only {rows} statements gave rows");
}

#[tokio::test]
async fn the_cache_changes_no_result() {
    let pool = |database: &Database, size| builder(database.connector().statement_cache(size), 1);
    compare(|database, size| pool(database, size).build().unwrap(), 600).await;
}

#[tokio::test]
async fn the_cache_changes_no_result_without_a_reset() {
    let pool = |database: &Database, size| builder(database.connector().statement_cache(size), 1);
    compare(
        |database, size| pool(database, size).no_reset().build().unwrap(),
        300,
    )
    .await;
}

#[tokio::test]
async fn the_cache_changes_no_result_behind_a_pooler() {
    let bouncer = PgBouncer::start(PostgresServer::shared(), &[]);
    let pool = |database: &Database, size| {
        let connector = database.connector_at(bouncer.port()).statement_cache(size);
        builder(connector, 1).build().unwrap()
    };
    compare(pool, 300).await;
}
