//! Sort log lines into streams as a topic exchange would: `cargo run --example topic_routing [URL]`

use anabranch::{Client, Pattern, Router, Start};

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or("memory:".into())).await?;
    let create = async |name| client.stream(name).partitions(2).json::<String>().create().await;
    let (logs, alerts) = (create("logs").await?, create("alerts").await?);
    let (payments, rest) = (create("payment-logs").await?, create("other-logs").await?);

    let producer = logs.producer().await?;
    for (key, team, line) in [
        ("eu.payments.error", "money", "card declined"),
        ("us.payments.refunds.info", "money", "refund sent"),
        ("eu.search.error", "discovery", "index is stale"),
        ("eu.search.info", "discovery", "index rebuilt"),
        ("us.checkout.info", "money", "basket paid"),
    ] {
        producer.event(&line.to_owned()).key(key).header("team", team).send().await?;
    }
    producer.close().await?;

    let router = Router::new()
        .to_matching(&alerts, Pattern::topic("#.error"))
        .to_matching(&payments, Pattern::topic("*.payments.#"))
        .to_matching(&payments, Pattern::all_headers([("team", "money")]))
        .otherwise(&rest);
    logs.group("sorter").route(router).exactly_once().run_to_end().await?;

    for stream in [alerts, payments, rest] {
        let mut reader = stream.reader(Start::First).until_end().await?;
        while let Some(line) = reader.next().await {
            println!("{}: {}", stream.name(), *line?);
        }
    }

    // The same patterns choose events before they are decoded.
    let european = logs.group("europe").matching(Pattern::topic("eu.#"));
    let printing = european.for_each(async |line| {
        println!("europe: {}", *line);
        Ok(())
    });
    printing.run_to_end().await
}
