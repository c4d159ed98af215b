//! One connection's prepared statements.
//!
//! A statement is used only in a session with the identity that it was prepared in, and only while
//! it is young, since the server does not tell us of migrations that others run.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use lru::LruCache;
use tokio_postgres::Statement;
use tokio_postgres::types::Type;

use crate::sql::{self, Class, Outline};
use crate::tap::Identity;

/// How long the server's description of a statement or a type stays valid in the cache.
const MAX_AGE: Duration = Duration::from_secs(1);
/// From this age, a statement that is used is also prepared again, in the same round trip.
const RENEWAL_AGE: Duration = Duration::from_millis(500);
/// Longer SQL is mostly generated for one use, and would hold much memory on both sides.
const MAX_SQL_LENGTH: usize = 64 * 1024;

/// What the connections of one pool know of its migrations.
#[derive(Default)]
pub(crate) struct Migrations {
    /// How many have been run or noticed. Each expires all cached statements.
    schema_version: AtomicU64,
    /// How many sessions have DDL that is not yet committed or rolled back.
    under_way: AtomicUsize,
}

/// One session's DDL, from when it is sent until its transaction ends.
pub(crate) struct Migration(Arc<Migrations>);

impl Migrations {
    pub fn schema_version(&self) -> u64 {
        self.schema_version.load(SeqCst)
    }

    pub fn expire_statements(&self) {
        self.schema_version.fetch_add(1, SeqCst);
    }

    /// If so, no session may use a cached statement. It could wait for the migration's lock, and
    /// then run with the types of the old schema.
    pub fn is_any_under_way(&self) -> bool {
        self.under_way.load(SeqCst) > 0
    }

    pub fn begin(self: &Arc<Self>) -> Migration {
        self.under_way.fetch_add(1, SeqCst);
        Migration(Arc::clone(self))
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        self.0.expire_statements();
        self.0.under_way.fetch_sub(1, SeqCst);
    }
}

/// The moment at which the server was asked about something.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub time: Instant,
    /// The pool's count of known migrations.
    pub schema_version: u64,
}

impl Stamp {
    fn age(self, now: Self) -> Duration {
        match self.schema_version == now.schema_version {
            true => now.time.saturating_duration_since(self.time),
            false => Duration::MAX,
        }
    }
}

pub(crate) struct Cache {
    /// By a hash of the identity and the SQL. Dropping a statement closes it on the server.
    entries: Option<LruCache<u64, Entry>>,
    hasher: RandomState,
    /// When the driver's cache of user-defined types was last empty.
    types_cleared: Stamp,
}

struct Entry {
    identity: Identity,
    sql: Box<str>,
    statement: Statement,
    prepared: Stamp,
    /// False if it has a user-defined type, as looking that up takes round trips of its own.
    is_renewable: bool,
}

pub(crate) struct Hit {
    pub statement: Statement,
    pub needs_renewal: bool,
}

impl Cache {
    pub fn new(capacity: usize, now: Stamp) -> Self {
        Self {
            entries: NonZeroUsize::new(capacity).map(LruCache::sparse),
            hasher: RandomState::new(),
            types_cleared: now,
        }
    }

    pub fn get(&mut self, identity: Identity, sql: &str, now: Stamp) -> Option<Hit> {
        let key = self.hasher.hash_one((identity, sql));
        let entry = self.entries.as_mut()?.get(&key)?;
        let age = entry.prepared.age(now);
        let has_types = entry.is_renewable || entry.prepared.time >= self.types_cleared.time;
        (age < MAX_AGE && has_types && entry.identity == identity && *entry.sql == *sql).then(
            || Hit {
                statement: entry.statement.clone(),
                needs_renewal: entry.is_renewable && age >= RENEWAL_AGE,
            },
        )
    }

    /// Keeps a statement, unless its meaning depends on more than the identity and the schema.
    pub fn offer(&mut self, identity: Identity, sql: &str, statement: &Statement, prepared: Stamp) {
        if let Some(entries) = &mut self.entries
            && sql.len() <= MAX_SQL_LENGTH
            && Outline::of(sql.as_bytes()).class != Class::Opaque
            && !sql::may_name_current_time(sql)
        {
            let is_renewable = user_types(statement).next().is_none();
            let is_older = !is_renewable && self.types_cleared.time < prepared.time;
            let entry = Entry {
                identity,
                sql: sql.into(),
                statement: statement.clone(),
                prepared: if is_older {
                    self.types_cleared
                } else {
                    prepared
                },
                is_renewable,
            };
            entries.put(self.hasher.hash_one((identity, sql)), entry);
        }
    }

    /// Returns true if the caller must now clear the driver's cache of types.
    pub fn expire_types(&mut self, now: Stamp, is_forced: bool) -> bool {
        let is_expired = is_forced || self.types_cleared.age(now) >= MAX_AGE;
        if is_expired {
            self.types_cleared = now;
        }
        is_expired
    }
}

/// The types of a statement's parameters and columns that the driver had to look up.
pub(crate) fn user_types(statement: &Statement) -> impl Iterator<Item = &Type> {
    let columns = statement.columns().iter().map(|column| column.type_());
    (statement.params().iter().chain(columns)).filter(|it| Type::from_oid(it.oid()).is_none())
}
