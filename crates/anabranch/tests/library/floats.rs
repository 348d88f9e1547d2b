//! Floats come back to the bit, or are refused.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use anabranch::{Bytes, ErrorKind, Event, Failure, Result, Stream, Window};
use anabranch_testkit::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{SECOND, at, events_of, filled, keyed};

async fn json_stream<T: Serialize + DeserializeOwned + 'static>() -> Stream<T> {
    Rig::in_memory().builder().partitions(1).json().create().await.unwrap()
}

async fn through_json<T>(values: &[T]) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    let stream = json_stream::<T>().await;
    let producer = stream.producer().await?;
    for value in values {
        producer.send("k", value).await?;
    }
    producer.close().await?;
    Ok(events_of(&stream).await.into_iter().map(Event::into_inner).collect())
}

/// `Debug` prints the shortest digits that identify a float, and tells `-0.0` from `0.0`.
async fn assert_exact<T>(values: impl Iterator<Item = T>)
where
    T: Serialize + DeserializeOwned + Debug + Send + Sync + 'static,
{
    let sent: Vec<T> = values.collect();
    let read = through_json(&sent).await.unwrap();
    assert_eq!(read.len(), sent.len());
    for (read, sent) in read.iter().zip(&sent) {
        assert_eq!(format!("{read:?}"), format!("{sent:?}"));
    }
}

/// Pairs from the edges of both ranges, and from all over them.
fn samples() -> impl Iterator<Item = (f64, f32)> {
    let edges = [
        (-0.0, -0.0),
        (f64::MAX, f32::MAX),
        (f64::MIN, f32::MIN),
        (f64::MIN_POSITIVE, f32::MIN_POSITIVE),
        (f64::from_bits(1), f32::from_bits(1)),
        // In a tagged enum, these are rounded twice if they are written with their shortest digits.
        (0.1, 7.038531e-26),
        (-0.1, -7.038531e-26),
    ];
    let mut dice = fastrand::Rng::with_seed(1);
    let random =
        (0..1000).map(move |_| (f64::from_bits(dice.u64(..)), f32::from_bits(dice.u32(..))));
    edges.into_iter().chain(random.filter(|(wide, narrow)| wide.is_finite() && narrow.is_finite()))
}

/// A float that can be a map's key.
#[derive(Debug, Serialize, Deserialize)]
struct Price(f64);

