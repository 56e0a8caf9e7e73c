//! Gathers all that a connection has ready to send into one write, as `TCP_CORK` would.
//!
//! h2 flushes after every message over 256 bytes, and again for its trailers. Each write is a packet and wakes the
//! client, and costs about as much as deciding where a pod fits.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

/// A socket that ignores `flush`. What is written leaves when the buffer is full, or when [`Self::drive`] sends it.
/// Clones share the socket: hyper owns one, and the code that drives hyper another.
pub struct Corked<S>(Arc<Mutex<BufWriter<S>>>);

impl<S> Clone for Corked<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: AsyncWrite + Unpin> Corked<S> {
    pub fn new(socket: S) -> Self {
        Self(Arc::new(Mutex::new(BufWriter::new(socket))))
    }

    fn with_writer<T>(&self, act: impl FnOnce(Pin<&mut BufWriter<S>>) -> T) -> T {
        act(Pin::new(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Runs the connection that writes to this socket, and flushes whenever it has to wait.
    pub async fn drive<T>(&self, connection: impl Future<Output = T>) -> io::Result<T> {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            if let Poll::Ready(outcome) = connection.as_mut().poll(cx) {
                return Poll::Ready(Ok(outcome));
            }
            ready!(self.with_writer(|writer| writer.poll_flush(cx)))?;
            Poll::Pending
        })
        .await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.with_writer(|writer| writer.poll_read(cx, buffer))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.with_writer(|writer| writer.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with_writer(|writer| writer.poll_shutdown(cx))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn bytes_leave_when_the_connection_waits_and_not_when_it_flushes() {
        let socket = Corked::new(Vec::new());
        let sent = || socket.with_writer(|writer| BufWriter::get_ref(&writer).clone());
        let connection = poll_fn(|cx| {
            for part in [&b"message, "[..], b"trailers"] {
                assert!(pin!(socket.clone()).poll_write(cx, part).is_ready());
                assert!(pin!(socket.clone()).poll_flush(cx).is_ready());
            }
            assert_eq!(sent(), b"");
            Poll::<()>::Pending
        });
        assert!(socket.drive(connection).now_or_never().is_none());
        assert_eq!(sent(), b"message, trailers");
    }
}
