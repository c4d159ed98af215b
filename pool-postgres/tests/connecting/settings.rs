//! What a pool gives its sessions.

use std::time::Duration;

use pool_core::TimeLimit;
use testkit::postgres::PostgresServer;

use crate::{ask, assert_says, builder, pool, refusal, shared};

#[tokio::test]
async fn the_pools_settings_are_in_force_and_win_over_the_strings() {
    let server = PostgresServer::shared();
    server.sql(r#"CREATE ROLE "Odd role"; CREATE SCHEMA "A, ""b""" AUTHORIZATION "Odd role""#);
    let postgres = shared()
        .param("options", r"-c statement_timeout=1 -c work_mem=7MB \")
        .unwrap()
        .search_path([r#"A, "b""#, "public"])
        .statement_timeout(Duration::from_micros(59_999_001))
        .role("Odd role")
        .application_name("till 1");
    let all = "concat_ws('|', current_schema, current_user, current_setting('statement_timeout'), \
        current_setting('application_name'), current_setting('work_mem'))";
    assert_eq!(
        ask(&pool(postgres), all).await,
        r#"A, "b"|Odd role|1min|till 1|7MB"#
    );
}

#[tokio::test]
async fn a_value_stays_one_value() {
    let value = "x -c work_mem=7MB\t\n\u{b}\u{c}\r--é\u{a0}\u{2003}='\\";
    let db = pool(shared().setting("app.note", value).setting("app.then", ""));
    assert_eq!(ask(&db, "current_setting('app.note')").await, value);
    assert_eq!(ask(&db, "current_setting('app.then')").await, "");
}

#[tokio::test]
async fn a_statement_timeout_saturates_and_can_be_off() {
    for (limit, shown) in [
        (Duration::MAX.into(), "2147483647ms"),
        (TimeLimit::Never, "0"),
    ] {
        let db = pool(shared().statement_timeout(limit));
        assert_eq!(
            ask(&db, "current_setting('statement_timeout')").await,
            shown
        );
    }
}

#[tokio::test]
async fn a_setting_that_the_server_refuses_is_permanent() {
    assert_says(
        &refusal(&pool(shared().setting("wrok_mem", "1"))).await,
        "wrok_mem",
    );
    assert_says(
        &refusal(&pool(shared().role("nobody_at_all"))).await,
        "nobody_at_all",
    );
}

#[tokio::test]
async fn a_read_only_pool_is_read_only_on_the_server() {
    let postgres = shared().setting("default_transaction_read_only", "off");
    let db = builder(postgres).read_only().build().unwrap();
    assert_eq!(
        ask(&db, "current_setting('transaction_read_only')").await,
        "on"
    );
}
