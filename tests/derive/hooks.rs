//! When the user's hooks run, among the connector's.

use std::io;
use std::time::Duration;

use pinjam::prelude::*;
use pinjam::{ErrorKind, Lend, Lender, Returned};

use crate::fake::{Fake, Journal, Session};

fn setup(session: &mut Session) {
    session.journal.note("SETUP");
}

fn check(session: &Session) {
    session.journal.note("VALIDATE");
}

fn tidy(session: &mut Session) {
    session.journal.note("RESET");
}

fn refuse(_: &mut Session) -> Result<(), &'static str> {
    Err("no such schema")
}

async fn slow_setup(session: &mut Session) -> io::Result<()> {
    tokio::task::yield_now().await;
    setup(session);
    Ok(())
}

async fn slow_tidy(session: &mut Session) {
    tokio::task::yield_now().await;
    tidy(session);
}

async fn slow_refuse(session: &mut Session) -> Result<(), &'static str> {
    refuse(session)
}

/// A pool of one, with these options, and the journal of its connector.
macro_rules! pool {
    ($type:ty = $connector:expr; $($options:tt)*) => {{
        #[derive(Pool)]
        #[pool(max_size = 1, $($options)*)]
        struct Hooked {
            #[pool(connector)]
            server: $type,
        }
        let server: $type = $connector;
        let journal = server.journal.clone();
        (HookedPool::new(Hooked { server }).unwrap(), journal)
    }};
    ($type:ty; $($options:tt)*) => {
        pool!($type = Fake::default(); validate_after = never, $($options)*)
    };
}

/// The steps between one loan, which comes back as `verdict`, and the next.
fn between_loans<C: Lend<Resource = Session>>(
    (pool, journal): &(impl std::ops::Deref<Target = Lender<C>>, Journal),
    verdict: Returned,
) -> String {
    let mut loan = pool.pinjam().unwrap();
    loan.verdict = verdict;
    journal.take();
    drop(loan);
    let _next = pool.pinjam().unwrap();
    journal.take()
}

#[test]
fn the_first_borrower_finds_setup_done() {
    let (pool, journal) = pool!(Fake; blocking, setup = setup);
    let _loan = pool.pinjam().unwrap();
    assert_eq!(journal.take(), "connect SETUP ready");

    let (pool, journal) = pool!(Fake; setup = slow_setup);
    let _loan = pool.pinjam().unwrap();
    assert_eq!(journal.take(), "connect SETUP ready");
}

#[test]
fn a_plain_reset_runs_in_the_loans_drop_even_on_an_async_pool() {
    let (pool, journal) = pool!(Fake; reset = tidy);
    drop(pool.pinjam().unwrap());
    assert_eq!(journal.take(), "connect ready RESET on_return");
    assert!(pool.try_acquire().is_ok());
}

#[test]
fn the_users_reset_runs_once_and_before_the_connectors() {
    macro_rules! assert_order {
        ($($options:tt)*) => {
            let pool = pool!(Fake; setup = setup, $($options)*);
            assert_eq!(between_loans(&pool, Returned::Clean), "RESET on_return");
            assert_eq!(between_loans(&pool, Returned::NeedsReset), "RESET on_return reset");
            let replaced = "RESET on_return close connect SETUP ready";
            assert_eq!(between_loans(&pool, Returned::Broken), replaced);
        };
    }
    assert_order!(blocking, reset = tidy);
    assert_order!(reset = tidy);
    assert_order!(reset = slow_tidy);
}

#[test]
fn setup_runs_again_after_a_clean_up_that_undoes_it() {
    let pool = pool!(Fake<true>; blocking, setup = setup, reset = tidy);
    assert_eq!(
        between_loans(&pool, Returned::Clean),
        "RESET on_return SETUP"
    );
    assert_eq!(
        between_loans(&pool, Returned::NeedsReset),
        "RESET on_return reset SETUP"
    );

    let pool = pool!(Fake<true>; setup = slow_setup, reset = slow_tidy);
    assert_eq!(
        between_loans(&pool, Returned::NeedsReset),
        "RESET on_return reset SETUP"
    );

    let pool = pool!(Fake<true>; setup = slow_setup);
    assert_eq!(between_loans(&pool, Returned::Clean), "on_return SETUP");
}

