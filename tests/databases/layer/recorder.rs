//! Keeps the spans, the log lines and the metrics of the whole program.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::LazyLock;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

pub type Fields = BTreeMap<&'static str, String>;

static CLOSED_SPANS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());
static EVENTS: Mutex<Vec<Fields>> = Mutex::new(Vec::new());
static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Keeper)).unwrap();
    PrometheusBuilder::new().install_recorder().unwrap()
});

/// What is reported of the pool with this label.
pub struct Recorder(pub String);

impl Recorder {
    pub fn start(label: String) -> Self {
        LazyLock::force(&METRICS);
        Self(label)
    }

    pub fn last_span(&self) -> Fields {
        let spans = self.select(&CLOSED_SPANS, "db.client.connection.pool.name");
        spans.last().expect("a span has ended").clone()
    }

    pub fn events(&self) -> Vec<Fields> {
        self.select(&EVENTS, "pool")
    }

    pub fn metrics(&self) -> Vec<String> {
        let (text, label) = (METRICS.render(), format!("\"{}\"", self.0));
        let lines = text.lines().filter(|line| line.contains(&label));
        lines.map(String::from).collect()
    }

    fn select(&self, all: &Mutex<Vec<Fields>>, key: &str) -> Vec<Fields> {
        let is_own = |fields: &&Fields| fields.get(key) == Some(&self.0);
        all.lock().iter().filter(is_own).cloned().collect()
    }
}

struct Keeper;

fn writer(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| drop(fields.insert(field.name(), format!("{value:?}").trim_matches('"').into()))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Keeper {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let (span, mut fields) = (context.span(id).unwrap(), Fields::new());
        attributes.record(&mut writer(&mut fields));
        fields.extend(span.parent().map(|parent| ("parent", parent.name().into())));
        span.extensions_mut().insert(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        values.record(&mut writer(span.extensions_mut().get_mut().unwrap()));
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let fields = context
            .span(&id)
            .unwrap()
            .extensions_mut()
            .remove()
            .unwrap();
        CLOSED_SPANS.lock().push(fields);
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::new();
        event.record(&mut writer(&mut fields));
        EVENTS.lock().push(fields);
    }
}
