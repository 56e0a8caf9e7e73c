//! A client for unary gRPC calls that speaks HTTP/2 directly, without the cost of tonic's layers and without retries.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use http::{HeaderMap, HeaderValue, Request, Uri, header};
use tokio::net::TcpStream;
use tokio::time::{timeout, timeout_at};
use tonic::Code;

use crate::tally::Outcome;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The flow-control window, which is wide enough that an answer never waits for it.
const WINDOW_BYTES: u32 = 1 << 30;
/// The limit on streams that is assumed until the server's settings arrive. It is the least that HTTP/2 recommends.
const INITIAL_STREAMS: usize = 100;

/// Several connections to one server, which take turns to carry the calls.
pub struct Connections {
    address: SocketAddr,
    all: Vec<Connection>,
    last_used: usize,
}

struct Connection {
    sender: SendRequest<Bytes>,
    /// Each call in flight holds a clone of this, so its reference count gives their number.
    calls: Arc<()>,
}

/// A call that has been sent.
pub struct Call {
    response: ResponseFuture,
    deadline: Instant,
    _in_flight: Arc<()>,
}

impl Connections {
    pub async fn open(address: SocketAddr, count: usize) -> anyhow::Result<Self> {
        let all = futures::future::try_join_all((0..count).map(|_| Connection::open(address))).await?;
        Ok(Self { address, all, last_used: 0 })
    }

    /// Tells whether any connection is below the server's limit on streams.
    pub fn has_room(&self) -> bool {
        self.next_with_room().is_some()
    }

    fn next_with_room(&self) -> Option<usize> {
        let count = self.all.len();
        (1..=count).map(|step| (self.last_used + step) % count).find(|&index| self.all[index].has_room())
    }

    /// Uses the next connection that has room. If none has, the call waits inside one.
    pub async fn send(&mut self, uri: &Uri, body: Bytes, deadline: Instant) -> anyhow::Result<Call> {
        self.last_used = self.next_with_room().unwrap_or(self.last_used);
        let connection = &mut self.all[self.last_used];
        if let Ok(call) = connection.send(uri, body.clone(), deadline) {
            return Ok(call);
        }
        // The server has closed the connection. Nothing of this call has left, so this is not a retry.
        *connection = Connection::open(self.address).await?;
        Ok(connection.send(uri, body, deadline)?)
    }
}

impl Connection {
    async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let connecting = timeout(CONNECT_LIMIT, TcpStream::connect(address));
        let socket = connecting.await?.with_context(|| format!("cannot connect to {address}"))?;
        socket.set_nodelay(true)?;
        let handshake = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .initial_max_send_streams(INITIAL_STREAMS)
            // Under overload, many answers come after their calls were cancelled. That is no reason to hang up.
            .max_local_error_reset_streams(None)
            .handshake(socket);
        let (sender, connection) = handshake.await?;
        tokio::spawn(connection);
        Ok(Self { sender, calls: Arc::default() })
    }

    fn has_room(&self) -> bool {
        Arc::strong_count(&self.calls) - 1 < self.sender.current_max_send_streams()
    }

    fn send(&self, uri: &Uri, body: Bytes, deadline: Instant) -> Result<Call, h2::Error> {
        let millis_left = deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
        let request = Request::post(uri.clone())
            .header(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(header::TE, HeaderValue::from_static("trailers"))
            .header("grpc-timeout", format!("{millis_left}m"))
            .body(())
            .expect("the headers are valid");
        // The handle is cloned because each lets only one call wait for a stream, and a cancelled call frees its stream
        // a moment late.
        let (response, mut stream) = self.sender.clone().send_request(request, false)?;
        stream.send_data(body, true)?;
        Ok(Call { response, deadline, _in_flight: self.calls.clone() })
    }
}

impl Call {
    /// Hands the answer's bytes to `read`. At its deadline the call is cancelled, as any gRPC client would.
    pub async fn finish(self, read: impl FnMut(&[u8])) -> Outcome {
        match timeout_at(self.deadline.into(), receive(self.response, read)).await {
            Ok(Ok(outcome)) if Instant::now() <= self.deadline => outcome,
            Ok(Err(error)) => Outcome::Broken(error.reason().map(u32::from)),
            _ => Outcome::status(Code::DeadlineExceeded),
        }
    }
}

async fn receive(response: ResponseFuture, mut read: impl FnMut(&[u8])) -> Result<Outcome, h2::Error> {
    let (head, mut body) = response.await?.into_parts();
    // A refusal has its status in the headers, and nothing after them.
    if let Some(outcome) = status_in(&head.headers) {
        return Ok(outcome);
    }

    while let Some(chunk) = body.data().await.transpose()? {
        read(&chunk);
        body.flow_control().release_capacity(chunk.len())?;
    }

    let trailers = body.trailers().await?;
    Ok(trailers.as_ref().and_then(status_in).unwrap_or(Outcome::NoStatus(head.status)))
}

fn status_in(headers: &HeaderMap) -> Option<Outcome> {
    headers.get("grpc-status").map(|code| Outcome::status(Code::from_bytes(code.as_bytes())))
}
