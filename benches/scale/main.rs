//! What must stay level as data and time grow: `cargo bench --bench scale [-- size|backup|backfill|join|state|soak|idle|threads]`

mod backfill;
mod backup;
mod idle;
mod process;
#[path = "../shared.rs"]
mod shared;
mod size;
mod soak;
mod state;
mod threads;
#[path = "../trips.rs"]
mod trips;

use anabranch::{Bytes, Client, Durability, StreamBuilder};
use anyhow::{Result, bail, ensure};

use self::shared::connect;

/// A figure that should not grow from one measurement to the other.
struct Level {
    name: &'static str,
    before: f64,
    after: f64,
    most_ratio: f64,
}

#[tokio::main]
async fn main() -> Result<()> {
    shared::allow_all_descriptors()?;
    let words = shared::words();
    match Vec::from_iter(words.iter().map(String::as_str))[..] {
        [] => {
            let sizes =
                size::compare().await.and(backup::compare().await).and(state::compare().await);
            let backfills = backfill::compare(backfill::RUN)
                .await
                .and(backfill::compare(backfill::RUN_JOIN).await);
            sizes
                .and(backfills)
                .and(idle::run().await)
                .and(threads::compare().await)
                .and(soak::run().await)
        }
        ["backfill"] => backfill::compare(backfill::RUN).await,
        [backfill::RUN, dir] => backfill::run(dir.as_ref(), backfill::three_steps).await,
        ["join"] => backfill::compare(backfill::RUN_JOIN).await,
        [backfill::RUN_JOIN, dir] => backfill::run(dir.as_ref(), backfill::join).await,
        ["state"] => state::compare().await,
        [state::RUN, dir] => state::run(dir.as_ref()).await,
        ["backup"] => backup::compare().await,
        ["idle"] => idle::run().await,
        ["idle", "streams"] => idle::many_streams().await,
        ["threads"] => threads::compare().await,
        [threads::RUN, dir] => threads::run(dir.as_ref()).await,
        ["size"] => size::compare().await,
        ["soak"] => soak::run().await,
        [size::PROBE, dir] => size::probe(dir.as_ref()).await,
        [backup::TAKE, log, destination] => backup::take(log.as_ref(), destination.as_ref()).await,
        _ => bail!("choose size, backup, backfill, join, state, soak, idle or threads"),
    }
}

fn buffered(client: &Client, name: &str) -> StreamBuilder<Bytes> {
    client.stream(name).partitions(8).durability(Durability::Buffered)
}

fn report([before, after]: [&str; 2], levels: &[Level]) -> Result<()> {
    let mut table = shared::markdown_table(["", before, after, "Ratio", "At most"]);
    for &Level { name, before, after, most_ratio } in levels {
        let figures =
            [before, after, after / before, most_ratio].map(|figure| format!("{figure:.2}"));
        table.add_row([name.to_owned()].into_iter().chain(figures));
    }
    println!("{table}");
    for level in levels {
        ensure!(level.after <= level.before * level.most_ratio, "{:?} grows", level.name);
    }
    Ok(())
}
