//! The producer: made-up orders, a hundred a second.

use std::pin::pin;
use std::time::Duration;

use anabranch::{Result, Stream};
use serde::{Deserialize, Serialize};

const CUSTOMERS: [&str; 5] = ["ada", "alan", "barbara", "edsger", "grace"];

#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub(crate) id: u64,
    pub(crate) customer: String,
    pub(crate) cents: u64,
}

/// Places `count` orders, or fewer if `stop` completes first.
pub(crate) async fn place(
    orders: &Stream<Order>,
    count: usize,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let producer = orders.producer().await?;
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    let mut stop = pin!(stop);
    for customer in CUSTOMERS.into_iter().cycle().take(count) {
        tokio::select! {
            _ = pace.tick() => {}
            _ = &mut stop => break,
        }
        let order = Order {
            id: fastrand::u64(..1 << 48), // random, so that a second run does not reuse ids
            customer: customer.into(),
            cents: fastrand::u64(100..10_000),
        };
        // One key goes to one partition, which keeps each customer's orders in order.
        producer.send(customer, &order).await?;
    }
    // `send` only queues. This waits until every order is stored, and reports any that was not.
    producer.close().await
}