#[test]
fn setup_does_not_run_again_where_nothing_is_reset() {
    let pool = pool!(Fake<true>; setup = setup, reset = none);
    assert_eq!(between_loans(&pool, Returned::Clean), "on_return");
    assert_eq!(
        between_loans(&pool, Returned::NeedsReset),
        "on_return reset"
    );
}

#[test]
fn a_resource_whose_reset_fails_is_replaced() {
    let replaced = "close connect ready";
    assert_eq!(
        between_loans(&pool!(Fake; reset = refuse), Returned::Clean),
        replaced
    );
    assert_eq!(
        between_loans(&pool!(Fake; reset = slow_refuse), Returned::Clean),
        replaced
    );
}

#[test]
fn a_plain_resets_error_is_in_the_close_event() {
    #[derive(pinjam::Pool)]
    #[pool(reset = refuse)]
    struct Refusing {
        #[pool(connector)]
        fake: Fake,
    }

    let (tell, told) = std::sync::mpsc::channel();
    let builder = RefusingPool::builder(Refusing {
        fake: Fake::default(),
    });
    let listener = move |event: &pinjam::Event<'_>| {
        if let pinjam::EventKind::ConnectionClosed { reason, error, .. } = event.kind {
            tell.send((reason, error.map(ToString::to_string))).unwrap();
        }
    };
    drop(builder.on_event(listener).build().unwrap().pinjam());
    let (reason, error) = told.recv().unwrap();
    assert_eq!(reason, pinjam::CloseReason::ResetFailed);
    assert_eq!(error.unwrap(), "no such schema");
}

#[test]
fn a_failed_setup_closes_the_resource_and_is_the_connect_error() {
    let (pool, journal) = pool!(Fake; setup = slow_refuse);
    let error = pool.warm_up_blocking().unwrap_err();
    assert_eq!(
        error.connector_error().unwrap().to_string(),
        "no such schema"
    );
    assert!(journal.take().starts_with("connect close"));
}

#[test]
fn the_users_validate_runs_after_the_connectors() {
    fn after_idleness<C: Lend>(pool: &Lender<C>, journal: &Journal) -> String {
        drop(pool.pinjam().unwrap());
        journal.take();
        std::thread::sleep(Duration::from_millis(50));
        let _loan = pool.pinjam().unwrap();
        journal.take()
    }

    let (pool, journal) = pool!(Fake = Fake::default(); validate = check, validate_after = "20ms");
    assert!(after_idleness(&pool, &journal).starts_with("validate VALIDATE"));

    let (pool, journal) =
        pool!(Fake = Fake::default(); blocking, validate = refuse, validate_after = "20ms");
    assert!(after_idleness(&pool, &journal).starts_with("validate close connect ready"));
}

#[test]
fn the_connector_still_judges_its_resources_and_its_server() {
    let (pool, journal) = pool!(Fake = "fake://small".parse().unwrap(););
    assert_eq!(
        pool.warm_up_blocking().unwrap_err().kind(),
        ErrorKind::OverBudget
    );
    assert_eq!(pool.connector().address(None).unwrap(), "fake:1");

    pool.pinjam().unwrap().verdict = Returned::NeedsReset;
    assert_eq!(pool.stats().returned_in_transaction, 1);

    pool.pinjam().unwrap().dead = true;
    let _replacement = pool.pinjam().unwrap();
    assert!(journal.take().ends_with("close connect ready"));
}

fn is_missing(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::NotFound
}

