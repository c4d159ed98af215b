//! Throughput and waits against size, as SVG.

use std::path::Path;
use std::time::Duration;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Point;

type Line = (&'static str, RGBColor, fn(&Point) -> f64);

pub fn draw(points: &[Point], recommended: &Point, path: &Path) -> anyhow::Result<()> {
    fn millis(wait: Duration) -> f64 {
        wait.as_secs_f64() * 1000.0
    }
    let throughput: [Line; 1] = [("throughput", RGBColor(0, 114, 178), |it| it.per_second)];
    let waits: [Line; 3] = [
        ("worst", RGBColor(213, 94, 0), |it| millis(it.wait.max)),
        ("p95", RGBColor(230, 159, 0), |it| millis(it.wait.p95)),
        ("median", RGBColor(0, 114, 178), |it| millis(it.wait.median)),
    ];

    let page = SVGBackend::new(path, (760, 620)).into_drawing_area();
    page.fill(&WHITE)?;
    let title = format!("Recommended: max_size = {}", recommended.size);
    let (top, bottom) = page
        .titled(&title, ("sans-serif", 24))?
        .split_vertically(295);
    panel(&top, "requests a second", &throughput, points, recommended)?;
    panel(
        &bottom,
        "wait for a connection, ms",
        &waits,
        points,
        recommended,
    )?;
    Ok(page.present()?)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    unit: &str,
    lines: &[Line],
    points: &[Point],
    recommended: &Point,
) -> anyhow::Result<()> {
    let values = lines
        .iter()
        .flat_map(|(.., value)| points.iter().map(value));
    let (right, top) = (
        points.last().map_or(0, |it| it.size) + 1,
        values.fold(0.001, f64::max) * 1.1,
    );
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(40)
        .y_label_area_size(75)
        .build_cartesian_2d(0..right, 0.0..top)?;
    (chart.configure_mesh())
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.08))
        .label_style(("sans-serif", 15))
        .x_desc("pool size")
        .y_desc(unit)
        .y_labels(6)
        .y_label_formatter(&|value| ((value * 1e4).round() / 1e4).to_string())
        .draw()?;

    let marker = [(recommended.size, 0.0), (recommended.size, top)];
    chart.draw_series(DashedLineSeries::new(marker, 5, 4, BLACK.into()))?;
    for &(name, color, value) in lines {
        let style = color.filled().stroke_width(2);
        let line = LineSeries::new(points.iter().map(|it| (it.size, value(it))), style);
        (chart.draw_series(line.point_size(3))?)
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    if lines.len() > 1 {
        (chart.configure_series_labels())
            .position(SeriesLabelPosition::UpperRight)
            .label_font(("sans-serif", 15))
            .background_style(WHITE.mix(0.8))
            .draw()?;
    }
    Ok(())
}
