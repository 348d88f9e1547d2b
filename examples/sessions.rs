//! Turn page views into visits: `cargo run --example sessions [URL]`

use std::time::{Duration, SystemTime};

use anabranch::{Client, Window};
use serde::{Deserialize, Serialize};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct View {
    page: String,
    at: SystemTime,
}

#[tokio::main]
async fn main() -> anabranch::Result<()> {
    let client = Client::connect(std::env::args().nth(1).unwrap_or("memory:".into())).await?;
    let views = client.stream("views").partitions(1).json::<View>().create().await?;
    let late_views = client.stream("late-views").partitions(1).json::<View>().create().await?;

    let (producer, morning) = (views.producer().await?, SystemTime::now() - 600 * MINUTE);
    for (visitor, minute, page) in [
        ("ada", 0, "/"),
        ("bob", 5, "/pricing"),
        ("ada", 40, "/checkout"),
        // Out of order, but within the grace: it joins Ada's two visits into one.
        ("ada", 20, "/shop"),
        ("bob", 200, "/docs"),
        // Too late: that visit has been reported.
        ("ada", 45, "/thanks"),
    ] {
        producer.send(visitor, &View { page: page.into(), at: morning + minute * MINUTE }).await?;
    }
    producer.close().await?;

    views
        .group("visits")
        .event_time(|view| view.at)
        .window(Window::session(30 * MINUTE).grace(15 * MINUTE))
        .late_to(&late_views)
        // Bob's second visit ends by the clock, if no later view ends it first.
        .close_when_idle(MINUTE)
        .fold_with_merge(Vec::new(), |pages, view| pages.push(view.page.clone()), Vec::extend)
        .for_each(async |visit| {
            let visitor = String::from_utf8_lossy(visit.key().unwrap_or_default());
            println!("{visitor} saw {}", visit.value.join(" "));
            Ok(())
        })
        .run_to_end()
        .await?;

    let mut late = late_views.reader(anabranch::Start::First).until_end().await?;
    while let Some(view) = late.next().await {
        println!("too late: {}", view?.page);
    }
    Ok(())
}
