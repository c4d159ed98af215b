//! The checks.

use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pinjam::{ErrorKind, Lend, Lender};

use crate::{Database, Served, Sessions};

/// Long enough for anything on a heavily loaded machine.
const TEST_TIMEOUT: Duration = Duration::from_secs(60);

fn pool<D: Database>(url: &str, size: usize) -> Lender<D::Config> {
    D::pool(url, size, Box::new(|_| {})).unwrap()
}

async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < TEST_TIMEOUT,
            "gave up waiting until {what}"
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn fill(pool: &Lender<impl Lend>) {
    let mut loans = Vec::new();
    for _ in 0..pool.stats().max_size {
        loans.push(pool.acquire().await.unwrap());
    }
}

pub async fn no_session_state_reaches_the_next_borrower<D: Sessions>() {
    let database = D::create();
    let pool = pool::<D>(&database.url(), 1);
    let borrow = async || pool.acquire().await.unwrap();
    D::batch(&borrow().await, "CREATE TABLE items (id INT)").await;
    let everywhere = [
        (
            "BEGIN; INSERT INTO items VALUES (1)",
            "SELECT COUNT(*) FROM items",
        ),
        ("DELETE FROM prepared", "SELECT COUNT(*) FROM prepared"),
    ];
    for (change, reading) in everywhere.iter().chain(D::CHANGES) {
        let loan = borrow().await;
        let before = D::number(&loan, reading).await;
        D::batch(&loan, change).await;
        assert_ne!(D::number(&loan, reading).await, before, "{change} shows");
        drop(loan);
        let after = D::number(&borrow().await, reading).await;
        assert_eq!(after, before, "{change} is undone");
    }
    assert_eq!(pool.stats().returned_in_transaction, 1);
}

pub async fn every_borrower_finds_the_setup_done_once<D: Sessions>() {
    let database = D::create();
    let pool = pool::<D>(&database.url(), 1);
    for _ in 0..3 {
        drop(pool.acquire().await.unwrap());
        let loan = pool.acquire().await.unwrap();
        assert_eq!(D::number(&loan, "SELECT COUNT(*) FROM prepared").await, 1);
    }
    assert_eq!(pool.stats().created, 1);
}

pub async fn an_abandoned_query_is_stopped<D: Database>() {
    let database = D::create();
    let pool = pool::<D>(&database.url(), 1);
    for number in 0..3 {
        tokio::select! {
            () = database.spin(&pool) => panic!("the query ended by itself"),
            () = until("the query runs", || database.is_spinning()) => {}
        }
        assert_eq!(D::echo(&pool, number).await.unwrap(), number);
        until("the query stops", || !database.is_spinning()).await;
    }
}

pub async fn a_dropped_call_never_gives_its_answer_to_another<D: Database>() {
    let database = D::create();
    let pool = pool::<D>(&database.url(), 2);
    let caller = async |first: i64| {
        for number in first..first + 100 {
            let mut call = Box::pin(D::echo(&pool, -number));
            // Each pass gives up at another of the call's waits.
            let mut polls = number % 5;
            std::future::poll_fn(|context| {
                polls -= 1;
                match call.as_mut().poll(context) {
                    std::task::Poll::Pending if polls >= 0 => std::task::Poll::Pending,
                    _ => std::task::Poll::Ready(()),
                }
            })
            .await;
            drop(call);
            assert_eq!(D::echo(&pool, number).await.unwrap(), number);
        }
    };
    tokio::join!(caller(1000), caller(2000), caller(3000));
    until("all is back", || pool.stats().in_use == 0).await;
    fill(&pool).await;
}

pub async fn no_query_fails_once_a_restarted_server_is_back<D: Served>() {
    let database = D::create_alone();
    let pool = pool::<D>(&database.url(), 10);
    for end in [testkit::Server::stop, testkit::Server::kill] {
        fill(&pool).await;
        D::echo(&pool, 0).await.unwrap();
        end(database.server());
        database.server().resume();
        for number in 0..20 {
            assert_eq!(D::echo(&pool, number).await.unwrap(), number);
        }
    }
}

pub async fn a_wrong_password_is_named_within_a_second<D: Served>() {
    let database = D::create();
    let pool = pool::<D>(&database.url().replace(D::PASSWORD, "wrong"), 10);
    let start = Instant::now();
    let error = D::echo(&pool, 1).await.unwrap_err().to_string();
    assert!(start.elapsed() < Duration::from_secs(1), "{error}");
    assert!(error.contains(D::REFUSAL), "{error}");
    let error = pool.warm_up().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
}

pub async fn no_output_shows_the_password<D: Served>() {
    let database = D::create();
    let output = Arc::new(Mutex::new(String::new()));
    let show_error = |error: &(dyn Error + 'static)| {
        let connect = error
            .downcast_ref()
            .and_then(pinjam::Error::connector_error);
        let chains = [Some(error), connect]
            .map(|first| std::iter::successors(first, |&error| error.source()));
        for error in chains.into_iter().flatten() {
            writeln!(output.lock(), "{error} {error:#?}").unwrap();
        }
    };
    let (url, dead) = (database.url(), testkit::ClosedPort::any());
    let port = format!(":{}", database.server().port());
    let password_and = |more: &str| url.replace(D::PASSWORD, &format!("{}{more}", D::PASSWORD));
    for url in [
        url.clone(),
        password_and("-stale"),
        password_and("/?#"),
        password_and("%zz%ff"),
        url.replace(&port, &format!(":{}", dead.port())),
        url.replace(&port, ":port"),
        url.replace("://", ":/"),
        format!(
            "{url}{}unknown=1",
            if url.contains('?') { '&' } else { '?' }
        ),
    ] {
        let events = Arc::clone(&output);
        let listener = move |event: &pinjam::Event<'_>| {
            writeln!(events.lock(), "{event:#?}").unwrap();
        };
        let pool = match D::pool(&url, 1, Box::new(listener)) {
            Ok(pool) => pool,
            Err(error) => {
                show_error(&*error);
                continue;
            }
        };
        let (config, stats) = (pool.connector(), pool.stats());
        writeln!(output.lock(), "{pool:#?} {config:#?} {stats:#?}").unwrap();
        match pool.warm_up().await {
            Ok(()) => {
                let loan = pool.acquire().await.unwrap();
                writeln!(output.lock(), "{loan:#?}").unwrap();
                let brief = Duration::from_millis(1);
                show_error(&pool.acquire_within(brief).await.unwrap_err());
            }
            Err(error) => show_error(&error),
        }
    }
    let output = output.lock();
    for expected in ["Loan", "PoolCreated", D::REFUSAL] {
        assert!(output.contains(expected), "{expected} in {output}");
    }
    assert!(!output.contains(D::PASSWORD), "{output}");
}
