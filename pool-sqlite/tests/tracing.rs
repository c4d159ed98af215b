//! The spans of statements. The subscriber is global, so this test has a process of its own.

use pinjam::prelude::*;
use pinjam::sqlite::Sqlite;
use tracing_subscriber::fmt::format::FmtSpan;

#[test]
fn a_statement_has_a_span_with_its_rows_or_code_and_no_literal() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_span_events(FmtSpan::CLOSE);
    let subscriber = subscriber.with_writer(log.reopen().unwrap());
    tracing::subscriber::set_global_default(subscriber.finish()).unwrap();

    let db = pinjam::blocking::Pool::builder(Sqlite::memory())
        .build()
        .unwrap();
    db.blocking()
        .batch_execute("create table items (n unique)")
        .unwrap();
    let insert = "insert into items values ('hunter2'), (?)";
    db.blocking().execute(insert, ["swordfish"]).unwrap();
    pinjam::block_on(db.execute(insert, ["swordfish"])).unwrap_err();

    let log = std::fs::read_to_string(log).unwrap();
    let has =
        |fields: [&str; 2]| (log.lines()).any(|span| fields.iter().all(|it| span.contains(it)));
    assert!(
        has(["db.system.name=\"sqlite\"", "returned_rows=2"]),
        "{log}"
    );
    assert!(has(["insert into items", "status_code=\"2067\""]), "{log}");
    assert!(!log.contains("hunter2") && !log.contains("swordfish"));
}