impl Ord for Price {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Price {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Price {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Price {}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Reading { wide: f64, narrow: f32 },
}

#[tokio::test]
async fn floats_come_back_exactly_through_json() {
    assert_exact((0..=10_000).map(|n| f64::from(n) / 7.0)).await;
    assert_exact(samples()).await;
    assert_exact(samples().map(|(wide, narrow)| Tagged::Reading { wide, narrow })).await;
    assert_exact(samples().map(|(wide, narrow)| BTreeMap::from([(Price(wide), [Some(narrow)])])))
        .await;
    assert_exact(samples().map(|(wide, _)| serde_json::json!({ "price": wide }))).await;
}

#[tokio::test(start_paused = true)]
async fn floats_come_back_exactly_from_a_mirror_and_from_dead_letters() {
    let (source, copy) = (json_stream::<f64>().await, json_stream::<f64>().await);
    let sent: Vec<_> = (0..100).map(|n| f64::from(n) / 7.0).collect();
    let producer = source.producer().await.unwrap();
    for float in &sent {
        producer.send("k", float).await.unwrap();
    }
    producer.close().await.unwrap();
    source.mirror_to(&copy).await.unwrap().run_to_end().await.unwrap();
    let rejecting = copy.group("g").dead_letters().for_each(async |_| Err(Failure::reject("no")));
    rejecting.run_to_end().await.unwrap();
    let letters = dead_letters(&copy, "g").await;
    let read: Vec<_> = letters.iter().map(|letter| *letter.decode(&copy).unwrap()).collect();
    assert_eq!(read, sent);
}

#[tokio::test(start_paused = true)]
async fn floats_in_state_come_back_exactly_and_may_be_nan() {
    let floats = || samples().chain([(f64::NAN, f32::NAN), (f64::INFINITY, f32::NEG_INFINITY)]);
    let bits = |(wide, narrow): (f64, f32)| (wide.to_bits(), narrow.to_bits());
    for is_bincode in [false, true] {
        let (stream, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
        for _ in 0..2 {
            let stage =
                stream.group("g").limit(1).stateful(move |state: &mut Option<Vec<_>>, _| {
                    let restored = state.replace(floats().collect());
                    restored.map(|all| u64::from(all.into_iter().map(bits).eq(floats().map(bits))))
                });
            let stage = if is_bincode { stage.bincode_state() } else { stage };
            stage.for_each(seen.handler()).run_to_end().await.unwrap();
        }
        assert_eq!(seen.values(), [1]);
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Pair(u8, f64);

#[derive(Debug, Serialize, Deserialize)]
struct Reading {
    celsius: Option<f64>,
}

/// One variant for each way in which serde nests a value.
#[derive(Debug, Serialize, Deserialize)]
enum Nested {
    Narrow(f32),
    Optional(Option<f64>),
    List(Vec<f64>),
    Tuple((u8, f64)),
    Newtype(Price),
    TupleStruct(Pair),
    Struct(Reading),
    Map(BTreeMap<u8, f64>),
    Tagged(Tagged),
    TupleVariant(u8, f64),
    StructVariant {
        value: f64,
    },
    Flattened {
        #[serde(flatten)]
        reading: Reading,
    },
}

fn nestings(value: f64) -> [Nested; 12] {
    [
        Nested::Narrow(value as f32),
        Nested::Optional(Some(value)),
        Nested::List(vec![0.0, value]),
        Nested::Tuple((0, value)),
        Nested::Newtype(Price(value)),
        Nested::TupleStruct(Pair(0, value)),
        Nested::Struct(Reading { celsius: Some(value) }),
        Nested::Map([(0, value)].into()),
        Nested::Tagged(Tagged::Reading { wide: value, narrow: 0.0 }),
        Nested::TupleVariant(0, value),
        Nested::StructVariant { value },
        Nested::Flattened { reading: Reading { celsius: Some(value) } },
    ]
}

#[tokio::test]
async fn a_send_of_nan_or_infinity_as_json_fails_and_says_why() {
    for value in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let cause = format!("JSON has no number for {value}");
        assert_fails(through_json(&[value]).await, ErrorKind::Encode, &[&cause, "None", "bincode"]);
        for nested in nestings(value) {
            assert_fails(through_json(&[nested]).await, ErrorKind::Encode, &[&cause]);
        }
        let in_field = through_json(&[Reading { celsius: Some(value) }]).await;
        assert_fails(in_field, ErrorKind::Encode, &["field `celsius`"]);
        let as_key = through_json(&[BTreeMap::from([(Price(value), 0)])]).await;
        assert_fails(as_key, ErrorKind::Encode, &[&cause]);
    }
}

#[tokio::test]
async fn a_refused_send_leaves_nothing_behind_and_the_producer_goes_on() {
    let stream = json_stream::<[f64; 2]>().await;
    let producer = stream.producer().await.unwrap();
    for (pair, is_sent) in [([1.0, 2.0], true), ([3.0, f64::NAN], false), ([5.0, 6.0], true)] {
        assert_eq!(producer.send("k", &pair).await.is_ok(), is_sent);
    }
    producer.close().await.unwrap();
    let stored: Vec<_> = events_of(&stream).await.into_iter().map(Event::into_inner).collect();
    assert_eq!(stored, [[1.0, 2.0], [5.0, 6.0]]);
}

#[tokio::test]
async fn every_other_value_is_stored_as_serde_json_writes_it() {
    #[derive(Serialize, Deserialize)]
    struct Unit;

    let address: IpAddr = "::1".parse().unwrap();
    let value = (
        nestings(0.1),
        (i8::MIN, i16::MIN, i32::MIN, i64::MIN, i128::MIN),
        (u8::MAX, u16::MAX, u32::MAX, u64::MAX, u128::MAX),
        (true, '"', "null".to_owned(), c"bytes".to_owned(), address),
        (None::<f64>, (), Unit, std::ops::Bound::<u8>::Unbounded),
    );
    assert_eq!(body_of(&value).await, serde_json::to_string(&value).unwrap());
}

async fn body_of<T: Serialize + DeserializeOwned + Send + Sync + 'static>(value: &T) -> Bytes {
    let rig = Rig::in_memory();
    let producer = rig.builder().json::<T>().create().await.unwrap().producer().await.unwrap();
    producer.send("k", value).await.unwrap().confirmed().await.unwrap();
    events_of(&rig.builder().bytes().open().await.unwrap()).await.remove(0).into_inner()
}

#[tokio::test(start_paused = true)]
async fn an_output_that_is_nan_rejects_its_event() {
    let ((source, _), ratios) = (filled(1, 3).await, json_stream::<Option<f64>>().await);
    let dividing = source.group("g").dead_letters().map(|n| Some(*n as f64 / *n as f64));
    dividing.publish(&ratios).run_to_end().await.unwrap();
    assert_eq!(
        events_of(&ratios).await.iter().map(|ratio| **ratio).collect::<Vec<_>>(),
        [Some(1.0); 2]
    );
    let letters = dead_letters(&source, "g").await;
    assert!(matches!(&letters[..], [only] if only.error().contains("JSON has no number for NaN")));
}

#[tokio::test(start_paused = true)]
async fn a_window_that_is_infinite_parks_until_a_release_maps_it() {
    let (source, lows) = (keyed(&Rig::in_memory(), "aa").await, json_stream::<Option<f64>>().await);
    let run = async |output: fn(f64) -> Option<f64>| {
        let timed = source.group("g").event_time(|n| at(**n as i64));
        let lowest = timed.window(Window::tumbling(SECOND)).fold(f64::INFINITY, |_, _| {});
        lowest.map(move |low| output(low.value)).publish(&lows).run_to_end().await
    };
    let error = run(Some).await.unwrap_err().to_string();
    assert!(error.contains("JSON has no number for inf"), "{error}");
    run(|low| low.is_finite().then_some(low)).await.unwrap();
    assert_eq!(events_of(&lows).await.iter().map(|low| **low).collect::<Vec<_>>(), [None]);
}
