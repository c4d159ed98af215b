//! Dead servers and demoted ones.

use std::time::Duration;

use pool_mysql::{ErrorKind, PoolExt, Query};
use testkit::mysql::{MySqlServer, PASSWORD, USER, is_mariadb, url};
use testkit::{Arrivals, ClosedPort, Proxy};

use crate::{Db, Fixture, TEST_TIMEOUT, builder, session_id, text, until};

const WRITE: &str = "CREATE TABLE IF NOT EXISTS t (id INT)";

fn url_of(ports: &[u16]) -> String {
    let hosts: Vec<String> = ports
        .iter()
        .map(|port| format!("127.0.0.1:{port}"))
        .collect();
    format!("mysql://{USER}:{PASSWORD}@{}/app", hosts.join(","))
}

async fn fill(db: &Db) {
    let mut loans = Vec::new();
    for _ in 0..db.stats().max_size {
        loans.push(db.acquire().await.unwrap());
    }
}

async fn port(db: &Db) -> u16 {
    db.query_one("SELECT @@port", ()).await.unwrap()
}

#[tokio::test]
async fn no_call_on_the_pool_fails_for_connections_that_died_a_moment_ago() {
    let fixture = Fixture::new();
    let proxy = Proxy::start(fixture.server.port());
    let db = builder(&url(proxy.port(), &fixture.database)).max_size(8);
    let db = db.validate_after(TEST_TIMEOUT).build().unwrap();
    for kind in 0..3 {
        fill(&db).await;
        until("all are idle", || db.stats().idle == 8).await;
        proxy.cut();
        let sql = "INSERT INTO t () VALUES ()";
        match kind {
            0 => _ = db.execute(sql, ()).await.unwrap(),
            1 => db.batch_execute(sql).await.unwrap(),
            _ => db.begin().await.unwrap().commit().await.unwrap(),
        }
    }
    assert_eq!(fixture.sql("SELECT COUNT(*) FROM t"), "4");
}

#[tokio::test]
async fn an_idle_connection_that_the_server_has_closed_is_not_lent() {
    let fixture = Fixture::new();
    let db = builder(&fixture.url())
        .validate_after(TEST_TIMEOUT)
        .build()
        .unwrap();
    let id = session_id(&db).await;
    until("it is idle", || db.stats().idle == 1).await;
    fixture.sql(&format!("KILL {id}"));
    let listed = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE ID = {id}");
    until("it is gone", || fixture.sql(&listed).is_empty()).await;
    assert_ne!(session_id(&db.acquire().await.unwrap()).await, id);
}

/// Loopback cannot lose packets, so this reads the timer that would notice a vanished host.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_system_probes_a_quiet_connection_within_fifteen_seconds() {
    const KEEPALIVE_TIMER: &str = "02:";
    let server = MySqlServer::shared();
    let db = builder(&server.url()).build().unwrap();
    let own = "SELECT HOST FROM information_schema.PROCESSLIST WHERE ID = CONNECTION_ID()";
    let port: u16 = text(&db, own)
        .await
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let ends = format!("0100007F:{port:04X} 0100007F:{:04X}", server.port());
    let mut hundredths = None;
    until("no data is on its way", || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let line = sockets.lines().find(|line| line.contains(&ends));
        let timer = line.and_then(|line| {
            line.split_whitespace()
                .nth(5)?
                .strip_prefix(KEEPALIVE_TIMER)
        });
        hundredths = timer.map(|left| u64::from_str_radix(left, 16).unwrap());
        hundredths.is_some()
    })
    .await;
    assert!(hundredths <= Some(1500), "{hundredths:?}");
}

#[tokio::test]
async fn a_statement_that_may_have_run_is_not_sent_again() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    fixture.sql("CREATE TABLE calls (id INT) ENGINE = MyISAM");
    let procedure = "CREATE PROCEDURE p() BEGIN INSERT INTO calls VALUES (1); DO SLEEP(60); END";
    db.batch_execute(procedure).await.unwrap();
    let id = session_id(&db).await;
    let (outcome, ()) = tokio::join!(db.execute("CALL p()", ()), async {
        until("it sleeps", || fixture.running("DO SLEEP") == 1).await;
        fixture.sql(&format!("KILL {id}"));
    });
    let kind = outcome.unwrap_err().kind();
    assert!(matches!(kind, ErrorKind::Connection | ErrorKind::Server));
    assert_eq!(text(&db, "SELECT COUNT(*) FROM calls").await, "1");
}

