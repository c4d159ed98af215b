//! Every form of the grammar compiles, and means what it says.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use pinjam::prelude::*;
use pinjam::{Budget, Limits, Loan, Settings, TimeLimit, Writable};

use crate::fake::Fake;

fn told(connector: &Fake) -> &Settings {
    connector.settings.as_ref().unwrap()
}

fn millis(millis: u64) -> TimeLimit {
    Duration::from_millis(millis).into()
}

#[tokio::test]
async fn a_connector_field_makes_an_async_pool() {
    #[derive(Pool)]
    #[pool(max_size = 10, acquire_timeout = "5s")]
    #[pool(budget(server = 100, reserved = 3, instances = 8))]
    struct DbConfig {
        #[pool(connector, env = "DATABASE_URL")]
        server: Fake,
    }

    let server = "fake://app:hunter2@db".parse().unwrap();
    let db = DbPool::new(DbConfig { server }).unwrap();
    let _loan: Loan<DbConfig> = db.clone().acquire().await.unwrap();
    let settings = told(db.connector().as_ref());
    assert_eq!(
        settings.budget,
        Some(Budget::server(100).reserved(3).instances(8))
    );
    assert!(settings.reset && !settings.read_only);
    assert_eq!(format!("{db:?}"), r#"Pool { label: "DbPool", .. }"#);
}

#[test]
fn a_resource_of_ones_own_makes_a_blocking_pool() {
    struct Scanner {
        _socket: TcpStream,
        pages: Vec<u8>,
    }

    impl Scanner {
        fn dial(addr: SocketAddr) -> io::Result<Self> {
            Ok(Self {
                _socket: TcpStream::connect(addr)?,
                pages: Vec::new(),
            })
        }

        fn clear(&mut self) {
            self.pages.clear();
        }
    }

    #[derive(Pool)]
    #[pool(blocking, resource = Scanner, connect = Self::open, reset = Scanner::clear)]
    struct ScannerConfig {
        addr: SocketAddr,
        #[pool(max_size)]
        size: usize,
    }

    impl ScannerConfig {
        fn open(&self) -> io::Result<Scanner> {
            Scanner::dial(self.addr)
        }
    }

    let device = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = device.local_addr().unwrap();
    let pool = ScannerPool::new(ScannerConfig { addr, size: 1 }).unwrap();
    let mut scanner = pool.pinjam().unwrap();
    scanner.pages.push(1);
    assert!(pool.try_acquire().is_err());
    drop(scanner);
    assert!(pool.try_acquire().unwrap().pages.is_empty());
}

#[test]
fn limits_are_literals_constants_or_never() {
    const WORKERS: usize = 4;
    const TEST_TIMEOUT: Duration = Duration::from_millis(1_500);
    const SLOW: &str = "2 minutes";

    #[derive(Pool)]
    #[pool(max_size = WORKERS * 5, min_idle = Self::WARM, max_waiters = 0,)]
    #[pool(max_connecting = if WORKERS < 8 { 3 } else { 1 }, acquire_timeout = TEST_TIMEOUT)]
    #[pool(connect_timeout = "1.5s", validate_after = TimeLimit::Never, validate_timeout = "250ms")]
    #[pool(reset_timeout = Duration::from_secs(7), idle_timeout = never, max_lifetime = "1h 30m")]
    #[pool(keepalive = "never", leak_threshold = SLOW)]
    struct Tuned {
        #[pool(connector)]
        server: Fake,
    }

    impl Tuned {
        const WARM: usize = 2;
    }

    let pool = TunedPool::new(Tuned {
        server: Fake::default(),
    })
    .unwrap();
    let mut expected = Limits::DEFAULT;
    (expected.max_size, expected.min_idle) = (20, 2);
    (expected.max_waiters, expected.max_connecting) = (Some(0), 3);
    (expected.acquire_timeout, expected.connect_timeout) = (millis(1_500), millis(1_500));
    (expected.validate_after, expected.validate_timeout) = (TimeLimit::Never, millis(250));
    (expected.reset_timeout, expected.idle_timeout) = (millis(7_000), TimeLimit::Never);
    (expected.max_lifetime, expected.keepalive) = (millis(5_400_000), TimeLimit::Never);
    expected.leak_threshold = millis(120_000);
    assert_eq!(told(&pool.connector().server).limits, expected);
}

#[test]
fn fields_supply_limits_and_the_budget() {
    #[derive(Pool)]
    #[pool(budget(reserved = 9))]
    struct Late {
        #[pool(connector)]
        server: Fake,
        #[pool(max_size, at_most = 20)]
        size: usize,
        #[pool(max_connecting)]
        connecting: Option<usize>,
        #[pool(acquire_timeout, at_most = "1m")]
        patience: Duration,
        #[pool(idle_timeout)]
        idle: TimeLimit,
        #[pool(keepalive)]
        keepalive: Option<TimeLimit>,
        #[pool(instances)]
        replicas: usize,
        #[pool(server_limit)]
        limit: usize,
    }

    let pool = LatePool::new(Late {
        server: Fake::default(),
        size: 20,
        connecting: None,
        patience: Duration::from_secs(3),
        idle: TimeLimit::Never,
        keepalive: None,
        replicas: 12,
        limit: 409,
    });
    let pool = pool.unwrap();
    let settings = told(&pool.connector().server);
    let mut expected = Limits::DEFAULT;
    expected.max_size = 20;
    (expected.acquire_timeout, expected.idle_timeout) = (millis(3_000), TimeLimit::Never);
    assert_eq!(settings.limits, expected);
    assert_eq!(
        settings.budget,
        Some(Budget::server(409).reserved(9).instances(12))
    );
}

#[test]
fn read_only_and_reset_none_reach_the_connector() {
    use pinjam as renamed;

    #[derive(Pool)]
    #[pool(read_only, reset = none, name = Replicas, crate = renamed)]
    struct Replica {
        #[pool(connector)]
        server: Fake,
    }

    let pool = Replicas::new(Replica {
        server: Fake::default(),
    })
    .unwrap();
    let settings = told(&pool.connector().server);
    assert!(settings.read_only && !settings.reset);
    assert_eq!(pool.label(), "Replicas");
}

#[test]
fn a_pool_its_configuration_and_its_loans_are_writable() {
    #[derive(Pool)]
    struct Primary {
        #[pool(connector)]
        server: Fake,
    }

    fn demand(_: impl Writable) {}

    let pool = PrimaryPool::builder(Primary {
        server: Fake::default(),
    });
    let pool = pool.label("orders").build().unwrap();
    demand(pool.connector());
    demand(pool.pinjam().unwrap());
    demand(&pool);
    assert_eq!(pool.label(), "orders");
}

#[test]
fn a_configuration_may_be_generic() {
    #[derive(Pool)]
    #[pool(max_size = 2)]
    struct AnyConfig<C = Fake> {
        #[pool(connector, env = "ANY_URL")]
        server: C,
    }

    #[derive(Pool)]
    #[pool(blocking, resource = HashMap<K, [u8; N]>, connect = Self::open, reset = HashMap::clear)]
    struct Maps<K, const N: usize>(PhantomData<K>)
    where
        K: Ord;

    impl<K: Ord, const N: usize> Maps<K, N> {
        fn open(&self) -> Result<HashMap<K, [u8; N]>, Infallible> {
            Ok(HashMap::new())
        }
    }

    let any: AnyPool = AnyPool::new(AnyConfig {
        server: Fake::default(),
    })
    .unwrap();
    assert_eq!(any.stats().max_size, 2);
    let maps = MapsPool::new(Maps::<char, 2>(PhantomData)).unwrap();
    maps.pinjam().unwrap().insert('a', [1, 2]);
    assert!(maps.pinjam().unwrap().is_empty());
}

#[tokio::test]
async fn a_macro_may_write_the_attributes() {
    async fn open<C>(_: &C) -> io::Result<String> {
        Ok(String::new())
    }

    macro_rules! pool_of {
        ($name:ident, $resource:ty, $connect:path, $reset:expr, $size:expr, $($option:meta),*) => {
            #[derive(Pool)]
            #[pool(resource = $resource, connect = $connect, reset = $reset, max_size = $size * 2)]
            #[pool($($option),*)]
            struct $name;
        };
    }
    pool_of!(
        Text,
        String,
        open,
        String::clear,
        1 + 2,
        read_only,
        idle_timeout = "1m"
    );

    let pool = TextPool::new(Text).unwrap();
    assert_eq!(*pool.acquire().await.unwrap(), "");
    assert_eq!(pool.stats().max_size, 6);
}
