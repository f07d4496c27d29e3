//! Means of benchmark results.

pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Gives a cell with little traffic the same weight as a cell with much.
pub fn compute_geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    compute_mean(values.into_iter().map(f64::ln)).exp()
}
