//! The interface to a shared store: transactions on named sets whose members expire.
//!
//! A store contains no circuit breaker logic, so [`Store`] is all that another database needs.

use std::ops::RangeInclusive;
use std::time::Duration;

use tower::BoxError;

/// The upper bound of the `ttl` of an [`Action::Insert`].
pub const MAX_TTL: Duration = Duration::from_secs(30);

/// A database that the replicas of a fleet share.
///
/// It holds named sets of strings. Each member expires by the store's clock, and a set with no
/// members uses no memory.
pub trait Store: Send + Sync + 'static {
    /// Executes `transactions` in order, each atomically, in one round trip.
    ///
    /// A transaction ends at the first action that is rejected, and its earlier actions keep their
    /// effect. The result has one list for each transaction, with one [`Reply`] for each action
    /// that was accepted.
    ///
    /// The coordinator drops the future after a timeout. A later call must then reconnect if needed.
    ///
    /// # Errors
    ///
    /// If the store is unavailable. The error is logged, so it must not contain credentials.
    fn execute_transactions(
        &self,
        transactions: &[Transaction],
    ) -> impl Future<Output = Result<Vec<Vec<Reply>>, BoxError>> + Send;
}

/// Actions that execute in order, each with the name of its set.
pub type Transaction = Vec<(String, Action)>;

/// An operation on one set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Adds `member` or replaces its expiry. The reply counts 1 if it is new, and 0 otherwise.
    Insert {
        /// The string to add.
        member: String,
        /// The time until `member` expires, at most [`MAX_TTL`]. With `None` it does not expire.
        ttl: Option<Duration>,
        /// The action is rejected if `member` is new and the set already has this many members.
        capacity: u32,
    },
    /// Removes `member`. The reply counts 0.
    Remove {
        /// The string to remove, which may be absent.
        member: String,
    },
    /// Removes all members. The reply counts 0.
    Clear,
    /// Counts the members of a set whose members all expire.
    Count {
        /// The action is rejected if the count is outside this range.
        required: RangeInclusive<u32>,
    },
    /// Lists the members, in any order.
    List {
        /// The maximum number of members in the reply.
        limit: u32,
    },
}

/// The result of an accepted [`Action`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The result of every action except [`Action::List`].
    Count(u32),
    /// The result of [`Action::List`].
    Members(Vec<String>),
}
