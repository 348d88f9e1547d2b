//! What a client has learned about the addresses of a cluster's nodes.

use std::collections::{HashMap, HashSet};

use anabranch_core::Error;

use crate::address::Address;

#[derive(Default)]
pub(super) struct AddressBook {
    /// Each node that is known, and the URL's host that last led to it.
    pub(super) nodes: HashMap<Address, Option<Address>>,
    /// The nodes that metadata has named.
    pub(super) in_metadata: HashSet<Address>,
    /// Why a node's own address failed when it was last dialled.
    pub(super) failures: HashMap<Address, Error>,
    /// A node that hangs still accepts connections, so each new one starts at the next host.
    pub(super) next_seed: usize,
}
