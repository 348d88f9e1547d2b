//! State that holds types with two serde forms, a compact and a human-readable one, as `IpAddr` has.
//! Tagged and untagged enums and flattened fields can read only the second.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anabranch::{Client, ErrorKind, Interval, Pipeline, Result, Source, Stream, Window};
use anabranch_testkit::*;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{SECOND, at, events_of, keyed};

const V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const ADDRESS: IpAddr = IpAddr::V4(V4);

trait State: Serialize + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + PartialEq + Debug + Send + Sync + 'static> State
    for T
{
}

/// Bytes or hexadecimal text, like a UUID. Its compact form takes text for bytes too, so reading it
/// in the wrong form gives a wrong value and no error.
#[derive(Clone, Debug, PartialEq)]
struct Id(Vec<u8>);

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return serializer.serialize_bytes(&self.0);
        }
        self.0.iter().map(|byte| format!("{byte:02x}")).collect::<String>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return deserializer.deserialize_bytes(BytesOrText);
        }
        let text = String::deserialize(deserializer)?;
        let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        let bytes: Option<_> = (0..text.len()).step_by(2).map(byte).collect();
        bytes.map(Self).ok_or_else(|| de::Error::custom("it is not hexadecimal"))
    }
}

struct BytesOrText;

impl Visitor<'_> for BytesOrText {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Id, E> {
        Ok(Id(bytes.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Id, E> {
        Ok(Id(text.into()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Peer {
    address: IpAddr,
    socket: SocketAddr,
    id: Id,
}

/// The id's bytes are hexadecimal digits, so they would pass for its other form.
fn peer() -> Peer {
    Peer { address: ADDRESS, socket: "[2001:db8::1]:443".parse().unwrap(), id: Id(b"cafe".into()) }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Session {
    Anonymous,
    Known { address: IpAddr },
}

const KNOWN: Session = Session::Known { address: ADDRESS };

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<A, B> {
    First(A),
    Second(B),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    count: u32,
    #[serde(flatten)]
    rest: T,
}

/// Runs the group over one more event, which stores `value`. Returns the state that it has met.
async fn swap<T: State>(stream: &Stream<u64>, group: &str, value: &T) -> Result<Option<T>> {
    let (value, (sender, met)) = (value.clone(), std::sync::mpsc::channel());
    let stage = stream.group(group).limit(1).stateful(move |state: &mut Option<T>, _| {
        sender.send(state.replace(value.clone())).unwrap();
        [0]
    });
    stage.for_each(async |_| Ok(())).run_to_end().await?;
    Ok(met.try_recv().unwrap())
}

async fn assert_restored<T: State>(value: T) {
    let stream = keyed(&Rig::in_memory(), "aa").await;
    assert_eq!(swap(&stream, "g", &value).await.unwrap(), None);
    assert_eq!(swap(&stream, "g", &value).await.unwrap(), Some(value));
}

#[tokio::test(start_paused = true)]
async fn an_address_in_a_tagged_untagged_or_flattened_type_is_stored_and_restored() {
    assert_restored(KNOWN).await;
    assert_restored(Untagged::<u8, _>::Second(peer())).await;
    assert_restored(Flattened { count: 1, rest: peer() }).await;
    assert_restored((Id(vec![0xff, 0]), KNOWN)).await;
    let by_address = (0..50).map(|last| (Ipv4Addr::new(192, 0, 2, last), KNOWN));
    assert_restored(by_address.collect::<HashMap<_, _>>()).await;
}

#[tokio::test(start_paused = true)]
async fn state_whose_compact_form_decodes_to_another_value_is_restored_as_it_was() {
    assert_restored(Flattened { count: 1, rest: Some(peer()) }).await;
    assert_restored(Untagged::<_, [u8; 4]>::First(V4)).await;
}

#[tokio::test(start_paused = true)]
async fn state_that_comes_back_in_neither_form_is_never_stored() {
    let stream = keyed(&Rig::in_memory(), "a").await;
    let stored = swap(&stream, "g", &Untagged::<String, _>::Second(ADDRESS)).await;
    assert_fails(stored, ErrorKind::Decode, &["cannot store a checkpoint", "untagged enum"]);
}

#[tokio::test(start_paused = true)]
async fn an_open_window_with_an_address_in_a_tagged_enum_is_restored() {
    for window in [Window::tumbling(SECOND), Window::session(SECOND)] {
        let (stream, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
        for _ in 0..2 {
            let timed = stream.group("g").limit(1).event_time(|n| at(10 * **n as i64));
            let folded = timed.window(window).fold(Session::Anonymous, |state, _| *state = KNOWN);
            let checked = folded.map(|closed| u64::from(closed.value == KNOWN));
            checked.for_each(seen.handler()).run_to_end().await.unwrap();
        }
        assert_eq!(seen.values(), [1]);
    }
}

#[tokio::test(start_paused = true)]
async fn human_readable_state_is_migrated() {
    let (stream, seen) = (keyed(&Rig::in_memory(), "aa").await, Seen::default());
    swap(&stream, "g", &(KNOWN, peer())).await.unwrap();
    let stage = stream
        .group("g")
        .stateful(|state: &mut Option<Peer>, _| [u64::from(*state == Some(peer()))]);
    let migrating = stage.state_version(2).migrate_state(1, |(_, peer): (Session, Peer)| peer);
    migrating.for_each(seen.handler()).run_to_end().await.unwrap();
    assert_eq!(seen.values(), [1]);
}

/// The format version of the last checkpoint of `value`, and whether the value is there in its
/// compact form.
async fn stored_as<T: State>(value: &T) -> (u8, bool) {
    let rig = Rig::in_memory();
    swap(&keyed(&rig, "a").await, "g", value).await.unwrap();
    let last = events_of(&rig.state_stream("g", 0).await.unwrap()).await.pop().unwrap();
    (last[0], last.ends_with(&rmp_serde::to_vec_named(value).unwrap()))
}

#[tokio::test(start_paused = true)]
async fn only_state_that_needs_it_takes_format_version_2() {
    let by_address = (0..50).map(|last| (Ipv4Addr::new(192, 0, 2, last), peer()));
    assert_eq!(stored_as(&by_address.collect::<HashMap<_, _>>()).await, (1, true));
    assert_eq!(stored_as(&(peer(), Session::Anonymous)).await, (1, true));
    assert_eq!(stored_as(&KNOWN).await, (2, false));
}

fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_dir(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}

/// A fixture is a log in which the group `g` has stored its state. It is never written again.
async fn open_fixture(name: &str, scratch: &Path) -> Stream<u64> {
    copy_dir(&PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests/fixtures", name]), scratch);
    let client = Client::connect(format!("file:{}?min_free=0", scratch.display())).await;
    client.unwrap().stream("s").json().open().await.unwrap()
}

/// The state is that after the first of two events. Release 0bd1a07 wrote `state-v1`.
async fn assert_fixture_holds<T: State>(name: &str, value: T) {
    let scratch = tempfile::tempdir().unwrap();
    let stream = open_fixture(name, scratch.path()).await;
    assert_eq!(swap(&stream, "g", &value).await.unwrap(), Some(value));
}

#[tokio::test]
async fn state_of_version_1_opens_with_the_same_values() {
    assert_fixture_holds("state-v1", (peer(), Session::Anonymous)).await;
}

#[tokio::test]
async fn state_of_version_2_opens_with_the_same_values() {
    assert_fixture_holds("state-v2", (peer(), KNOWN)).await;
}

/// Sends `times`, in seconds, and returns the sums of the windows that close.
async fn sums(stream: &Stream<u64>, window: Window, times: &[u64]) -> Result<Vec<u64>> {
    let (producer, seen) = (stream.producer().await?, Seen::default());
    for time in times {
        producer.send("a", time).await?.confirmed().await?;
    }
    let windows = stream.group("g").event_time(|time| at(**time as i64)).window(window);
    let summed = windows.fold(0, |sum, time| *sum += **time).map(|sum| sum.value);
    summed.for_each(seen.handler()).run_to_end().await.map(|()| seen.values())
}

/// The fixture has had the times 10 and 70, in tumbling windows of a minute with no grace.
#[tokio::test]
async fn state_of_version_3_opens_with_the_settings_of_its_windows() {
    let scratch = tempfile::tempdir().unwrap();
    let stream = open_fixture("state-v3", scratch.path()).await;
    let halves = sums(&stream, Window::hopping(60 * SECOND, 30 * SECOND), &[]).await;
    assert_fails(halves, ErrorKind::Mismatch, &["holds tumbling windows of 1m"]);
    let patient = Window::tumbling(60 * SECOND).grace(30 * SECOND);
    assert_eq!(sums(&stream, patient, &[30, 80, 150]).await.unwrap(), [70 + 80]);
}

/// Sums the times of each day, and adds a million for each silence of 1,000 seconds.
async fn run_three_steps(stream: &Stream<u64>, times: &[u64]) -> Result<Vec<u64>> {
    let (producer, seen) = (stream.producer().await?, Seen::default());
    for time in times {
        producer.send("a", time).await?.confirmed().await?;
    }
    let timed = stream.group("g").event_time(|time| at(**time as i64));
    let ordered = timed.repartition("ordered", |_| "b").in_time_order(100 * SECOND);
    let watched = ordered.process(|last: &mut Option<u64>, time, context| {
        context.emit(*last.insert(*time));
        context.set_timer(context.time() + 1000 * SECOND);
    });
    let with_silences = watched.on_timer(|_, _, context| context.emit(1_000_000));
    let days = with_silences.repartition("daily", |_| "c").window(Window::days_in("UTC")?);
    let summed = days.fold(0, |sum, time| *sum += **time).map(|sum| sum.value);
    summed.for_each(seen.handler()).run_to_end().await.map(|()| seen.values())
}

/// The fixture has had the times 10, 1500 and 2000. So it has a timer, a held event and an open day.
#[tokio::test]
async fn steps_of_version_4_open_with_their_held_events_and_windows() {
    let scratch = tempfile::tempdir().unwrap();
    let stream = open_fixture("state-v4", scratch.path()).await;
    assert_eq!(run_three_steps(&stream, &[100_000]).await.unwrap(), [10 + 1500 + 2000 + 2_000_000]);
}

#[tokio::test]
async fn a_view_reads_state_of_version_1() {
    let scratch = tempfile::tempdir().unwrap();
    let view =
        open_fixture("state-v1", scratch.path()).await.view::<(Peer, Session)>("g").await.unwrap();
    assert_eq!(
        Vec::from_iter(view.entries().unwrap().into_iter().map(|entry| entry.1)),
        [(peer(), Session::Anonymous)]
    );
}

/// Sends `times`, in seconds, and joins the even ones with the odd ones of the next minute. It returns
/// `1000 * even + odd`, with 0 for a side that is missing.
async fn run_join(stream: &Stream<u64>, times: &[u64]) -> Result<Vec<u64>> {
    let (producer, seen) = (stream.producer().await?, Seen::default());
    for time in times {
        producer.send("a", time).await?.confirmed().await?;
    }
    let side = |start: Pipeline<Source<u64>>, remainder| {
        start.event_time(|time| at(**time as i64)).filter(move |time| **time % 2 == remainder)
    };
    let minute = Interval::between_after(SECOND, 60 * SECOND);
    let joined = side(stream.group("g"), 0).outer_join_within(
        "j",
        side(stream.input(), 1),
        |_| 0,
        |_| 0,
        minute,
    );
    let numbered = joined.map(|pair| 1000 * pair.left.unwrap_or(0) + pair.right.unwrap_or(0));
    numbered.for_each(seen.handler()).run_to_end().await.map(|()| seen.sorted())
}

/// The fixture has had the times 10, 11, 12 and 15. So it keeps a matched and an unmatched left event, and
/// holds a right one.
#[tokio::test]
async fn a_join_of_version_5_opens_with_its_input_and_its_events() {
    let scratch = tempfile::tempdir().unwrap();
    let stream = open_fixture("state-v5", scratch.path()).await;
    assert_eq!(run_join(&stream, &[71, 900]).await.unwrap(), [10_015, 12_015, 12_071]);
}
