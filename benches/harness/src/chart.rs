//! A bar for each load: how many times better than the best peer, on a logarithmic scale.

use std::fmt::Write;

use crate::table::{Row, digits};

const WIDTH: f64 = 960.0;
const TOP: f64 = 46.0;
const ROW_HEIGHT: f64 = 28.0;
/// Where a lead of 1 falls, and how far each doubling goes.
const LEVEL: f64 = 460.0;
const DOUBLING: f64 = 48.0;

pub(crate) fn draw(rows: &[Row]) -> String {
    let bottom = TOP + ROW_HEIGHT * rows.len() as f64;
    let height = bottom + 28.0;
    let x_of = |lead: f64| LEVEL + lead.clamp(1.0 / 16.0, 64.0).log2() * DOUBLING;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#24292f">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">One acquire and return: pinjam's lead over the best peer</text>
"##
    );
    for lead in [0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0] {
        let (x, y) = (x_of(lead), bottom + 17.0);
        let _ = writeln!(
            svg,
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#d8dee4"/><text x="{x}" y="{y}" text-anchor="middle">{lead}×</text>"##
        );
    }
    for (index, row) in rows.iter().enumerate() {
        let Some((peer, lead)) = row.best_peer() else {
            continue;
        };
        let y = TOP + ROW_HEIGHT * index as f64 + 5.0;
        let (left, right) = (x_of(lead).min(LEVEL), x_of(lead).max(LEVEL));
        let colour = if lead >= 1.0 { "#1a7f64" } else { "#cf222e" };
        let _ = writeln!(
            svg,
            r##"<text x="12" y="{line}">{load}</text><rect x="{left:.0}" y="{y}" width="{width:.0}" height="18" fill="{colour}"/><text x="{label:.0}" y="{line}">{lead}× {peer}</text><text x="{edge}" y="{line}" text-anchor="end" fill="#6e7781">hop {hop:.0} ns</text>"##,
            line = y + 14.0,
            load = row.load,
            hop = row.hop,
            edge = WIDTH - 12.0,
            width = (right - left).max(1.0),
            label = right + 6.0,
            lead = digits(lead),
        );
    }
    svg + "</svg>\n"
}
