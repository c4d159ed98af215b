//! Servers and proxies that do not behave as MySQL does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use pool_mysql::{ErrorKind, PoolExt, Query};
use testkit::mysql::url;

use crate::relay::{Action::*, Packet, relay};
use crate::{Fixture, builder, session_id, text};

const PING: u8 = 0x0E;
const EXECUTE: u8 = 0x17;
const RESET: u8 = 0x1F;

#[tokio::test]
async fn a_proxy_that_mishandles_pipelining_gets_one_request_at_a_time() {
    let fixture = Fixture::new();
    for closes in [false, true] {
        let mishandled = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&mishandled);
        let port = relay(fixture.server.port(), move |packet| {
            if !(packet.is_request && packet.is_pipelined) {
                return Send(packet.bytes());
            }
            count.fetch_add(1, SeqCst);
            if closes {
                SendAndClose(Vec::new())
            } else {
                Send(Vec::new())
            }
        });
        let db = builder(&url(port, &fixture.database)).build().unwrap();
        db.warm_up().await.unwrap();
        assert_ne!(mishandled.swap(0, SeqCst), 0);
        for _ in 0..3 {
            db.batch_execute("SET @secret = 1; USE app; DO 1")
                .await
                .unwrap();
            assert_eq!(
                text(&db, "SELECT CONCAT_WS('', @secret, COUNT(*)) FROM t").await,
                "2"
            );
            db.begin().await.unwrap().commit().await.unwrap();
            db.acquire().await.unwrap().discard();
        }
        assert_eq!(mishandled.load(SeqCst), 0, "only the first login tries");
    }
}

#[tokio::test]
async fn a_server_whose_reset_keeps_variables_is_refused_at_login() {
    let fixture = Fixture::new();
    let port = relay(fixture.server.port(), |mut packet| {
        if packet.is_command(RESET) {
            packet.payload = vec![PING];
        }
        Send(packet.bytes())
    });
    let url = url(port, &fixture.database);
    let db = builder(&url).build().unwrap();
    let error = db.execute("DO 1", ()).await.unwrap_err().to_string();
    assert!(error.contains("`reset = none`"), "{error}");
    assert_eq!(db.stats().connect_failures, 1);
    assert_eq!(
        text(&builder(&url).no_reset().build().unwrap(), "1").await,
        "1"
    );
}

#[tokio::test]
async fn a_failed_reset_costs_the_connection_but_not_the_result_before_it() {
    let fixture = Fixture::new();
    let armed = Arc::new(AtomicBool::new(false));
    let trigger = Arc::clone(&armed);
    let port = relay(fixture.server.port(), move |mut packet| {
        if packet.contains("SET ROLE") && trigger.swap(false, SeqCst) {
            packet.payload.push(b'x');
        }
        Send(packet.bytes())
    });
    let db = builder(&url(port, &fixture.database)).build().unwrap();
    db.warm_up().await.unwrap();
    armed.store(true, SeqCst);
    db.batch_execute("INSERT INTO t (id) VALUES (3); USE app")
        .await
        .unwrap();
    assert_eq!(text(&db, "SELECT COUNT(*) FROM t").await, "3");
    assert_eq!(db.stats().created, 2);
}

#[tokio::test]
async fn behind_a_proxy_with_its_own_statement_ids_each_statement_runs_once() {
    let fixture = Fixture::new();
    for hides_version in [false, true] {
        let port = relay(fixture.server.port(), move |mut packet| {
            if packet.is_command(EXECUTE) && packet.payload[1..5] == [0xFF; 4] {
                // It does not know MariaDB's id for the statement that was prepared last.
                packet.payload[1] = 0;
            } else if packet.is_request || !hides_version {
            } else if packet.sequence == 0 {
                let at = packet
                    .payload
                    .windows(7)
                    .position(|part| part == b"MariaDB");
                at.into_iter().for_each(|at| packet.payload[at] = b'X');
            } else if let [0, _, id, _, _, 0, 0, 0, 0, _, _, _] = &mut packet.payload[..] {
                // Its ids are not consecutive: this is a statement with no parameters or columns.
                *id += 1;
            }
            Send(packet.bytes())
        });
        let db = builder(&url(port, &fixture.database)).build().unwrap();
        for _ in 0..4 {
            assert_eq!(
                db.execute("INSERT INTO t (n) VALUES (?)", (1,))
                    .await
                    .unwrap(),
                1
            );
        }
    }
    assert_eq!(fixture.sql("SELECT SUM(n) FROM t"), "8");
}

