//! A store with its type erased and a timeout on each round trip.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tower::BoxError;

use super::protocol::MALFORMED_REPLY;
use super::store::{Reply, Store, Transaction};

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

type StoreResult = Result<Vec<Vec<Reply>>, BoxError>;

trait DynStore: Send + Sync {
    fn execute_boxed<'a>(&'a self, transactions: &'a [Transaction]) -> BoxFuture<'a, StoreResult>;
}

impl<S: Store> DynStore for S {
    fn execute_boxed<'a>(&'a self, transactions: &'a [Transaction]) -> BoxFuture<'a, StoreResult> {
        Box::pin(self.execute_transactions(transactions))
    }
}

#[derive(Clone)]
pub(super) struct StoreClient(Arc<dyn DynStore>);

impl StoreClient {
    pub(super) fn new(store: impl Store) -> Self {
        Self(Arc::new(store))
    }

    /// On success, the result has the length of `transactions`.
    pub(super) async fn execute_transactions(&self, transactions: &[Transaction]) -> StoreResult {
        let replies = tokio::time::timeout(STORE_TIMEOUT, self.0.execute_boxed(transactions))
            .await
            .map_err(|_| format!("the store did not reply within {STORE_TIMEOUT:?}"))??;
        if replies.len() != transactions.len() {
            return Err(MALFORMED_REPLY.into());
        }
        Ok(replies)
    }
}
