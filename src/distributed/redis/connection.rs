//! Connects to a standalone server, a cluster or the primary that sentinels name.

use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisResult, ScriptInvocation,
    TlsCertificates, TlsMode, Value,
};

#[derive(Clone, Debug)]
pub(super) enum Topology {
    Standalone,
    Cluster,
    Sentinel { service_name: String },
}

/// It has no `Debug` implementation, because it holds credentials.
pub(super) struct ConnectionSettings {
    pub(super) topology: Topology,
    /// The server, the cluster's initial nodes or the sentinels. Never empty.
    pub(super) nodes: Vec<ConnectionInfo>,
    pub(super) username: Option<String>,
    pub(super) password: Option<String>,
    pub(super) certificates: Option<TlsCertificates>,
}

pub(super) enum Connector {
    Standalone(Client),
    Cluster(redis::cluster::ClusterClient),
    Sentinel(SentinelClient),
}

pub(super) enum Connection {
    Server(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl ConnectionSettings {
    pub(super) fn is_tls(&self) -> bool {
        matches!(self.nodes[0].addr(), ConnectionAddr::TcpTls { .. })
    }

    /// Validates the settings, without I/O.
    pub(super) fn build_connector(&self) -> RedisResult<Connector> {
        let mut nodes = self.nodes.iter().map(|node| self.apply_credentials(node));
        match (&self.topology, self.certificates.clone()) {
            (Topology::Standalone, certificates) => {
                let node = nodes.next().expect("`nodes` is not empty");
                let client = match certificates {
                    Some(certificates) => Client::build_with_tls(node, certificates),
                    None => Client::open(node),
                };
                client.map(Connector::Standalone)
            }
            (Topology::Cluster, certificates) => {
                let builder = ClusterClientBuilder::new(nodes);
                let builder = apply_option(builder, certificates, ClusterClientBuilder::certs);
                builder.build().map(Connector::Cluster)
            }
            (Topology::Sentinel { service_name }, _) => self
                .build_sentinel_client(service_name)
                .map(Connector::Sentinel),
        }
    }

    fn apply_credentials(&self, node: &ConnectionInfo) -> ConnectionInfo {
        use redis::RedisConnectionInfo as Info;
        let info = node.redis_settings().clone();
        let info = apply_option(info, self.username.as_ref(), Info::set_username);
        let info = apply_option(info, self.password.as_ref(), Info::set_password);
        node.clone().set_redis_settings(info)
    }

    fn build_sentinel_client(&self, service_name: &str) -> RedisResult<SentinelClient> {
        use SentinelClientBuilder as Builder;
        let mut addresses: Vec<_> = self.nodes.iter().map(|node| node.addr().clone()).collect();
        // In a fixed order, an unresponsive first sentinel would delay every connection attempt.
        fastrand::shuffle(&mut addresses);
        let sentinel = self.nodes[0].redis_settings();
        let primary = self.apply_credentials(&self.nodes[0]);
        let primary = primary.redis_settings();
        let tls_mode = self.is_tls().then_some(TlsMode::Secure);

        let mut builder = Builder::new(addresses, service_name, SentinelServerType::Master)?
            .set_client_to_redis_db(primary.db());
        builder = apply_option(builder, tls_mode, Builder::set_client_to_redis_tls_mode);
        for (value, set_value) in [
            (
                sentinel.username(),
                Builder::set_client_to_sentinel_username as fn(_, _) -> _,
            ),
            (
                sentinel.password(),
                Builder::set_client_to_sentinel_password,
            ),
            (primary.username(), Builder::set_client_to_redis_username),
            (primary.password(), Builder::set_client_to_redis_password),
        ] {
            builder = apply_option(builder, value, set_value);
        }
        if let Some(certificates) = &self.certificates {
            builder = builder
                .set_client_to_sentinel_certificates(certificates.clone())
                .set_client_to_redis_certificates(certificates.clone());
        }
        builder.build()
    }

    pub(super) async fn open_connection(&self) -> RedisResult<Connection> {
        if self.is_tls() {
            // rustls panics if it has two providers and no default. The error means it has a default.
            #[allow(
                deprecated,
                reason = "an application can install another provider first"
            )]
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        // The coordinator's timeout covers connecting and the response together.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let client = match self.build_connector()? {
            Connector::Standalone(client) => client,
            Connector::Sentinel(mut sentinel) => sentinel.async_get_client().await?,
            Connector::Cluster(client) => {
                return client.get_async_connection().await.map(Connection::Cluster);
            }
        };
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        connection.await.map(Connection::Server)
    }
}

impl Connection {
    pub(super) async fn invoke_script(
        &mut self,
        invocation: &ScriptInvocation<'_>,
    ) -> RedisResult<Vec<Vec<Value>>> {
        match self {
            Self::Server(connection) => invocation.invoke_async(connection).await,
            Self::Cluster(connection) => invocation.invoke_async(connection).await,
        }
    }
}

fn apply_option<B, T>(builder: B, value: Option<T>, set_value: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set_value(builder, value),
        None => builder,
    }
}
