//! A stand-in for a payment provider's HTTP API.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Mutex;

pub(crate) const CARD_LIMIT: u64 = 9_800;

#[derive(Default)]
pub(crate) struct Gateway(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    requests: u64,
    charges: HashMap<u64, u64>,
}

impl Gateway {
    /// Returns the HTTP status. A repeat of `order_id` is not charged again, which billing needs:
    /// handlers run at least once.
    pub(crate) async fn charge(&self, order_id: u64, cents: u64) -> u16 {
        tokio::time::sleep(Duration::from_millis(5)).await;
        let mut ledger = self.0.lock().await;
        ledger.requests += 1;
        if ledger.requests % 25 == 1 {
            return 503;
        }
        if cents > CARD_LIMIT {
            return 402;
        }
        ledger.charges.entry(order_id).or_insert(cents);
        200
    }
}
