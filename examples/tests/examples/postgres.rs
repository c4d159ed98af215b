//! The examples on PostgreSQL.

use testkit::postgres::PostgresServer;

use crate::{assert_says, example, output, sweep};

#[test]
fn service_uses_the_database_that_the_environment_names() {
    let url = PostgresServer::shared().url();
    let output = output(example("service", &["--timeout", "1m"]).env("DATABASE_URL", url));
    assert_says(
        &output,
        &["PostgreSQL", "24 got 200", "24 loans from 4 connections"],
    );
}

#[test]
fn replica_reads_what_the_primary_wrote_and_refuses_to_write() {
    let primary = PostgresServer::start();
    let standby = primary.standby();
    for replica in [&standby, &primary] {
        let urls = [
            ("DATABASE_URL", primary.url()),
            ("REPLICA_URL", replica.url()),
        ];
        let output = output(example("replica", &[]).envs(urls));
        assert_says(&output, &[r#"has ["Hello"]"#, "read-only transaction"]);
    }
}

#[test]
fn sweep_stays_within_the_servers_budget() {
    let url = PostgresServer::shared().url();
    let query = "select pg_sleep(0.05)";
    let (output, rows) = sweep(&[
        "--url",
        &url,
        "--query",
        query,
        "--sizes",
        "1,4,50",
        "--instances",
        "10",
    ]);
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.0)), [1, 4]);
    assert_says(&output, &["max_size = 4", "may still be growing"]);
}
