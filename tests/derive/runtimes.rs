//! Resources that depend on a runtime, or that block one.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use pinjam::prelude::*;
use pinjam::{ConfigError, Connector, Lend, Returned};
use pool_core::adapter::{Connections, DriverPool};
use tokio::runtime::{Builder, Handle, Runtime};

fn single_threaded() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn multi_threaded() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).enable_all().build().unwrap()
}

/// Like a socket, its resource works only while the runtime that opened it runs.
#[derive(Pool)]
#[pool(max_size = 1, resource = Handle, connect = Self::open, reset = none)]
struct Sockets;

impl Sockets {
    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::current())
    }
}

#[test]
fn a_loan_survives_the_end_of_another_callers_runtime() {
    for other in [multi_threaded, single_threaded] {
        let pool = SocketsPool::new(Sockets).unwrap();
        let (first, second) = (multi_threaded(), other());
        drop(first.block_on(pool.acquire()).unwrap());
        let socket = second.block_on(pool.acquire()).unwrap();
        drop(first);
        second.block_on(socket.spawn(async {})).unwrap();
        drop(socket);

        // The replacement depends on no caller's runtime, so it serves all later ones.
        drop(second);
        let third = multi_threaded();
        let socket = third.block_on(pool.acquire()).unwrap();
        third.block_on(socket.spawn(async {})).unwrap();
        assert_eq!(pool.stats().created, 2);
    }
}

/// Like MongoDB's driver, it opens one client, which all its handles share.
#[derive(Default)]
struct SharedClient(Mutex<Option<Handle>>);

impl Lend for SharedClient {
    type Resource = Handle;
    type Error = io::Error;

    fn on_return(&self, _: &mut Handle) -> Returned {
        Returned::Clean
    }

    fn driver_pool(&self) -> Option<&dyn DriverPool> {
        Some(self)
    }
}

impl Connector for SharedClient {
    async fn connect(&self) -> io::Result<Handle> {
        let mut client = self.0.lock().unwrap();
        Ok(client.get_or_insert_with(Handle::current).clone())
    }
}

impl DriverPool for SharedClient {
    fn connections(&self) -> Connections {
        Connections::default()
    }

    fn check_resize(&self, _: usize) -> Result<(), ConfigError> {
        Ok(())
    }

    fn clear(&self) {
        self.0.lock().unwrap().take();
    }

    fn close(&self) {}
}

#[test]
fn a_drivers_own_pool_also_leaves_the_first_callers_runtime() {
    let pool = Pool::builder(SharedClient::default()).build().unwrap();
    let (first, second) = (multi_threaded(), multi_threaded());
    drop(first.block_on(pool.acquire()).unwrap());
    let client = second.block_on(pool.acquire()).unwrap();
    drop(first);
    second.block_on(client.spawn(async {})).unwrap();
}

/// Its drop says that it has begun, and then blocks until the test lets it go.
struct Slow(Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>);

impl Drop for Slow {
    fn drop(&mut self) {
        if let Some((begun, release)) = self.0.take() {
            begun.send(()).unwrap();
            let _ = release.recv();
        }
    }
}

#[derive(Pool)]
#[pool(max_size = 2, resource = Slow, connect = Self::open, reset = none)]
struct SlowToDrop(Mutex<Option<Slow>>);

impl SlowToDrop {
    async fn open(&self) -> io::Result<Slow> {
        Ok(self.0.lock().unwrap().take().unwrap_or(Slow(None)))
    }
}

#[test]
fn a_slow_drop_does_not_hold_up_the_next_connect() {
    for runtime in [single_threaded(), multi_threaded()] {
        let ((begin, begun), (release, released)) = (mpsc::channel(), mpsc::channel());
        let first = Mutex::new(Some(Slow(Some((begin, released)))));
        let pool = SlowToDropPool::new(SlowToDrop(first)).unwrap();
        let next = runtime.block_on(async {
            pool.acquire().await.unwrap().discard();
            begun.recv_timeout(Duration::from_secs(60)).unwrap();
            pool.acquire().await
        });
        drop(release);
        drop(next.unwrap());
    }
}
