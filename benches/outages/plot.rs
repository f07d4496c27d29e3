//! Plots the results of the calls in one outage, with a panel for each of three candidates.

use std::ops::Range;

use plotters::coord::Shift;
use plotters::prelude::*;
use tower::BoxError;

use crate::call::Call;
use crate::candidates::{Candidate, HYSTRIX, NO_BREAKER, TOWER_BREAKER};
use crate::replay::{Decision, WrongDecisions, replay_calls};
use crate::scenarios::OUTAGE;
use crate::traffic::Traffic;

const RATE: f64 = 400.0;
const SEED: u64 = 0;
/// The time shown on each side of the outage.
const MARGIN_SECS: f64 = 8.0;
const BAR_WIDTH_SECS: f64 = 0.1;
/// The width of the axis labels to the left of the panels.
const LEFT_MARGIN_PIXELS: i32 = 56;

const PANELS: [(&str, Candidate); 3] = [
    ("No breaker", NO_BREAKER),
    ("A model of Hystrix's defaults", HYSTRIX),
    ("tower-breaker's defaults", TOWER_BREAKER),
];

/// Ordered from the bottom of a bar to its top. Wrong decisions have the saturated colours.
const CATEGORIES: [(&str, RGBColor); 4] = [
    ("sent, failed", RGBColor(200, 45, 45)),
    ("refused, would have succeeded", RGBColor(245, 170, 30)),
    ("refused, would have failed", RGBColor(222, 225, 230)),
    ("sent, succeeded", RGBColor(150, 195, 230)),
];

fn get_category_index(call: &Call, decision: Decision) -> usize {
    match (decision == Decision::Sent, call.result.will_fail()) {
        (true, true) => 0,
        (false, false) => 1,
        (false, true) => 2,
        (true, false) => 3,
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Bar = [u32; CATEGORIES.len()];

pub fn draw_plot(path: &str) -> Result<(), BoxError> {
    let traffic = Traffic::from_incident(OUTAGE, RATE, SEED);
    let outage = traffic.episodes[0].clone();
    let calls: Vec<Call> = traffic.generate_calls().collect();
    let outage_secs = outage.end - outage.start;

    let root = SVGBackend::new(path, (860, 500)).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, body) = root.split_vertically(72);
    let (body, footer) = body.split_vertically(402);
    let title = format!("A backend fails for {outage_secs:.0} seconds under {RATE} calls a second");
    header.draw_text(&title, &build_font(24), (LEFT_MARGIN_PIXELS, 12))?;
    draw_legend(&header)?;
    footer.draw_text("seconds since the outage began", &build_font(16), (350, 0))?;

    for (area, (name, candidate)) in body.split_evenly((PANELS.len(), 1)).iter().zip(&PANELS) {
        let time_range = -MARGIN_SECS..outage_secs + MARGIN_SECS;
        let mut bars =
            vec![Bar::default(); ((time_range.end - time_range.start) / BAR_WIDTH_SECS) as usize];
        let mut wrong_decisions = WrongDecisions::default();
        replay_calls(calls.iter().copied(), candidate, SEED, |call, decision| {
            wrong_decisions.record_decision(call, decision);
            let position = (call.start - outage.start - time_range.start) / BAR_WIDTH_SECS;
            if (0.0..bars.len() as f64).contains(&position) {
                bars[position as usize][get_category_index(call, decision)] += 1;
            }
        });
        let WrongDecisions {
            failed_count,
            refused_count,
        } = wrong_decisions;
        let caption = format!(
            "{name}: {failed_count} failing calls sent, {refused_count} good calls refused"
        );
        area.draw_text(&caption, &build_font(18), (LEFT_MARGIN_PIXELS, 6))?;
        draw_bars(area, time_range, &bars)?;
    }
    root.present()?;
    println!("Wrote {path}");
    Ok(())
}

fn draw_legend(area: &Area) -> Result<(), BoxError> {
    let mut x = LEFT_MARGIN_PIXELS;
    for (label, colour) in CATEGORIES {
        area.draw(&Rectangle::new([(x, 45), (x + 14, 59)], colour.filled()))?;
        area.draw_text(label, &build_font(16), (x + 20, 46))?;
        x += 44 + 7 * label.len() as i32;
    }
    Ok(())
}

fn draw_bars(area: &Area, time_range: Range<f64>, bars: &[Bar]) -> Result<(), BoxError> {
    let mut chart = ChartBuilder::on(area)
        .margin_top(28)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(LEFT_MARGIN_PIXELS)
        .build_cartesian_2d(time_range.clone(), 0.0..1.0)?;

    // Each band is drawn from the axis up, so the taller ones must come first.
    for (top, (_, colour)) in CATEGORIES.iter().enumerate().rev() {
        let compute_height = |bar: &Bar| {
            f64::from(bar[..=top].iter().sum::<u32>()) / f64::from(bar.iter().sum::<u32>().max(1))
        };
        let mut left = time_range.start;
        let runs = bars.chunk_by(|a, b| compute_height(a) == compute_height(b));
        let outline = runs.flat_map(|run| {
            let edges = [left, left + run.len() as f64 * BAR_WIDTH_SECS];
            left = edges[1];
            edges.map(|x| (x, compute_height(&run[0])))
        });
        chart.draw_series(AreaSeries::new(outline, 0.0, colour))?;
    }
    chart
        .configure_mesh()
        .disable_mesh()
        .label_style(build_font(15))
        .x_label_formatter(&|seconds| format!("{seconds:.0}"))
        .y_labels(3)
        .y_label_formatter(&|ratio| format!("{:.0}%", ratio * 100.0))
        .draw()?;
    Ok(())
}

fn build_font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().into()
}
