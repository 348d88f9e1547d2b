//! A connection's task: frames in, frames out, and heartbeats.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anabranch_core::BufferPool;
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::multiplexer::{Frame, Multiplexer};
use super::socket::{Socket, read_frame, unless_silent};
use crate::wire::{Command, Inbound, Malformed, Request};

/// Chunks ignore the agreed frame size, so this is the only limit.
const MAX_INBOUND_BYTES: u32 = 1 << 30;

const HEARTBEAT_BYTES: u32 = 4;
const BUFFER_BYTES: usize = 32 << 10;
const CLOSE_TIME_LIMIT: Duration = Duration::from_secs(1);

/// Closes the multiplexer when the task ends, however it does, so that nobody waits for it.
struct CloseOnDrop(Arc<Multiplexer>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close("its task has ended");
    }
}

pub(super) async fn run(
    socket: Box<dyn Socket>,
    mux: Arc<Multiplexer>,
    outbox: UnboundedReceiver<Frame>,
    heartbeat: Option<Duration>,
    buffers: BufferPool,
    unused: CancellationToken,
) {
    let CloseOnDrop(mux) = &CloseOnDrop(mux);
    let (reader, writer) = tokio::io::split(socket);
    let [pause, silence] = heartbeat.map_or([Duration::MAX; 2], |every| [every / 2, every * 2]);
    let failure = tokio::select! {
        Err(failure) = read(reader, mux, &buffers, silence) => failure,
        Err(failure) = write(writer, outbox, pause) => failure,
        () = mux.closed.cancelled() => return,
        () = send_close(mux, &unused) => return,
    };
    match failure.kind() {
        io::ErrorKind::UnexpectedEof => mux.close("the other side closed it"),
        _ => mux.close(&failure.to_string()),
    };
}

async fn read(
    socket: impl AsyncRead + Unpin,
    mux: &Arc<Multiplexer>,
    buffers: &BufferPool,
    silence: Duration,
) -> io::Result<Infallible> {
    let unreadable = |fault| io::Error::other(anabranch_core::Error::from(fault));
    let mut socket = BufReader::with_capacity(BUFFER_BYTES, socket);
    loop {
        let size = unless_silent(silence, socket.read_u32()).await?;
        if size > MAX_INBOUND_BYTES {
            return Err(unreadable(Malformed("it takes more than 1 GiB")));
        }
        let on_progress = || {
            mux.progress.fetch_add((size > HEARTBEAT_BYTES).into(), Ordering::Relaxed);
        };
        let frame = read_frame(&mut socket, size as usize, buffers, silence, on_progress).await?;
        mux.dispatch(Inbound::parse(frame).map_err(unreadable)?);
    }
}

async fn write(
    socket: impl AsyncWrite + Unpin,
    mut outbox: UnboundedReceiver<Frame>,
    longest_pause: Duration,
) -> io::Result<Infallible> {
    let mut socket = BufWriter::with_capacity(BUFFER_BYTES, socket);
    loop {
        let next = timeout(longest_pause, outbox.recv()).await.ok().flatten();
        for part in next.unwrap_or_else(|| [Command::Heartbeat.encode(), Bytes::new()]) {
            socket.write_all(&part).await?;
        }
        if outbox.is_empty() {
            socket.flush().await?;
        }
    }
}

/// Sends Close once the connection is unused. Otherwise the broker logs a warning.
async fn send_close(mux: &Multiplexer, unused: &CancellationToken) {
    unused.cancelled().await;
    tokio::select! {
        _ = mux.ask(Request::Close, None) => {}
        () = sleep(CLOSE_TIME_LIMIT) => {}
    }
}
