//! The steps that clean a session, and finding out which of them a server allows.

use tokio_postgres::{Client, SimpleQueryMessage};

use crate::{Error, ErrorKind};

/// Opens the reset's transaction, whose commit keeps a later error from undoing the reset. With
/// the borrower's own modes, it could have to wait for a serializable snapshot.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The notice that the audit raises when it finds a statement.
pub(crate) const AUDIT_NOTICE: &str = "pinjam: dropped a prepared statement";

struct Step {
    kind: Kind,
    /// The state that the step clears, for error messages.
    clears: &'static str,
    /// Ways to clear it, best first.
    choices: &'static [&'static str],
    /// Harmless ways to make that state. If the server refuses them all, the step is not needed.
    causes: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Statement,
    /// A function call that clears what a rollback does not. The calls share one `SELECT`.
    Call,
    /// A statement that is too slow to run in every reset.
    Audit,
}

const RESET_USER: &str = "SET SESSION AUTHORIZATION DEFAULT";
const RESET_ROLE: &str = "RESET ROLE";

/// All that `DISCARD ALL` does, except that it keeps the statements prepared through the protocol.
const STEPS: [Step; 10] = [
    // This comes first, to remove the borrower's `statement_timeout`.
    Step {
        kind: Kind::Statement,
        clears: "settings",
        choices: &["RESET ALL"],
        causes: &["SET LOCAL search_path TO DEFAULT"],
    },
    Step {
        kind: Kind::Statement,
        clears: "session user",
        choices: &[RESET_USER],
        causes: &["SET SESSION AUTHORIZATION pinjam_trial"],
    },
    // Older servers drop the role of the login in the step before, and this restores it.
    Step {
        kind: Kind::Statement,
        clears: "role",
        choices: &[RESET_ROLE],
        causes: &["SET ROLE pinjam_trial"],
    },
    Step {
        kind: Kind::Statement,
        clears: "cursors",
        choices: &["CLOSE ALL"],
        causes: &["DECLARE pinjam_trial CURSOR WITH HOLD FOR SELECT 1"],
    },
    Step {
        kind: Kind::Statement,
        clears: "LISTEN channels",
        choices: &["UNLISTEN *"],
        causes: &["LISTEN pinjam_trial"],
    },
    Step {
        kind: Kind::Statement,
        clears: "temporary objects",
        choices: &["DISCARD TEMP"],
        causes: &["CREATE TEMP TABLE pinjam_trial (a int)"],
    },
    Step {
        kind: Kind::Statement,
        clears: "sequence values",
        choices: &["DISCARD SEQUENCES"],
        causes: &["SELECT pg_catalog.lastval()"],
    },
    Step {
        kind: Kind::Call,
        clears: "advisory locks",
        choices: &["pg_catalog.pg_advisory_unlock_all()"],
        causes: &[
            "pg_catalog.pg_advisory_lock(0)",
            "pg_catalog.pg_advisory_lock(0, 0)",
            "pg_catalog.pg_advisory_lock_shared(0)",
            "pg_catalog.pg_advisory_lock_shared(0, 0)",
            "pg_catalog.pg_try_advisory_lock(0)",
            "pg_catalog.pg_try_advisory_lock(0, 0)",
            "pg_catalog.pg_try_advisory_lock_shared(0)",
            "pg_catalog.pg_try_advisory_lock_shared(0, 0)",
        ],
    },
    // The server draws the seed, because one that we sent would appear in its log.
    Step {
        kind: Kind::Call,
        clears: "random seed",
        choices: &[
            "pg_catalog.setseed(pg_catalog.uuid_hash_extended(pg_catalog.gen_random_uuid(), 0) \
             / 9223372036854775808::float8)",
            "pg_catalog.setseed(pg_catalog.hashtext(pg_catalog.concat(pg_catalog.random(), \
             pg_catalog.clock_timestamp())) / 2147483648::float8)",
        ],
        causes: &["pg_catalog.setseed(0)"],
    },
    // Without PL/pgSQL, the second choice fails the reset, which closes the connection.
    Step {
        kind: Kind::Audit,
        clears: "statements made with PREPARE",
        choices: &[
            "DO $$ DECLARE found_name text; BEGIN \
             FOR found_name IN SELECT name FROM pg_catalog.pg_prepared_statements WHERE from_sql LOOP \
             EXECUTE pg_catalog.format('DEALLOCATE %I', found_name); \
             RAISE INFO 'pinjam: dropped a prepared statement'; END LOOP; END $$",
            "SELECT ('a statement made with PREPARE remains: ' || name)::int \
             FROM pg_catalog.pg_prepared_statements WHERE from_sql",
        ],
        causes: &["DEALLOCATE pinjam_trial"],
    },
];

/// What a pooler has applied with `SET`: the client's login values, and its own `connect_query`.
/// The encoding comes first, as the other values are sent in it, and the role comes last.
const LOGIN_VALUES: &str = "SELECT name, setting FROM (\
    SELECT name, setting, (name <> 'client_encoding')::int AS rank FROM pg_catalog.pg_settings \
        WHERE source = 'session' AND name !~ '^transaction_(isolation|read_only|deferrable)$' \
    UNION ALL SELECT 'session_authorization', session_user::text, 2 \
        FROM pg_catalog.pg_stat_get_activity(pg_catalog.pg_backend_pid()) \
        WHERE pg_catalog.pg_get_userbyid(usesysid) <> session_user \
    UNION ALL SELECT 'role', pg_catalog.current_setting('role'), 3 \
        WHERE pg_catalog.current_setting('role') <> 'none') AS login ORDER BY rank";

