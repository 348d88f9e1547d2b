//! Which address to dial. A node advertises one that may mean nothing here, or even lead to another
//! broker: behind Docker's port mapping or a load balancer, only the URL's hosts work.

use std::sync::Arc;

use anabranch_core::{Error, ErrorKind, Result};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::Cluster;
use crate::address::Address;
use crate::connection::{Connection, Role};
use crate::retry::is_transient;

/// A load balancer picks the node, so each of its addresses is dialled up to this often.
const TRIES_PER_SEED: usize = 10;

impl Cluster {
    pub(super) fn add_node(&self, node: &Address) {
        let mut address_book = self.address_book.lock();
        address_book.nodes.entry(node.clone()).or_default();
        address_book.in_metadata.insert(node.clone());
    }

    /// Whether there is no telling which of the nodes in metadata `connection` leads to.
    pub(crate) fn is_unidentified(&self, connection: &Connection) -> bool {
        let info = &connection.info;
        info.may_differ_in_metadata && !self.address_book.lock().in_metadata.contains(&info.node)
    }

    pub(crate) fn why_unreachable(&self, node: &Address) -> Option<Error> {
        self.address_book.lock().failures.get(node).cloned()
    }

    /// Tries the URL's hosts, and then the nodes that it has heard of.
    pub(super) async fn dial_any(&self, role: Role) -> Result<Arc<Connection>> {
        let (seeds, mut failures) = (&self.config().seeds, Vec::new());
        let (first, mut kind) = (self.address_book.lock().next_seed, ErrorKind::Unavailable);
        for index in (first..first + seeds.len()).map(|index| index % seeds.len()) {
            match self.dial_seed(&seeds[index], role).await {
                Err(error) if is_transient(&error) => failures.push(error.to_string()),
                // One node may have the vhost down, or be at its limit on connections.
                Err(error)
                    if error.kind() == ErrorKind::AccessDenied && self.dialer.has_logged_in() =>
                {
                    failures.push(error.to_string());
                    kind = ErrorKind::AccessDenied;
                }
                outcome => {
                    self.address_book.lock().next_seed = index + 1;
                    return outcome;
                }
            }
        }
        let nodes = self.address_book.lock().nodes.clone();
        for node in nodes.iter().filter_map(|(node, seed)| seed.is_none().then_some(node)) {
            if let Ok(connection) = self.dialer.dial(node, role).await {
                return Ok(connection);
            }
        }
        Err(Error::new(kind, failures.join("; and ")))
    }

    /// Connects to `node`, or to another node if it cannot be reached. The address that `node`
    /// advertises is dialled only if none of the URL's hosts is known to lead to it.
    pub(super) async fn dial_node(&self, role: Role, node: &Address) -> Result<Arc<Connection>> {
        self.try_new_seeds().await;
        let known_seed = self.address_book.lock().nodes.get(node).cloned().flatten();
        let mut fallback = None;
        let direct = match &known_seed {
            None => self.dialer.dial(node, role).await,
            Some(seed) => match self.dial_seed_for(seed, role, node).await {
                Ok(other) if other.info.node != *node => {
                    fallback = Some(Ok(other));
                    self.dialer.dial(node, role).await
                }
                outcome => outcome,
            },
        };
        let Err(failure) = direct else { return direct };
        self.address_book.lock().failures.insert(node.clone(), failure.clone());

        let seeds = self.config().seeds.iter();
        for seed in seeds.filter(|&seed| seed != node && Some(seed) != known_seed.as_ref()) {
            match self.dial_seed_for(seed, role, node).await {
                Ok(connection) if connection.info.node == *node => return Ok(connection),
                Err(_) if matches!(fallback, Some(Ok(_))) => {}
                outcome => fallback = Some(outcome),
            }
        }
        match fallback {
            Some(Err(second)) if second.to_string() != failure.to_string() => {
                Err(second.context(failure))
            }
            fallback => fallback.unwrap_or(Err(failure)),
        }
    }

    /// Learns where the URL's other hosts lead, before any advertised address is trusted.
    async fn try_new_seeds(&self) {
        let is_known =
            |seed| self.address_book.lock().nodes.values().flatten().any(|known| known == seed);
        let new_seeds = self.config().seeds.iter().filter(|&seed| !is_known(seed));
        let trying =
            || join_all(new_seeds.map(|seed| self.dial_seed(seed, Role::Lookup))).map(drop);
        self.seeds_tried.get_or_init(trying).await;
    }

    /// Dials `seed` until it leads to `node`, and gives the last connection if it never does.
    async fn dial_seed_for(
        &self,
        seed: &Address,
        role: Role,
        node: &Address,
    ) -> Result<Arc<Connection>> {
        for _ in 1..TRIES_PER_SEED {
            let connection = self.dial_seed(seed, role).await?;
            // If the node advertises `seed` itself, that is no load balancer, so another try is no
            // use.
            if [node, seed].contains(&&connection.info.node) {
                return Ok(connection);
            }
        }
        self.dial_seed(seed, role).await
    }

    async fn dial_seed(&self, seed: &Address, role: Role) -> Result<Arc<Connection>> {
        let connection = self.dialer.dial(seed, role).await?;
        self.address_book.lock().nodes.insert(connection.info.node.clone(), Some(seed.clone()));
        Ok(connection)
    }
}
