//! Call a slow and flaky service for each event: `cargo run --example slow_api [URL]`
//!
//! Two partitions keep 100 calls under way, with each customer's calls in order. Failed calls are
//! retried, the service's quota is respected, and what it refuses becomes a dead letter.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anabranch::{Client, Concurrency, Failure, Retry};
use serde::{Deserialize, Serialize};

const INVOICES: u32 = 1000;

#[derive(Serialize, Deserialize)]
struct Invoice {
    number: u32,
    cents: i64,
}

/// Stands in for a service over HTTP.
#[derive(Default)]
struct Service {
    calls: AtomicU32,
}

impl Service {
    async fn charge(&self, invoice: &Invoice) -> Result<(), Failure> {
        let call = self.calls.fetch_add(1, Ordering::Relaxed) + 1;
        let hangs = call.is_multiple_of(97);
        tokio::time::sleep(Duration::from_millis(if hangs { 60_000 } else { 50 })).await;
        if invoice.cents < 0 {
            return Err(Failure::reject("422: the amount is negative"));
        }
        if call.is_multiple_of(10) { Err("503: try again later".into()) } else { Ok(()) }
    }
}

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or("memory:".into())).await?;
    let invoices = client.stream("invoices").partitions(2).json::<Invoice>().create().await?;
    let producer = invoices.producer().await?;
    for number in 0..INVOICES {
        let invoice = Invoice { number, cents: if number % 400 == 7 { -1 } else { 1250 } };
        producer.send(format!("customer-{}", number % 300), &invoice).await?;
    }
    producer.close().await?;

    let (service, began) = (Arc::new(Service::default()), Instant::now());
    let calling = Arc::clone(&service);
    invoices
        .group("charges")
        .concurrency(Concurrency::per_key(50))
        .rate_limit(1000, Duration::from_secs(1))
        .attempt_time_limit(Duration::from_millis(300))
        .retry(Retry::exponential(Duration::from_millis(20)).attempts(8))
        .dead_letters()
        .for_each(move |invoice| {
            let service = Arc::clone(&calling);
            async move { service.charge(&invoice).await }
        })
        .run_to_end()
        .await?;

    let calls = service.calls.load(Ordering::Relaxed);
    println!("{INVOICES} invoices took {calls} calls and {:.1?}.", began.elapsed());
    let mut letters = invoices.read_dead_letters("charges").await?;
    while let Some(letter) = letters.next().await.transpose()? {
        println!("Dead letter: {}", letter.error());
    }
    Ok(())
}
