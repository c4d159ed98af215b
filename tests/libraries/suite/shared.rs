//! What holds on every connector.

use std::time::Duration;

use pinjam::postgres::{Pooler, Postgres, ScopeExt};
use pinjam::{Budget, ErrorKind};
use testkit::postgres::{PASSWORD, PgBouncer, PostgresServer, USER};
use testkit::{Authority, Proxy};

use super::{IS_NATIVE, Resource, batch, begin, builder, text, transaction};
use crate::Database;

const PID: &str = "select pg_backend_pid()::text";
const ZONE: &str = "select current_setting('timezone')";
const WHO: &str = "select current_user || '/' || coalesce(current_setting('app.tenant', true), '')";

/// Ways to change a session, each of which [`state`] or the checks beside it can see.
const CHANGES: &[&str] = &[
    "set work_mem = '77MB'",
    "select set_config('app.tenant', 'left', false)",
    "set time zone 'America/Lima'",
    "set role pg_monitor",
    "set session authorization pg_monitor",
    "set session characteristics as transaction isolation level serializable, read only",
    "create temp table left_behind ()",
    "declare left_open cursor with hold for select 1",
    "listen news",
    "select pg_advisory_lock(7)",
    "select nextval('counter')",
    "select setseed(0.5)",
    "prepare left_prepared as select 1",
    "begin; insert into items values (1)",
    "begin; select 1 / 0",
];

