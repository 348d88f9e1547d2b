//! Books a parcel for each paid order.

use std::collections::HashSet;

use anabranch::{Consumer, Stream};
use tokio::sync::Mutex;

use crate::billing::Receipt;

/// `parcels` stands in for a carrier's API, where a repeat of an order books nothing more.
pub(crate) fn pipeline(receipts: &Stream<Receipt>, parcels: Mutex<HashSet<u64>>) -> Consumer {
    receipts.group("shipping").for_each_with(parcels, async |parcels, receipt| {
        parcels.lock().await.insert(receipt.order_id);
        Ok(())
    })
}
