//! The statements that clean a session, as messages.

use bytes::BytesMut;

use super::wire::{front, put};

/// All that `DISCARD ALL` does, but for dropping prepared statements and, mostly, their plans.
///
/// The `COMMIT` keeps a failure of the next request from undoing them. `RESET ALL` comes early, to
/// be rid of the borrower's `statement_timeout`.
const STEPS: [&str; 11] = [
    "BEGIN",
    "RESET ALL",
    "SET SESSION AUTHORIZATION DEFAULT",
    RESET_ROLE,
    "CLOSE ALL",
    "UNLISTEN *",
    UNLOCK_AND_RESEED,
    "DISCARD TEMP",
    "DISCARD SEQUENCES",
    DISCARD_PLANS,
    "COMMIT",
];

/// Needed only where sessions start in a role, which older servers drop in the step before.
const RESET_ROLE: &str = "RESET ROLE";

/// Needed only once the session has a temporary schema, which it keeps for life. The server plans
/// afresh when that schema appears, but not when a later table in it hides a permanent one.
const DISCARD_PLANS: &str = "DISCARD PLANS";

const UNLOCK_AND_RESEED: &str = "SELECT pg_catalog.pg_advisory_unlock_all(), \
    pg_catalog.setseed($1), pg_catalog.pg_my_temp_schema()";

/// How that statement's row ends where there is no temporary schema: a text of one byte, `0`.
const NO_TEMP_SCHEMA: &[u8] = b"\0\0\0\x010";

/// No formats, no parameters, no result formats.
const BIND_NOTHING: &[u8] = &[0; 6];
/// One binary parameter of eight bytes, which follow.
const BIND_FLOAT: &[u8] = &[0, 1, 0, 1, 0, 1, 0, 0, 0, 8];

/// The full reset of one connection.
pub(crate) struct Script {
    /// Each statement's name, with its zero byte, and its text.
    steps: Vec<(String, &'static str)>,
    prepared: bool,
    has_temp_schema: bool,
    seeds: fastrand::Rng,
}

impl Script {
    pub fn new(starts_in_role: bool, seed: u64) -> Self {
        let steps = (STEPS.into_iter().enumerate())
            .filter(|&(_, sql)| starts_in_role || sql != RESET_ROLE)
            .map(|(index, sql)| (format!("pinjam{index}\0"), sql));
        Self {
            steps: steps.collect(),
            prepared: false,
            has_temp_schema: false,
            seeds: fastrand::Rng::with_seed(seed),
        }
    }

    /// Writes the statements, without a Sync, and says how many they are.
    pub(super) fn write(&mut self, out: &mut BytesMut) -> usize {
        for (name, sql) in &self.steps {
            let name = name.as_bytes();
            if !self.prepared {
                // A pooler in session mode may hand us a session that has the name already.
                put(out, front::CLOSE, &[b"S", name]);
                parse(out, name, sql);
            }
            if *sql == UNLOCK_AND_RESEED {
                let seed = self.seeds.f64().to_be_bytes();
                run(out, &[b"\0", name, BIND_FLOAT, &seed, &[0; 2]]);
            } else if *sql != DISCARD_PLANS || self.has_temp_schema {
                run(out, &[b"\0", name, BIND_NOTHING]);
            }
        }
        self.prepared = true;
        self.steps.len() - usize::from(!self.has_temp_schema)
    }

    /// Writes the first statement alone, once a reset has prepared it.
    pub(super) fn begin(&self, out: &mut BytesMut) {
        run(out, &[b"\0", self.steps[0].0.as_bytes(), BIND_NOTHING]);
    }

    /// Reads the reset's one row. True if it is the first to show a temporary schema.
    pub(super) fn learn(&mut self, row: &[u8]) -> bool {
        !row.ends_with(NO_TEMP_SCHEMA) && !std::mem::replace(&mut self.has_temp_schema, true)
    }
}

/// Writes one statement that needs nothing prepared, so that it also works behind a pooler.
pub(super) fn rollback(out: &mut BytesMut) {
    parse(out, b"\0", "ROLLBACK");
    run(out, &[b"\0\0", BIND_NOTHING]);
}

fn parse(out: &mut BytesMut, name: &[u8], sql: &str) {
    put(out, front::PARSE, &[name, sql.as_bytes(), &[0; 3]]);
}

fn run(out: &mut BytesMut, bind: &[&[u8]]) {
    put(out, front::BIND, bind);
    put(out, front::EXECUTE, &[&[0; 5]]);
}
