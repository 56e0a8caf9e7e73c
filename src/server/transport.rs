//! Connections, from accepting one to draining it.
//!
//! tonic's own server cannot reload a certificate, spread connection ages or choose a connection's thread, so this puts
//! tonic's services on hyper directly.

mod activity;
mod certificates;
mod cork;
mod descriptors;
mod drain;
mod refusals;
mod settings_frames;
mod stream_limit;
mod threads;
mod web;

use std::cell::RefCell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{FutureExt, TryFutureExt, future};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tonic::body::Body;

use self::activity::Activity;
pub use self::certificates::{Certificates, TlsFiles};
use self::cork::Corked;
use self::refusals::RefusedHandshakes;
use self::settings_frames::{MAX_PAYLOAD_BYTES, SettingsWriter, without_later_acknowledgements};
use self::stream_limit::{MAX_STREAMS, StreamLimit};
pub use self::threads::ServingThreads;
use super::callers::CallerId;
use super::layers::{Handler, Response};
use super::method::Method;

/// This leaves room for the large tokens of users in many groups.
const MAX_HEADER_BYTES: u32 = 32 << 10;
/// HTTP/2's flow-control window has room for an ordinary request on every stream, so that no call is opened and then
/// left waiting for its body.
const CONNECTION_WINDOW: u32 = 4 << 20;
/// How long a peer gets for each step before its first call: its first byte, its TLS handshake, and HTTP/2's preface.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a peer that has sent nothing still gets once the replica is shutting down.
const FIRST_BYTE_TIMEOUT_AT_SHUTDOWN: Duration = Duration::from_secs(1);
/// How long the calls on a connection get to finish after its GOAWAY.
const CONNECTION_DRAIN_TIMEOUT: Duration = Duration::from_secs(300);
/// A peer that has sent nothing for this long is pinged, to find out whether it has frozen or vanished.
const PING_AFTER: Duration = Duration::from_secs(30);
/// How long that peer gets to answer.
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// The length of the fixed text with which every HTTP/2 client begins.
const PREFACE_BYTES: usize = 24;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// What a listener's clients speak.
#[derive(Clone, Copy)]
pub enum Protocol {
    Http2,
    Http1Or2,
}

/// What all of a replica's listeners share.
#[derive(Clone)]
pub struct Transport {
    threads: Arc<ServingThreads>,
    max_connections: usize,
    max_connection_age: Duration,
    /// How long a connection may have no call. No other wait for a peer is longer than this.
    idle_timeout: Duration,
    connections: TaskTracker,
    refusals: Arc<RefusedHandshakes>,
    /// This is cancelled when the replica shuts down.
    closing: CancellationToken,
}

