//! Nested transactions, retries, and what counts as a `Query`.

macro_rules! transaction_tests {
    () => {
        /// Code that knows nothing of what it is given.
        async fn insert_pair(db: &impl Query, first: i32, second: i32) -> Result<(), Error> {
            let tx = db.transaction().await?;
            insert(&tx, first).await?;
            insert(&tx, second).await?;
            tx.commit().await
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn generic_code_gets_a_transaction_or_a_savepoint() {
            let db = pool(builder()).await;
            insert_pair(&db, 3, 4).await.unwrap();
            insert_pair(&db.acquire().await.unwrap(), 5, 6)
                .await
                .unwrap();
            insert_pair(&db, 7, 1).await.unwrap_err();
            assert_eq!(count(&db).await, 6);

            let test = db.begin().await.unwrap();
            insert_pair(&test, 7, 8).await.unwrap();
            insert_pair(&test, 9, 1).await.unwrap_err();
            assert_eq!(count(&test).await, 8);
            drop(test);
            assert_eq!(count(&db).await, 6);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_parent_is_refused_while_its_child_is_open() {
            async fn check(parent: &impl Query, id: i32) {
                let child = parent.transaction().await.unwrap();
                assert_eq!(
                    insert(parent, 0).await.unwrap_err().kind(),
                    ErrorKind::Refused
                );
                assert_eq!(
                    parent.transaction().await.unwrap_err().kind(),
                    ErrorKind::Refused
                );
                insert(&child, id).await.unwrap();
                child.rollback().await.unwrap();
                insert(parent, id).await.unwrap();
            }
            let db = pool(builder()).await;
            let loan = db.acquire().await.unwrap();
            check(&loan, 3).await;
            check(&*loan, 4).await;
            let tx = db.begin().await.unwrap();
            check(&tx, 5).await;
            check(&*tx, 6).await;
            tx.commit().await.unwrap();
            assert_eq!(count(&db).await, 6);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_child_cannot_start_beside_a_call_of_its_parent() {
            let db = pool(builder()).await;
            let tx = db.begin().await.unwrap();
            let child = async { tx.transaction().await.map(drop) };
            tokio::select! {
                biased;
                _ = tx.batch_execute(SLOW) => panic!("the slow statement ended"),
                child = child => assert_eq!(child.unwrap_err().kind(), ErrorKind::Refused),
            }
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn pointers_and_trait_objects_are_accepted() {
            use std::sync::Arc;

            async fn through_dyn(db: &dyn DynQuery, id: i32) {
                let tx = db.transaction().await.unwrap();
                insert(&tx, id).await.unwrap();
                tx.commit().await.unwrap();
                insert(db, -id).await.unwrap();
            }
            let db = pool(builder()).await;
            insert(&&&db, 3).await.unwrap();
            insert(&Box::new(db.acquire().await.unwrap()), 4)
                .await
                .unwrap();
            insert(&&mut db.scope().max_loans(1), 5).await.unwrap();
            through_dyn(&db, 6).await;
            assert_eq!(count(&db).await, 7);

            let tx: Arc<dyn DynQuery> = Arc::new(db.begin().await.unwrap());
            through_dyn(&*tx, 7).await;
            let task =
                tokio::spawn(async move { (insert_pair(&tx, 8, 9).await, count(&tx).await) });
            assert!(matches!(task.await.unwrap(), (Ok(()), 11)));
            assert_eq!(count(&db).await, 7);
        }

        #[derive(Debug)]
        enum OwnError {
            Declined,
            /// It keeps nothing of the error, so the pool cannot learn of a conflict from it.
            Database,
        }

        impl From<Error> for OwnError {
            fn from(_: Error) -> Self {
                Self::Database
            }
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn transact_commits_on_ok_and_rolls_back_on_err() {
            let db = pool(builder()).await;
            let (task_db, sql) = (
                db.clone(),
                String::from("INSERT INTO items (id) VALUES (3)"),
            );
            let task = tokio::spawn(async move {
                task_db
                    .transact(async |tx| tx.batch_execute(&sql).await)
                    .await?;
                task_db
                    .transact(async |tx| {
                        insert(&tx, 4).await?;
                        Err::<(), _>(OwnError::Declined)
                    })
                    .await
            });
            assert!(matches!(task.await.unwrap(), Err(OwnError::Declined)));

            let mut attempts = 0;
            let duplicate = db.blocking().transact(|tx| {
                attempts += 1;
                tx.batch_execute("INSERT INTO items (id) VALUES (5)")?;
                tx.batch_execute("INSERT INTO items (id) VALUES (5)")
            });
            assert_eq!(
                (duplicate.unwrap_err().kind(), attempts),
                (ErrorKind::Server, 1)
            );
            assert_eq!(count(&db).await, 3);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn generic_code_that_calls_transact_can_be_spawned() {
            async fn insert_all(db: &impl Query, ids: &[i32]) -> Result<(), OwnError> {
                db.transact(async |tx| {
                    for id in ids {
                        insert(&tx, *id).await?;
                    }
                    Ok(())
                })
                .await
            }
            async fn nested(db: &dyn DynQuery, ids: &[i32]) -> Result<(), OwnError> {
                db.transact(async |tx| insert_all(&tx, ids).await).await
            }
            let db = pool(builder()).await;
            let task = tokio::spawn(async move {
                insert_all(&db, &[3, 4]).await.unwrap();
                nested(&db.scope(), &[5]).await.unwrap();
                nested(&db, &[6, 1]).await.unwrap_err();
                count(&db).await
            });
            assert_eq!(task.await.unwrap(), 5);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_closure_that_keeps_its_transaction_commits_nothing() {
            let db = pool(builder()).await;
            let kept = db
                .transact(async |tx| insert(&tx, 3).await.map(|()| tx))
                .await;
            assert_eq!(kept.unwrap_err().kind(), ErrorKind::Refused);
            assert_eq!(count(&db).await, 2);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn nothing_runs_after_a_statement_has_ended_the_transaction() {
            let db = pool(builder()).await;
            let tx = db.begin().await.unwrap();
            insert(&tx, 3).await.unwrap();
            let _ = tx.batch_execute("COMMIT").await;
            assert_eq!(
                insert(&tx, 4).await.unwrap_err().kind(),
                ErrorKind::TransactionEnded
            );
            assert_eq!(
                tx.commit().await.unwrap_err().kind(),
                ErrorKind::TransactionEnded
            );
            assert_eq!(count(&db).await, 3);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_leaked_savepoint_is_not_committed() {
            let db = pool(builder()).await;
            let mut tx = db.begin().await.unwrap();
            insert(&tx, 3).await.unwrap();
            let savepoint = tx.savepoint().await.unwrap();
            insert(&savepoint, 4).await.unwrap();
            std::mem::forget(savepoint);
            tx.commit().await.unwrap();
            assert_eq!(count(&db).await, 3);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn no_rows_is_told_from_too_many() {
            let db = pool(builder()).await;
            let none = number(&db, "SELECT COUNT(*) FROM items WHERE id = 0 GROUP BY id").await;
            let many = number(&db, "SELECT COUNT(*) FROM items GROUP BY id").await;
            let (none, many) = (none.unwrap_err(), many.unwrap_err());
            assert_eq!(
                (none.kind(), many.kind()),
                (ErrorKind::RowCount, ErrorKind::RowCount)
            );
            assert!(none.is_no_rows() && !many.is_no_rows());
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn the_same_mistake_has_the_same_kind() {
            let db = pool(builder()).await;
            for (sql, kind) in [
                ("SELEKT 1", ErrorKind::Server),
                ("SELECT 'text'", ErrorKind::Conversion),
            ] {
                assert_eq!(number(&db, sql).await.unwrap_err().kind(), kind, "{sql}");
            }
            let left_open = db.batch_execute("BEGIN").await.unwrap_err();
            assert_eq!(left_open.kind(), ErrorKind::TransactionLeftOpen);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_scopes_timeout_stops_the_statement() {
            let db = pool(builder().max_size(1)).await;
            let scope = db.scope().timeout(std::time::Duration::from_secs(1));
            let late = scope.batch_execute(SLOW).await.unwrap_err();
            assert_eq!(late.kind(), ErrorKind::TimedOut);
            assert_eq!(count(&db).await, 2);
            let late = scope.blocking().batch_execute(SLOW).unwrap_err();
            assert_eq!(late.kind(), ErrorKind::TimedOut);
            assert_eq!(count(&db).await, 2);
            assert_eq!(db.stats().abandoned_queries, 2);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_scopes_timeout_covers_the_statements_of_transact() {
            let timeout = std::time::Duration::from_secs(1);
            let db = pool(builder().max_size(1)).await;
            let scope = db.scope().timeout(timeout);
            let late = scope.transact(async |tx| {
                insert(&tx, 3).await?;
                tx.transact(async |inner| inner.batch_execute(SLOW).await)
                    .await
            });
            assert_eq!(late.await.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(count(&db).await, 2);

            let late = scope.blocking().transact(|tx| tx.batch_execute(SLOW));
            assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(count(&db).await, 2);

            let late = scope.transact(async |tx| {
                tokio::time::sleep(timeout).await;
                insert(&tx, 3).await
            });
            assert_eq!(late.await.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(count(&db).await, 2);

            let ignored = scope.transact(async |tx| {
                insert(&tx, 3).await?;
                let slow_write = format!("UPDATE items SET n = 1; {SLOW}");
                tx.batch_execute(&slow_write).await.unwrap_err();
                Ok::<(), Error>(())
            });
            assert_eq!(ignored.await.unwrap_err().kind(), ErrorKind::Refused);
            assert_eq!(count(&db).await, 2);
        }
    };
}

/// SQLite lets one writer in at a time, so only the servers have conflicts.
macro_rules! server_transaction_tests {
    ($server:ty) => {
        #[tokio::test(flavor = "multi_thread")]
        async fn transactions_that_deadlock_both_commit_once() {
            let db = pool(builder()).await;
            let both_locked = tokio::sync::Barrier::new(2);
            let add = async |first: i32, second: i32| {
                let (mut attempts, both_locked) = (0, &both_locked);
                let update = |id| format!("UPDATE items SET n = n + 1 WHERE id = {id}");
                let added = db.transact(|tx| {
                    attempts += 1;
                    let is_first = attempts == 1;
                    async move {
                        tx.batch_execute(&update(first)).await?;
                        if is_first {
                            both_locked.wait().await;
                        }
                        Ok::<_, OwnError>(tx.batch_execute(&update(second)).await?)
                    }
                });
                added.await.unwrap();
                attempts
            };
            let (one, other) = tokio::join!(add(1, 2), add(2, 1));
            assert!(one + other >= 3, "one lost the deadlock");
            assert_eq!(
                number(&db, "SELECT COUNT(*) FROM items WHERE n = 2")
                    .await
                    .unwrap(),
                2
            );
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn only_the_outermost_transaction_retries_and_only_ten_times() {
            let db = pool(builder()).await;
            let (mut outer, mut inner) = (0, 0);
            let lost = db.blocking().transact(|tx| {
                outer += 1;
                tx.transact(|savepoint| {
                    inner += 1;
                    savepoint.batch_execute(CONFLICT)
                })
            });
            assert!(lost.unwrap_err().is_conflict());
            assert_eq!((outer, inner), (10, 10));
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_later_attempt_waits_only_for_what_is_left_of_the_timeout() {
            let db = pool(builder().max_size(1)).await;
            let scope = db.scope().timeout(std::time::Duration::from_secs(2));
            let has_loan = tokio::sync::Notify::new();
            let transact = scope.transact(async |tx| {
                has_loan.notify_one();
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                tx.batch_execute(CONFLICT).await
            });
            let (late, _rival) = tokio::join!(transact, async {
                has_loan.notified().await;
                db.acquire().await.unwrap()
            });
            // The pool's own timeout would come later, and have the kind `Pool`.
            assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_commit_whose_outcome_is_unknown_is_not_repeated() {
            let proxy = testkit::Proxy::start(<$server>::shared().port());
            let db = pool(builder_at(proxy.port())).await;
            let mut attempts = 0;
            let unknown = db.blocking().transact(|tx| {
                attempts += 1;
                // A conflict that the closure survives must not cause a retry either.
                tx.transact(|savepoint| savepoint.batch_execute(CONFLICT))
                    .unwrap_err();
                tx.batch_execute("INSERT INTO items (id) VALUES (3)")?;
                proxy.cut();
                Ok::<(), Error>(())
            });
            assert_eq!(
                (unknown.unwrap_err().kind(), attempts),
                (ErrorKind::Connection, 1)
            );
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_savepoint_cannot_ask_for_a_stronger_isolation() {
            let db = pool(builder()).await;
            let weak = db.begin().await.unwrap();
            let refused = weak
                .transaction_with(Isolation::Serializable)
                .await
                .unwrap_err();
            assert_eq!(refused.kind(), ErrorKind::Refused);
            let strong = db.begin_with(Isolation::Serializable).await.unwrap();
            let savepoint = strong
                .transaction_with(Isolation::RepeatableRead)
                .await
                .unwrap();
            savepoint.commit().await.unwrap();
        }

        #[tokio::test(flavor = "multi_thread")]
        async fn a_commit_is_refused_after_an_abandoned_write() {
            let proxy = testkit::Proxy::start(<$server>::shared().port());
            let db = pool(builder_at(proxy.port())).await;
            let tx = db.begin().await.unwrap();
            proxy.set_delay(std::time::Duration::from_millis(200));
            tokio::select! {
                biased;
                _ = insert(&tx, 3) => panic!("the reply came at once"),
                () = std::future::ready(()) => {}
            }
            assert_eq!(tx.commit().await.unwrap_err().kind(), ErrorKind::Refused);
            assert_eq!(count(&db).await, 2);
        }
    };
}
