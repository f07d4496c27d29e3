//! Five HTTP servers on loopback, some of which have a fault.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

const BACKEND_COUNT: usize = 5;
const SUCCESS_LATENCY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Fault {
    pub name: &'static str,
    pub backend_count: usize,
    pub kind: FaultKind,
}

#[derive(Clone, Copy)]
pub enum FaultKind {
    /// Closes the connection without a response, for this fraction of the requests.
    Disconnect(f64),
    /// Returns 503 for this fraction of the requests.
    Unavailable(f64),
    /// Multiplies the latency by this factor.
    Slowdown(u32),
}

type FaultCell = Arc<OnceLock<FaultKind>>;

/// The servers stop accepting connections when this is dropped.
#[derive(Default)]
pub struct Backends {
    pub addresses: Vec<SocketAddr>,
    faults: Vec<FaultCell>,
    servers: JoinSet<io::Result<()>>,
}

impl Backends {
    pub async fn start_servers() -> io::Result<Self> {
        let mut backends = Self::default();
        for _ in 0..BACKEND_COUNT {
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let fault = FaultCell::default();
            backends.addresses.push(listener.local_addr()?);
            backends.faults.push(fault.clone());
            backends.servers.spawn(accept_connections(listener, fault));
        }
        Ok(backends)
    }

    pub fn inject_fault(&self, fault: Fault) {
        for cell in &self.faults[..fault.backend_count] {
            cell.get_or_init(|| fault.kind);
        }
    }
}

async fn accept_connections(listener: TcpListener, fault: FaultCell) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let fault = fault.clone();
        let service = service_fn(move |request| handle_request(request, fault.get().copied()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// `/health` always succeeds, as a shallow health check does.
async fn handle_request(
    request: Request<Incoming>,
    fault: Option<FaultKind>,
) -> io::Result<Response<String>> {
    let mut response = Response::default();
    match fault {
        _ if request.uri().path() == "/health" => {}
        Some(FaultKind::Disconnect(ratio)) if fastrand::f64() < ratio => {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Some(FaultKind::Unavailable(ratio)) if fastrand::f64() < ratio => {
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
        }
        Some(FaultKind::Slowdown(factor)) => sleep(SUCCESS_LATENCY * factor).await,
        _ => sleep(SUCCESS_LATENCY).await,
    }
    Ok(response)
}
