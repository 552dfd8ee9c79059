//! Time and memory against the number of pairs, side by side.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::scale::Point;

const INK: RGBColor = RGBColor(31, 100, 180);

pub fn draw(file: &Path, points: &[Point]) -> Result<()> {
    let canvas = SVGBackend::new(file, (880, 330)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let series =
        |value: fn(&Point) -> f64| points.iter().map(|point| (point.pairs as f64, value(point))).collect();
    let panels: [(_, Vec<_>); 2] = [
        ("Cold start, seconds", series(|point| point.cold_seconds)),
        ("Peak RSS, MiB", series(|point| point.peak_mib)),
    ];
    for (area, (title, series)) in canvas.split_evenly((1, 2)).iter().zip(panels) {
        let (right, top) =
            series.iter().fold((1.0_f64, 1.0_f64), |most, (x, y)| (most.0.max(*x), most.1.max(*y)));
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 20))
            .margin(18)
            .x_label_area_size(44)
            .y_label_area_size(44)
            .build_cartesian_2d(0.0..right * 1.05, 0.0..top * 1.1)?;
        let whole = |value: &f64| format!("{value:.0}");
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_labels(6)
            .x_desc("full pairs")
            .label_style(("sans-serif", 15))
            .x_label_formatter(&whole)
            .y_label_formatter(&whole)
            .draw()?;
        chart.draw_series(LineSeries::new(series, INK.filled().stroke_width(2)).point_size(4))?;
    }
    Ok(canvas.present()?)
}
