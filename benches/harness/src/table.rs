//! A table of loads against contenders.

use std::fmt::Write;

use crate::measure::{Figure, measure};
use crate::{Contender, page};

/// One row of a table.
pub struct Load {
    name: String,
    least: u64,
}

impl Load {
    /// A load with this description.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            least: 1,
        }
    }

    /// Runs at least this many operations, so that starting many tasks is a small part of the time.
    #[must_use]
    pub fn at_least(self, least: u64) -> Self {
        Self { least, ..self }
    }
}

struct Row {
    load: String,
    hop: f64,
    /// The first is the one that the others are compared with.
    figures: Vec<(String, Figure)>,
}

impl Row {
    /// How many times our time the fastest peer takes.
    fn lead(&self) -> Option<f64> {
        let peers = self.figures.iter().filter(|(name, _)| is_peer(name));
        let best = peers.map(|(_, figure)| figure.median).reduce(f64::min)?;
        Some(best / self.figures[0].1.median)
    }

    fn cell(&self, contender: &str) -> String {
        let Some(index) = self.figures.iter().position(|(name, _)| name == contender) else {
            return String::new();
        };
        let Figure { median, spread } = self.figures[index].1;
        let time = format!("{} ±{:.0}%", time(median), spread * 100.0);
        match index {
            0 => time,
            _ => format!("{time} ({}×)", digits(median / self.figures[0].1.median)),
        }
    }
}

/// The results for one subject.
pub struct Table {
    name: String,
    rows: Vec<Row>,
    filter: Option<String>,
}

impl Table {
    /// A table that the performance page knows by `name`. It reads the command line.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            rows: Vec::new(),
            filter: std::env::args().nth(1).filter(|_| !is_writing()),
        }
    }

    /// Times one load, unless the command line leaves it out. The first contender is the one that
    /// the others are compared with.
    pub fn compare<'a>(&mut self, load: Load, contenders: impl FnOnce() -> Vec<Contender<'a>>) {
        let title = format!("{}: {}", self.name, load.name);
        if self
            .filter
            .as_ref()
            .is_some_and(|text| !title.contains(text))
        {
            return;
        }
        eprint!("{title} ... ");
        let mut contenders = contenders();
        let (measured, hop) = measure(&mut contenders, load.least);
        for (kind, name) in [load.name, "the same: worst wait".into()]
            .into_iter()
            .enumerate()
        {
            let named = contenders.iter().zip(&measured);
            let figures = best_of_each_name(
                named.filter_map(|(contender, figures)| Some((&*contender.name, figures[kind]?))),
            );
            if let Some((_, ours)) = figures.first() {
                eprint!("{} ", time(ours.median));
                self.rows.push(Row {
                    load: name,
                    hop,
                    figures,
                });
            }
        }
        eprintln!();
    }

    /// Prints the table, and under `--write` puts it in the performance page.
    pub fn finish(&self) {
        if !self.rows.is_empty() {
            publish(&self.name, &self.markdown());
        }
    }

    /// Publishes a table of a suite's own making, as [`finish`](Self::finish) would.
    pub fn finish_with(&self, markdown: impl FnOnce() -> String) {
        if self
            .filter
            .as_ref()
            .is_none_or(|text| self.name.contains(text))
        {
            publish(&self.name, &markdown());
        }
    }

    fn markdown(&self) -> String {
        let mut columns: Vec<&str> = Vec::new();
        for (name, _) in self.rows.iter().flat_map(|row| &row.figures) {
            if !columns.contains(&name.as_str()) {
                columns.push(name);
            }
        }
        let mut text = format!("| load | lead | {} | hop |\n", columns.join(" | "));
        let _ = writeln!(text, "| --- |{}", " --: |".repeat(columns.len() + 2));
        for row in &self.rows {
            let lead = row.lead().map(|lead| format!("**{}×**", digits(lead)));
            let cells: Vec<String> = columns.iter().map(|name| row.cell(name)).collect();
            let (lead, cells) = (lead.unwrap_or_default(), cells.join(" | "));
            let _ = writeln!(
                text,
                "| {} | {lead} | {cells} | {:.0} ns |",
                row.load, row.hop
            );
        }
        text
    }
}

/// Whether this run publishes its tables, as it does under `--write`.
pub fn is_writing() -> bool {
    std::env::args()
        .nth(1)
        .is_some_and(|argument| argument == "--write")
}

fn publish(name: &str, markdown: &str) {
    println!("\n{name}\n\n{markdown}");
    if is_writing() {
        page::replace_table(name, markdown);
    }
}

/// A peer whose fastest setting depends on the load is entered once for each setting.
fn best_of_each_name<'a>(all: impl Iterator<Item = (&'a str, Figure)>) -> Vec<(String, Figure)> {
    let mut best: Vec<(String, Figure)> = Vec::new();
    for (name, figure) in all {
        match best.iter_mut().find(|(other, _)| other == name) {
            Some((_, other)) if figure.median < other.median => *other = figure,
            Some(_) => {}
            None => best.push((name.to_owned(), figure)),
        }
    }
    best
}

fn is_peer(contender: &str) -> bool {
    !contender.starts_with("pinjam") && !contender.starts_with("no pool")
}

fn time(nanos: f64) -> String {
    match nanos {
        ..1e3 => format!("{} ns", digits(nanos)),
        ..1e6 => format!("{} µs", digits(nanos / 1e3)),
        _ => format!("{} ms", digits(nanos / 1e6)),
    }
}

fn digits(value: f64) -> String {
    match value {
        ..3.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}
