//! Connections, from accepting one to draining it.
//!
//! tonic's own server cannot reload a certificate, spread connection ages or choose a connection's thread, so this puts
//! tonic's services on hyper directly.

mod certificates;
mod cork;
mod drain;
mod threads;

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryFutureExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;

pub use self::certificates::{Certificates, TlsFiles};
use self::cork::Corked;
pub use self::threads::ServingThreads;
use super::layers::{Handler, Response};
use super::method::Method;
use super::telemetry;

const MAX_CONNECTIONS: usize = 10_000;
/// Past this a client holds its calls back, which costs the server nothing.
const STREAMS_PER_CONNECTION: u32 = 1024;
/// This leaves room for the large tokens of users in many groups.
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// HTTP/2's flow-control window has room for an ordinary request on every stream, so that no call is opened and then
/// left waiting for its body.
const CONNECTION_WINDOW: u32 = 4 << 20;
/// How long a peer gets to send its first byte, and then to finish its TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer that has sent nothing still gets once the replica is shutting down.
const FIRST_BYTE_TIMEOUT_AT_SHUTDOWN: Duration = Duration::from_secs(1);
/// How long the calls on a connection get to finish after its GOAWAY.
const CONNECTION_DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// What all of a replica's listeners share.
#[derive(Clone)]
pub struct Transport {
    threads: Arc<ServingThreads>,
    max_connection_age: Duration,
    connections: TaskTracker,
    /// This is cancelled when the replica shuts down.
    closing: CancellationToken,
}

impl Transport {
    pub fn new(threads: ServingThreads, max_connection_age: Duration) -> Self {
        Self {
            threads: Arc::new(threads),
            max_connection_age,
            connections: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// Serves the listener in the background, until [`Self::close`].
    pub fn serve(&self, listener: TcpListener, certificates: Option<Arc<Certificates>>, handler: impl Handler) {
        tokio::spawn(self.clone().accept_connections(listener, certificates, handler));
    }

    /// Closes the listeners and drains every connection. The future resolves when the last has ended.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    async fn accept_connections(
        self,
        listener: TcpListener,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) {
        let mut incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(TCP_KEEPALIVE));
        while let Some(accepted) = self.closing.run_until_cancelled(incoming.next()).await.flatten() {
            // The socket leaves this runtime, to be registered with that of the thread which serves it.
            let socket = match accepted.and_then(TcpStream::into_std) {
                Ok(socket) => socket,
                Err(error) => {
                    // The process is most likely out of file descriptors, which trying again at once will not cure.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    continue;
                }
            };
            if self.connections() >= MAX_CONNECTIONS {
                tracing::debug!("too many connections");
                continue;
            }

            let connection = self.clone().serve_connection(socket, certificates.clone(), handler.clone());
            self.threads.spawn(self.connections.track_future(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%error, "connection lost");
                }
            }));
        }
    }

    /// Waits for the peer to speak, makes the TLS handshake if the listener has one, and serves HTTP/2.
    async fn serve_connection(
        self,
        socket: std::net::TcpStream,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let socket = TcpStream::from_std(socket)?;

        // A peer that says nothing would count as a connection for ever, and hold up a shutdown.
        let shutting_down = self.closing.cancelled().then(|()| sleep(FIRST_BYTE_TIMEOUT_AT_SHUTDOWN));
        tokio::select! {
            first_byte = timeout(HANDSHAKE_TIMEOUT, socket.readable()) => first_byte??,
            () = shutting_down => return Ok(()),
        }

        let Some(certificates) = certificates else { return self.serve_http2(socket, handler).await };
        let handshake = timeout(HANDSHAKE_TIMEOUT, certificates.acceptor().accept(socket)).await?;
        // Other kinds of error come from TCP probes, which just hang up.
        if handshake.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
            telemetry::count_refused_handshake();
        }
        self.serve_http2(handshake?, handler).await
    }

    /// Serves calls until the peer closes the connection, or until it is drained for its age or for a shutdown.
    async fn serve_http2(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let draining = CancellationToken::new();
        let socket = Corked::new(socket);
        let service = hyper_service(handler, draining.clone());
        let mut connection = pin!(http2_settings().serve_connection(TokioIo::new(socket.clone()), service));

        // This waits in a task of its own, so that a busy connection does not poll a timer and a shared token for every
        // call.
        let old_or_closing = timeout(with_jitter(self.max_connection_age), self.closing.clone().cancelled_owned());
        let time_to_drain = AbortOnDropHandle::new(tokio::spawn(old_or_closing));
        tokio::select! {
            biased;
            outcome = socket.drive(&mut connection) => return Ok(outcome??),
            _ = time_to_drain => {}
        }

        // GOAWAY comes before the streams are ended, so that a client reopens them elsewhere.
        connection.as_mut().graceful_shutdown();
        draining.cancel();
        let outcome = timeout(CONNECTION_DRAIN_TIMEOUT, socket.drive(connection)).await?;
        Ok(outcome??)
    }
}

/// Adapts a handler to hyper, for one connection. Its streaming replies end when `draining` is cancelled.
fn hyper_service(
    handler: impl Handler,
    draining: CancellationToken,
) -> impl Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static> {
    // hyper calls a service through `&self`, and tower through `&mut self`.
    let handler = RefCell::new(handler);
    hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let draining = if Method::of(&request).is_stream() { Some(draining.clone()) } else { None };
        let responding = handler.borrow_mut().call(request.map(Body::new));
        responding.map_ok(|response| match draining {
            Some(draining) => response.map(|body| drain::end_on_drain(body, draining)),
            None => response,
        })
    })
}

fn http2_settings() -> http2::Builder<TokioExecutor> {
    let mut settings = http2::Builder::new(TokioExecutor::new());
    settings
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // Calls whose deadlines pass together are no attack, and their resets must not close the connection.
        .max_pending_accept_reset_streams(8 * STREAMS_PER_CONNECTION as usize)
        // Nor must the resets that answer the rest of a shed request. A reset drops its call, which frees what it held.
        .max_local_error_reset_streams(None)
        .max_header_list_size(MAX_HEADER_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .auto_date_header(false);
    settings
}

/// Changes an age by up to a tenth, so that the connections which a new replica gained together do not leave together.
fn with_jitter(age: Duration) -> Duration {
    let factor = 0.9 + 0.2 * fastrand::f64();
    Duration::try_from_secs_f64(age.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
