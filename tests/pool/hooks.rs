//! Every hook against every outcome: capacity is whole after each, and upkeep still runs.

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Succeeds,
    Fails,
    Hangs,
    Panics,
    CallerCancelled,
}

const HOOKS: [Hook; 6] = [
    Hook::Connect,
    Hook::IsBroken,
    Hook::Validate,
    Hook::OnReturn,
    Hook::Reset,
    Hook::Close,
];

const SIZE: usize = 2;

/// Leaves the pool such that `hook` has been called, or the next acquire calls it.
async fn lead_to(hook: Hook, act: Act, pool: &Lender<Server>, server: &Server) {
    if hook == Hook::Connect {
        return server.once(hook, act);
    }
    let mut loan = pool.acquire().await.unwrap();
    server.once(hook, act);
    loan.dirty = hook == Hook::Reset;
    loan.broken = hook == Hook::Close;
    drop(loan);
    if hook == Hook::Validate {
        sleep(ms(60)).await;
    }
}

async fn run(hook: Hook, outcome: Outcome, kind: Kind) {
    let server = Server::new(kind);
    let limit = if outcome == Outcome::Hangs {
        ms(100)
    } else {
        AGES
    };
    let pool = pool!(
        server
            .max_size(SIZE)
            .validate_after(ms(20))
            .connect_timeout(limit)
            .validate_timeout(limit)
            .reset_timeout(limit)
            .idle_timeout(ms(1500))
    );
    let gate = Gate::default();
    let act = match outcome {
        Outcome::Succeeds => Act::Succeed,
        Outcome::Fails => Act::Refuse,
        Outcome::Panics => Act::Panic,
        Outcome::Hangs | Outcome::CallerCancelled => Act::WaitFor(gate.clone()),
    };
    lead_to(hook, act, &pool, &server).await;

    if outcome == Outcome::CallerCancelled {
        drop(queued(pool.acquire()));
        gate.open();
    }
    assert!(!pool.acquire().await.unwrap().dirty);
    eventually(|| server.calls(hook) > 0).await;
    if kind == Kind::Plain {
        gate.open();
    }

    assert_capacity(&pool, SIZE).await;
    if outcome == Outcome::CallerCancelled && hook != Hook::Close {
        assert_eq!(server.opened(), SIZE, "a cancelled caller cost a resource");
    }
    eventually(|| pool.stats().size == 0).await;
    let stats = pool.stats();
    assert_eq!((server.open(), stats.closed), (0, stats.created));
    assert!(server.log().most_open <= SIZE);
}

on_both_pools! {
    async fn capacity_is_whole_whatever_a_hook_does(server) {
        use Outcome::*;
        let mut cases = Vec::new();
        for hook in HOOKS {
            // The inline hooks cannot wait, so neither can a caller be cancelled during one.
            let inline = matches!(hook, Hook::IsBroken | Hook::OnReturn);
            let outcomes = [Succeeds, Fails, Panics, Hangs, CallerCancelled];
            for &outcome in &outcomes[..if inline { 3 } else { 5 }] {
                cases.push((hook, outcome, tokio::spawn(run(hook, outcome, server.kind))));
            }
        }
        for (hook, outcome, case) in cases {
            assert!(case.await.is_ok(), "{hook:?} {outcome:?}");
        }
    }
}