async fn state(connection: &mut Resource) -> String {
    let sql = "select concat_ws(' ', current_user, session_user, current_setting('work_mem'), \
        nullif(current_setting('app.tenant', true), ''), current_setting('timezone'), \
        current_setting('transaction_isolation'), current_setting('transaction_read_only'), \
        to_regclass('left_behind'), (select count(*) from pg_cursors where is_holdable), \
        (select count(*) from pg_listening_channels()), (select count(*) from items), \
        (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()), \
        (select count(*) from pg_prepared_statements where name = 'left_prepared'))";
    text(connection, sql).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_borrower_finds_what_an_earlier_one_left() {
    let database = Database::new();
    database.sql("create sequence counter");
    let pooler = PgBouncer::start(PostgresServer::shared(), &["pool_mode = session"]);
    let behind_pooler = database.connector_at(pooler.port()).pooler(Pooler::Session);
    for connector in [database.connector(), behind_pooler] {
        let db = builder(connector).build().unwrap();
        let mut first = db.acquire().await.unwrap();
        let clean = state(&mut first).await;
        batch(&mut first, "select setseed(0.5)").await.unwrap();
        let seeded = text(&mut first, "select random()::text").await;
        drop(first);

        let mut rng = fastrand::Rng::with_seed(7);
        let each = CHANGES.iter().map(|change| vec![*change]);
        let mixes = (0..30).map(|_| (0..3).map(|_| *rng.choice(CHANGES).unwrap()).collect());
        for changes in each.chain(mixes).collect::<Vec<Vec<&str>>>() {
            let mut loan = db.acquire().await.unwrap();
            for change in &changes {
                let _may_fail = batch(&mut loan, change).await;
            }
            drop(loan);
            let mut next = db.acquire().await.unwrap();
            assert_eq!(state(&mut next).await, clean, "after {changes:?}");
            assert_ne!(text(&mut next, "select random()::text").await, seeded);
            let last_value = batch(&mut next, "select lastval()").await;
            assert_eq!(last_value.unwrap_err(), "55000", "after {changes:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_session_keeps_its_statements_and_the_librarys_time_zone() {
    let db = builder(Database::new().connector()).build().unwrap();
    let prepared = "select pg_backend_pid() || ' ' || prepare_time from pg_prepared_statements \
                    where statement like 'select pg_backend_pid() ||%'";
    let zone = if IS_NATIVE { "Asia/Jakarta" } else { "UTC" };
    let mut seen = Vec::new();
    for _ in 0..3 {
        let mut loan = db.acquire().await.unwrap();
        assert_eq!(text(&mut loan, ZONE).await.unwrap(), zone);
        // The native connector prepares a statement again as it ages.
        let sql = if IS_NATIVE { PID } else { prepared };
        seen.push(text(&mut loan, sql).await.unwrap());
    }
    assert!(seen.iter().all(|each| *each == seen[0]), "{seen:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn any_open_transaction_is_ended_and_the_library_knows() {
    let database = Database::new();
    let pools = [
        builder(database.connector()),
        builder(database.connector()).no_reset(),
    ];
    for db in pools.map(|builder| builder.build().unwrap()) {
        for (depth, sql) in [
            (0, "begin"),
            (1, ""),
            (2, ""),
            (0, "begin; select oops"),
            (2, "oops"),
        ] {
            let mut loan = db.acquire().await.unwrap();
            for _ in 0..depth {
                begin(&mut loan).await;
            }
            let _may_fail = batch(&mut loan, sql).await;
            if !sql.contains("oops") {
                batch(&mut loan, "insert into items values (1)")
                    .await
                    .unwrap();
            }
            drop(loan);

            let mut next = db.acquire().await.unwrap();
            transaction(&mut next, "insert into items values (2)").await;
            assert_eq!(database.sql("delete from items returning id"), "2");
        }
        assert_eq!(db.stats().created, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_recovers_from_a_stale_plan() {
    let database = Database::new();
    database.sql("create table notes (body varchar(5)); insert into notes values ('hi')");
    let db = builder(database.connector()).max_size(3).build().unwrap();
    let read_on_all = async || {
        let (mut loans, mut failures) = (Vec::new(), 0);
        for _ in 0..3 {
            let mut loan = db.acquire().await.unwrap();
            failures += usize::from(text(&mut loan, "select body from notes").await.is_err());
            loans.push(loan);
        }
        failures
    };
    assert_eq!(read_on_all().await, 0);

    // This error has the same code, and is no reason to replace the other connections.
    let unsupported = "select date_trunc('timezone', now())::text";
    let error = text(&mut db.acquire().await.unwrap(), unsupported).await;
    assert_eq!(error.unwrap_err(), "0A000");
    assert_eq!(read_on_all().await, 0);
    assert!(db.stats().created <= 4);

    database.sql("alter table notes alter body type text");
    assert!(read_on_all().await <= 1);
    assert_eq!(read_on_all().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scopes_values_hold_for_its_loan_and_no_other() {
    let database = Database::new();
    let role = database.role("tenant");
    let pools = [
        builder(database.connector()),
        builder(database.connector()).no_reset(),
    ];
    for db in pools.map(|builder| builder.build().unwrap()) {
        let tenant = "o'reilly \\ é; --";
        let scope = db.scope().role(&role).setting("app.tenant", tenant);
        for _ in 0..2 {
            let mut loan = scope.acquire().await.unwrap();
            assert_eq!(batch(&mut loan, "select 1 / 0").await.unwrap_err(), "22012");
            assert_eq!(
                text(&mut loan, WHO).await.unwrap(),
                format!("{role}/{tenant}")
            );
            drop(loan);
            let mut loan = db.acquire().await.unwrap();
            assert_eq!(text(&mut loan, WHO).await.unwrap(), format!("{USER}/"));
        }
        assert_eq!(db.stats().created, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_runs_under_a_scope_that_failed() {
    let database = Database::new();
    let db = builder(database.connector()).build().unwrap();
    let mut scopes = vec![db.scope().role("no_such_role"), db.scope().role("none")];
    if !IS_NATIVE {
        scopes.push(db.scope().search_path(["public"]));
    }
    for scope in scopes {
        match scope.setting("app.tenant", "7").acquire().await {
            Ok(mut loan) => drop(
                batch(&mut loan, "insert into items values (1)")
                    .await
                    .unwrap_err(),
            ),
            Err(error) => assert_eq!(error.kind(), ErrorKind::ScopeRejected),
        }
        let mut loan = db.acquire().await.unwrap();
        assert_eq!(text(&mut loan, WHO).await.unwrap(), format!("{USER}/"));
    }
    assert_eq!(database.sql("select count(*) from items"), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_prepared_under_one_role_lends_nothing_to_another() {
    let database = Database::new();
    let (trusted, stranger) = (database.role("trusted"), database.role("stranger"));
    database.sql(&format!(
        "create schema private; grant usage on schema private to {trusted};
         create function private.get() returns text language plpgsql as $$begin return 'secret'; end$$"
    ));
    // Its own role is the stranger, so that a loan with no scope lacks the right too.
    let db = builder(database.connector().role(&stranger))
        .build()
        .unwrap();
    let get = async |scope: pinjam::Scope<_>| {
        text(&mut scope.acquire().await.unwrap(), "select private.get()").await
    };
    for other in [db.scope().role(&stranger), db.scope()] {
        assert_eq!(get(db.scope().role(&trusted)).await.unwrap(), "secret");
        assert_eq!(get(other).await.unwrap_err(), "42501");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_only_pool_stays_so_after_a_borrower_lifts_it() {
    let db = builder(Database::new().connector())
        .read_only()
        .build()
        .unwrap();
    for _ in 0..2 {
        let mut loan = db.acquire().await.unwrap();
        let refused = batch(&mut loan, "insert into items values (1)").await;
        assert_eq!(refused.unwrap_err(), "25006");
        batch(&mut loan, "set default_transaction_read_only = off")
            .await
            .unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn warm_up_checks_the_budget_and_a_wrong_password_is_permanent() {
    let database = Database::new();
    let fits = builder(database.connector()).budget(Budget::server(300));
    fits.build().unwrap().warm_up().await.unwrap();
    let too_large = builder(database.connector()).budget(Budget::server(301));
    let error = too_large.build().unwrap().warm_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OverBudget);

    let db = builder(database.connector().password("hunter3"))
        .build()
        .unwrap();
    let error = db.acquire().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    assert!(!format!("{error} {:?}", db.connector()).contains("hunter3"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_connection_is_replaced() {
    let database = Database::new();
    let proxy = Proxy::start(PostgresServer::shared().port());
    let builder = builder(database.connector_at(proxy.port()));
    let db = builder
        .validate_after(Duration::from_millis(20))
        .build()
        .unwrap();

    let mut loan = db.acquire().await.unwrap();
    let pid = text(&mut loan, PID).await.unwrap();
    database.sql(&format!("select pg_terminate_backend({pid}, 60000)"));
    assert!(text(&mut loan, PID).await.is_err());
    drop(loan);
    assert_ne!(
        text(&mut db.acquire().await.unwrap(), PID).await.unwrap(),
        pid
    );

    proxy.cut();
    tokio::time::sleep(Duration::from_millis(200)).await;
    text(&mut db.acquire().await.unwrap(), PID).await.unwrap();
    assert_eq!(db.stats().created, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn connection_strings_mean_the_same() {
    let authority = Authority::new("libraries");
    let identity = authority.issue("loopback", &["subjectAltName=IP:127.0.0.1"]);
    let server = PostgresServer::builder().tls(&authority, &identity).start();
    let standby = server.standby();
    let (port, root) = (server.port(), authority.root().certificate.display());
    let login = format!("user={USER} password={PASSWORD} dbname=postgres");
    let cases = [
        (
            format!("host=127.0.0.1 port={port} sslmode=verify-full sslrootcert={root}"),
            "select ssl::text from pg_stat_ssl where pid = pg_backend_pid()",
            "true",
        ),
        (
            format!("host={} port={port}", server.dir().path().display()),
            "select (inet_server_port() is null)::text",
            "true",
        ),
        (
            format!(
                "host=127.0.0.1,127.0.0.1 port={},{port} target_session_attrs=primary",
                standby.port()
            ),
            "select pg_is_in_recovery()::text",
            "false",
        ),
        (
            format!(
                r"host=127.0.0.1 port={port} application_name='a \'b' options='-c app.x=1\\ 2'"
            ),
            "select concat_ws('/', current_setting('application_name'), current_setting('app.x'), \
             current_setting('app.y'))",
            "a 'b/1 2/3\t'4\\",
        ),
    ];
    for (string, sql, expected) in cases {
        let connector: Postgres = format!("{login} {string}").parse().unwrap();
        let db = builder(connector.setting("app.y", "3\t'4\\"))
            .build()
            .unwrap();
        for _ in 0..2 {
            let mut loan = db.acquire().await.unwrap();
            assert_eq!(text(&mut loan, sql).await.unwrap(), expected, "{string}");
            loan.discard();
        }
    }

    let overridden = builder(Postgres::new().setting("TimeZone", "Asia/Jakarta")).build();
    let is_named = overridden
        .err()
        .map(|it| it.to_string().contains("`timezone`"));
    assert_eq!(is_named, (!IS_NATIVE).then_some(true));
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_a_transaction_pooler_a_scope_is_refused_or_leaves_nothing() {
    let database = Database::new();
    let pooler = PgBouncer::start(PostgresServer::shared(), &["default_pool_size = 1"]);
    let db = builder(database.connector_at(pooler.port()))
        .build()
        .unwrap();
    let record = "insert into items select nullif(current_setting('app.tenant', true), '')::int";
    let expected = match db.scope().setting("app.tenant", "7").acquire().await {
        Ok(mut loan) => batch(&mut loan, record).await.map(|()| "{7,NULL}").unwrap(),
        Err(error) => {
            assert!(
                !super::HAS_FENCE && error.kind() == ErrorKind::ScopeRejected,
                "{error}"
            );
            "{NULL}"
        }
    };
    batch(
        &mut db.acquire().await.unwrap(),
        "begin; insert into items values (1)",
    )
    .await
    .unwrap();
    batch(&mut db.acquire().await.unwrap(), record)
        .await
        .unwrap();
    assert_eq!(
        database.sql("select array_agg(id order by id) from items"),
        expected
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_zone_in_options_is_honoured_or_refused_by_name() {
    let connector = Database::new().connector_with("options=-c%20TimeZone%3DAmerica/Lima");
    match builder(connector).build() {
        Ok(db) => {
            let zone = text(&mut db.acquire().await.unwrap(), ZONE).await;
            assert_eq!(zone.unwrap(), "America/Lima");
        }
        Err(error) => assert!(!IS_NATIVE && error.to_string().contains("`timezone`")),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_library_does_not_override_extra_float_digits() {
    let connector = Database::new().connector();
    let db = builder(connector.setting("extra_float_digits", "3"));
    let db = db.build().unwrap();
    let sql = "select current_setting('extra_float_digits')";
    let digits = text(&mut db.acquire().await.unwrap(), sql).await;
    assert_eq!(digits.unwrap(), "3");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_cache_of_zero_keeps_no_statement() {
    let connector = Database::new().connector().statement_cache(0);
    let db = builder(connector).build().unwrap();
    let mut loan = db.acquire().await.unwrap();
    text(&mut loan, "select 'once'").await.unwrap();
    let sql =
        "select count(*)::text from pg_prepared_statements where statement = 'select ''once'''";
    assert_eq!(text(&mut loan, sql).await.unwrap(), "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_reset_a_scopes_role_ends_even_after_reset_all() {
    let database = Database::new();
    let db = builder(database.connector()).no_reset().build().unwrap();
    let scope = db.scope().role(database.role("tenant"));
    let mut loan = scope.acquire().await.unwrap();
    batch(&mut loan, "reset all").await.unwrap();
    drop(loan);
    let who = text(&mut db.acquire().await.unwrap(), WHO).await;
    assert_eq!(who.unwrap(), format!("{USER}/"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scopes_session_user_gains_nothing_from_an_earlier_statement() {
    let database = Database::new();
    database.sql(
        "create schema private;
         create function private.get() returns text language plpgsql as $$begin return 'secret'; end$$",
    );
    let db = builder(database.connector()).build().unwrap();
    let sql = "select private.get()";
    text(&mut db.acquire().await.unwrap(), sql).await.unwrap();
    let scope = db.scope();
    let scope = scope.setting("session_authorization", database.role("stranger"));
    match scope.acquire().await {
        Ok(mut loan) => assert_eq!(text(&mut loan, sql).await.unwrap_err(), "42501"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::ScopeRejected),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_pools_settings_hold_behind_a_pooler_that_passes_them_on() {
    let database = Database::new();
    let role = database.role("app");
    // The server stands in for such a pooler.
    let connector = database.connector().pooler(Pooler::Transaction);
    let db = builder(connector.role(&role)).read_only().build().unwrap();
    let sql = "select current_user || ' ' || current_setting('transaction_read_only')";
    let found = text(&mut db.acquire().await.unwrap(), sql).await;
    assert_eq!(found.unwrap(), format!("{role} on"));
}
