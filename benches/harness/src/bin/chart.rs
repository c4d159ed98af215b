//! Redraws the chart from the tables of the performance page.

fn main() {
    harness::draw_chart();
}
