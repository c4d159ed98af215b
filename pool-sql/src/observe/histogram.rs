//! OpenTelemetry's histogram of the durations of statements.

use std::time::Duration;

use metrics::{Histogram, Label, Unit, describe_histogram, histogram};

use super::{Labels, Outcome};
use crate::Session;

const NAME: &str = "db.client.operation.duration";

pub(super) fn record<S: Session>(labels: &Labels, duration: Duration, outcome: Outcome<'_>) {
    let register = || register::<S>(labels, outcome);
    match outcome {
        Outcome::Rows(_) => labels.successes.get_or_init(register).record(duration),
        Outcome::Failed(_) | Outcome::Abandoned => register().record(duration),
    }
}

fn register<S: Session>(labels: &Labels, outcome: Outcome<'_>) -> Histogram {
    let attributes = [
        ("db.system.name", Some(S::SYSTEM.to_owned())),
        ("db.client.connection.pool.name", Some(labels.pool.clone())),
        ("db.namespace", labels.database.clone()),
        ("server.address", labels.address.clone()),
        ("server.port", labels.port.map(|port| port.to_string())),
        ("db.response.status_code", outcome.code().map(Into::into)),
        ("error.type", outcome.error_type().map(Into::into)),
    ];
    let known: Vec<Label> = (attributes.into_iter())
        .filter_map(|(name, value)| Some(Label::new(name, value?)))
        .collect();
    describe_histogram!(NAME, Unit::Seconds, "Time that a statement took");
    histogram!(NAME, known)
}
