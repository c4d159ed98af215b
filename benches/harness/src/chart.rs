//! The README's chart. It is drawn from the published tables, so that the two always agree.

use std::fmt::Write;

use crate::page;

/// Each subject's label, its table, and its loads on loopback and with 1 ms added.
const SUBJECTS: [(&str, &str, [&str; 2]); 9] = [
    (
        "PostgreSQL: read(), 256 tasks",
        "postgres-reads",
        [
            "point query, 256 tasks",
            "point query, 1 ms added, 256 tasks",
        ],
    ),
    (
        "PostgreSQL: a query as a tenant",
        "postgres-round-trips",
        [
            "scoped query, 64 tasks",
            "scoped query, 64 tasks, 1 ms added",
        ],
    ),
    (
        "PostgreSQL: two queries, atomically",
        "postgres-round-trips",
        [
            "batch of two queries, 64 tasks",
            "batch of two queries, 64 tasks, 1 ms added",
        ],
    ),
    (
        "PostgreSQL: a query, against the usual calls",
        "postgres",
        POINT_QUERY,
    ),
    (
        "PostgreSQL: a query, against the fastest call",
        "postgres-no-reset",
        POINT_QUERY,
    ),
    (
        "sqlx: a query",
        "sqlx",
        ["sqlx: 64 tasks", "sqlx: 64 tasks, 1 ms added"],
    ),
    (
        "diesel-async: a query",
        "diesel-async",
        [
            "diesel-async: 64 tasks",
            "diesel-async: 64 tasks, 1 ms added",
        ],
    ),
    (
        "diesel: a query, 16 threads",
        "diesel",
        ["diesel: 16 threads", "diesel: 16 threads, 1 ms added"],
    ),
    (
        "MySQL: a query",
        "mysql",
        ["point SELECT, 64 tasks", "point SELECT, +1 ms, 64 tasks"],
    ),
];
const POINT_QUERY: [&str; 2] = ["point query, 64 tasks", "point query, 64 tasks, 1 ms added"];
/// The name and the colour of a subject's two bars.
const DISTANCES: [(&str, &str); 2] = [("loopback", "#8fc9b8"), ("1 ms away", "#1a7f64")];

const WIDTH: f64 = 960.0;
const TOP: f64 = 62.0;
const BAR_HEIGHT: f64 = 16.0;
const SUBJECT_HEIGHT: f64 = 44.0;
/// Where a lead of 1 falls, and how far each doubling goes.
const LEVEL: f64 = 420.0;
const DOUBLING: f64 = 90.0;

/// Writes `docs/headline.svg`: pinjam's lead over the best peer, on a logarithmic scale.
pub fn draw_chart() {
    let bottom = TOP + SUBJECT_HEIGHT * SUBJECTS.len() as f64;
    let height = bottom + 28.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">Throughput on ten connections, as a multiple of the best peer's</text>
<text x="12" y="44" fill="#6e7781">64 tasks, unless the row says otherwise. Left of 1×, pinjam is slower.</text>
"##
    );
    for lead in [0.5, 1.0, 2.0, 4.0, 8.0] {
        let (x, y) = (x_of(lead), bottom + 17.0);
        let _ = writeln!(
            svg,
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#d8dee4"/><text x="{x}" y="{y}" text-anchor="middle">{lead}×</text>"##
        );
    }
    for (index, (label, table, loads)) in SUBJECTS.into_iter().enumerate() {
        let mut y = TOP + SUBJECT_HEIGHT * index as f64 + 5.0;
        let _ = writeln!(svg, r#"<text x="12" y="{}">{label}</text>"#, y + 21.0);
        for (load, (distance, colour)) in loads.into_iter().zip(DISTANCES) {
            let lead = page::lead(table, load);
            let x = x_of(lead.parse().expect("a lead is a number"));
            let (left, right) = (x.min(LEVEL), x.max(LEVEL));
            let _ = writeln!(
                svg,
                r#"<rect x="{left:.0}" y="{y}" width="{:.0}" height="{BAR_HEIGHT}" fill="{colour}"/><text x="{:.0}" y="{}">{lead}× {distance}</text>"#,
                (right - left).max(1.0),
                right + 6.0,
                y + 13.0,
            );
            y += BAR_HEIGHT + 1.0;
        }
    }
    page::write_file("headline.svg", &(svg + "</svg>\n"));
}

fn x_of(lead: f64) -> f64 {
    LEVEL + lead.log2() * DOUBLING
}
