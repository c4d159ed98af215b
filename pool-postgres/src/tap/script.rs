//! The tap's own statements, encoded once for each connection.

use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use super::identity;
use crate::reset::{self, Reset};

const VALID: &str = "the tap's statements and values are short, and have no zero byte";

/// With the borrower's own modes, an inspection could have to wait for a serializable snapshot.
const READ_COMMITTED: &str = "SET transaction_isolation = 'read committed'";

/// Changes one setting, or two in their order. For each, it gives the name, the old value and the
/// new one. A search path and a role share a statement, since the server would parse a later
/// statement again for each new search path.
const SET_CONFIG: [&str; 2] = [
    "SELECT $2::pg_catalog.text, pg_catalog.current_setting($2, true), pg_catalog.set_config($2, $3, $1)",
    "SELECT $2::pg_catalog.text, pg_catalog.current_setting($2, true), pg_catalog.set_config($2, $3, $1), \
     $4::pg_catalog.text, pg_catalog.current_setting($4, true), pg_catalog.set_config($4, $5, $1)",
];

/// Messages that run some statements.
#[derive(Default)]
pub(super) struct Sequence {
    pub bytes: BytesMut,
    pub statements: usize,
}

#[derive(Default)]
pub(super) struct Script {
    /// Prepares the statements of the other sequences. It is sent once, and is empty from then on.
    pub prepare: Sequence,
    pub begin: Sequence,
    /// The same as a simple query, which a pooler counts as a request from its first byte.
    pub simple_begin: Sequence,
    pub plain_begin: Sequence,
    /// The steps of every reset, without its transaction.
    pub reset: Sequence,
    pub audit: Sequence,
    pub login_values: Sequence,
    pub begin_read: Sequence,
    /// These two are empty if the statement has no name.
    pub close_begin_read: Sequence,
    pub prepare_begin_read: Sequence,
    pub end_read: Sequence,
    /// Clears what the rollback of a read does not.
    pub after_read: Sequence,
    pub discard_plans: Sequence,
    pub commit: Sequence,
    pub rollback: Sequence,
    /// The inspections, each without and with a temporary schema.
    pub inspect_inline: [Sequence; 2],
    pub inspect_in_transaction: [Sequence; 2],
    pub inspect_when_idle: [Sequence; 2],
    pub read_committed: Sequence,
    pub show: Sequence,
    set_config: [Statement; 2],
}

/// A prepared statement, or one that has no name and is parsed at each use.
#[derive(Default)]
struct Statement {
    name: String,
    sql: String,
}

impl Script {
    /// Without `uses_names`, nothing is prepared, so the statements work on any session.
    pub fn new(reset: Option<&Reset>, inspects: bool, uses_names: bool) -> Self {
        let mut prepare = Sequence::default();
        let mut declare = |sql: &str| {
            let mut statement = Statement::unnamed(sql);
            if uses_names {
                statement.name = format!("pinjam{}", prepare.statements);
                // A pooler in session mode may give us a session that has the name already.
                prepare.bytes.extend(statement.close().bytes);
                prepare.bytes.extend(statement.prepare().bytes);
                prepare.statements += 1;
            }
            statement
        };
        let begin_read = declare("BEGIN READ ONLY");
        let mut script = Self {
            begin: declare(reset::BEGIN).sequence(),
            simple_begin: simple_query(&[reset::BEGIN.to_owned()]),
            plain_begin: declare("BEGIN").sequence(),
            begin_read: begin_read.sequence(),
            close_begin_read: begin_read.close(),
            prepare_begin_read: begin_read.prepare(),
            discard_plans: Statement::unnamed("DISCARD PLANS").sequence(),
            commit: declare("COMMIT").sequence(),
            // This has no name, so that it works even if the borrower has dropped our statements.
            rollback: Statement::unnamed("ROLLBACK").sequence(),
            end_read: declare("ROLLBACK").sequence(),
            read_committed: declare(READ_COMMITTED).sequence(),
            set_config: SET_CONFIG.map(&mut declare),
            show: simple_query(&identity::show_statements()),
            ..Self::default()
        };
        if let Some(reset) = reset {
            for sql in &reset.statements {
                declare(sql).run(&[], &mut script.reset);
            }
            if let Some(calls) = reset.calls().map(|sql| declare(&sql)) {
                calls.run(&[], &mut script.reset);
                calls.run(&[], &mut script.after_read);
            }
            if let Some(audit) = reset.audit {
                declare(audit).run(&[], &mut script.audit);
            }
            let values = reset.login_values.iter();
            script.login_values = script.set(values.map(|(name, it)| (name, Some(it))), false);
        }
        for has_temp_schema in [false, true].into_iter().filter(|_| inspects) {
            let (index, sql) = (
                usize::from(has_temp_schema),
                identity::select_sql(has_temp_schema),
            );
            let select = declare(&sql);
            let sql = if uses_names {
                format!("EXECUTE {}", select.name)
            } else {
                sql
            };
            script.inspect_inline[index] = select.sequence();
            script.inspect_when_idle[index] =
                simple_query(&[READ_COMMITTED.to_owned(), sql.clone()]);
            script.inspect_in_transaction[index] = simple_query(&[sql]);
        }
        Self { prepare, ..script }
    }

