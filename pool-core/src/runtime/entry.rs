//! A resource, with all that the pool keeps beside it.

use std::sync::Arc;

use super::Engine;
use super::stopwatch::Stopwatch;
use crate::runtime::runner::RuntimeId;
use crate::state::{Metadata, SharedRecord, Tracked};
use crate::types::record::Record;
use crate::{EventKind, Lend};

/// It is aligned so that threads that each work on their own entry share no cache line.
#[repr(align(64))]
pub(crate) struct Entry<C: Lend> {
    pub resource: C::Resource,
    pub meta: Metadata,
    pub runtime: RuntimeId,
    pub shared: Arc<EntryShared<C>>,
    /// What a scope keeps for the length of the loan, such as its permits. It is kept here because a
    /// loan that is one pointer long is taken and returned in 22 ns in place of 30.
    pub guard: Option<Box<dyn Send + Sync>>,
    pub(super) stopwatch: Stopwatch,
}

/// The part of an entry that the machine's registry can read while the resource is lent.
///
/// Each resource has its own reference to the engine, so that loans share no reference count. The
/// cycle through the registry ends when the resource is closed.
#[repr(align(64))]
pub(crate) struct EntryShared<C: Lend> {
    pub record: Record,
    pub engine: Arc<Engine<C>>,
    pub address: Option<Box<str>>,
}

impl<C: Lend> Entry<C> {
    pub(super) fn new(id: u64, resource: C::Resource, engine: Arc<Engine<C>>) -> Box<Self> {
        let runtime = RuntimeId::of_new(engine.connector.driver_pool());
        let shared = EntryShared {
            record: Record::new(engine.lends_handles()),
            address: super::report::address_of(&engine.connector, &engine.events, Some(&resource)),
            engine,
        };
        Box::new(Self {
            resource,
            meta: Metadata::new(id),
            runtime,
            shared: Arc::new(shared),
            guard: None,
            stopwatch: Stopwatch::default(),
        })
    }
}

impl<C: Lend> EntryShared<C> {
    pub(super) fn emit(&self, kind: EventKind<'_>) {
        self.engine.emit_at(self.address.as_deref(), kind);
    }
}

impl<C: Lend> AsRef<Record> for EntryShared<C> {
    fn as_ref(&self) -> &Record {
        &self.record
    }
}

impl<C: Lend> Tracked for Box<Entry<C>> {
    fn meta(&self) -> &Metadata {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut Metadata {
        &mut self.meta
    }

    fn record(&self) -> SharedRecord {
        self.shared.clone()
    }
}
