//! A hyper server with a fixed pool of workers, whose capacity is reduced during one period.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::thread;
use std::time::Duration;

use http::Response;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::Instant;

const WORKER_COUNT: usize = 10;
/// Calls per second.
pub const CAPACITY: u32 = 1000;
pub const DEGRADED_CAPACITY: u32 = 300;

pub struct Server {
    pub address: SocketAddr,
    runtime: Runtime,
}

impl Server {
    pub fn new(degraded_period: Range<Instant>) -> io::Result<Self> {
        // The blocking pool provides the workers: its queue is unbounded and FIFO, and it runs a
        // job even if the caller has cancelled the request.
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .max_blocking_threads(WORKER_COUNT)
            .enable_all()
            .build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        runtime.spawn(accept_connections(listener, degraded_period));
        Ok(Self { address, runtime })
    }

    /// Discards the backlog, which can take minutes to drain.
    pub fn stop_runtime(self) {
        self.runtime.shutdown_background();
    }
}

async fn accept_connections(
    listener: TcpListener,
    degraded_period: Range<Instant>,
) -> io::Result<()> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let degraded_period = degraded_period.clone();
        let service = service_fn(move |_| handle_request(degraded_period.clone()));
        // A stream limit would queue calls in the client, where cancellation dequeues them.
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(usize::MAX)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection);
    }
}

async fn handle_request(degraded_period: Range<Instant>) -> Result<Response<String>, JoinError> {
    spawn_blocking(move || {
        let is_degraded = degraded_period.contains(&Instant::now());
        let capacity = if is_degraded {
            DEGRADED_CAPACITY
        } else {
            CAPACITY
        };
        thread::sleep(Duration::from_secs(WORKER_COUNT as u64) / capacity);
        Response::default()
    })
    .await
}
