//! The store on Redis or Valkey.

mod connection;
mod script;

use std::fmt;
use std::sync::{Mutex, MutexGuard};

use redis::{ClientTlsConfig, IntoConnectionInfo, TlsCertificates};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tower::BoxError;

use self::connection::{Connection, ConnectionSettings, Topology};
use super::store::{Reply, Store, Transaction};
use crate::settings::InvalidSetting;
use crate::sync::ignore_poison;

/// A store on Redis 7.0 or later, or on Valkey.
///
/// It connects at the first exchange, and reconnects after any error or timeout, so the server may
/// be down when the program starts. No error, log or `Debug` output contains a password.
///
/// ```
/// use tower_breaker::distributed::RedisStore;
///
/// let store = RedisStore::new("rediss://cache.internal:6380")?
///     .with_password("correct horse")
///     .with_key_prefix("checkout")?;
/// assert!(!format!("{store:?}").contains("horse"));
/// # Ok::<(), tower::BoxError>(())
/// ```
pub struct RedisStore {
    settings: ConnectionSettings,
    key_prefix: String,
    /// A call takes the connection and returns it on success. After an error or a cancellation it is
    /// dropped, since the server may be frozen or no longer the primary.
    idle_connection: Mutex<Option<Connection>>,
}

impl RedisStore {
    /// A store on one server, at `redis://[[username]:password@]host[:port][/database]`. The scheme
    /// `rediss` selects TLS, and `valkey` and `valkeys` are synonyms.
    ///
    /// # Errors
    ///
    /// If `url` is not such a URL.
    pub fn new(url: impl AsRef<str>) -> Result<Self, InvalidSetting> {
        Self::from_urls(Topology::Standalone, [url])
    }

