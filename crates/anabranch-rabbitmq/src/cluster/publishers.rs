//! The names under which a client publishes, and the channels on which they are declared.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::address::Address;
use crate::connection::Channel;
use crate::names;

/// Ids must reach the broker in order, so writers that share a name take turns.
type PublisherMutex = tokio::sync::Mutex<Publisher>;
pub(crate) type SharedPublisher = Arc<PublisherMutex>;

/// A client's publishers, by stream and name. A connection takes each name once per stream.
pub(crate) struct Publishers {
    ordinary_name: String,
    last_ordinary_id: AtomicU64,
    in_use: Mutex<HashMap<(String, String), Weak<PublisherMutex>>>,
}

impl Publishers {
    pub(crate) fn new() -> Self {
        let (last_ordinary_id, in_use) = Default::default();
        Self { ordinary_name: names::random_publisher(), last_ordinary_id, in_use }
    }

    /// The name that all unnamed producers share, because a partition remembers only 255 names.
    pub(crate) fn ordinary_name(&self) -> &str {
        &self.ordinary_name
    }

    /// Returns the first of `count` new ids. The caller must hold an ordinary publisher's mutex.
    pub(crate) fn take_ordinary_ids(&self, count: u64) -> u64 {
        self.last_ordinary_id.fetch_add(count, Ordering::Relaxed) + 1
    }

    pub(crate) fn get(&self, stream: &str, name: &str) -> SharedPublisher {
        let (mut in_use, key) = (self.in_use.lock(), (stream.into(), name.into()));
        in_use.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, publisher| publisher.strong_count() > 0);
            }
            let publisher = Arc::new(Publisher { name: name.into(), declared: None }.into());
            in_use.insert(key, Arc::downgrade(&publisher));
            publisher
        })
    }
}

pub(crate) struct Publisher {
    pub(crate) name: String,
    pub(crate) declared: Option<DeclaredPublisher>,
}

pub(crate) struct DeclaredPublisher {
    pub(crate) channel: Channel,
    pub(crate) leader: Option<Address>,
    pub(crate) since: Instant,
    pub(crate) has_unconfirmed: bool,
}

impl Drop for DeclaredPublisher {
    /// Closes a connection that has unconfirmed events. The broker stops reading one at 50,000 of
    /// those, and counts even events that it will never confirm. Closing also frees the unsent
    /// frames.
    fn drop(&mut self) {
        if self.has_unconfirmed {
            self.channel.connection.abandon("events on it went unconfirmed");
        }
    }
}
