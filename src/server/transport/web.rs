//! Connections to the HTTP port, whose clients may speak HTTP/1.1 or HTTP/2.

use std::pin::pin;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::activity::Activity;
use super::stream_limit::{MAX_STREAMS, StreamLimit};
use super::{CONNECTION_DRAIN_TIMEOUT, MAX_HEADER_BYTES, Transport, hyper_service};
use crate::server::callers::CallerId;
use crate::server::layers::Handler;

impl Transport {
    pub(super) async fn serve_web(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        caller: CallerId,
        handler: impl Handler,
    ) -> anyhow::Result<()> {
        let mut settings = auto::Builder::new(TokioExecutor::new());
        settings.http1().timer(TokioTimer::new()).header_read_timeout(self.handshake_timeout());
        settings.http2().max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEADER_BYTES);

        let activity = Activity::default();
        // This port has no streams to end, and its limit on streams is fixed.
        let service =
            hyper_service(handler, caller, activity.clone(), StreamLimit::default(), CancellationToken::new());
        let mut connection = pin!(settings.serve_connection(TokioIo::new(socket), service));
        let outcome = tokio::select! {
            outcome = &mut connection => outcome,
            () = self.clone().until_time_to_drain(activity) => {
                connection.as_mut().graceful_shutdown();
                timeout(CONNECTION_DRAIN_TIMEOUT.min(self.idle_timeout), connection).await?
            }
        };
        outcome.map_err(anyhow::Error::from_boxed)
    }
}
