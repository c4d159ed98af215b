use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pool_core::{Builder, CheckoutFailure, CloseReason, EventKind, Pool};
use pool_mongodb::MongoDb;
use pool_mongodb::bson::doc;
use pool_mongodb::driver::Client;
use testkit::Proxy;
use testkit::mongodb::{MongoServer, url};

pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A pool with deadlines that a busy machine will not miss.
pub fn builder(url: &str) -> Builder<Pool<MongoDb>> {
    with_long_timeouts(url.parse().unwrap())
}

pub fn with_long_timeouts(server: MongoDb) -> Builder<Pool<MongoDb>> {
    let builder = Pool::builder(server).acquire_timeout(TEST_TIMEOUT);
    builder
        .connect_timeout(TEST_TIMEOUT)
        .validate_timeout(TEST_TIMEOUT)
}

pub fn shared() -> Builder<Pool<MongoDb>> {
    builder(&MongoServer::shared().url("test"))
}

/// A pool on the shared server, and the proxy that counts its sockets.
pub fn proxied() -> (Builder<Pool<MongoDb>>, Proxy) {
    let proxy = Proxy::start(MongoServer::shared().port());
    (builder(&url(proxy.port(), "test")), proxy)
}

/// Keeps one connection busy.
pub async fn sleep(client: &Client, millis: i32) {
    let command = doc! { "sleep": 1, "millis": millis, "lock": "none" };
    client.database("admin").run_command(command).await.unwrap();
}

pub async fn ping(pool: &Pool<MongoDb>) {
    sleep(&pool.acquire().await.unwrap(), 0).await;
}

/// Waits without holding up the runtime.
pub async fn until(what: &str, condition: impl FnMut() -> bool) {
    tokio::task::block_in_place(|| testkit::wait_until(what, condition));
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    Created(u64),
    Ready(u64),
    Closed(u64, CloseReason),
    Started,
    Out(u64),
    Failed(CheckoutFailure),
    In(u64),
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Seen>>>);

impl Log {
    pub fn watch(builder: Builder<Pool<MongoDb>>) -> (Pool<MongoDb>, Self) {
        let log = Self::default();
        let entries = Arc::clone(&log.0);
        let builder = builder.on_event(move |event| {
            entries.lock().push(match event.kind {
                EventKind::ConnectionCreated { id } => Seen::Created(id),
                EventKind::ConnectionReady { id, .. } => Seen::Ready(id),
                EventKind::ConnectionClosed { id, reason, .. } => Seen::Closed(id, reason),
                EventKind::CheckoutStarted { .. } => Seen::Started,
                EventKind::CheckedOut { id, .. } => Seen::Out(id),
                EventKind::CheckoutFailed { reason, .. } => Seen::Failed(reason),
                EventKind::CheckedIn { id, .. } => Seen::In(id),
                _ => return,
            });
        });
        (builder.build().unwrap(), log)
    }

    pub fn only(&self, wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.0.lock().iter().copied().filter(wanted).collect()
    }

    pub fn has(&self, seen: Seen) -> bool {
        self.0.lock().contains(&seen)
    }

    pub fn connections(&self) -> Vec<Seen> {
        self.only(|seen| matches!(seen, Seen::Created(_) | Seen::Ready(_) | Seen::Closed(..)))
    }
}
