//! Reading and writing whole frames.

use std::io;
use std::time::Duration;

use anabranch_core::BufferPool;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Smaller frames get a buffer of their own size, so that an event that is kept pins no large one.
const POOLED_FRAME_BYTES: usize = 64 << 10;

/// A size off the wire reserves no more than this ahead of the bytes themselves.
const RESERVED_BYTES: usize = 4 << 20;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Shares a frame's buffer, which then goes back to where it came from.
pub(crate) fn share_frame(pool: &BufferPool, frame: Vec<u8>) -> Bytes {
    if frame.len() >= POOLED_FRAME_BYTES { pool.share(frame) } else { frame.into() }
}

/// Reads `size` bytes, and fails if nothing arrives for `silence`.
pub(super) async fn read_frame(
    socket: &mut (impl AsyncRead + Unpin),
    size: usize,
    pool: &BufferPool,
    silence: Duration,
    on_progress: impl Fn(),
) -> io::Result<Vec<u8>> {
    let mut frame = if size >= POOLED_FRAME_BYTES { pool.take() } else { Vec::new() };
    frame.clear();
    while frame.len() < size {
        let missing = size - frame.len();
        frame.reserve(missing.min(RESERVED_BYTES));
        let mut rest = (&mut *socket).take(missing as u64);
        if unless_silent(silence, rest.read_buf(&mut frame)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        on_progress();
    }
    Ok(frame)
}

pub(super) async fn unless_silent<T>(
    silence: Duration,
    reading: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(silence, reading).await.unwrap_or_else(|_| {
        let message = format!("the broker was silent for {}s", silence.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    })
}

pub(super) async fn write_now(
    socket: &mut (impl AsyncWrite + Unpin),
    frame: &[u8],
) -> io::Result<()> {
    socket.write_all(frame).await?;
    socket.flush().await
}
