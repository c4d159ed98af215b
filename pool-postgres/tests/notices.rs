//! Server notices in the log. A logger is global, so this test has a process of its own.

use std::sync::Mutex;

use pinjam::postgres::{PoolExt, Postgres, Query};
use testkit::postgres::PostgresServer;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[cfg(not(feature = "tracing"))]
fn record_lines() {
    struct Recorder;

    impl log::Log for Recorder {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target() == "pinjam::postgres"
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                let line = format!("{} {}", record.level(), record.args());
                LINES.lock().unwrap().push(line);
            }
        }

        fn flush(&self) {}
    }

    log::set_logger(&Recorder).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
}

#[cfg(feature = "tracing")]
fn record_lines() {
    struct Recorder;

    impl std::io::Write for Recorder {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            if let Some((level, text)) =
                String::from_utf8_lossy(bytes).split_once(" pinjam::postgres: ")
            {
                let line = format!("{} {}", level.trim(), text.trim());
                LINES.lock().unwrap().push(line);
            }
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let subscriber = tracing_subscriber::fmt()
        .without_time()
        .with_writer(|| Recorder);
    let subscriber = subscriber.with_max_level(tracing::Level::DEBUG).finish();
    tracing::subscriber::set_global_default(subscriber).unwrap();
}

#[tokio::test]
async fn a_notice_is_logged_at_its_own_severity() {
    record_lines();
    let server: Postgres = PostgresServer::shared().url().parse().unwrap();
    let db = pinjam::Pool::builder(server).max_size(1).build().unwrap();

    // The pool's own statements raise none, even after a commit that failed.
    let tx = db.begin().await.unwrap();
    let duplicate =
        "create temp table t (a int unique initially deferred); insert into t values (1), (1)";
    tx.batch_execute(duplicate).await.unwrap();
    tx.commit().await.unwrap_err();

    let raise = r"do $$ begin set local client_min_messages = debug1;
        raise debug 'a'; raise notice e'b\nc'; raise warning 'd' using detail = 'a row'; end $$";
    db.batch_execute(raise).await.unwrap();
    let expected = [
        "DEBUG DEBUG: a (SQLSTATE 00000)",
        r"INFO NOTICE: b\nc (SQLSTATE 00000)",
        "WARN WARNING: d (SQLSTATE 01000)",
    ];
    assert_eq!(*LINES.lock().unwrap(), expected);
}
