//! HAProxy and nginx as child processes, with passive health checks on and retries off.

use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs, io};

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tower::BoxError;

const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum ProxyKind {
    Haproxy,
    Nginx,
}

/// Each proxy runs as one foreground process, which is killed when this is dropped.
pub struct Proxy {
    pub address: SocketAddr,
    _process: Child,
    _config_directory: TempDir,
}

impl Proxy {
    /// Returns `None` if the program is not installed.
    pub async fn start_process(
        kind: ProxyKind,
        backends: &[SocketAddr],
    ) -> Result<Option<Self>, BoxError> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let config_directory = TempDir::new()?;
        let directory = config_directory.path();
        let (program, arguments, config) = match kind {
            ProxyKind::Haproxy => {
                let config = format_haproxy_config(address, backends);
                ("haproxy", &["-db", "-f"][..], config)
            }
            ProxyKind::Nginx => {
                let config = format_nginx_config(address, backends, directory);
                ("nginx", &["-e", "stderr", "-c"][..], config)
            }
        };
        let config_path = directory.join("proxy.conf");
        fs::write(&config_path, config)?;
        let log_path = directory.join("proxy.log");
        // Debian installs both in /usr/sbin, which is not on a user's PATH.
        let search_path = format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default());
        let spawned = Command::new(program)
            .args(arguments)
            .arg(config_path)
            .env("PATH", search_path)
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log_path)?)
            .kill_on_drop(true)
            .spawn();
        let process = match spawned {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            spawned => spawned?,
        };
        if timeout(STARTUP_TIMEOUT, wait_until_listening(address))
            .await
            .is_err()
        {
            let log = fs::read_to_string(log_path)?;
            return Err(
                format!("{program} did not listen within {STARTUP_TIMEOUT:?}: {log}").into(),
            );
        }
        Ok(Some(Self {
            address,
            _process: process,
            _config_directory: config_directory,
        }))
    }
}

async fn wait_until_listening(address: SocketAddr) {
    while TcpStream::connect(address).await.is_err() {
        sleep(Duration::from_millis(20)).await;
    }
}

/// `observe` needs an active check, which is also what returns a server to service.
fn format_haproxy_config(address: SocketAddr, backends: &[SocketAddr]) -> String {
    let servers: String = (backends.iter().enumerate())
        .map(|(index, backend)| format!("    server s{index} {backend}\n"))
        .collect();
    format!(
        "global
    nbthread 1
    maxconn 400
listen pool
    mode http
    bind {address}
    timeout connect 1s
    timeout client 10s
    timeout server 10s
    retries 0
    balance leastconn
    option httpchk GET /health
    default-server check observe layer7 on-error mark-down
{servers}"
    )
}

/// A 503 counts as a failure only if `proxy_next_upstream` lists it. One try disables the retry.
fn format_nginx_config(address: SocketAddr, backends: &[SocketAddr], directory: &Path) -> String {
    let directory = directory.display();
    let servers: String = (backends.iter())
        .map(|backend| format!("server {backend}; "))
        .collect();
    let temporary_paths: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|module| format!("{module}_temp_path {directory}/{module}; "))
        .concat();
    format!(
        "daemon off;
master_process off;
pid {directory}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary_paths}
    upstream pool {{ least_conn; {servers} keepalive 64; }}
    server {{
        listen {address};
        location / {{
            proxy_pass http://pool;
            proxy_http_version 1.1;
            proxy_set_header Connection \"\";
            proxy_next_upstream error timeout http_503;
            proxy_next_upstream_tries 1;
        }}
    }}
}}
"
    )
}
