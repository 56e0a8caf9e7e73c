//! Connections, from accepting one to retiring it.
//!
//! tonic's own server cannot reload a certificate, spread connection ages or choose a connection's thread, so this puts
//! tonic's services on hyper directly.

mod certificates;
mod cork;
mod retirement;
mod threads;

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;

use self::cork::Corked;
pub use self::{
    certificates::{Certificates, TlsFiles},
    threads::Threads,
};
use super::layers::Handler;
use super::rpc::method::Method;
use super::telemetry;

const MAX_CONNECTIONS: usize = 10_000;
/// Past this a client holds its calls back, which costs the server nothing.
const STREAMS_PER_CONNECTION: u32 = 1024;
/// Room for the large tokens of users in many groups.
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// Room for an ordinary request on every stream, so that none is begun and then left waiting for its body.
const CONNECTION_WINDOW: u32 = 4 << 20;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
const LAST_CHANCE_TO_SPEAK: Duration = Duration::from_secs(1);
/// How long the calls on a connection that has come of age get to finish.
const RETIREMENT_LIMIT: Duration = Duration::from_secs(300);

/// What all of a replica's listeners share.
#[derive(Clone)]
pub struct Transport {
    threads: Arc<Threads>,
    max_age: Duration,
    connections: TaskTracker,
    closing: CancellationToken,
}

impl Transport {
    pub fn new(threads: Threads, max_age: Duration) -> Self {
        Self { threads: Arc::new(threads), max_age, connections: TaskTracker::new(), closing: CancellationToken::new() }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    /// Serves the listener in the background, until [`Self::close`].
    pub fn serve(&self, listener: TcpListener, certificates: Option<Arc<Certificates>>, handler: impl Handler) {
        let keepalive = Some(Duration::from_secs(60));
        let mut incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(keepalive);
        let transport = self.clone();
        tokio::spawn(async move {
            while let Some(Some(accepted)) = transport.closing.run_until_cancelled(incoming.next()).await {
                match accepted.and_then(TcpStream::into_std) {
                    Ok(_) if transport.connections() >= MAX_CONNECTIONS => tracing::debug!("too many connections"),
                    Ok(socket) => {
                        let connection = transport.clone().open(socket, certificates.clone(), handler.clone());
                        let logged =
                            connection.map(|end| end.map_err(|error| tracing::debug!(%error, "connection lost")));
                        transport.threads.spawn(transport.connections.track_future(logged));
                    }
                    // Most likely out of file descriptors, which trying again at once will not cure.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                }
            }
        });
    }

    /// Closes the listeners and retires every connection. Resolves when the last has ended.
    pub async fn close(&self) {
        self.closing.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    async fn open(
        self,
        socket: std::net::TcpStream,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let socket = TcpStream::from_std(socket)?;
        // A peer that says nothing would hold its place for ever, and hold up a drain.
        let too_late = self.closing.cancelled().then(|()| sleep(LAST_CHANCE_TO_SPEAK));
        tokio::select! {
            first = timeout(HANDSHAKE_LIMIT, socket.readable()) => first??,
            () = too_late => return Ok(()),
        }
        let Some(certificates) = certificates else { return self.converse(socket, handler).await };
        let secured = timeout(HANDSHAKE_LIMIT, certificates.acceptor().accept(socket)).await?;
        // Not a port check, which just hangs up.
        if secured.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData) {
            telemetry::count_refused_handshake();
        }
        self.converse(secured?, handler).await
    }

    async fn converse(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let retiring = CancellationToken::new();
        let (handler, for_streams) = (RefCell::new(handler), retiring.clone());
        let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
            let retiring = Method::of(&request).is_stream().then(|| for_streams.clone());
            let answer = handler.borrow_mut().call(request.map(Body::new));
            answer.map(|answer| answer.map(|response| response.map(|body| retirement::ending(body, retiring))))
        });
        let socket = Corked::new(socket);
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(STREAMS_PER_CONNECTION)
                // Callers whose deadlines pass together are no attack, and must not cost each other the connection.
                .max_pending_accept_reset_streams(8 * STREAMS_PER_CONNECTION as usize)
                // Nor is the rest of a request that has been shed. A reset drops its call, so it frees what it held.
                .max_local_error_reset_streams(None)
                .max_header_list_size(MAX_HEADER_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .auto_date_header(false)
                .serve_connection(TokioIo::new(socket.clone()), service)
        );
        // Jitter keeps the connections that a new replica gained together from leaving together.
        let age = Duration::try_from_secs_f64(self.max_age.as_secs_f64() * (0.9 + 0.2 * fastrand::f64()));
        let (closing, age) = (self.closing.clone(), age.unwrap_or(Duration::MAX));
        // In a task of its own, so that a busy connection does not poll a timer and a shared token for every call.
        let due = AbortOnDropHandle::new(tokio::spawn(timeout(age, closing.cancelled_owned())));
        tokio::select! {
            biased;
            end = socket.drive(&mut connection) => return Ok(end??),
            _ = due => {}
        }
        // GOAWAY comes first, so that a client reopens its streams elsewhere.
        connection.as_mut().graceful_shutdown();
        retiring.cancel();
        Ok(timeout(RETIREMENT_LIMIT, socket.drive(connection)).await???)
    }
}
