//! What a session gets at its login, every borrower of it gets.

use pool_mysql::{MySql, Query};
use testkit::mysql::{MySqlServer, is_mariadb};

use crate::{builder, text, with_long_timeouts};

#[tokio::test]
async fn what_init_connect_sets_is_restored_without_running_it_again() {
    let server = MySqlServer::start();
    server.sql(
        r#"CREATE TABLE logins (id INT);
           SET GLOBAL init_connect = "SET time_zone = '+09:00', sql_mode = 'ANSI_QUOTES',
             long_query_time = 1.5, foreign_key_checks = 0, @tenant = 'it''s', @n = 7;
             SET NAMES utf8mb4 COLLATE utf8mb4_bin; INSERT INTO app.logins VALUES (1)""#,
    );
    let db = builder(&server.url()).build().unwrap();
    let reading = "CONCAT_WS(' ', @@time_zone, @@sql_mode, @@long_query_time = 1.5, \
                   @@foreign_key_checks + 0, @tenant, @n, @@collation_connection)";
    for _ in 0..3 {
        assert_eq!(
            text(&db, reading).await,
            "+09:00 ANSI_QUOTES 1 0 it's 7 utf8mb4_bin"
        );
        db.batch_execute("SET time_zone = '+01:00', @n = 8; DO 1")
            .await
            .unwrap();
    }
    assert_eq!(server.sql("SELECT COUNT(*) FROM logins"), "1");

    let own = builder(&format!("{}?time_zone=+03:00", server.url()))
        .build()
        .unwrap();
    for _ in 0..2 {
        assert_eq!(text(&own, "@@time_zone").await, "+03:00");
    }
}

#[tokio::test]
async fn an_accounts_limits_hold_for_every_borrower() {
    let server = MySqlServer::shared();
    server.create_user("hurried", "pw");
    let (limit, reading, expected) = match is_mariadb() {
        true => ("MAX_STATEMENT_TIME 7.5", "@@max_statement_time = 7.5", "1"),
        false => ("", "@@max_user_connections", "5"),
    };
    server.sql(&format!(
        "ALTER USER hurried WITH MAX_USER_CONNECTIONS 5 {limit}"
    ));
    let mysql: MySql = server.url().parse().unwrap();
    let db = with_long_timeouts(mysql.user("hurried").password("pw"))
        .build()
        .unwrap();
    for _ in 0..3 {
        assert_eq!(text(&db, reading).await, expected);
    }
}

#[tokio::test]
async fn limits_on_a_select_neither_hide_variables_nor_stop_the_login() {
    let server = MySqlServer::start();
    let reading = "CONCAT_WS(' ', @@time_zone, @a.b, @@sql_select_limit = 10, \
                   @@max_join_size = 10, @@sql_big_selects + 0)";
    for (limit, expected) in [
        ("sql_select_limit = 10", "+09:00 7 1 0 1"),
        ("max_join_size = 10", "+09:00 7 0 1 0"),
    ] {
        server.sql(&format!(
            r#"SET GLOBAL init_connect = "SET time_zone = '+09:00', @a.b = 7, {limit}""#
        ));
        let db = builder(&server.url()).build().unwrap();
        for _ in 0..2 {
            assert_eq!(text(&db, reading).await, expected);
        }
    }
}

#[tokio::test]
async fn every_borrower_has_the_databases_collation_and_a_role_with_any_name() {
    let server = MySqlServer::start();
    server.create_user("polyglot", "pw");
    server.sql("ALTER DATABASE app COLLATE latin2_bin");
    let default_role = if is_mariadb() { "FOR" } else { "TO" };
    server.sql(&format!(
        "SET NAMES utf8mb4; CREATE ROLE `rôle`; GRANT `rôle` TO polyglot;
         SET DEFAULT ROLE `rôle` {default_role} polyglot;
         SET GLOBAL character_set_client = latin1"
    ));
    let mysql: MySql = server.url().parse().unwrap();
    let db = with_long_timeouts(mysql.user("polyglot").password("pw"))
        .build()
        .unwrap();
    for _ in 0..3 {
        assert!(text(&db, "CURRENT_ROLE()").await.contains("rôle"));
        assert_eq!(text(&db, "@@collation_database").await, "latin2_bin");
    }
}