    /// Writes a borrower's `BEGIN`, which may have modes.
    pub fn write_begin(&self, sql: &str, out: &mut BytesMut) {
        match sql {
            "BEGIN" => out.extend_from_slice(&self.plain_begin.bytes),
            _ => out.extend_from_slice(&Statement::unnamed(sql).sequence().bytes),
        }
    }

    /// Changes settings for the session, or with `is_local` for the transaction. A missing value
    /// stands for the default.
    pub fn set<'a>(
        &self,
        settings: impl Iterator<Item = (&'a String, Option<&'a String>)>,
        is_local: bool,
    ) -> Sequence {
        let (mut sequence, is_local) = (Sequence::default(), if is_local { "t" } else { "f" });
        let settings: Vec<_> = settings.collect();
        for group in settings.rchunks(2).rev() {
            let mut values = vec![Some(is_local)];
            for (name, value) in group {
                values.extend([Some(name.as_str()), value.map(String::as_str)]);
            }
            self.set_config[group.len() - 1].run(&values, &mut sequence);
        }
        sequence
    }
}

impl Statement {
    fn unnamed(sql: &str) -> Self {
        Self {
            name: String::new(),
            sql: sql.to_owned(),
        }
    }

    fn close(&self) -> Sequence {
        self.if_named(|out| frontend::close(b'S', &self.name, out))
    }

    fn prepare(&self) -> Sequence {
        self.if_named(|out| frontend::parse(&self.name, &self.sql, [], out))
    }

    fn if_named(&self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Sequence {
        let mut sequence = Sequence::default();
        if !self.name.is_empty() {
            write(&mut sequence.bytes).expect(VALID);
            sequence.statements = 1;
        }
        sequence
    }

    fn sequence(&self) -> Sequence {
        let mut sequence = Sequence::default();
        self.run(&[], &mut sequence);
        sequence
    }

    fn run(&self, values: &[Option<&str>], sequence: &mut Sequence) {
        let out = &mut sequence.bytes;
        if self.name.is_empty() {
            frontend::parse("", &self.sql, [], out).expect(VALID);
        }
        let encode = |value: &Option<&str>, out: &mut BytesMut| {
            out.extend_from_slice(value.unwrap_or_default().as_bytes());
            Ok(value.map_or(IsNull::Yes, |_| IsNull::No))
        };
        (frontend::bind("", &self.name, [], values, encode, [], out).ok()).expect(VALID);
        frontend::execute("", 0, out).expect(VALID);
        sequence.statements += 1;
    }
}

fn simple_query(statements: &[String]) -> Sequence {
    let mut bytes = BytesMut::new();
    frontend::query(&statements.join("; "), &mut bytes).expect(VALID);
    Sequence {
        bytes,
        statements: statements.len(),
    }
}