#[tokio::test]
async fn silent_idle_connections_are_replaced_within_one_check() {
    let proxy = Proxy::start(MySqlServer::shared().port());
    let db = builder(&url(proxy.port(), "app")).max_size(10);
    let db = db.validate_after(Duration::from_millis(1)).build().unwrap();
    fill(&db).await;
    proxy.black_hole();
    tokio::time::sleep(Duration::from_millis(50)).await;
    let answer = tokio::time::timeout(Duration::from_secs(5), text(&db, "1"));
    assert_eq!(answer.await.unwrap(), "1");
}

#[tokio::test]
async fn the_pool_follows_the_writable_server() {
    let servers = [MySqlServer::start(), MySqlServer::start()];
    let ports = servers.each_ref().map(|server| server.port());
    let promote = |index: usize| {
        servers[1 - index].set_read_only(true);
        servers[index].set_read_only(false);
    };
    let (dead, silent) = (ClosedPort::any(), Proxy::start(ports[0]));
    silent.set_arrivals(Arrivals::BlackHole);

    // Of several hosts, a writer takes the writable one, and a reader the first that answers.
    promote(1);
    let hosts = url_of(&[dead.port(), silent.port(), ports[0], ports[1]]);
    let listed = builder(&hosts).max_size(4).max_connecting(1);
    let listed = listed
        .connect_timeout(Duration::from_secs(8))
        .build()
        .unwrap();
    fill(&listed).await;
    assert_eq!((port(&listed).await, silent.accepted()), (ports[1], 1));
    let reader = builder(&url_of(&ports)).read_only().build().unwrap();
    assert_eq!(port(&reader).await, ports[0]);

    // One name that moves is followed too, after one refused write at most.
    let name = Proxy::start(ports[1]);
    let moved = builder(&url(name.port(), "app")).max_size(4).no_reset();
    let moved = moved.validate_after(TEST_TIMEOUT).build().unwrap();
    fill(&moved).await;
    promote(0);
    assert_eq!(
        moved.execute(WRITE, ()).await.unwrap_err().code(),
        Some(1290)
    );
    // While the name lags behind, reads work and each refused write tries it again.
    assert_eq!(port(&moved).await, ports[1]);
    name.redirect(ports[0]);
    moved.execute(WRITE, ()).await.unwrap_err();
    for _ in 0..8 {
        moved.execute(WRITE, ()).await.unwrap();
    }

    // A reset notices the demotion even if nobody writes.
    let reads = async { while port(&listed).await == ports[1] {} };
    tokio::time::timeout(TEST_TIMEOUT, reads).await.unwrap();
    fill(&listed).await;
    assert_eq!(port(&listed).await, ports[0]);
}

/// MySQL gives the number 4031 to the notice that it has closed an idle session.
#[tokio::test]
async fn only_the_servers_own_notice_of_an_idle_timeout_is_taken_for_one() {
    let fixture = Fixture::new();
    let db = fixture.pool();
    let id = session_id(&db).await;
    for failure in [
        "SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 4031",
        // On MariaDB this error has the same number.
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW FOLLOWS absent SET NEW.n = 1",
    ] {
        let script = format!("UPDATE t SET n = n + 1; {failure}");
        let error = db.batch_execute(&script).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Server);
    }
    assert_eq!(fixture.sql("SELECT MAX(n) FROM t"), "2");

    let conn = db.acquire().await.unwrap();
    assert_eq!(session_id(&conn).await, id);
    conn.batch_execute("SET wait_timeout = 1").await.unwrap();
    let listed = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE ID = {id}");
    until("it is gone", || fixture.sql(&listed).is_empty()).await;
    let error = conn.batch_execute("DO 1").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert!(is_mariadb() || error.code() == Some(4031), "{error}");
}
