//! Nexmark's people, auctions and bids: the same JSON in streams for anabranch and in files for Flink.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anabranch::{Client, Stream};
use anyhow::Result;
use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use serde::{Deserialize, Serialize};

use crate::shared::cores;

const EVENTS: usize = 5_000_000;
const EVENTS_PER_SECOND: usize = 100_000;
const BASE_MILLIS: u64 = 1_700_000_000_000;

/// A second before the last event. Auctions that expire by then are closed when the input ends.
pub(crate) const CLOSED_BY_MILLIS: u64 =
    BASE_MILLIS + (EVENTS / EVENTS_PER_SECOND - 1) as u64 * 1000;

/// Events are keyed in turn by one of so many servers. No answer is by server, so every query that
/// groups or joins has to repartition.
const SERVERS: usize = 256;

const KINDS: [&str; 3] = ["person", "auction", "bid"];

// Like Flink's tables, these types name only the fields that some query needs.

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Person {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) city: String,
    pub(crate) state: String,
    pub(crate) date_time: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Auction {
    pub(crate) id: u64,
    pub(crate) seller: u64,
    pub(crate) category: u64,
    pub(crate) date_time: u64,
    pub(crate) expires: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Bid {
    pub(crate) auction: u64,
    pub(crate) bidder: u64,
    pub(crate) price: u64,
    pub(crate) date_time: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BidWithExtra {
    pub(crate) auction: u64,
    pub(crate) bidder: u64,
    pub(crate) price: u64,
    pub(crate) date_time: u64,
    pub(crate) extra: String,
}

pub(crate) fn at(millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis)
}

pub(crate) fn millis_of(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub(crate) struct Inputs {
    /// A new one for each run.
    pub(crate) group: String,
    pub(crate) people: Stream<Person>,
    pub(crate) auctions: Stream<Auction>,
    pub(crate) bids: Stream<Bid>,
    pub(crate) bids_with_extra: Stream<BidWithExtra>,
}

pub(crate) async fn open(client: &Client) -> Result<Inputs> {
    Ok(Inputs {
        group: format!("bench-{:08x}", fastrand::u32(..)),
        people: client.stream("person").json().open().await?,
        auctions: client.stream("auction").json().open().await?,
        bids: client.stream("bid").json().open().await?,
        bids_with_extra: client.stream("bid").json().open().await?,
    })
}

/// The streams have the default settings. Each kind has a file for each core, in `files/KIND`.
pub(crate) async fn generate(client: &Client, files: &Path) -> Result<()> {
    let mut outputs = Vec::new();
    for kind in KINDS {
        fs::create_dir_all(files.join(kind))?;
        let create =
            |core| File::create(files.join(format!("{kind}/{core}.json"))).map(BufWriter::new);
        let files = (0..cores()).map(create).collect::<Result<Vec<_>, _>>()?;
        outputs.push((client.stream(kind).create().await?.producer().await?, files, 0));
    }
    let config = NexmarkConfig {
        base_time: BASE_MILLIS,
        first_rate: EVENTS_PER_SECOND,
        next_rate: EVENTS_PER_SECOND,
        ..NexmarkConfig::default()
    };
    for event in EventGenerator::new(config).take(EVENTS) {
        let (kind, json) = match &event {
            Event::Person(person) => (0, serde_json::to_string(person)?),
            Event::Auction(auction) => (1, serde_json::to_string(auction)?),
            Event::Bid(bid) => (2, serde_json::to_string(bid)?),
        };
        let (producer, files, count) = &mut outputs[kind];
        producer.send(format!("server-{}", *count % SERVERS), &json).await?;
        let file = *count % files.len();
        writeln!(files[file], "{json}")?;
        *count += 1;
    }
    for (producer, files, _) in outputs {
        producer.close().await?;
        // Otherwise the kernel would write them out while a query runs.
        files.into_iter().try_for_each(|file| file.into_inner()?.sync_all())?;
    }
    Ok(())
}
