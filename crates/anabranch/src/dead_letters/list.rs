//! Reading the dead letters that are still to be dealt with.

use std::collections::BTreeSet;
use std::fmt;
use std::future::ready;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::SystemTime;

use anabranch_core::backend::Note;
use anabranch_core::{Batch, Error, ErrorKind, Result};
use bytes::Bytes;
use futures_util::stream::{BoxStream, try_unfold};
use futures_util::{StreamExt, TryStreamExt};

use super::format::{Record, restore};
use super::redrive::redriven_up_to;
use super::scan::already_handled_in_redrive;
use crate::codec::message_pack_tree;
use crate::codec::step_record::{Form, Head};
use crate::event::Origin;
use crate::failure::guard;
use crate::stream::{Companion, Fetcher, SharedStream, StepStream, StoredPlan};
use crate::{Event, Failure, Stream};

/// An event that a group has set aside, and why.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// # use anabranch::Failure;
/// # let refusing = orders.group("billing").dead_letters().for_each(async |_| Err(Failure::reject("no such card")));
/// # refusing.run_to_end().await?;
/// let letter = orders.read_dead_letters("billing").await?.next().await.expect("there is one")?;
/// assert_eq!(letter.event().key(), Some(&b"ada"[..]));
/// assert_eq!(letter.decode(&orders)?.into_inner(), 1250);
/// assert!(letter.error().ends_with("no such card"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct DeadLetter {
    event: Event<Bytes>,
    step: Option<String>,
    /// Whether its step reads what earlier steps have sent.
    is_of_later_step: bool,
    error: String,
    attempts: u32,
    set_aside_at: SystemTime,
}

impl DeadLetter {
    /// The event as it was stored: its key, headers, body, partition, offset and timestamp.
    ///
    /// In a later [step](Self::step) those are the step's, and the [error](Self::error) names the source
    /// event. A value that an earlier stage had changed is shown as JSON, or else left as MessagePack.
    pub fn event(&self) -> &Event<Bytes> {
        &self.event
    }

    /// The step that has set it aside, or `None` for the first step.
    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// The same event with its value, as the codec of `stream` reads it.
    ///
    /// # Errors
    ///
    /// [`Decode`](crate::ErrorKind::Decode), which may be why it is a dead letter.
    pub fn decode<T: 'static>(&self, stream: &Stream<T>) -> Result<Event<T>> {
        let origin = &self.event.origin;
        if !self.is_of_later_step {
            return stream.codec.decode(origin.clone());
        }
        let value = guard(|| Ok(stream.codec.decode_part(&self.event, &self.event)?));
        let undecodable =
            |failure: Failure| failure.on_event(ErrorKind::Decode, "the codec", origin.offset());
        Ok(origin.clone().with(value.map_err(undecodable)?))
    }

    /// The text of its last failure, cut to 3.5 KiB.
    pub fn error(&self) -> &str {
        &self.error
    }

    /// How often it was tried, since it was first read or last redriven.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// When it became a dead letter.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(letter: DeadLetter) -> Result<()> {
    /// let waited = letter.set_aside_at().duration_since(letter.event().timestamp());
    /// # Ok(())
    /// # }
    /// ```
    pub fn set_aside_at(&self) -> SystemTime {
        self.set_aside_at
    }
}

