//! Tells a client of each change to its connection's limit on streams.
//!
//! HTTP/2 lets a server send new SETTINGS at any time, but hyper cannot. So they are written here, between hyper's
//! frames, and their acknowledgements are kept from hyper, which would take them for a protocol error.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use futures::{TryStreamExt, future};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::{StreamReader, poll_write_buf};

use super::stream_limit::{MAX_STREAMS, StreamLimit};

/// The largest payload that hyper tells a client to send.
pub const MAX_PAYLOAD_BYTES: u32 = 16 << 10;
/// A frame's header has three bytes of length, its type, its flags, and four bytes of stream number.
const HEADER_BYTES: usize = 9;
const LENGTH_BYTES: usize = 3;
const SETTINGS_ACKNOWLEDGEMENT: [u8; HEADER_BYTES] = [0, 0, 0, 4, 1, 0, 0, 0, 0];
const HEADER_OF_ONE_SETTING: [u8; HEADER_BYTES] = [0, 0, 6, 4, 0, 0, 0, 0, 0];
const SETTINGS_MAX_CONCURRENT_STREAMS: u16 = 3;

/// A client's frames, less every acknowledgement of SETTINGS but the first, which is for hyper's own.
pub fn without_later_acknowledgements(frames: impl AsyncRead + Unpin) -> impl AsyncRead + Unpin {
    let frames = LengthDelimitedCodec::builder()
        .length_field_length(LENGTH_BYTES)
        .length_adjustment(HEADER_BYTES as isize)
        .num_skip(0)
        .max_frame_length(HEADER_BYTES + MAX_PAYLOAD_BYTES as usize)
        .new_read(frames);

    let mut has_seen_first = false;
    StreamReader::new(frames.try_filter(move |frame| {
        let is_later = frame[..] == SETTINGS_ACKNOWLEDGEMENT && std::mem::replace(&mut has_seen_first, true);
        future::ready(!is_later)
    }))
}

/// Adds SETTINGS to what hyper writes, whenever the limit has changed.
pub struct SettingsWriter<W> {
    socket: W,
    limit: StreamLimit,
    announced: u32,
    /// What is left of a frame that the socket could not take at once.
    unsent: BytesMut,
}

impl<W: AsyncWrite + Unpin> SettingsWriter<W> {
    pub fn new(socket: W, limit: StreamLimit) -> Self {
        Self { socket, limit, announced: MAX_STREAMS, unsent: BytesMut::new() }
    }

    fn poll_send_frame(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.unsent.has_remaining() {
            if ready!(poll_write_buf(Pin::new(&mut self.socket), cx, &mut self.unsent))? == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for SettingsWriter<W> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_send_frame(cx))?;
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    /// hyper flushes each time that it is polled, and only once it has written whole frames.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let limit = self.limit.current();
        if limit != self.announced && self.unsent.is_empty() {
            self.announced = limit;
            self.unsent.put_slice(&HEADER_OF_ONE_SETTING);
            self.unsent.put_u16(SETTINGS_MAX_CONCURRENT_STREAMS);
            self.unsent.put_u32(limit);
        }
        ready!(self.poll_send_frame(cx))?;
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
