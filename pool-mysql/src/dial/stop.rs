//! Stopping an abandoned query, which closing its socket does not do.

use std::sync::Arc;
use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use pool_core::BoxError;

use super::{Dialer, Host};

/// SQL that tells one run of one server from any other. `UUID_SHORT` has the time of the start
/// above a counter of 24 bits.
pub(crate) const INSTANCE: &str = "CONCAT_WS(':', @@hostname, @@port, UUID_SHORT() >> 24)";

/// The sessions that a pool may have on a server for sending `KILL`. It cannot be one of `max_size`,
/// as all of those may be running a query that is to be stopped.
pub(crate) const STOPPERS: usize = 1;

const NO_SUCH_SESSION: u16 = 1094;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A session, as its server knows it.
pub(crate) struct ServerSession {
    pub host: Arc<Host>,
    pub instance: String,
    pub id: u32,
}

/// The connection that sends `KILL`, and its instance. All who need one at the same time share it.
pub(super) type Stopper = tokio::sync::Mutex<Option<(Conn, String)>>;

impl Dialer {
    /// Ends a session whose socket is closed, and waits until the server has let go of it.
    pub async fn stop(&self, victim: ServerSession) -> Result<(), BoxError> {
        let stopper = {
            let mut shared = victim.host.stopper.lock();
            let stopper = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&stopper);
            stopper
        };
        let mut pause = Duration::from_millis(1);
        while self.kill(&stopper, &victim).await? {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        if let Some((conn, _)) = Arc::into_inner(stopper).and_then(Stopper::into_inner) {
            conn.disconnect().await?;
        }
        Ok(())
    }

    /// Whether the victim was still there.
    async fn kill(&self, stopper: &Stopper, victim: &ServerSession) -> Result<bool, BoxError> {
        let mut turn = stopper.lock().await;
        // It is taken out, so that a turn that is cut short leaves nothing half-used behind.
        let (mut conn, instance) = match turn.take() {
            Some(open) => open,
            None => {
                let login = self.log_in(&victim.host, &self.password().await?).await;
                let mut conn = login.map_err(|error| error.to_string())?;
                let instance = conn.query_first(format!("SELECT {INSTANCE}")).await?;
                (conn, instance.unwrap_or_default())
            }
        };
        // After a restart, or on another server behind the same address, the id is a stranger's.
        let found = instance == victim.instance
            && match conn.query_drop(format!("KILL {}", victim.id)).await {
                Err(mysql_async::Error::Server(error)) if error.code == NO_SUCH_SESSION => false,
                outcome => outcome.map(|()| true)?,
            };
        *turn = Some((conn, instance));
        Ok(found)
    }
}
