//! The span, the log line and the histogram of a statement.

macro_rules! observed_tests {
    () => {
        async fn observed(
            name: &str,
            builder: pinjam::Builder<Db>,
        ) -> (Db, crate::recorder::Recorder) {
            let recorder = crate::recorder::Recorder::start(format!("{SYSTEM} {name}"));
            (pool(builder.label(&recorder.0)).await, recorder)
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_span_has_the_statement_without_its_literals() {
            use tracing::Instrument;

            let (db, recorder) = observed("span", builder()).await;
            let sql = "SELECT COUNT(*) FROM items WHERE id < 77 AND 'hunter2' <> '' -- hunter2";
            let call = number(&db, sql).instrument(tracing::info_span!("request"));
            assert_eq!(call.await.unwrap(), 2);
            let span = recorder.last_span();
            for (field, expected) in [
                ("parent", "request"),
                ("otel.name", "SELECT items"),
                ("otel.kind", "client"),
                ("db.system.name", SYSTEM),
                (
                    "db.query.text",
                    "SELECT COUNT(*) FROM items WHERE id < ? AND ? <> ?",
                ),
                ("db.response.returned_rows", "1"),
                ("code.file.path", "tests/databases/layer/main.rs"),
            ] {
                assert_eq!(
                    span.get(field).map(String::as_str),
                    Some(expected),
                    "{field}"
                );
            }
            assert!(span.contains_key("db.namespace") && !span.contains_key("error.type"));
            assert_eq!(span.contains_key("server.port"), SYSTEM != "sqlite");

            let tx = db.begin().await.unwrap();
            let savepoint = tx.transaction().await.unwrap();
            assert_eq!(recorder.last_span()["otel.name"], "SAVEPOINT");
            savepoint.commit().await.unwrap();
            assert_eq!(recorder.last_span()["otel.name"], "RELEASE");
            tx.commit().await.unwrap();
            assert_eq!(recorder.last_span()["otel.name"], "COMMIT");
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_call_that_is_dropped_while_it_waits_is_reported_as_abandoned() {
            let (db, recorder) = observed("dropped", builder().max_size(1)).await;
            let _loan = db.acquire().await.unwrap();
            let limit = std::time::Duration::from_millis(20);
            tokio::time::timeout(limit, count(&db)).await.unwrap_err();
            let span = recorder.last_span();
            assert_eq!(span["error.type"], "Abandoned");
            assert!(span.contains_key("pinjam.wait_time"));
            assert!(!span.contains_key("pinjam.execution_time"));
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_failure_is_reported_by_its_code_alone() {
            let (db, recorder) = observed("failure", builder()).await;
            insert(&db, 31337).await.unwrap();
            insert(&db, 31337).await.unwrap_err();
            let mut span = recorder.last_span();
            assert_eq!(span["db.response.status_code"], DUPLICATE_KEY);
            assert_eq!(
                (&*span["error.type"], &*span["otel.status_code"]),
                (DUPLICATE_KEY, "error")
            );
            span.retain(|field, _| !field.starts_with("pinjam.") && *field != "server.port");
            assert!(!format!("{span:?}").contains("31337"), "{span:?}");

            let metrics = recorder.metrics();
            let count = |is_failure: bool| {
                let mut lines = metrics.iter().filter(|line| {
                    line.starts_with("db_client_operation_duration_count")
                        && line.contains(&format!("error_type=\"{DUPLICATE_KEY}\"")) == is_failure
                });
                lines.next()?.rsplit(' ').next()
            };
            assert_eq!(
                (count(false), count(true)),
                (Some("2"), Some("1")),
                "{metrics:?}"
            );
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn the_wait_is_apart_from_the_execution_and_only_a_slow_execution_is_logged() {
            use std::time::Duration;

            let (slow, long) = (Duration::from_secs(1), Duration::from_millis(1500));
            let (db, recorder) = observed("slow", builder().max_size(1).slow_statement(slow)).await;
            let seconds = |field: &str| recorder.last_span()[field].parse::<f64>().unwrap();
            let slow_statements = || {
                let events = recorder.events().into_iter();
                let slow = events.filter(|event| event["message"] == "slow statement");
                let texts = slow.map(|event| event["db.query.text"].clone());
                texts
                    .filter(|text| !text.starts_with("CREATE"))
                    .collect::<Vec<_>>()
            };

            let loan = db.acquire().await.unwrap();
            tokio::join!(count(&db), async {
                tokio::time::sleep(long).await;
                drop(loan);
            });
            assert!(seconds("pinjam.wait_time") > 1.0 && seconds("pinjam.execution_time") < 1.0);
            assert_eq!(slow_statements(), [""; 0]);

            tokio::time::timeout(long, db.batch_execute(SLOW))
                .await
                .unwrap_err();
            assert!(seconds("pinjam.execution_time") >= 1.0);
            assert_eq!(recorder.last_span()["error.type"], "Abandoned");
            assert_eq!(db.stats().abandoned_queries, 1);
            assert_eq!(
                slow_statements(),
                [recorder.last_span()["db.query.text"].clone()]
            );
        }
    };
}
