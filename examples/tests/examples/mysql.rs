//! The examples on MySQL.

use testkit::mysql::MySqlServer;

use crate::{assert_says, sweep};

#[test]
fn sweep_stays_within_the_servers_budget() {
    let server = MySqlServer::builder()
        .setting("max_connections", "60")
        .start();
    let url = server.url();
    let limits = ["--sizes", "1,4,50", "--instances", "10"];
    let (output, rows) =
        sweep(&[["--url", &url, "--query", "select sleep(0.05)"], limits].concat());
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.0)), [1, 4]);
    assert_says(&output, &["max_size = 4", "may still be growing"]);
}
