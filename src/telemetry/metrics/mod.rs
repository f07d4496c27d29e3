//! Exports a circuit through the `metrics` facade.

mod circuit;
mod labels;
mod series;

pub(super) use self::circuit::CircuitMetrics;
