//! The threads that serve all sockets of the process.
//!
//! They are not the caller's, since a handler that blocks one of those would stop the heartbeats, and
//! the broker would drop the connection and its leases.

use std::io;
use std::sync::OnceLock;
use std::thread::available_parallelism;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

/// They only move bytes and run TLS, so a few keep up with many cores.
const CORES_PER_THREAD: usize = 4;

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

/// It starts the threads if need be. A failure to do so is not final.
pub(super) fn handle() -> io::Result<&'static Handle> {
    // A second runtime would have to be dropped, which an async caller must not do.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle());
    }
    let threads = available_parallelism().map_or(1, usize::from).div_ceil(CORES_PER_THREAD);
    let mut builder = Builder::new_multi_thread();
    let runtime =
        builder.worker_threads(threads).thread_name("anabranch-io").enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime).handle())
}
