//! More than one machine.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use pool_core::{ErrorKind, Pool, TimeLimit};
use pool_postgres::Postgres;
use testkit::postgres::PostgresServer;
use testkit::{Arrivals, ClosedPort, Proxy};

use crate::{ask, assert_says, at, builder, pool};

static PRIMARY: LazyLock<PostgresServer> = LazyLock::new(PostgresServer::start);
static STANDBY: LazyLock<PostgresServer> = LazyLock::new(|| PRIMARY.standby());

/// The port of the server that a new connection lands on.
async fn lands_on(db: &Pool<Postgres>) -> u16 {
    db.clear();
    ask(db, "inet_server_port()").await.parse().unwrap()
}

fn wanting(target: &str, ports: &[u16]) -> Postgres {
    at(ports, &format!("target_session_attrs={target}"))
}

fn silent_host() -> Proxy {
    let proxy = Proxy::start(PRIMARY.port());
    proxy.set_arrivals(Arrivals::BlackHole);
    proxy
}

#[tokio::test]
async fn each_target_lands_on_its_kind_and_other_hosts_are_not_asked_again() {
    let nothing = ClosedPort::any();
    let (primary, standby) = (PRIMARY.port(), STANDBY.port());
    for (target, wrong, right) in [
        ("read-write", standby, primary),
        ("primary", standby, primary),
        ("read-only", primary, standby),
        ("standby", primary, standby),
        ("prefer-standby", primary, standby),
    ] {
        let (down, wrong) = (Proxy::start(nothing.port()), Proxy::start(wrong));
        let db = pool(wanting(target, &[down.port(), wrong.port(), right]));
        for _ in 0..4 {
            assert_eq!(lands_on(&db).await, right, "{target}");
        }
        assert_eq!((down.accepted(), wrong.accepted()), (1, 1), "{target}");
    }
    let any = pool(at(&[nothing.port(), standby, primary], ""));
    assert_eq!(lands_on(&any).await, standby);
}

#[tokio::test]
async fn prefer_standby_settles_for_the_primary_without_asking_a_dead_standby_again() {
    let nothing = ClosedPort::any();
    let down = Proxy::start(nothing.port());
    let db = pool(wanting("prefer-standby", &[down.port(), PRIMARY.port()]));
    for _ in 0..4 {
        assert_eq!(lands_on(&db).await, PRIMARY.port());
    }
    assert_eq!(down.accepted(), 1);
}

#[tokio::test]
async fn a_read_only_pool_still_tells_the_servers_apart() {
    let (primary, standby) = (PRIMARY.port(), STANDBY.port());
    for (target, ports) in [
        ("read-only", [primary, standby]),
        ("read-write", [standby, primary]),
    ] {
        let db = builder(wanting(target, &ports)).read_only();
        assert_eq!(lands_on(&db.build().unwrap()).await, ports[1]);
    }
}

#[tokio::test]
async fn a_silent_first_host_leaves_time_for_the_next() {
    let silent = silent_host();
    let db = Pool::builder(at(&[silent.port(), PRIMARY.port()], ""))
        .build()
        .unwrap();
    // This fails on the first connect that does.
    db.warm_up().await.unwrap();
    assert_eq!(lands_on(&db).await, PRIMARY.port());
    assert_eq!(silent.accepted(), 1);
}

#[tokio::test]
async fn the_strings_connect_timeout_bounds_each_host() {
    let silent = silent_host();
    let db = builder(at(&[silent.port()], "connect_timeout=1")).connect_timeout(TimeLimit::Never);
    let error = db.build().unwrap().warm_up().await.unwrap_err();
    assert_says(&error.to_string(), "no answer within 1.0s");
}

#[tokio::test]
async fn the_error_says_what_became_of_each_host_and_is_waited_out() {
    let closed = ClosedPort::any();
    let (nothing, standby) = (closed.port(), STANDBY.port());
    let db = pool(wanting("primary", &[nothing, standby]));
    let words = db.warm_up().await.unwrap_err().to_string();
    assert_says(&words, &format!("127.0.0.1:{nothing}: Connection refused"));
    assert_says(&words, &format!("127.0.0.1:{standby}: it is a standby"));

    let error = db
        .acquire_within(Duration::from_secs(1))
        .await
        .map(drop)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[tokio::test]
async fn a_host_that_failed_is_still_tried_when_it_is_the_last_hope() {
    let old = PostgresServer::start();
    let new = old.standby();
    let db = pool(wanting("read-write", &[new.port(), old.port()]));
    assert_eq!(lands_on(&db).await, old.port());

    old.stop();
    new.promote();
    assert_eq!(lands_on(&db).await, new.port());
}

#[tokio::test]
async fn load_balancing_spreads_connections_over_the_hosts() {
    let db = pool(at(
        &[PRIMARY.port(), STANDBY.port()],
        "load_balance_hosts=random",
    ));
    let mut seen = HashSet::new();
    for _ in 0..64 {
        if seen.insert(lands_on(&db).await) && seen.len() == 2 {
            return;
        }
    }
    panic!("every connection went to {seen:?}");
}