#[tokio::test]
async fn a_bad_reply_closes_that_connection_with_a_clear_error() {
    type Damage = fn(Packet) -> crate::relay::Action;
    let cases: [(Damage, &str); 4] = [
        (
            |row| {
                Send(
                    Packet {
                        payload: row.payload[..5].into(),
                        ..row
                    }
                    .bytes(),
                )
            },
            "malformed row",
        ),
        (
            |row| {
                Send(
                    Packet {
                        sequence: 99,
                        ..row
                    }
                    .bytes(),
                )
            },
            "malformed sequence number",
        ),
        (
            |row| SendAndClose(row.bytes()[..7].into()),
            "closed the connection",
        ),
        (
            |row| Send(vec![0xFF, 0xFF, 0xFF, row.sequence]),
            "more than 100000 bytes",
        ),
    ];
    let fixture = Fixture::new();
    for (damage, words) in cases {
        let port = relay(fixture.server.port(), move |packet| {
            match packet.contains("DAMAGE") {
                true => damage(packet),
                false => Send(packet.bytes()),
            }
        });
        let url = format!("{}?max_allowed_packet=100000", url(port, &fixture.database));
        let db = builder(&url).build().unwrap();
        let id = session_id(&db).await;
        let error = db
            .query::<String>("SELECT UPPER('damage')", ())
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Connection);
        assert!(error.to_string().contains(words), "{error}");
        assert_ne!(session_id(&db).await, id);
    }
}

/// No server at hand has a plugin for tokens, so the relay asks for the password and checks it.
#[tokio::test]
async fn a_cloud_token_is_sent_in_clear_only_if_that_is_enabled() {
    let fixture = Fixture::new();
    let token = "token-".repeat(300);
    let (expected, verdict) = (format!("{token}\0"), Arc::new(AtomicBool::new(false)));
    let seen = Arc::clone(&verdict);
    let port = relay(fixture.server.port(), move |packet| match packet.sequence {
        0 => {
            let (greeting, payload) = (packet.bytes(), b"\xFEmysql_clear_password\0".into());
            Send(
                [
                    greeting,
                    Packet {
                        sequence: 2,
                        payload,
                        ..packet
                    }
                    .bytes(),
                ]
                .concat(),
            )
        }
        3 => {
            seen.store(packet.payload == expected.as_bytes(), SeqCst);
            SendAndClose(Vec::new())
        }
        _ => Send(Vec::new()),
    });
    for is_enabled in [false, true] {
        let url =
            format!("mysql://cloud:{token}@127.0.0.1:{port}?enable_cleartext_plugin={is_enabled}");
        let error = builder(&url)
            .build()
            .unwrap()
            .warm_up()
            .await
            .unwrap_err()
            .to_string();
        assert_eq!(
            error.contains("`enable_cleartext_plugin=true`"),
            !is_enabled,
            "{error}"
        );
        assert_eq!(verdict.load(SeqCst), is_enabled);
    }
}

#[tokio::test]
async fn an_endless_answer_at_login_is_not_kept_in_memory() {
    let fixture = Fixture::new();
    let port = relay(fixture.server.port(), |packet| {
        // A multiple of 256 extra rows leaves the later sequence numbers right.
        let copies = match packet.payload.starts_with(b"\x0Cwait_timeout") {
            true => 1 + 256 * 400,
            false => 1,
        };
        let copy = |index: usize| {
            let mut bytes = packet.bytes();
            bytes[3] = packet.sequence.wrapping_add(index as u8);
            bytes
        };
        Send((0..copies).flat_map(copy).collect())
    });
    let db = builder(&url(port, &fixture.database)).build().unwrap();
    let error = db.acquire().await.unwrap_err().to_string();
    assert!(error.contains("more than 1 MiB"), "{error}");
}
