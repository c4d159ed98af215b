//! What a listener hears, and in what order.

use crate::support::*;

fn summary(event: &Event<'_>) -> Option<String> {
    assert_eq!((event.pool, event.address), ("heard", Some("mock:1")));
    Some(match event.kind {
        EventKind::ConnectionCreated { id } => format!("created {id}"),
        EventKind::ConnectionReady { id, .. } => format!("ready {id}"),
        EventKind::ConnectionClosed { id, reason, error } => {
            format!(
                "closed {id} {reason:?} {:?}",
                error.map(ToString::to_string)
            )
        }
        EventKind::CheckoutStarted { .. } => "started".to_owned(),
        EventKind::CheckedOut { id, .. } => format!("out {id}"),
        EventKind::CheckoutFailed { reason, .. } => format!("failed {reason:?}"),
        EventKind::CheckedIn { id, .. } => format!("in {id}"),
        EventKind::ReturnedInTransaction { id, .. } => format!("in transaction {id}"),
        other => format!("{other:?}"),
    })
}

on_both_pools! {
    async fn a_pools_whole_life_is_told_in_order(server) {
        let heard = Heard::new();
        let pool = pool!(server.label("heard").max_size(1).on_event(heard.listener(summary)));
        server.once(Hook::Connect, Act::Refuse);
        let mut loan = pool.acquire().await.unwrap();
        pool.try_acquire().unwrap_err();
        drop(queued(pool.acquire()));
        loan.in_transaction = true;
        drop(loan);
        pool.pause();
        pool.resume();
        server.once(Hook::Reset, Act::Refuse);
        pool.acquire().await.unwrap().dirty = true;
        eventually(|| pool.stats().size == 0).await;
        pool.clear();
        pool.warm_up().await.unwrap();
        pool.close(AGES).await.unwrap();

        let expected = [
            "PoolCreated",
            "started",
            "created 1",
            "closed 1 ConnectFailed Some(\"refused\")",
            "created 2",
            "ready 2",
            "out 2",
            "started",
            "failed Error(AllInUse)",
            "started",
            "failed Cancelled",
            "in 2",
            "in transaction 2",
            "PoolPaused",
            "PoolResumed",
            "started",
            "out 2",
            "in 2",
            "closed 2 ResetFailed Some(\"refused\")",
            "PoolCleared",
            "created 3",
            "ready 3",
            "PoolClosed",
            "closed 3 PoolClosed None",
        ];
        assert_eq!(heard.all(), expected);
        assert_eq!(pool.stats().returned_in_transaction, 1);
    }

    async fn each_resources_events_keep_their_order_under_load(server) {
        let heard = Heard::new();
        let pool = pool!(server.max_size(3).on_event(heard.listener(|event| match event.kind {
            EventKind::ConnectionCreated { id } => Some((id, 'c')),
            EventKind::ConnectionReady { id, .. } => Some((id, 'r')),
            EventKind::CheckedOut { id, .. } => Some((id, '(')),
            EventKind::CheckedIn { id, .. } => Some((id, ')')),
            EventKind::ConnectionClosed { id, .. } => Some((id, 'x')),
            _ => None,
        })));
        in_parallel(&pool, 20, |pool| async move {
            for round in 1..=100 {
                let mut loan = pool.acquire().await.unwrap();
                (loan.dirty, loan.broken) = (round % 3 == 0, round % 40 == 0);
            }
        })
        .await;
        pool.close(AGES).await.unwrap();

        let events = heard.all();
        for id in 1..=server.opened() as u64 {
            let story: String = events.iter().filter(|it| it.0 == id).map(|it| it.1).collect();
            assert_eq!(story.replace("()", ""), "crx", "resource {id}");
        }
        assert_eq!(events.iter().filter(|it| it.1 == '(').count(), 2000);
    }
}