/// The reset of one connection. It runs between [`BEGIN`] and a `COMMIT`, in the order of the fields.
#[derive(Default)]
pub(crate) struct Reset {
    pub statements: Vec<&'static str>,
    calls: Vec<&'static str>,
    pub audit: Option<&'static str>,
    /// The settings to apply again, by name and value.
    pub login_values: Vec<(String, String)>,
}

impl Reset {
    /// The reset for a server that allows every step.
    pub fn standard() -> Self {
        let mut reset = Self::default();
        for step in &STEPS {
            reset.add(step.kind, step.choices[0]);
        }
        reset
    }

    /// Tries the reset on a new session, and leaves that session as it was.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::Refused`], if a borrower could leave state that cannot be cleared.
    pub async fn discover(client: &Client, is_behind_pooler: bool) -> Result<Self, Error> {
        let mut reset = Self::standard();
        let (calls, audit) = (
            reset.calls().unwrap_or_default(),
            reset.audit.unwrap_or_default(),
        );
        let all = format!("{}; {calls}; {audit}", reset.statements.join("; "));
        if refusal(client, &all).await?.is_some() {
            reset = Self::default();
            for step in &STEPS {
                if let Some(choice) = step.choose(client).await? {
                    reset.add(step.kind, choice);
                }
            }
        }
        if is_behind_pooler {
            let pairs = text_rows(client, LOGIN_VALUES).await?.into_iter();
            let pairs = pairs.filter_map(|row| <[String; 2]>::try_from(row).ok());
            reset.login_values = pairs.map(Into::into).collect();
        }
        Ok(reset)
    }

    /// For a session that logs in without a role: leaves out the role's step, if the session user's
    /// step is there to drop a borrower's role.
    pub fn skip_role(&mut self) {
        if self.statements.contains(&RESET_USER) {
            self.statements.retain(|&sql| sql != RESET_ROLE);
        }
    }

    /// The statement that clears what survives a rollback.
    pub fn calls(&self) -> Option<String> {
        (!self.calls.is_empty()).then(|| format!("SELECT {}", self.calls.join(", ")))
    }

    fn add(&mut self, kind: Kind, sql: &'static str) {
        match kind {
            Kind::Statement => self.statements.push(sql),
            Kind::Call => self.calls.push(sql),
            Kind::Audit => self.audit = Some(sql),
        }
    }
}

impl Step {
    /// The first choice that the server allows, or `None` if the step is not needed.
    async fn choose(&self, client: &Client) -> Result<Option<&'static str>, Error> {
        // The server checks the right to call a function even if no row needs it.
        let as_statement = |sql: &str| match self.kind {
            Kind::Call => format!("SELECT {sql} WHERE pg_catalog.pg_backend_pid() < 0"),
            Kind::Statement | Kind::Audit => sql.to_owned(),
        };
        let mut reason = String::new();
        for choice in self.choices {
            match refusal(client, &as_statement(choice)).await? {
                Some(message) => reason = message,
                None => return Ok(Some(choice)),
            }
        }
        for cause in self.causes {
            if !matches!(refusal(client, &as_statement(cause)).await, Ok(Some(_))) {
                let text = format!(
                    "the pool cannot clear a borrower's {}, as the server answers: {reason}; \
                     GRANT the role what it lacks, or set `reset = none` to share sessions as they are",
                    self.clears
                );
                return Err(Error::new(ErrorKind::Refused, text));
            }
        }
        Ok(None)
    }
}

/// Runs `sql` and rolls it back. Gives the server's message if it lacks or forbids what `sql` uses.
async fn refusal(client: &Client, sql: &str) -> Result<Option<String>, Error> {
    let trial = format!("{BEGIN}; {sql}; ROLLBACK");
    let Err(error) = client.batch_execute(&trial).await else {
        return Ok(None);
    };
    let Some(said) = error.as_db_error().cloned() else {
        return Err(error.into());
    };
    client.batch_execute("ROLLBACK").await?;
    match said.code().code().get(..2) {
        Some("0A" | "42") => Ok(Some(said.message().to_owned())),
        _ => Err(error.into()),
    }
}

/// Runs a query of the pool's own, and gives its rows as text. A null becomes an empty text.
pub(crate) async fn text_rows(client: &Client, sql: &str) -> Result<Vec<Vec<String>>, Error> {
    let mut rows = Vec::new();
    for message in client.simple_query(sql).await? {
        if let SimpleQueryMessage::Row(row) = message {
            let text = |column| Ok(row.try_get(column)?.unwrap_or_default().to_owned());
            rows.push((0..row.len()).map(text).collect::<Result<_, Error>>()?);
        }
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_role_is_reset_on_a_server_that_cannot_change_the_session_user() {
        let mut reset = Reset::standard();
        reset.statements.retain(|&sql| sql != RESET_USER);
        reset.skip_role();
        assert!(reset.statements.contains(&RESET_ROLE));
    }
}