#[test]
fn the_connector_or_the_user_may_call_an_error_permanent() {
    let (denied, _) = pool!(Fake = "fake://denied".parse().unwrap(););
    assert_eq!(
        denied.pinjam().unwrap_err().kind(),
        ErrorKind::ConnectFailed
    );

    let (missing, _) = pool!(Fake = "fake://missing".parse().unwrap(); permanent = is_missing);
    assert_eq!(
        missing.pinjam().unwrap_err().kind(),
        ErrorKind::ConnectFailed
    );

    let (retried, _) = pool!(Fake = "fake://missing".parse().unwrap(); acquire_timeout = "20ms");
    assert_eq!(retried.pinjam().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn an_error_of_the_users_connect_keeps_its_type() {
    #[derive(Pool)]
    #[pool(resource = u8, connect = Self::connect, permanent = is_missing, reset = none)]
    struct Device(io::ErrorKind);

    impl Device {
        async fn connect(&self) -> io::Result<u8> {
            Err(self.0.into())
        }
    }

    let error = DevicePool::new(Device(io::ErrorKind::NotFound))
        .unwrap()
        .pinjam()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    assert!(is_missing(
        error.connector_error().unwrap().downcast_ref().unwrap()
    ));

    let busy = DevicePool::new(Device(io::ErrorKind::ResourceBusy)).unwrap();
    let error = busy.pinjam_within(Duration::from_millis(20)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[test]
fn the_borrowers_work_is_aborted_before_a_reset_hook_that_waits() {
    let pool = pool!(Fake = "fake://abortable".parse().unwrap(); reset = slow_tidy);
    assert_eq!(
        between_loans(&pool, Returned::NeedsReset),
        "abort_work RESET on_return"
    );
}

fn begin(session: &mut Session) {
    session.verdict = Returned::NeedsReset;
}

#[test]
fn a_setup_that_leaves_a_transaction_open_fails_the_connect() {
    let (pool, journal) = pool!(Fake; setup = begin);
    let error = pool.pinjam().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectFailed);
    let cause = error.connector_error().unwrap().to_string();
    assert!(cause.starts_with("the `setup` hook left a transaction open"));
    assert!(journal.take().starts_with("connect close"));
}

#[test]
fn a_validate_that_leaves_a_transaction_open_closes_the_resource() {
    let (pool, _) = pool!(Fake = Fake::default(); validate = begin, validate_after = "200ms");
    drop(pool.pinjam().unwrap());
    std::thread::sleep(Duration::from_millis(300));
    assert!(matches!(pool.pinjam().unwrap().verdict, Returned::Clean));
}

#[test]
fn hooks_can_read_the_configuration() {
    #[derive(Pool)]
    #[pool(max_size = 1, resource = Vec<u8>, connect = Self::open)]
    #[pool(setup = Self::fill, reset = Self::trim, is_broken = Self::is_spoilt)]
    struct Buffers {
        header: &'static [u8],
    }

    impl Buffers {
        async fn open(&self) -> io::Result<Vec<u8>> {
            Ok(Vec::new())
        }

        async fn fill(&self, buffer: &mut Vec<u8>) {
            buffer.extend(self.header);
        }

        fn trim(&self, buffer: &mut Vec<u8>) {
            buffer.truncate(self.header.len());
        }

        fn is_spoilt(&self, buffer: &[u8]) -> bool {
            buffer != self.header
        }
    }

    let pool = BuffersPool::new(Buffers { header: b"v1" }).unwrap();
    pool.pinjam().unwrap().extend(b" and more");
    assert_eq!(*pool.pinjam().unwrap(), b"v1");
    assert_eq!(pool.stats().created, 1);

    pool.pinjam().unwrap().clear();
    assert_eq!(*pool.pinjam().unwrap(), b"v1");
    assert_eq!(pool.stats().created, 2);
}

#[test]
fn a_builders_closures_run_in_the_same_order() {
    let (fake, name) = (Fake::<true>::default(), String::from("SETUP"));
    let journal = fake.journal.clone();
    let pool = pinjam::Pool::builder(fake)
        .max_size(1)
        .validate_after(pinjam::TimeLimit::Never)
        .setup_async(async move |session| {
            assert_eq!(name, "SETUP");
            slow_setup(session).await
        })
        .reset_async(slow_tidy)
        .build();
    assert_eq!(
        between_loans(&(pool.unwrap(), journal), Returned::NeedsReset),
        "RESET on_return reset SETUP"
    );

    let fake = Fake::<false>::default();
    let journal = fake.journal.clone();
    let pool = pinjam::blocking::Pool::builder(fake)
        .max_size(1)
        .validate_after(Duration::from_millis(20))
        .setup(setup)
        .validate(|session| session.journal.note("VALIDATE"))
        .reset(|session| session.journal.note("RESET"))
        .is_broken(|session| {
            session.journal.note("IS_BROKEN");
            false
        })
        .build()
        .unwrap();
    drop(pool.pinjam().unwrap());
    let first = journal.take();
    assert!(
        first.starts_with("connect SETUP ready IS_BROKEN"),
        "{first}"
    );
    assert!(first.ends_with("IS_BROKEN RESET on_return"), "{first}");
    std::thread::sleep(Duration::from_millis(50));
    let _loan = pool.pinjam().unwrap();
    assert_eq!(journal.take(), "validate VALIDATE IS_BROKEN");
}
