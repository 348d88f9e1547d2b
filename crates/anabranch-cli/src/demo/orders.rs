//! Generated orders, and the totals that the groups should arrive at.

use serde::{Deserialize, Serialize};

pub(super) const CUSTOMERS: u32 = 10_000;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) customer: u32,
    /// How many orders this customer placed before it.
    pub(super) number: u64,
    pub(super) cents: u64,
    pub(super) grams: u64,
}

impl Order {
    /// Stands in for a model that scores an order: it only keeps a CPU busy.
    pub(super) fn risk(&self) -> u64 {
        let mut rng = fastrand::Rng::with_seed(self.cents ^ u64::from(self.customer) << 32);
        (0..100).map(|_| rng.u64(..) >> 63).sum()
    }
}

pub(super) struct OrderGenerator {
    rng: fastrand::Rng,
    orders_placed: Vec<u64>,
    pub(super) cents: u64,
    pub(super) grams: u64,
    pub(super) risk: u64,
}

impl Default for OrderGenerator {
    fn default() -> Self {
        let (rng, orders_placed) = (fastrand::Rng::with_seed(1), vec![0; CUSTOMERS as usize]);
        Self { rng, orders_placed, cents: 0, grams: 0, risk: 0 }
    }
}

impl OrderGenerator {
    pub(super) fn next_order(&mut self) -> Order {
        let customer = self.rng.u32(..CUSTOMERS);
        let placed = &mut self.orders_placed[customer as usize];
        let (cents, grams) = (self.rng.u64(100..50_000), self.rng.u64(10..20_000));
        let order = Order { customer, number: *placed, cents, grams };
        *placed += 1;
        self.cents += cents;
        self.grams += grams;
        self.risk += order.risk();
        order
    }
}
