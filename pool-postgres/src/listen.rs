//! LISTEN, on a connection that never goes back to the pool.

use std::fmt;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::select;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use pool_core::adapter::acquire_at;
use pool_core::{Lend, Lender};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_postgres::Notification;

use crate::link::STEPS;
use crate::{Blocking, Connection, Error, ErrorKind};

/// Beyond this many unread notifications, the rest wait on the server.
const UNREAD: usize = 1024;
/// How often the connection is checked, since a dead one is as quiet as an idle one.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The server would cut a longer name short.
const LONGEST_NAME: usize = 63;

/// What a [`Listener`] gives.
#[derive(Clone, Debug)]
pub enum Heard {
    /// A `NOTIFY` on one of its channels.
    Notification(Notification),
    /// The connection was lost, and with it anything sent meanwhile. The listener is subscribed
    /// again by now, so this is the time to read afresh whatever the notifications are about.
    Missed,
}

/// A [`Stream`] of notifications, from [`listen`](crate::PostgresPool::listen).
///
/// It reconnects for as long as the server is away, and ends when the pool is closed. It is
/// a handle to the pool, but its connection does not count toward `max_size`.
///
/// ```no_run
/// # use pinjam::{postgres::*, prelude::*};
/// # async fn example(db: pinjam::Pool<Postgres>) -> Result<(), Error> {
/// let mut listener = db.listen(["prices"]).await?;
/// while let Some(heard) = listener.next().await {
///     match heard? {
///         Heard::Notification(it) => println!("{} changed", it.payload()),
///         Heard::Missed => println!("anything may have changed"),
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "a listener unsubscribes as soon as it is dropped"]
pub struct Listener(BoxStream<'static, Result<Heard, Error>>);

struct Subscriber<C: Lend> {
    pool: Lender<C>,
    site: &'static Location<'static>,
    channels: Vec<String>,
    subscription: Option<Subscription>,
}

struct Subscription {
    notifications: mpsc::Receiver<Notification>,
    /// Dropping it closes the connection.
    _interest: oneshot::Sender<()>,
}

impl Listener {
    pub(crate) async fn start<C: Lend<Resource = Connection>>(
        pool: Lender<C>,
        site: &'static Location<'static>,
        channels: Vec<String>,
    ) -> Result<Self, Error> {
        let unfit = |name: &&String| !(1..=LONGEST_NAME).contains(&name.len());
        if let Some(name) = channels.iter().find(unfit) {
            let text = format!("a channel's name has 1 to {LONGEST_NAME} bytes, unlike {name:?}");
            return Err(Error::new(ErrorKind::Refused, text));
        }
        let mut subscriber = Subscriber {
            pool,
            site,
            channels,
            subscription: None,
        };
        subscriber.subscribe().await?;
        let heard = stream::unfold(subscriber, |mut subscriber| async {
            Some((subscriber.hear().await?, subscriber))
        });
        Ok(Self(heard.fuse().boxed()))
    }

    /// Waits for what comes next. `None` means that the pool is closed.
    ///
    /// # Errors
    ///
    /// If subscribing again fails for a reason that waiting will not mend, such as a wrong
    /// password. The next call tries once more.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Heard, Error>> {
        self.0.next().await
    }

    /// Makes it an [`Iterator`], for a thread.
    pub fn blocking(self) -> Blocking<Self> {
        Blocking(self)
    }
}

impl<C: Lend<Resource = Connection>> Subscriber<C> {
    async fn hear(&mut self) -> Option<Result<Heard, Error>> {
        while let Some(subscription) = &mut self.subscription {
            match subscription.notifications.recv().await {
                Some(it) if self.channels.iter().any(|name| name == it.channel()) => {
                    return Some(Ok(Heard::Notification(it)));
                }
                // This is for a channel that an earlier borrower listened to before the reset.
                Some(_) => {}
                None => self.subscription = None,
            }
        }
        loop {
            let Err(error) = self.subscribe().await else {
                return Some(Ok(Heard::Missed));
            };
            match error.as_pool_error().map(pool_core::Error::kind) {
                Some(pool_core::ErrorKind::Closed) => return None,
                Some(pool_core::ErrorKind::TimedOut) => {}
                None if error.kind() == ErrorKind::Connection => {}
                _ => return Some(Err(error)),
            }
        }
    }

    async fn subscribe(&mut self) -> Result<(), Error> {
        let listen = |name: &String| format!("LISTEN \"{}\";", name.replace('"', "\"\""));
        let sql: String = self.channels.iter().map(listen).collect();
        let connection = acquire_at(&self.pool, self.site).await?.detach();
        let (sender, notifications) = mpsc::channel(UNREAD);
        let unread = sender.downgrade();
        *connection.link.listener.lock() = Some(sender);
        connection.run_script(&sql).await?;

        let (_interest, lost_interest) = oneshot::channel();
        let pool_closed = self.pool.closed();
        connection.task.runtime.clone().spawn(async move {
            let unwanted = async { drop(select(pin!(pool_closed), lost_interest).await) };
            select(pin!(unwanted), pin!(until_lost(&connection, &unread))).await;
            connection.terminate().await;
        });
        self.subscription = Some(Subscription {
            notifications,
            _interest,
        });
        Ok(())
    }
}

async fn until_lost(connection: &Connection, unread: &mpsc::WeakSender<Notification>) {
    let reply_timeout = connection.pool.reply_timeout.unwrap_or(Duration::MAX);
    loop {
        sleep(HEARTBEAT).await;
        let answered = answers_ping(connection, reply_timeout).await;
        // The answer may be stuck behind notifications that a slow reader has yet to take.
        let behind = unread.upgrade().is_some_and(|it| it.capacity() < UNREAD);
        if !behind && (!answered || connection.must_close(&connection.link.tap.lock().session)) {
            return;
        }
    }
}

async fn answers_ping(connection: &Connection, limit: Duration) -> bool {
    let mut ping = pin!(connection.ping());
    for _ in 0..STEPS {
        if let Ok(result) = timeout(limit / STEPS, &mut ping).await {
            return result.is_ok();
        }
    }
    false
}

impl Stream for Listener {
    type Item = Result<Heard, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").finish_non_exhaustive()
    }
}
