//! A `MemoryStore` that records its requests and injects faults.

use std::sync::{Arc, Mutex, MutexGuard};

use tower::BoxError;
use tower_breaker::distributed::MemoryStore;
use tower_breaker::distributed::store::{Action, Reply, Store, Transaction};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    Error,
    Hang,
    /// Replies of random types and lengths.
    MalformedReplies,
    /// Always lists an outage, accepts no success and grants no lease.
    PermanentOutage,
    /// `PermanentOutage` and `Error` in random alternation.
    IntermittentOutage,
}

#[derive(Default)]
pub struct StoreState {
    pub fault: Fault,
    pub memory: MemoryStore,
    pub round_trip_count: usize,
    /// Every action of every request.
    pub actions: Transaction,
}

#[derive(Clone, Default)]
pub struct FaultyStore(Arc<Mutex<StoreState>>);

impl FaultyStore {
    pub fn lock_state(&self) -> MutexGuard<'_, StoreState> {
        self.0.lock().unwrap()
    }

    pub fn set_fault(&self, fault: Fault) {
        self.lock_state().fault = fault;
    }

    pub fn erase_contents(&self) {
        self.lock_state().memory = MemoryStore::default();
    }
}

impl Store for FaultyStore {
    async fn execute_transactions(
        &self,
        transactions: &[Transaction],
    ) -> Result<Vec<Vec<Reply>>, BoxError> {
        let (fault, memory) = {
            let mut state = self.lock_state();
            state.round_trip_count += 1;
            state.actions.extend(transactions.iter().flatten().cloned());
            (state.fault, state.memory.clone())
        };
        let build_replies = match fault {
            Fault::None => return memory.execute_transactions(transactions).await,
            Fault::Hang => return std::future::pending().await,
            Fault::MalformedReplies => generate_malformed_replies,
            Fault::PermanentOutage => build_outage_replies,
            Fault::IntermittentOutage if fastrand::bool() => build_outage_replies,
            Fault::IntermittentOutage | Fault::Error => return Err("connection refused".into()),
        };
        Ok(transactions.iter().map(build_replies).collect())
    }
}

fn generate_malformed_replies(_: &Transaction) -> Vec<Reply> {
    let generate_reply = |_| match fastrand::bool() {
        true => Reply::Count(fastrand::u32(..)),
        false => Reply::Members(vec![fastrand::char(..).to_string()]),
    };
    (0..fastrand::usize(..5)).map(generate_reply).collect()
}

fn build_outage_replies(transaction: &Transaction) -> Vec<Reply> {
    let build_reply = |(set_name, action): &(String, Action)| match action {
        Action::List { .. } if set_name.ends_with(":outages") => {
            Some(Reply::Members(vec!["v1 outage *".to_owned()]))
        }
        Action::List { .. } => Some(Reply::Members(Vec::new())),
        Action::Count { .. } => Some(Reply::Count(u32::MAX)),
        _ => None,
    };
    transaction.iter().map_while(build_reply).collect()
}

pub async fn insert_member(store: &impl Store, set_name: &str, member: &str) {
    let action = Action::Insert {
        member: member.to_owned(),
        ttl: (!set_name.ends_with(":overrides")).then_some(crate::support::secs(30)),
        capacity: u32::MAX,
    };
    let transactions = [vec![(set_name.to_owned(), action)]];
    store.execute_transactions(&transactions).await.unwrap();
}
