//! Checking all that is stored for a stream.

use std::ops::Range;

use anabranch_core::backend::{Note, OpenStream};
use anabranch_core::{Error, Finding, Inspection, Result};

use crate::stream::{SharedStream, companion};

/// What [`Stream::verify`](crate::Stream::verify) or [`Stream::repair`](crate::Stream::repair) found.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// let verification = orders.verify().await?;
/// assert_eq!((verification.events(), verification.damage().len()), (1, 0));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Verification {
    events: u64,
    damage: Vec<Damage>,
}

impl Verification {
    /// How many of the stream's own events passed their checks.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// All damage, in the stream and in its groups' commits, dead letters and state.
    pub fn damage(&self) -> &[Damage] {
        &self.damage
    }

    fn add(&mut self, stream: &str, partition: u32, findings: Vec<Finding>) {
        let damage = |finding| Damage { stream: stream.into(), partition, finding };
        self.damage.extend(findings.into_iter().map(damage));
    }
}

/// Stored bytes that fail their checks.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> anabranch::Result<()> {
/// # let client = anabranch::Client::connect("memory:").await?;
/// # let orders = client.stream("orders").partitions(1).json::<u64>().create().await?;
/// # orders.producer().await?.send("ada", &1250).await?.confirmed().await?;
/// for damage in orders.verify().await?.damage() {
///     println!("{}; a repair gives up {:?}", damage.cause(), damage.lost_offsets());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Damage {
    stream: String,
    partition: u32,
    finding: Finding,
}

impl Damage {
    /// The stream, or the companion that holds a group's dead letters, its state or a step's input.
    pub fn stream(&self) -> &str {
        &self.stream
    }

    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Which file or chunk it is, and what is wrong with it.
    pub fn cause(&self) -> &Error {
        &self.finding.cause
    }

    /// The offsets that a repair gives up, which may be none. `None` if no repair can mend it.
    pub fn lost_offsets(&self) -> Option<Range<u64>> {
        self.finding.lost.clone()
    }
}

#[derive(Clone, Copy)]
pub(super) enum Treatment {
    Verify,
    Repair,
}

pub(super) async fn treat(stream: &SharedStream, treatment: Treatment) -> Result<Verification> {
    let (backend, mut outcome) =
        (&stream.client.backend, Verification { events: 0, damage: Vec::new() });
    outcome.events = treat_partitions(&*stream.backend, treatment, &mut outcome).await?;
    for group in stream.visible_groups().await? {
        check_commits(&*stream.backend, &group, &mut outcome).await?;
    }
    for name in companion::list(&**backend, stream.name()).await? {
        match backend.open(&name).await {
            Ok(opened) => {
                treat_partitions(&*opened, treatment, &mut outcome).await?;
                if let Some(group) = companion::reader_of(&name) {
                    check_commits(&*opened, group, &mut outcome).await?;
                }
            }
            Err(error) => outcome.add(&name, 0, Inspection::default().ended_by(error)?.findings),
        }
    }
    Ok(outcome)
}

/// Returns how many events are whole.
async fn treat_partitions(
    stream: &dyn OpenStream,
    treatment: Treatment,
    outcome: &mut Verification,
) -> Result<u64> {
    let (layout, mut events) = (stream.layout(), 0);
    for partition in 0..layout.partitions {
        let inspection = match treatment {
            Treatment::Verify => stream.verify(partition).await,
            Treatment::Repair => stream.repair(partition).await,
        };
        let inspection = inspection
            .or_else(|error| Inspection::default().ended_by(error))
            .map_err(|error| error.on_partition(&layout.name, partition))?;
        events += inspection.events;
        outcome.add(&layout.name, partition, inspection.findings);
    }
    Ok(events)
}

async fn check_commits(
    stream: &dyn OpenStream,
    group: &str,
    outcome: &mut Verification,
) -> Result<()> {
    for partition in 0..stream.layout().partitions {
        if let Err(error) = read_commit_and_notes(stream, group, partition).await {
            let inspection =
                Inspection::default().ended_by(error.context(format_args!("group {group:?}")))?;
            outcome.add(&stream.layout().name, partition, inspection.findings);
        }
    }
    Ok(())
}

async fn read_commit_and_notes(stream: &dyn OpenStream, group: &str, partition: u32) -> Result<()> {
    stream.committed(group, partition).await?;
    for note in Note::of_a_source() {
        stream.note(group, partition, note).await?;
    }
    Ok(())
}
