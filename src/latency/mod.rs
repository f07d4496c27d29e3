//! Timing: which calls are timed, the log of those calls, and the latency that they show.

mod estimate;
mod log;
mod sampler;
#[cfg(test)]
mod tests;

pub(crate) use self::estimate::LatencyEstimate;
pub(crate) use self::log::{CallLog, ResponseProgress, Sample};
pub(crate) use self::sampler::{Sampler, is_call_sampled};
