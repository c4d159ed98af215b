//! Stopping an abandoned statement, which closing its socket does not do.

use std::sync::Arc;
use std::time::Duration;

use mysql_common::value::Value;
use pool_core::BoxError;
use pool_net::Address;

use super::Dialer;
use crate::client::{Client, Purpose};
use crate::error::Failure;

/// SQL that tells one run of one server from any other. `UUID_SHORT` has the time of the start
/// above a counter of 24 bits.
pub(crate) const INSTANCE: &str = "CONCAT_WS(':', @@hostname, @@port, UUID_SHORT() >> 24)";

/// How many sessions a pool may have for sending `KILL`. They cannot be among `max_size`, as all of
/// those may be running a statement that is to be stopped.
pub(crate) const KILL_SESSIONS: usize = 1;

const NO_SUCH_SESSION: u16 = 1094;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A session that is still running a statement, though its socket is closed.
pub(crate) struct Runaway {
    pub address: Address,
    /// Its server's answer to [`INSTANCE`].
    pub instance: String,
    pub id: u32,
}

/// The connection that sends `KILL`, and where it leads. Everyone who needs one at the same time
/// shares it.
pub(super) type Killer = tokio::sync::Mutex<Option<(Client, Address)>>;

impl Dialer {
    /// Ends a session, and waits until the server has let go of it.
    pub async fn kill(&self, runaway: Runaway) -> Result<(), BoxError> {
        let killer = {
            let mut shared = self.killer.lock();
            let killer = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&killer);
            killer
        };
        let mut pause = Duration::from_millis(1);
        while self.send_kill(&killer, &runaway).await? {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        if let Some((client, _)) = Arc::into_inner(killer).and_then(Killer::into_inner) {
            client.quit();
        }
        Ok(())
    }

    /// Returns whether the session was still there.
    async fn send_kill(&self, killer: &Killer, runaway: &Runaway) -> Result<bool, BoxError> {
        let mut shared = killer.lock().await;
        // The connection is taken out, so that it is closed if this future is dropped or fails.
        let mut client = match shared.take() {
            Some((client, address)) if address == runaway.address => client,
            _ => {
                let password = self.config.password.get().await?;
                let socket = runaway.address.connect(&self.config.tcp).await;
                self.log_in(socket.map_err(Failure::Net)?, &runaway.address, &password)
                    .await?
                    .0
            }
        };
        // After a restart, or on another server behind the same address, the id is a stranger's.
        client
            .protocol
            .query(Purpose::Other, &format!("SELECT {INSTANCE}"));
        let rows = client.rows().await?;
        let mut was_there = rows
            .first()
            .is_some_and(|row| row[0] == Value::from(&runaway.instance));
        if was_there {
            client
                .protocol
                .query(Purpose::Other, &format!("KILL {}", runaway.id));
            match client.rows().await {
                Err(Failure::Server(error)) if error.code == NO_SUCH_SESSION => was_there = false,
                outcome => _ = outcome?,
            }
        }
        *shared = Some((client, runaway.address.clone()));
        Ok(was_there)
    }
}
