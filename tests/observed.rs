//! The `tracing` and `metrics` features. A program of its own, as both have global state.

#![cfg(all(feature = "metrics", feature = "tracing"))]

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::PrometheusBuilder;
use pinjam::blocking::{Connector, Pool};
use pinjam::{Lend, Returned};

/// Its first connect fails. A resource is whether a transaction is open.
#[derive(Default)]
struct Shaky(AtomicBool);

impl Lend for Shaky {
    type Resource = bool;
    type Error = &'static str;

    fn on_return(&self, in_transaction: &mut bool) -> Returned {
        match in_transaction {
            true => Returned::Failed("no rollback".into()),
            false => Returned::Clean,
        }
    }

    fn in_transaction(&self, in_transaction: &bool) -> bool {
        *in_transaction
    }
}

impl Connector for Shaky {
    fn connect(&self) -> Result<bool, &'static str> {
        let is_up = self.0.swap(true, SeqCst);
        is_up.then_some(false).ok_or("starting\nup")
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn wait_for(&self, line: &str) {
        let started = Instant::now();
        loop {
            let text = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
            if text.contains(line) {
                return;
            }
            assert!(started.elapsed().as_secs() < 30, "no `{line}` in:\n{text}");
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

#[test]
fn the_unusual_is_logged_with_the_pools_name() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::DEBUG);
    subscriber
        .with_ansi(false)
        .with_writer(move || writer.clone())
        .init();
    let pool = Pool::builder(Shaky::default())
        .label("logged")
        .max_size(1)
        .acquire_timeout(Duration::from_millis(20))
        .leak_threshold(Duration::from_millis(20))
        .build()
        .unwrap();

    let mut loan = pool.pinjam_within(Duration::from_secs(30)).unwrap();
    log.wait_for(r#"WARN pinjam: connect failed pool="logged" id=1 error="starting\nup""#);
    log.wait_for(r#"WARN pinjam: slow acquire pool="logged" id=2 site=tests/observed.rs"#);
    log.wait_for(r#"WARN pinjam: loan held past leak_threshold pool="logged" id=2 site=tests/"#);
    pool.pinjam().unwrap_err();
    log.wait_for(r#"WARN pinjam: acquire timed out pool="logged""#);
    *loan = true;
    drop(loan);
    log.wait_for(r#"WARN pinjam: loan returned inside a transaction pool="logged" id=2"#);
    log.wait_for(r#"closed pool="logged" id=2 reason=ResetFailed error="no rollback""#);
    pool.pinjam_within(Duration::from_secs(30))
        .unwrap()
        .discard();
    log.wait_for(r#"DEBUG pinjam: connection closed pool="logged" id=3 reason=Discarded"#);

    let helper = || pool.pinjam_within(Duration::from_secs(30)).unwrap();
    let held = tracing::info_span!("monthly_report").in_scope(helper);
    let text = pool.pinjam().unwrap_err().to_string();
    assert!(text.contains(" in span `monthly_report` for "), "{text}");
    drop(held);
    let _held = helper();
    assert!(!pool.pinjam().unwrap_err().to_string().contains("span"));

    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(2500) {
        let mut waiter = Box::pin(pool.acquire_within(Duration::from_secs(30)));
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        assert!(waiter.as_mut().poll(&mut context).is_pending());
    }
    log.wait_for("WARN pinjam: most calls are abandoned before they finish; give the callers'");
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert_eq!(text.matches("most calls are abandoned").count(), 1);
}

#[test]
fn the_metrics_follow_the_pool() {
    let recorder = PrometheusBuilder::new().install_recorder().unwrap();
    let value = |name: &str, state: &str| -> f64 {
        let page = recorder.render();
        let start =
            format!("db_client_connection_{name}{{db_client_connection_pool_name=\"measured\"");
        let line = page
            .lines()
            .find(|line| line.starts_with(&start) && line.contains(state));
        let line = line.unwrap_or_else(|| panic!("no `{start}` in:\n{page}"));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let counts = || {
        [
            value("count", "\"idle\""),
            value("count", "\"used\""),
            value("max", ""),
        ]
    };
    let builder = Pool::builder(Shaky::default()).label("measured");
    let pool = builder.max_size(2).build().unwrap();

    let loans = [pool.pinjam().unwrap(), pool.pinjam().unwrap()];
    pool.pinjam_within(Duration::from_millis(1)).unwrap_err();
    let mut waiter = Box::pin(pool.acquire());
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(waiter.as_mut().poll(&mut context).is_pending());
    assert_eq!(
        [value("pending_requests", ""), value("timeouts", "")],
        [1.0; 2]
    );
    assert_eq!(counts(), [0.0, 2.0, 2.0]);

    drop((waiter, loans));
    let abandoned = "pinjam_abandoned_waits{db_client_connection_pool_name=\"measured\"} 1";
    assert!(recorder.render().contains(abandoned));
    pool.resize(5).unwrap();
    assert_eq!(
        (counts(), value("pending_requests", "")),
        ([2.0, 0.0, 5.0], 0.0)
    );
    for histogram in ["create_time_count", "wait_time_count", "use_time_count"] {
        assert_eq!(value(histogram, ""), 2.0);
    }
    pool.close_blocking(Duration::from_secs(30)).unwrap();
    assert_eq!(counts()[..2], [0.0; 2]);
}
