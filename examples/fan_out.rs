//! Three groups each get every page view, at their own pace: `cargo run --example fan_out [URL]`

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anabranch::Client;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Hash, Serialize, Deserialize)]
struct View {
    visitor: u32,
    page: String,
    millis: u32,
}

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or("memory:".into())).await?;
    let views = client.stream("views").partitions(4).bincode::<View>().create().await?;

    let producer = views.producer().await?;
    for number in 0..30_000_u32 {
        let page = ["/", "/pricing", "/docs"][number as usize % 3].to_owned();
        let view = View { visitor: number % 1000, page, millis: 20 + number % 9989 };
        producer.send(view.visitor.to_be_bytes(), &view).await?;
    }
    producer.close().await?;

    // One event at a time, as for a call to another service.
    let alerts = views.group("alerts").filter(|view| view.millis > 10_007).for_each(async |view| {
        println!("alerts: visitor {} waited {} ms for {}", view.visitor, view.millis, view.page);
        Ok(())
    });

    // Work for the CPU runs on all cores, and comes out in order.
    let samples = views
        .group("samples")
        .par_map(|view| (fingerprint(&view), view.visitor))
        .filter(|pair| pair.0 % 10_000 == 0)
        .for_each(async |pair| {
            println!("samples: picked a view by visitor {}", pair.1);
            Ok(())
        });

    // Batches suit a database. The channel stands in for one, and holds the group back when full.
    let (database, mut inserts) = mpsc::channel::<Vec<String>>(4);
    let counts = views.group("counts").map(|view| view.into_inner().page).for_each_batch(
        500,
        Duration::from_millis(100),
        move |pages| {
            let (database, rows) =
                (database.clone(), pages.into_iter().map(anabranch::Event::into_inner));
            async move { Ok(database.send(rows.collect()).await?) }
        },
    );
    let counting = async {
        let mut totals = BTreeMap::<String, u64>::new();
        while let Some(pages) = inserts.recv().await {
            pages.into_iter().for_each(|page| *totals.entry(page).or_default() += 1);
        }
        println!("counts: {totals:?}");
        Ok(())
    };

    tokio::try_join!(alerts.run_to_end(), samples.run_to_end(), counts.run_to_end(), counting)?;
    Ok(())
}

fn fingerprint(view: &View) -> u64 {
    let mut hasher = DefaultHasher::new();
    view.hash(&mut hasher);
    hasher.finish()
}
