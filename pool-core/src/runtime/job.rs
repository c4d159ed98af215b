//! One run of a connector's slow hook, written once for plain and for async connectors.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use super::{Engine, Entry, Receiver, Sender, catch_panic};
use crate::runtime::hooks::LeftTransactionOpen;
use crate::state::{Failure, JobSpec};
use crate::types::drive::Drive;
use crate::types::error::{Cause, HookError, Work};
use crate::types::time::Instant;
use crate::{CloseReason, EventKind, Lend};

/// A job reports to the machine when it is dropped, so its slot is accounted for even if its
/// runtime shuts down under it.
pub(crate) struct Job<C: Lend> {
    engine: Arc<Engine<C>>,
    id: u64,
    work: Work,
    entry: Option<Box<Entry<C>>>,
    /// For a close: the error that led to it, and the address to report once the entry is gone.
    cause: Option<Cause>,
    address: Option<Box<str>>,
    /// `None` for a reset that the machine does not know of yet, and still counts as lent.
    overdue: Option<Receiver<C>>,
    has_started: bool,
    result: Option<Result<(), Failure>>,
}

impl<C: Lend> Job<C> {
    pub(super) fn new(engine: Arc<Engine<C>>, spec: JobSpec<Box<Entry<C>>, Sender<C>>) -> Self {
        let address = match (&spec.resource, spec.work) {
            (Some(entry), Work::Close(_)) => entry.shared.address.clone(),
            _ => None,
        };
        Self {
            engine,
            id: spec.id,
            work: spec.work,
            entry: spec.resource,
            cause: spec.cause,
            address,
            overdue: Some(spec.overdue),
            has_started: false,
            result: None,
        }
    }

    /// The machine hears of a reset only if it has to wait, so one that does not takes no lock.
    pub(super) fn reset(engine: Arc<Engine<C>>, entry: Box<Entry<C>>) -> Self {
        Self {
            engine,
            id: entry.meta.id,
            work: Work::Reset,
            entry: Some(entry),
            cause: None,
            address: None,
            overdue: None,
            has_started: false,
            result: None,
        }
    }

    /// Tells the machine of a reset that is about to wait for a thread.
    pub fn registered(mut self) -> Self {
        self.overdue = Some(self.engine.register_reset(self.id));
        self
    }

    /// Whether the job may block its thread. A close runs the resource's `Drop`, which can be slow
    /// and cannot be async.
    #[cfg(feature = "tokio")]
    pub fn may_block(&self) -> bool {
        matches!(self.work, Work::Close(_))
    }

    pub async fn perform<F>(mut self)
    where
        C: Drive<F>,
    {
        self.has_started = true;
        let (engine, id, work, overdue) = (&self.engine, self.id, self.work, &mut self.overdue);
        let (connector, hooks, entry) = (&engine.connector, &engine.hooks, &mut self.entry);
        let mut hook = pin!(async {
            let result = match (work, entry.as_mut()) {
                (Work::Check, Some(entry)) => hooks.validate(connector, &mut entry.resource).await,
                (Work::Reset, Some(entry)) => hooks.reset(connector, &mut entry.resource).await,
                (Work::Connect, _) => {
                    // Boxed, so that its size is not paid for by every reset.
                    *entry = Some(Box::pin(Self::open::<F>(engine, id)).await?);
                    Ok(())
                }
                _ => {
                    if let Some(entry) = entry.take() {
                        connector.drive_close(entry.resource).await;
                    }
                    Ok(())
                }
            };
            result.map_err(|error| Failure::new(error, false))
        });
        let result = poll_fn(
            |context| match catch_panic(|| hook.as_mut().poll(context)) {
                None => Poll::Ready(Err(HookError::Panicked(work).into())),
                Some(Poll::Ready(result)) => Poll::Ready(result),
                Some(Poll::Pending) => {
                    let overdue = overdue.get_or_insert_with(|| engine.register_reset(id));
                    (Pin::new(overdue).poll(context)).map(|_| Err(HookError::Overdue(work).into()))
                }
            },
        );
        self.result = Some(result.await);
    }

    async fn open<F>(engine: &Arc<Engine<C>>, id: u64) -> Result<Box<Entry<C>>, Failure>
    where
        C: Drive<F>,
    {
        engine.emit(EventKind::ConnectionCreated { id });
        let started = Instant::now();
        let connector = &engine.connector;
        let mut resource = connector.drive_connect().await.map_err(|error| {
            let permanent = connector.is_permanent(&error);
            Failure::new(error, permanent)
        })?;
        if let Err(error) = engine.hooks.setup(connector, &mut resource).await {
            connector.drive_close(resource).await;
            // A `setup` that leaves a transaction open would do so on every attempt.
            let permanent = error.is::<LeftTransactionOpen>();
            return Err(Failure::new(error, permanent));
        }
        connector.on_ready(&mut resource);
        // A new resource that is broken fails the connect, so that the pool backs off. If only the
        // checkout noticed it, the pool would reconnect in a loop.
        if engine.hooks.is_broken(connector, &mut resource) {
            connector.drive_close(resource).await;
            return Err(HookError::BrokenWhenNew.into());
        }
        let entry = Entry::new(id, resource, Arc::clone(engine));
        let duration = Instant::now().since(started).into();
        entry
            .shared
            .emit(EventKind::ConnectionReady { id, duration });
        Ok(entry)
    }

    fn report_closed(&self, reason: CloseReason, cause: Option<&Cause>) {
        let address = self.address.as_ref().or(self.engine.address.as_ref());
        let closed = EventKind::ConnectionClosed {
            id: self.id,
            reason,
            error: cause.map(|cause| &**cause),
        };
        self.engine.emit_at(address.map(|text| &**text), closed);
    }
}

impl<C: Lend> Engine<C> {
    fn register_reset(self: &Arc<Self>, id: u64) -> Receiver<C> {
        self.step_without_drain(|machine, step| machine.begin_reset(id, step))
    }
}

impl<C: Lend> Drop for Job<C> {
    fn drop(&mut self) {
        let has_lost_runtime = self.has_started && self.result.is_none();
        let abandoned = || Err(HookError::Abandoned(self.work).into());
        let mut result = self.result.take().unwrap_or_else(abandoned);
        let mut entry = self.entry.take();
        if self.overdue.take().is_none() {
            // A reset that succeeded without waiting is just a clean return.
            if let Some(entry) = entry.take_if(|_| result.is_ok()) {
                return entry.release();
            }
            drop(self.engine.register_reset(self.id));
        }
        match (self.work, &result) {
            (Work::Close(reason), _) => {
                catch_panic(|| drop(entry.take()));
                self.report_closed(reason, self.cause.as_ref());
                result = Ok(());
            }
            (Work::Connect, Err(failure)) => {
                self.report_closed(CloseReason::ConnectFailed, Some(&failure.cause));
                // That says nothing about the server, so the pool just starts another connect.
                if has_lost_runtime {
                    result = Ok(());
                }
            }
            _ => {}
        }
        (self.engine).step(|machine, step| machine.finish(self.id, entry, result, step));
    }
}
