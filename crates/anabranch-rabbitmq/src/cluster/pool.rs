//! The connections that one role has to one node.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, Result};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::address::Address;
use crate::connection::Connection;

/// How long a connection to another node is used as a fallback, before the wanted one is tried
/// again.
const FALLBACK_TIME: Duration = Duration::from_secs(30);

/// Locked while dialling, so that a thousand partitions make one connection, or one failure.
#[derive(Default)]
pub(super) struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    connections: Vec<(Instant, Arc<Connection>)>,
    failure: Option<(Instant, Error)>,
    lost: usize,
}

impl Pool {
    pub(super) async fn get(
        &self,
        node: Option<&Address>,
        dial: impl Future<Output = Result<Arc<Connection>>>,
        on_reconnect: impl Fn(),
    ) -> Result<Arc<Connection>> {
        let asked_at = Instant::now();
        let state = &mut *self.0.lock().await;
        state.lost += state.connections.extract_if(.., |(_, known)| !known.is_open()).count();
        state.connections.retain(|(dialled_at, known)| {
            node.is_none_or(|node| known.info.node == *node) || dialled_at.elapsed() < FALLBACK_TIME
        });
        if let Some((_, known)) = state.connections.iter().find(|(_, known)| known.has_room()) {
            return Ok(Arc::clone(known));
        }
        if let Some((_, error)) = state.failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let dialled = Box::pin(dial).await;
        let new =
            dialled.inspect_err(|error| state.failure = Some((Instant::now(), error.clone())))?;
        state.connections.push((Instant::now(), Arc::clone(&new)));
        if let Some(lost) = state.lost.checked_sub(1) {
            state.lost = lost;
            on_reconnect();
        }
        Ok(new)
    }
}
