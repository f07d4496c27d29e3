//! Trip rules: each reads the results of a closed circuit and decides when to open it.

mod consecutive;
mod count_window;
mod custom;
pub(crate) mod default;
mod rate;
mod set;
#[cfg(test)]
mod tests;
mod time_window;

pub use self::custom::{Call, TripRule};
pub(crate) use self::custom::{FastPathCounts, RuleTemplate};
pub(crate) use self::rate::RateConfig;
pub use self::rate::Window;
pub(crate) use self::set::{RuleConfig, RuleSet, RuleSubject};
