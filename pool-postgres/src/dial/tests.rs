//! What the pool's users cannot see of a dial. The rest is in `tests/connecting`.

use pool_core::{BoxError, ConfigError, Lend, Pool, Returned};
use testkit::Authority;
use testkit::postgres::{PgBouncer, PostgresServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::*;

/// Only a pool can make `Settings`.
struct Witness(Option<Settings>);

impl Lend for Witness {
    type Resource = ();
    type Error = BoxError;

    fn on_return(&self, (): &mut ()) -> Returned {
        Returned::Clean
    }

    fn configure(&mut self, settings: &Settings) -> Result<(), ConfigError> {
        self.0 = Some(settings.clone());
        Ok(())
    }
}

impl pool_core::Connector for Witness {
    async fn connect(&self) -> Result<(), BoxError> {
        Ok(())
    }
}

fn dialer(text: &str) -> Dialer {
    let builder = Pool::builder(Witness(None)).connect_timeout(Duration::from_secs(60));
    let settings = builder.build().unwrap().connector().0.clone().unwrap();
    Dialer::new(&text.parse().unwrap(), &settings).unwrap()
}

async fn dial(dialer: &Dialer) -> Dialed<Socket, ()> {
    dialer.dial(|socket| (socket, ())).await.unwrap()
}

#[tokio::test]
async fn a_cancel_request_takes_the_way_that_its_session_took() {
    let authority = Authority::new("ours");
    let server = PostgresServer::builder()
        .tls(&authority, &authority.server())
        .start();
    let pooler = PgBouncer::start(&server, &[]);
    for url in [
        format!("{}?sslmode=disable", server.url()),
        format!("{}?sslmode=require", server.url()),
        format!("{}?host={}", server.url(), server.dir().path().display()),
        pooler.url(),
    ] {
        let Dialed {
            client,
            connection,
            canceller,
            ..
        } = dial(&dialer(&url)).await;
        tokio::spawn(connection);
        let query = tokio::spawn(async move { client.batch_execute("SELECT pg_sleep(60)").await });
        while server
            .sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
            .is_empty()
        {
            tokio::task::yield_now().await;
        }
        canceller.cancel().await.unwrap();
        let error = query.await.unwrap().unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::QUERY_CANCELED));
    }
}

#[tokio::test]
async fn a_cancel_request_ends_only_when_the_server_has_it() {
    let proxy = testkit::Proxy::start(PostgresServer::shared().port());
    let dialed = dial(&dialer(&testkit::postgres::url(proxy.port(), "postgres"))).await;
    proxy.hold(testkit::postgres::is_cancel_request);
    let mut cancel = std::pin::pin!(dialed.canceller.cancel());
    assert!(
        timeout(Duration::from_millis(300), &mut cancel)
            .await
            .is_err()
    );
    proxy.release();
    cancel.await.unwrap();
}

#[tokio::test]
async fn the_callers_stream_sits_above_tls_and_channel_binding_holds() {
    let authority = Authority::new("ours");
    let server = PostgresServer::builder()
        .tls(&authority, &authority.server())
        .start();
    let eavesdrop = |mut socket: Socket| {
        let (near, mut far) = tokio::io::duplex(4096);
        let (tell, heard) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let mut start = [0; 8];
            far.read_exact(&mut start).await?;
            socket.write_all(&start).await?;
            tell.send(start).unwrap();
            tokio::io::copy_bidirectional(&mut far, &mut socket).await
        });
        (near, heard)
    };
    let dialer = dialer(&format!("{}?channel_binding=require", server.url()));
    let dialed = dialer.dial(eavesdrop).await.unwrap();
    let protocol_version = [0, 3, 0, 0];
    assert_eq!(dialed.handle.await.unwrap()[4..], protocol_version);
}

#[tokio::test]
async fn a_pooler_is_detected_and_taken_for_transaction_mode_unless_declared() {
    let server = PostgresServer::shared();
    let pooler = PgBouncer::start(server, &[]);
    for (url, query, found) in [
        (server.url(), "", None),
        (server.url(), "pooler=session", None),
        (server.url(), "pgbouncer=true", Some(Pooler::Transaction)),
        (pooler.url(), "", Some(Pooler::Transaction)),
        (pooler.url(), "pgbouncer=false", Some(Pooler::Transaction)),
        (pooler.url(), "pooler=session", Some(Pooler::Session)),
    ] {
        assert_eq!(
            dial(&dialer(&format!("{url}?{query}"))).await.pooler,
            found,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_demotion_sends_connects_to_a_host_that_was_down_before() {
    let (first, second) = (PostgresServer::start(), PostgresServer::start());
    let hosts = format!(
        "host=127.0.0.1,127.0.0.1&port={},{}",
        first.port(),
        second.port()
    );
    let dialer = dialer(&format!("{}?{hosts}", first.url()));
    first.stop();
    let fallback = dial(&dialer).await.address;
    first.resume();
    assert_eq!(dial(&dialer).await.address, fallback);

    dialer.hosts.fail_over(&fallback, 0);
    assert_eq!(dial(&dialer).await.address.host.port, first.port());
}

/// Whether keepalive is on, the seconds until it gives up, and the user timeout.
#[cfg(target_os = "linux")]
async fn tuned(params: &str) -> (bool, u64, Option<Duration>) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = params.parse::<Postgres>().unwrap().resolve().unwrap();
    let (host, ip) = (config.hosts[0].clone(), listener.local_addr().ok());
    let socket = Address { host, ip }.connect(&config.tcp).await.unwrap();
    let socket = socket.raw();
    let probing =
        socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
    let total = socket.tcp_keepalive_time().unwrap() + probing;
    (
        socket.keepalive().unwrap(),
        total.as_secs(),
        socket.tcp_user_timeout().unwrap(),
    )
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_system_notices_a_silent_peer_in_thirty_seconds_unless_told_otherwise() {
    assert_eq!(
        tuned("user=u").await,
        (true, 30, Some(Duration::from_secs(30)))
    );
    let chosen = "keepalives_idle=100 keepalives_interval=10 keepalives_count=2 tcp_user_timeout=0";
    assert_eq!(tuned(chosen).await, (true, 120, None));
    assert!(!tuned("keepalives=0").await.0);
}

#[tokio::test]
async fn a_plain_user_learns_the_limits_and_counts_other_users_sessions() {
    let server = PostgresServer::builder()
        .setting("max_connections", "20")
        .start();
    server.sql("CREATE ROLE app LOGIN PASSWORD 'x' CONNECTION LIMIT 12");
    let _superuser = dial(&dialer(&server.url())).await;
    let app = dial(&dialer(&format!("{}?user=app&password=x", server.url()))).await;
    tokio::spawn(app.connection);
    testkit::wait_until("psql's session is gone", || {
        server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'psql'") == "1"
    });
    let limits = server_limits(&app.client).await.unwrap();
    // The last psql may still be leaving.
    assert!((2..=3).contains(&limits.used), "{limits:?}");
    assert_eq!((limits.max_connections, limits.reserved), (20, 3));
    assert_eq!((limits.role_limit, limits.database_limit), (Some(12), None));
}
