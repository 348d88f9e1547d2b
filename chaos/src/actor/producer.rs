//! Sends orders in bursts, and records which are confirmed.

use std::pin::pin;
use std::time::Duration;

use anabranch::{Client, Result};
use anabranch_chaos::{Fact, History, ORDERS, Order};

const PAUSE: Duration = Duration::from_millis(20);

/// With a `name`, it sends again whatever its predecessor did not see confirmed.
pub(crate) async fn run(
    client: &Client,
    history: &History,
    name: Option<u32>,
    stop: impl Future,
) -> Result<()> {
    let mut next = Order { producer: name.unwrap_or_else(|| fastrand::u32(1000..)), number: 0 };
    let mut producer = client.stream(ORDERS).json::<Order>().open().await?.producer();
    if let Some(name) = name {
        let own = |fact| match fact {
            Fact::ConfirmedBelow(order) if order.producer == name => Some(order),
            _ => None,
        };
        next = history.latest().find_map(own).unwrap_or(next);
        producer = producer.name(format!("producer-{name}"));
    }
    let (producer, mut stop) = (producer.await?, pin!(stop));
    loop {
        for _ in 0..fastrand::u8(1..16) {
            let key = next.routing_key();
            let draft = producer.event(&next).key(&key);
            if name.is_some() { draft.sequence(next.number + 1) } else { draft }.send().await?;
            next.number += 1;
        }
        // A flush would hide a close that loses events.
        tokio::select! {
            _ = &mut stop => break,
            flushed = async { tokio::join!(producer.flush(), tokio::time::sleep(PAUSE)).0 } => flushed?,
        }
        history.record(&Fact::ConfirmedBelow(next));
    }
    producer.close().await.map(|()| history.record(&Fact::ConfirmedBelow(next)))
}
