//! Summarises samples in tables.

use comfy_table::{CellAlignment, Table, presets};

use crate::peers::{FAILSAFE, RECLOSER, RESILIENCE, SEATBELT};
use crate::row::{BARE, RowResult, TOWER_BREAKER};

/// A candidate with fewer valid samples is shown as `-`.
const MIN_SAMPLE_COUNT: usize = 10;

impl RowResult {
    fn compute_quartiles(&self, name: &str) -> Option<[f64; 3]> {
        let series = self.series.iter().find(|series| series.name == name)?;
        let mut sorted = series.nanos.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted.len() >= MIN_SAMPLE_COUNT)
            .then(|| [1, 2, 3].map(|quartile| sorted[sorted.len() * quartile / 4]))
    }

    fn compute_median(&self, name: &str) -> Option<f64> {
        self.compute_quartiles(name).map(|[_, median, _]| median)
    }

    fn compute_overhead(&self, name: &str) -> Option<f64> {
        Some(self.compute_median(name)? - self.compute_median(BARE)?)
    }

    /// Formats the bare time, the overhead of `name` and half of its interquartile range.
    fn format_times(&self, name: &str) -> [String; 3] {
        let quartiles = self.compute_quartiles(name);
        let spread = quartiles.map(|[lower, _, upper]| (upper - lower) / 2.0);
        [
            self.compute_median(BARE),
            self.compute_overhead(name),
            spread,
        ]
        .map(format_nanos)
    }

    fn format_ratio(&self) -> Option<String> {
        let peer = self.peer?;
        let ratio = self.compute_overhead(TOWER_BREAKER)? / self.compute_overhead(peer)?;
        Some(format!("{ratio:.2}x {peer}"))
    }
}

pub fn print_comparisons(rows: &[RowResult]) {
    let peers = [FAILSAFE, RECLOSER, SEATBELT, RESILIENCE];
    let header = [
        &["ns added", BARE, TOWER_BREAKER, "±"][..],
        &peers,
        &["ratio"],
    ]
    .concat();
    let lines = rows.iter().map(|row| {
        let mut line = vec![row.name.to_owned()];
        line.extend(row.format_times(TOWER_BREAKER));
        line.extend(peers.map(|peer| format_nanos(row.compute_overhead(peer))));
        line.push(row.format_ratio().unwrap_or("-".into()));
        line
    });
    print_table(&header, lines.collect());
}

pub fn print_paths(rows: &[RowResult]) {
    let mut lines = Vec::new();
    for row in rows {
        for series in row.series.iter().filter(|series| series.name != BARE) {
            let mut line = vec![format!("{}: {}", row.name, series.name)];
            line.extend(row.format_times(series.name));
            lines.push(line);
        }
    }
    print_table(&["path", BARE, "ns added", "±"], lines);
}

fn format_nanos(nanos: Option<f64>) -> String {
    nanos.map_or("-".into(), |nanos| format!("{nanos:.1}"))
}

fn print_table(header: &[&str], lines: Vec<Vec<String>>) {
    if lines.is_empty() {
        return;
    }
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(header)
        .add_rows(lines);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    println!("\n{table}");
}
