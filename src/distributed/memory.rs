//! The embedded store.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tower::BoxError;

use super::store::{Action, Reply, Store, Transaction};
use crate::sync::ignore_poison;
use crate::time::Timestamp;

/// A store in this process, for tests and simulations. Clones share their contents, so each
/// simulated replica gets a clone. It reads tokio's clock, which a test can pause.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Database>>);

#[derive(Debug, Default)]
struct Database {
    /// The members of each set, with their expiry.
    sets: HashMap<String, BTreeMap<String, Option<Timestamp>>>,
    /// A lower bound of the earliest expiry in `sets`.
    next_expiry: Option<Timestamp>,
}

impl Store for MemoryStore {
    async fn execute_transactions(
        &self,
        transactions: &[Transaction],
    ) -> Result<Vec<Vec<Reply>>, BoxError> {
        let mut database = ignore_poison(self.0.lock());
        let now = Timestamp::now();
        database.remove_expired(now);
        let execute_transaction = |transaction: &Transaction| {
            transaction
                .iter()
                .map_while(|(set_name, action)| database.execute_action(set_name, action, now))
                .collect()
        };
        Ok(transactions.iter().map(execute_transaction).collect())
    }
}

impl Database {
    fn remove_expired(&mut self, now: Timestamp) {
        if self.next_expiry.is_none_or(|expiry| expiry > now) {
            return;
        }
        self.sets.retain(|_, set| {
            set.retain(|_, expiry| expiry.is_none_or(|expiry| expiry > now));
            !set.is_empty()
        });
        let expiries = self.sets.values().flat_map(BTreeMap::values);
        self.next_expiry = expiries.flatten().copied().min();
    }

    /// Returns `None` if `action` is rejected.
    fn execute_action(&mut self, set_name: &str, action: &Action, now: Timestamp) -> Option<Reply> {
        let set = self.sets.get_mut(set_name);
        let member_count = set.as_ref().map_or(0, |set| set.len() as u32);
        match action {
            Action::Insert {
                member,
                ttl,
                capacity,
            } => {
                let is_new = set.is_none_or(|set| !set.contains_key(member));
                if is_new && member_count >= *capacity {
                    return None;
                }
                let expiry = ttl.map(|ttl| now + ttl);
                self.next_expiry = self.next_expiry.into_iter().chain(expiry).min();
                let set = self.sets.entry(set_name.to_owned()).or_default();
                set.insert(member.clone(), expiry);
                Some(Reply::Count(is_new.into()))
            }
            Action::Remove { member } => {
                if set.is_some_and(|set| set.remove(member).is_some() && set.is_empty()) {
                    self.sets.remove(set_name);
                }
                Some(Reply::Count(0))
            }
            Action::Clear => {
                self.sets.remove(set_name);
                Some(Reply::Count(0))
            }
            Action::Count { required } => required
                .contains(&member_count)
                .then_some(Reply::Count(member_count)),
            Action::List { limit } => {
                let members = set.into_iter().flat_map(|set| set.keys().cloned());
                Some(Reply::Members(members.take(*limit as usize).collect()))
            }
        }
    }
}
