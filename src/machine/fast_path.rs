//! The one word that a call reads in place of taking the lock.

use crate::outcome::Completion;
use crate::telemetry::Reason;

/// From the high bits down: the generation, the reason for refusals, the sampling level and flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FastPathState(pub(crate) u64);

const GENERATION_SHIFT: u32 = 32;
const REASON_SHIFT: u32 = 16;
const LEVEL_SHIFT: u32 = 8;

impl FastPathState {
    /// Some call may be refused, so `poll_ready` must ask.
    pub(super) const MAY_REFUSE: u64 = 1;
    /// Every call is refused until a deadline.
    pub(super) const IS_OPEN: u64 = 1 << 1;
    pub(super) const TRACKS_SUCCESSES: u64 = 1 << 2;
    /// Covers dropped calls too.
    pub(super) const TRACKS_FAILURES: u64 = 1 << 3;
    /// Every completion must be counted in metrics too.
    const HAS_METRICS: u64 = 1 << 4;

    pub(super) fn new(generation: u32, reason: Reason, sampling_level: u32, flags: u64) -> Self {
        Self(
            u64::from(generation) << GENERATION_SHIFT
                | (reason as u64) << REASON_SHIFT
                | u64::from(sampling_level) << LEVEL_SHIFT
                | flags,
        )
    }

    pub(crate) fn with_metrics(self) -> Self {
        Self(self.0 | Self::HAS_METRICS)
    }

    #[inline]
    pub(crate) fn get_generation(self) -> u32 {
        (self.0 >> GENERATION_SHIFT) as u32
    }

    #[inline]
    pub(crate) fn get_reason(self) -> Reason {
        Reason::VALUES[usize::from((self.0 >> REASON_SHIFT) as u8)]
    }

    /// At level 0, every admission takes the lock.
    #[inline]
    pub(crate) fn get_sampling_level(self) -> u32 {
        u32::from((self.0 >> LEVEL_SHIFT) as u8)
    }

    #[inline]
    pub(crate) fn may_refuse(self) -> bool {
        self.0 & Self::MAY_REFUSE != 0
    }

    #[inline]
    pub(crate) fn is_open(self) -> bool {
        self.0 & Self::IS_OPEN != 0
    }

    #[inline]
    pub(crate) fn has_metrics(self) -> bool {
        self.0 & Self::HAS_METRICS != 0
    }

    /// Whether the machine can do without the completion of an untimed call of `generation`.
    #[inline(always)]
    pub(crate) fn can_skip(self, generation: u32, completion: &Completion) -> bool {
        let flag = match completion {
            Completion::Ignored => return true,
            Completion::Success => Self::TRACKS_SUCCESSES,
            Completion::Failure(failure) if !failure.opens_circuit => Self::TRACKS_FAILURES,
            Completion::Dropped(_) => Self::TRACKS_FAILURES,
            _ => return false,
        };
        self.get_generation() == generation && self.0 & flag == 0
    }
}
