//! Ships paid orders in batches, since the carrier charges by the pickup.

use std::time::Duration;

use anabranch::{Consumer, Stream};

use crate::billing::Receipt;

pub(crate) fn pipeline(receipts: &Stream<Receipt>) -> Consumer {
    // The time limit keeps a quiet partition's parcels from waiting for a full van.
    receipts.group("shipping").for_each_batch(100, Duration::from_secs(2), async |parcels| {
        println!("Shipped {} parcels.", parcels.len());
        Ok(())
    })
}