impl Transport {
    pub fn new(threads: ServingThreads, max_connection_age: Duration, idle_timeout: Duration) -> Self {
        Self {
            threads: Arc::new(threads),
            max_connections: descriptors::make_room_for_connections(),
            max_connection_age,
            idle_timeout,
            connections: TaskTracker::new(),
            refusals: Arc::default(),
            closing: CancellationToken::new(),
        }
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn handshake_timeout(&self) -> Duration {
        HANDSHAKE_TIMEOUT.min(self.idle_timeout)
    }

    /// Serves the listener in the background, until [`Self::close`].
    pub fn serve(
        &self,
        listener: TcpListener,
        protocol: Protocol,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) {
        tokio::spawn(self.clone().accept_connections(listener, protocol, certificates, handler));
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
        protocol: Protocol,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) {
        while let Some((socket, peer)) = self.closing.run_until_cancelled(accept(&listener)).await {
            if self.connections() >= self.max_connections {
                tracing::debug!("too many connections");
                continue;
            }

            // The socket leaves this runtime, to be registered with that of the thread which serves it.
            let Ok(socket) = socket.into_std() else { continue };
            let connection =
                self.clone().serve_connection(socket, peer, protocol, certificates.clone(), handler.clone());
            self.threads.spawn(self.connections.track_future(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%error, "connection lost");
                }
            }));
        }
    }

    /// Waits for the peer to speak, makes the TLS handshake if the listener has one, and serves its calls.
    async fn serve_connection(
        self,
        socket: std::net::TcpStream,
        peer: SocketAddr,
        protocol: Protocol,
        certificates: Option<Arc<Certificates>>,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let socket = TcpStream::from_std(socket)?;
        socket.set_nodelay(true)?;
        let port = socket.local_addr()?.port();

        // A peer that says nothing would count as a connection for ever, and hold up a shutdown.
        let shutting_down = self.closing.cancelled().then(|()| sleep(FIRST_BYTE_TIMEOUT_AT_SHUTDOWN));
        tokio::select! {
            first_byte = timeout(self.handshake_timeout(), socket.readable()) => first_byte??,
            () = shutting_down => return Ok(()),
        }

        let Some(certificates) = certificates else {
            return self.serve_calls(socket, protocol, CallerId::Connection(peer), handler).await;
        };
        let handshake = timeout(self.handshake_timeout(), certificates.acceptor().accept(socket)).await?;
        // Other kinds of error come from TCP probes, which just hang up.
        if let Err(error) = &handshake
            && error.kind() == io::ErrorKind::InvalidData
        {
            self.refusals.record(peer, port, error);
        }

        let socket = handshake?;
        let (_, session) = socket.get_ref();
        let caller = match session.peer_certificates() {
            Some([certificate, ..]) => CallerId::Certificate(certificate.as_ref().into()),
            _ => CallerId::Connection(peer),
        };
        self.serve_calls(socket, protocol, caller, handler).await
    }

    async fn serve_calls(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        protocol: Protocol,
        caller: CallerId,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        match protocol {
            Protocol::Http2 => self.serve_http2(socket, caller, handler).await,
            Protocol::Http1Or2 => self.serve_web(socket, caller, handler).await,
        }
    }

    /// Serves calls until the peer closes the connection, or until it is drained: for being idle, for its age, or
    /// for a shutdown.
    async fn serve_http2(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        caller: CallerId,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let socket = Corked::new(socket);

        // hyper would wait for the preface for ever, so it is read here and then handed on.
        let mut reader = socket.clone();
        let mut preface = [0; PREFACE_BYTES];
        timeout(self.handshake_timeout(), reader.read_exact(&mut preface)).await??;
        let stream_limit = StreamLimit::default();
        let io = tokio::io::join(
            io::Cursor::new(preface).chain(without_later_acknowledgements(reader)),
            SettingsWriter::new(socket.clone(), stream_limit.clone()),
        );

        let draining = CancellationToken::new();
        let activity = Activity::default();
        let service = hyper_service(handler, caller, activity.clone(), stream_limit.clone(), draining.clone());
        let mut connection = pin!(self.http2_settings().serve_connection(TokioIo::new(io), service));

        // This waits in a task of its own, so that a busy connection does not poll timers and a shared token for every
        // call.
        let time_to_drain = AbortOnDropHandle::new(tokio::spawn(self.clone().until_time_to_drain(activity)));
        tokio::select! {
            biased;
            // This comes first, so that the connection announces a change in the same poll.
            never = stream_limit.adjust() => match never {},
            outcome = socket.drive(&mut connection) => return Ok(outcome??),
            _ = time_to_drain => {}
        }

        // GOAWAY comes before the streams are ended, so that a client reopens them elsewhere.
        connection.as_mut().graceful_shutdown();
        draining.cancel();
        let outcome = timeout(CONNECTION_DRAIN_TIMEOUT, socket.drive(connection)).await?;
        Ok(outcome??)
    }

    async fn until_time_to_drain(self, activity: Activity) {
        tokio::select! {
            () = self.closing.cancelled() => {}
            () = sleep(with_jitter(self.max_connection_age)) => {}
            () = activity.idle_for(self.idle_timeout) => {}
        }
    }

    fn http2_settings(&self) -> http2::Builder<TokioExecutor> {
        let mut settings = http2::Builder::new(TokioExecutor::new());
        settings
            .max_concurrent_streams(MAX_STREAMS)
            // Calls whose deadlines pass together are no attack, and their resets must not close the connection.
            .max_pending_accept_reset_streams(8 * MAX_STREAMS as usize)
            // Nor must the resets that answer the rest of a shed request. A reset drops its call and frees what it held.
            .max_local_error_reset_streams(None)
            .max_frame_size(MAX_PAYLOAD_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER.min(self.idle_timeout))
            .keep_alive_timeout(PING_TIMEOUT.min(self.idle_timeout))
            .auto_date_header(false);
        settings
    }
}

/// Waits for the next connection, however many attempts to accept one fail.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            // The peer gave up while it waited to be accepted.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            // The process is most likely out of file descriptors, which trying again at once will not cure.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
}

/// Adapts a handler to hyper, for one connection. Its streaming replies end when `draining` is cancelled.
fn hyper_service(
    handler: impl Handler,
    caller: CallerId,
    activity: Activity,
    stream_limit: StreamLimit,
    draining: CancellationToken,
) -> impl Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send + 'static> {
    // hyper calls a service through `&self`, and tower through `&mut self`.
    let handler = RefCell::new(handler);
    hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let call = activity.open_call();
        let open_streams = activity.open_calls();
        let arrived = Instant::now();
        let stream = Method::of(&request).is_stream().then(|| (draining.clone(), stream_limit.open_lasting_stream()));
        let responding = caller.clone().scope(handler.borrow_mut().call(request.map(Body::new)));

        let stream_limit = stream_limit.clone();
        let first_poll = future::lazy(move |_| stream_limit.record_wait(arrived.elapsed(), open_streams));
        first_poll.then(|()| responding).map_ok(|response| match stream {
            Some((draining, lasting)) => response.map(|body| drain::end_on_drain(body, draining, (call, lasting))),
            None => response,
        })
    })
}

/// Changes an age by up to a tenth, so that the connections which a new replica gained together do not leave together.
fn with_jitter(age: Duration) -> Duration {
    let factor = 0.9 + 0.2 * fastrand::f64();
    Duration::try_from_secs_f64(age.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}
