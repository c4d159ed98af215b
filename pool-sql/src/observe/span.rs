//! A statement's span, under OpenTelemetry's conventions for databases, and the log of slow ones.
//!
//! The span is never entered. So the span that holds a loan, which a timeout names, is the caller's.

use std::panic::Location;
use std::time::Instant;

use tracing::field::Empty;
use tracing::{Span, info_span, warn};

use super::{Outcome, redact};
use crate::{Request, Session};

const TARGET: &str = "pinjam::query";

pub(super) struct StatementSpan {
    span: Span,
    site: &'static Location<'static>,
    /// When the call began to wait for a loan, unless the span is disabled.
    started: Option<Instant>,
}

impl StatementSpan {
    pub fn new<S: Session>(sql: &str, Request { site, .. }: Request) -> Self {
        // The macro evaluates the fields only if the span is enabled.
        let summary = || redact::summary(sql, S::DIALECT);
        let span = info_span!(
            target: TARGET,
            "query",
            otel.name = summary().as_deref().unwrap_or(S::SYSTEM),
            otel.kind = "client",
            otel.status_code = Empty,
            db.system.name = S::SYSTEM,
            db.query.summary = summary(),
            db.query.text = (!sql.is_empty()).then(|| redact::text(sql, S::DIALECT)),
            db.namespace = Empty,
            db.client.connection.pool.name = Empty,
            db.response.returned_rows = Empty,
            db.response.status_code = Empty,
            "error.type" = Empty,
            server.address = Empty,
            server.port = Empty,
            code.file.path = site.file(),
            code.line.number = site.line(),
            pinjam.wait_time = Empty,
            pinjam.execution_time = Empty,
        );
        let started = (!span.is_disabled()).then(Instant::now);
        Self {
            span,
            site,
            started,
        }
    }

    pub fn end_wait(&self, pool: &str, outcome: Outcome<'_>) {
        self.record_wait(pool, Instant::now());
        self.record_outcome(outcome);
    }

    pub fn run<'a, S: Session>(
        &self,
        session: &'a S,
        sql: &'a str,
        since: Instant,
    ) -> SlowLog<'a, S> {
        if self.started.is_some() {
            let labels = &session.state().labels;
            self.record_wait(&labels.pool, since);
            (self.span)
                .record("db.namespace", labels.database.as_deref())
                .record("server.address", labels.address.as_deref())
                .record("server.port", labels.port);
        }
        SlowLog {
            session,
            sql,
            site: self.site,
            since,
        }
    }

    pub fn end(self, since: Instant, outcome: Outcome<'_>) {
        if self.started.is_some() {
            (self.span).record("pinjam.execution_time", since.elapsed().as_secs_f64());
            self.record_outcome(outcome);
        }
    }

    fn record_wait(&self, pool: &str, until: Instant) {
        let waited = (self.started).map(|started| (until - started).as_secs_f64());
        (self.span)
            .record("db.client.connection.pool.name", pool)
            .record("pinjam.wait_time", waited);
    }

    fn record_outcome(&self, outcome: Outcome<'_>) {
        match outcome {
            Outcome::Rows(rows) => self.span.record("db.response.returned_rows", rows),
            Outcome::Failed(_) | Outcome::Abandoned => (self.span)
                .record("db.response.status_code", outcome.code())
                .record("error.type", outcome.error_type().as_deref())
                .record("otel.status_code", "error"),
        };
    }
}

/// Logs its statement when it is dropped, if that has run for longer than `slow_statement`. So a
/// statement is also logged if its caller gave up on it.
pub(super) struct SlowLog<'a, S: Session> {
    session: &'a S,
    sql: &'a str,
    site: &'static Location<'static>,
    since: Instant,
}

impl<S: Session> Drop for SlowLog<'_, S> {
    fn drop(&mut self) {
        let (labels, took) = (&self.session.state().labels, self.since.elapsed());
        if labels.slow_statement.is_some_and(|limit| took >= limit) {
            warn!(
                target: TARGET,
                pool = labels.pool,
                site = %self.site,
                ?took,
                db.query.text = redact::text(self.sql, S::DIALECT),
                "slow statement"
            );
        }
    }
}
