//! What the tests of several steps share: trips, which are sent to a chosen partition and get the key
//! of their destination.

use std::time::Duration;

use anabranch::{Client, Pipeline, Relay, Repartitioned, Stream, Window};
use anabranch_testkit::Process;
use serde::{Deserialize, Serialize};

use crate::{at, events_of, seconds_of};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trip {
    pub(crate) id: i64,
    pub(crate) second: i64,
    pub(crate) to: u8,
}

/// Any output, as numbers.
pub(crate) type Row = Vec<i64>;

#[derive(Clone)]
pub(crate) struct Streams {
    pub(crate) trips: Stream<Trip>,
    pub(crate) rows: Stream<Row>,
    pub(crate) late: Stream<Trip>,
}

impl Streams {
    pub(crate) async fn of(process: &Process, partitions: u32) -> Self {
        Self::on(&process.client, partitions).await
    }

    pub(crate) async fn on(client: &Client, partitions: u32) -> Self {
        Self {
            trips: client.stream("trips").partitions(partitions).json().create().await.unwrap(),
            rows: client.stream("rows").partitions(2).json().create().await.unwrap(),
            late: client.stream("late").partitions(1).json().create().await.unwrap(),
        }
    }

    /// Each trip is a partition, a second and a destination. Its id is its second.
    pub(crate) async fn send(&self, trips: impl IntoIterator<Item = (u32, i64, u8)>) {
        let numbered = trips.into_iter();
        self.send_all(numbered.map(|(from, second, to)| (from, Trip { id: second, second, to })))
            .await;
    }

    pub(crate) async fn send_all(&self, trips: impl IntoIterator<Item = (u32, Trip)>) {
        let producer = self.trips.producer().await.unwrap();
        for (partition, trip) in trips {
            let key = format!("from-{partition}");
            let event = producer.event(&trip).key(&key);
            event.partition(partition).send().await.unwrap();
        }
        producer.close().await.unwrap();
    }

    pub(crate) fn by_destination(&self) -> Pipeline<Repartitioned<Trip>> {
        let timed = self.trips.group("g").event_time(|trip| at(trip.second));
        timed.repartition("by-destination", |trip| [trip.to])
    }

    /// Puts out the destination, the start and the count of each ten seconds.
    pub(crate) fn count_in(&self, pipeline: Pipeline<Repartitioned<Trip>>) -> Relay {
        pipeline
            .window(Window::tumbling(Duration::from_secs(10)))
            .late_to(&self.late)
            .fold(0, |count, _| *count += 1)
            .map(|window| {
                vec![window.key().unwrap()[0].into(), seconds_of(window.start), window.value]
            })
            .publish(&self.rows)
            .exactly_once()
    }

    pub(crate) fn counting(&self) -> Relay {
        self.count_in(self.by_destination())
    }

    pub(crate) async fn sorted_rows(&self) -> Vec<Row> {
        let mut rows = Vec::from_iter(events_of(&self.rows).await.iter().map(|row| row.to_vec()));
        rows.sort_unstable();
        rows
    }

    pub(crate) async fn late_ids(&self) -> Vec<i64> {
        let mut ids = Vec::from_iter(events_of(&self.late).await.iter().map(|trip| trip.id));
        ids.sort_unstable();
        ids
    }
}
