//! What one group has seen, over all its members.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::orders::{CUSTOMERS, Order};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A group that makes no progress for this many polls is stuck, and fails its check.
const MAX_IDLE_POLLS: u32 = 6000;

pub(super) struct Audit {
    customers: Vec<Account>,
    out_of_order: AtomicU64,
}

/// One per customer, so that partitions never contend for a counter.
#[derive(Default)]
struct Account {
    orders: AtomicU64,
    total: AtomicU64,
}

impl Default for Audit {
    fn default() -> Self {
        let customers = (0..CUSTOMERS).map(|_| Account::default()).collect();
        Self { customers, out_of_order: AtomicU64::new(0) }
    }
}

impl Audit {
    pub(super) fn record(&self, order: &Order, amount: u64) {
        let is_in_order = self.customers.get(order.customer as usize).is_some_and(|account| {
            account.total.fetch_add(amount, Relaxed);
            account.orders.fetch_add(1, Relaxed) == order.number
        });
        if !is_in_order {
            self.out_of_order.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn events(&self) -> u64 {
        self.customers.iter().map(|account| account.orders.load(Relaxed)).sum()
    }

    /// Returns when so many have been recorded, or when the count has stopped rising.
    pub(super) async fn wait_for(&self, events: u64) {
        let (mut seen, mut idle_polls) = (self.events(), 0);
        while seen < events && idle_polls < MAX_IDLE_POLLS {
            tokio::time::sleep(POLL_INTERVAL).await;
            let before = std::mem::replace(&mut seen, self.events());
            idle_polls = if seen == before { idle_polls + 1 } else { 0 };
        }
    }

    pub(super) fn check(&self, events: u64, total: u64) -> Result<()> {
        ensure!(self.events() == events, "it handled {} of {events} orders", self.events());
        let out_of_order = self.out_of_order.load(Relaxed);
        ensure!(out_of_order == 0, "{out_of_order} orders came out of turn");
        let sum: u64 = self.customers.iter().map(|account| account.total.load(Relaxed)).sum();
        ensure!(sum == total, "its total is {sum}, not {total}");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(numbers: &[u64], total: u64) -> String {
        let audit = Audit::default();
        for &number in numbers {
            audit.record(&Order { customer: 7, number, cents: 0, grams: 0 }, 10);
        }
        audit.check(3, total).map_or_else(|error| error.to_string(), |()| "passed".into())
    }

    #[test]
    fn the_check_notices_losses_repeats_swaps_and_wrong_totals() {
        assert_eq!(verdict(&[0, 1, 2], 30), "passed");
        assert_eq!(verdict(&[0, 1], 30), "it handled 2 of 3 orders");
        assert_eq!(verdict(&[0, 1, 1, 2], 30), "it handled 4 of 3 orders");
        assert_eq!(verdict(&[0, 2, 1], 30), "2 orders came out of turn");
        assert_eq!(verdict(&[0, 1, 2], 31), "its total is 30, not 31");
    }
}