/// A group's dead letters, partition by partition; see
/// [`Stream::read_dead_letters`](crate::Stream::read_dead_letters).
///
/// It is a `Stream` of the `futures` crate, and ends after an error.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// # use anabranch::Failure;
/// # let refusing = orders.group("billing").dead_letters().for_each(async |_| Err(Failure::reject("no such card")));
/// # refusing.run_to_end().await?;
/// let mut letters = orders.read_dead_letters("billing").await?;
/// while let Some(letter) = letters.next().await {
///     println!("{}", letter?.error());
/// }
/// assert_eq!(orders.redrive("billing").await?, 1);
/// # Ok(())
/// # }
/// ```
#[must_use = "it does nothing until it is polled"]
pub struct DeadLetters(BoxStream<'static, Result<DeadLetter>>);

impl DeadLetters {
    pub(crate) async fn open(source: &Arc<SharedStream>, group: &str) -> Result<Self> {
        source.check_group(group).await?;
        Self::of_steps(&StoredPlan { source, group }.steps().await?).await
    }

    pub(crate) async fn of_steps(steps: &[StepStream]) -> Result<Self> {
        let mut scans = Vec::new();
        for step in steps {
            scans.push(Ok::<_, Error>(try_unfold(LetterScan::open(step).await?, read_one)));
        }
        let mut has_failed = false;
        let letters = futures_util::stream::iter(scans).try_flatten();
        Ok(Self(
            letters
                .take_while(move |read| ready(!std::mem::replace(&mut has_failed, read.is_err())))
                .boxed(),
        ))
    }

    /// The next one, or `None` after the last. It is cancel-safe.
    ///
    /// # Errors
    ///
    /// If the dead letters cannot be read.
    pub async fn next(&mut self) -> Option<Result<DeadLetter>> {
        self.0.next().await
    }
}

impl futures_util::Stream for DeadLetters {
    type Item = Result<DeadLetter>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

async fn read_one(mut scan: LetterScan) -> Result<Option<(DeadLetter, LetterScan)>> {
    Ok(scan.next().await?.map(|letter| (letter, scan)))
}

/// The dead letters of one step.
pub(crate) struct LetterScan {
    step: StepStream,
    letters: Option<Arc<SharedStream>>,
    partitions: Range<u32>,
    /// With the offsets to pass over.
    reading: Option<(Fetcher, BTreeSet<u64>)>,
    /// The dead letters, the same as events, and the indexes that are still to be returned.
    current: Option<(Batch, Batch, Range<usize>)>,
}

impl LetterScan {
    pub(crate) async fn open(step: &StepStream) -> Result<Self> {
        let letters = Companion::DeadLetters.open(&step.stream, &step.group).await?;
        let (partitions, step) = (0..step.stream.partitions(), step.clone());
        Ok(Self { step, letters, partitions, reading: None, current: None })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<DeadLetter>> {
        loop {
            if let Some(letter) = self.next_at_hand() {
                return Ok(Some(letter));
            }
            let Some(letters) = self.letters.as_ref().filter(|_| !self.partitions.is_empty())
            else {
                return Ok(None);
            };
            let partition = self.partitions.start;
            let (fetcher, _) = match &mut self.reading {
                Some(reading) => reading,
                none => none.insert(begin(letters, &self.step.group, partition).await?),
            };
            match fetcher.next_batch().await? {
                Some((batch, count)) => {
                    let events = letters.interpret(restore(&batch));
                    self.current = Some((batch, events, 0..count));
                }
                None => (self.reading, self.partitions.start) = (None, partition + 1),
            }
        }
    }

    pub(crate) fn companion(&self) -> Option<&Arc<SharedStream>> {
        self.letters.as_ref()
    }

    fn next_at_hand(&mut self) -> Option<DeadLetter> {
        let ((letters, events, indexes), (_, already_handled)) =
            self.current.as_mut().zip(self.reading.as_ref())?;
        let index =
            indexes.find(|&index| !already_handled.contains(&letters.spans()[index].offset))?;
        let record = Record::parse(letters.headers(index));
        let body = events.data().slice_ref(events.body(index));
        Some(DeadLetter {
            event: Origin::new(events, index).with(if self.step.is_internal {
                value_of(body)
            } else {
                body
            }),
            step: self.step.name.clone(),
            is_of_later_step: self.step.is_internal,
            error: record.as_ref().map_or("", |record| record.error).into(),
            attempts: record.map_or(0, |record| record.attempts),
            set_aside_at: letters.spans()[index].timestamp.into(),
        })
    }
}

/// The value in a later step's record, in a form that people can read if there is one.
fn value_of(record: Bytes) -> Bytes {
    let Some((head, value)) = Head::decode(&record) else { return record };
    let as_json = (head.form == Form::MessagePack).then(|| message_pack_tree::to_json(value).ok());
    as_json.flatten().map_or_else(|| record.slice_ref(value), Bytes::from)
}

async fn begin(
    letters: &Arc<SharedStream>,
    group: &str,
    partition: u32,
) -> Result<(Fetcher, BTreeSet<u64>)> {
    let from =
        redriven_up_to(letters, group, partition).await.map_err(letters.locate(partition))?;
    let generation = letters.backend.note(group, partition, Note::Generation).await;
    let generation = generation.map_err(letters.locate(partition))?;
    let bounds = letters.bounds(partition).await?;
    let already_handled =
        already_handled_in_redrive(letters, partition, generation.unwrap_or(u64::MAX), from)
            .await?;
    Ok((
        Fetcher::between(letters, partition, from.max(bounds.first)..bounds.end).await?,
        already_handled,
    ))
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetters").finish_non_exhaustive()
    }
}