    /// A store on the cluster that contains the nodes at `urls`.
    ///
    /// # Errors
    ///
    /// If `urls` is empty, or its URLs are invalid or differ in credentials or scheme.
    pub fn new_cluster(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, InvalidSetting> {
        Self::from_urls(Topology::Cluster, urls)
    }

    /// A store on the primary that the sentinels at `urls` monitor as `service_name`.
    ///
    /// The scheme, credentials and database of the first URL also apply to the primary.
    /// [`with_username`](Self::with_username) and [`with_password`](Self::with_password) apply to the
    /// primary only.
    ///
    /// # Errors
    ///
    /// If `urls` is empty or contains an invalid URL.
    pub fn new_sentinel(
        urls: impl IntoIterator<Item: AsRef<str>>,
        service_name: impl AsRef<str>,
    ) -> Result<Self, InvalidSetting> {
        let service_name = service_name.as_ref().trim().to_owned();
        Self::from_urls(Topology::Sentinel { service_name }, urls)
    }

    fn from_urls(
        topology: Topology,
        urls: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, InvalidSetting> {
        // The messages omit the URL, which may contain a password.
        let nodes = urls
            .into_iter()
            .map(|url| url.as_ref().trim().into_connection_info())
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| {
                let fix = format!(
                    "must have the form redis://[[username]:password@]host[:port][/database], with \
                     the password percent-encoded or passed to `with_password`: {error}"
                );
                InvalidSetting::new("url", fix)
            })?;
        if nodes.is_empty() {
            return Err(InvalidSetting::new("urls", "must contain at least one URL"));
        }
        let store = Self {
            settings: ConnectionSettings {
                topology,
                nodes,
                username: None,
                password: None,
                certificates: None,
            },
            key_prefix: "tower-breaker".to_owned(),
            idle_connection: Mutex::default(),
        };
        store.validate_setting("urls")
    }

    /// Starts every key with `{key_prefix}:`, in place of `{tower-breaker}:`. Replicas share state
    /// only if their prefixes are equal. In a cluster, all keys of one prefix are in one slot.
    ///
    /// # Errors
    ///
    /// If `key_prefix` is empty or contains a brace.
    pub fn with_key_prefix(mut self, key_prefix: impl AsRef<str>) -> Result<Self, InvalidSetting> {
        let key_prefix = key_prefix.as_ref().trim();
        if key_prefix.is_empty() || key_prefix.contains(['{', '}']) {
            let fix = "must be non-empty and contain no `{` or `}`";
            return Err(InvalidSetting::new("key_prefix", fix));
        }
        key_prefix.clone_into(&mut self.key_prefix);
        Ok(self)
    }

    /// Authenticates as this ACL user, in place of the URL's.
    #[must_use]
    pub fn with_username(mut self, username: impl Into<String>) -> Self {
        self.settings.username = Some(username.into());
        self
    }

    /// Authenticates with `password`, in place of the URL's. It needs no percent-encoding.
    #[must_use]
    pub fn with_password(mut self, password: impl Into<String>) -> Self {
        self.settings.password = Some(password.into());
        self
    }

    /// Trusts the certificate authorities in `certificate_pem`, in place of the operating system's.
    ///
    /// # Errors
    ///
    /// If `certificate_pem` is invalid, or the URL does not select TLS.
    pub fn with_root_certificate(
        self,
        certificate_pem: impl Into<Vec<u8>>,
    ) -> Result<Self, InvalidSetting> {
        self.set_certificate("root_certificate", certificate_pem.into(), |tls, pem| {
            tls.root_cert = Some(pem);
        })
    }

    /// Presents a certificate chain to a server that requires mutual TLS.
    ///
    /// # Errors
    ///
    /// If `certificate_pem` or `private_key_pem` is invalid, or the URL does not select TLS.
    pub fn with_client_certificate(
        self,
        certificate_pem: impl Into<Vec<u8>>,
        private_key_pem: impl Into<Vec<u8>>,
    ) -> Result<Self, InvalidSetting> {
        self.set_certificate("client_certificate", certificate_pem.into(), |tls, pem| {
            tls.client_tls = Some(ClientTlsConfig {
                client_cert: pem,
                client_key: private_key_pem.into(),
            });
        })
    }

    fn set_certificate(
        mut self,
        setting: &str,
        certificate_pem: Vec<u8>,
        set_field: impl FnOnce(&mut TlsCertificates, Vec<u8>),
    ) -> Result<Self, InvalidSetting> {
        if !self.settings.is_tls() {
            let fix = "requires a URL with the scheme rediss:// or valkeys://";
            return Err(InvalidSetting::new(setting, fix));
        }
        // The `redis` crate reads a file path or any other text as an empty certificate list.
        if CertificateDer::from_pem_slice(&certificate_pem).is_err() {
            let fix = "must be the contents of a PEM file with at least one certificate";
            return Err(InvalidSetting::new(setting, fix));
        }
        let certificates = self.settings.certificates.get_or_insert(TlsCertificates {
            client_tls: None,
            root_cert: None,
        });
        set_field(certificates, certificate_pem);
        self.validate_setting(setting)
    }

    fn validate_setting(self, setting: &str) -> Result<Self, InvalidSetting> {
        match self.settings.build_connector() {
            Ok(_) => Ok(self),
            Err(error) => Err(InvalidSetting::new(setting, format!("is invalid: {error}"))),
        }
    }

    fn lock_idle_connection(&self) -> MutexGuard<'_, Option<Connection>> {
        ignore_poison(self.idle_connection.lock())
    }
}

impl Store for RedisStore {
    async fn execute_transactions(
        &self,
        transactions: &[Transaction],
    ) -> Result<Vec<Vec<Reply>>, BoxError> {
        let idle_connection = self.lock_idle_connection().take();
        let mut connection = match idle_connection {
            Some(connection) => connection,
            None => self.settings.open_connection().await?,
        };
        let invocation = script::encode_transactions(&self.key_prefix, transactions);
        let values = connection.invoke_script(&invocation).await?;
        *self.lock_idle_connection() = Some(connection);
        script::decode_replies(values)
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.settings.nodes.iter();
        let addresses: Vec<_> = nodes.map(|node| node.addr().to_string()).collect();
        f.debug_struct("RedisStore")
            .field("topology", &self.settings.topology)
            .field("addresses", &addresses)
            .field("key_prefix", &self.key_prefix)
            .finish_non_exhaustive()
    }
}
