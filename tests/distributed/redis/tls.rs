//! Mutual TLS with a password, in each topology.

use std::fs;

use rcgen::{CertifiedKey, generate_simple_self_signed};
use tempfile::TempDir;
use tower_breaker::distributed::{Coordinator, RedisStore};

use super::server::{Server, find_free_port, is_server_installed};
use super::{assert_override_is_shared, wait_until};
use crate::fleet::{NAME, Replica};

/// A self-signed certificate, which serves as the root, the server's and the client's.
struct Identity {
    certificate_pem: String,
    private_key_pem: String,
    directory: TempDir,
}

impl Identity {
    fn new() -> Self {
        let CertifiedKey { cert, signing_key } =
            generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let identity = Self {
            certificate_pem: cert.pem(),
            private_key_pem: signing_key.serialize_pem(),
            directory: TempDir::new().unwrap(),
        };
        let directory = identity.directory.path();
        fs::write(directory.join("cert.pem"), &identity.certificate_pem).unwrap();
        fs::write(directory.join("key.pem"), &identity.private_key_pem).unwrap();
        identity
    }

    fn start_server(&self, config: &str) -> Server {
        let directory = self.directory.path().display();
        Server::start_with_config(&format!(
            "port 0\ntls-port PORT\ntls-replication yes\n\
             tls-cert-file {directory}/cert.pem\ntls-key-file {directory}/key.pem\n\
             tls-ca-cert-file {directory}/cert.pem\n{config}"
        ))
    }

    fn configure_store(&self, store: RedisStore) -> RedisStore {
        (store.with_password("hunter2"))
            .with_root_certificate(&*self.certificate_pem)
            .unwrap()
            .with_client_certificate(&*self.certificate_pem, &*self.private_key_pem)
            .unwrap()
    }
}

fn format_tls_url(server: &Server) -> String {
    format!("rediss://127.0.0.1:{}", server.port)
}

#[tokio::test]
async fn standalone_and_sentinel_stores_connect_with_tls() {
    if !is_server_installed() {
        return;
    }
    let identity = Identity::new();
    let primary = identity.start_server("requirepass hunter2");
    let store = RedisStore::new(format_tls_url(&primary)).unwrap();
    assert_override_is_shared(&Replica::new(identity.configure_store(store))).await;

    let sentinel = identity.start_server(&format!(
        "requirepass hunter3\nsentinel monitor primary 127.0.0.1 {} 1\n\
         sentinel auth-pass primary hunter2",
        primary.port
    ));
    let url = format!("rediss://:hunter3@127.0.0.1:{}/2", sentinel.port);
    let store = RedisStore::new_sentinel([url], "primary").unwrap();
    assert_override_is_shared(&Replica::new(identity.configure_store(store))).await;

    let store = RedisStore::new(format_tls_url(&primary)).unwrap();
    let operator = Coordinator::new(Identity::new().configure_store(store));
    wait_until("the untrusted certificate is rejected", async || {
        let error = operator.force_open(NAME).await.unwrap_err();
        error.to_string().contains("invalid peer certificate")
    })
    .await;
}

#[tokio::test]
async fn cluster_store_connects_with_tls() {
    if !is_server_installed() {
        return;
    }
    let identity = Identity::new();
    let plain_port = find_free_port();
    let node = identity.start_server(&format!(
        "port {plain_port}\nrequirepass hunter2\ncluster-enabled yes\ntls-cluster yes\n\
         cluster-port {}\ncluster-announce-ip 127.0.0.1",
        find_free_port()
    ));
    let client = redis::Client::open(format!("redis://:hunter2@127.0.0.1:{plain_port}")).unwrap();
    let mut command = redis::cmd("CLUSTER");
    let command = command.arg(("ADDSLOTSRANGE", 0, 16383));
    command.exec(&mut client.get_connection().unwrap()).unwrap();

    let store = RedisStore::new_cluster([format_tls_url(&node)]).unwrap();
    assert_override_is_shared(&Replica::new(identity.configure_store(store))).await;
}
