//! Publish three orders and bill them: `cargo run --example quickstart [URL]`
//!
//! Run it again, and the group goes on from its commit: only the new orders are billed.

use anabranch::Client;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    cents: u64,
}

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let url = std::env::args().nth(1).unwrap_or("file:./anabranch-data".into());
    let client = Client::connect(url).await?;
    let orders = client.stream("quickstart").partitions(8).json::<Order>().create().await?;

    let producer = orders.producer().await?;
    for (customer, cents) in [("ada", 1250), ("grace", 300), ("ada", 990)] {
        producer.send(customer, &Order { customer: customer.into(), cents }).await?;
    }
    producer.close().await?;

    orders
        .group("billing")
        .for_each(|order| async move {
            println!("offset {}: charge {} {} cents", order.offset(), order.customer, order.cents);
            Ok(())
        })
        .run_to_end()
        .await
}
