//! `anabranch stream`.

use std::str::FromStr;
use std::time::Duration;

use anabranch::{
    Age, ByteSize, Client, Compression, Durability, ErrorKind, PartitionInfo, Partitioner,
    StreamInfo,
};
use anyhow::Result;
use serde_json::{Value, json};

use super::verify::{repair, verify};
use crate::exit::Usage;
use crate::output::{self, or_dash};
use crate::terminal::{self, counted};

#[derive(clap::Subcommand)]
pub(crate) enum Stream {
    /// Create a stream, or accept one that exists with the same partitions
    #[command(after_help = "Example: anabranch stream create orders --partitions 8 --max-age 7d")]
    Create(Create),
    /// List the streams
    #[command(after_help = "Example: anabranch stream list")]
    List {
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Show a stream's settings and what each partition holds
    #[command(after_help = "Example: anabranch stream describe orders --json")]
    Describe {
        /// The stream
        name: String,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Change the retention of a stream on the embedded log
    #[command(after_help = "Example: anabranch stream alter orders --max-age 30d --max-bytes none")]
    Alter(Alter),
    /// Read and checksum all of a stream, and name any damage
    ///
    /// That includes its groups' commits, dead letters and state. Producers and members can go on.
    #[command(after_help = "Example: anabranch stream verify orders")]
    Verify {
        /// The stream
        name: String,
    },
    /// Set damaged parts of the embedded log aside, and give up the events in them
    #[command(after_help = "Example: anabranch stream repair orders --yes")]
    Repair {
        /// The stream
        name: String,
        /// Do it; without this, only show what would go
        #[arg(long)]
        yes: bool,
    },
    /// Delete a stream with its events and groups
    #[command(after_help = "Example: anabranch stream delete orders --yes")]
    Delete {
        /// The stream
        name: String,
        /// Confirm the deletion
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Create {
    /// The stream: ASCII letters, digits, '-', '_' and '.'
    name: String,
    /// How many partitions it has, for good [default: 8]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// How keys are placed on partitions [default: xxh3; murmur3 on RabbitMQ]
    #[arg(long, value_name = "xxh3|murmur3")]
    partitioner: Option<Partitioner>,
    /// Remove a partition's oldest events above this size, such as 5GB
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,
    /// Remove events older than this, such as 7d
    #[arg(long, value_name = "AGE")]
    max_age: Option<Age>,
    /// The size of the files that events are removed in [default: 64MiB, or max-bytes / 8]
    #[arg(long, value_name = "SIZE")]
    segment_bytes: Option<ByteSize>,
    /// Whether a confirm waits for the disk [default: synced; RabbitMQ is always buffered]
    #[arg(long, value_name = "synced|buffered")]
    durability: Option<Durability>,
    /// How the embedded log compresses batches of events [default: none]
    #[arg(long, value_name = "none|lz4|zstd")]
    compression: Option<Compression>,
    /// How many RabbitMQ nodes keep a copy of each partition [default: all]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
}

impl Stream {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create(create) => create.run(client).await,
            Self::List { json } => list(client, json).await,
            Self::Describe { name, json: true } => {
                output::json(&to_json(&name, &look_up(client, &name).await?))
            }
            Self::Describe { name, .. } => print(&name, &look_up(client, &name).await?),
            Self::Alter(alter) => alter.run(client).await,
            Self::Verify { name } | Self::Repair { name, yes: false } => {
                verify(client, &name).await
            }
            Self::Repair { name, .. } => repair(client, &name).await,
            Self::Delete { name, yes } => delete(client, &name, yes).await,
        }
    }
}

impl Create {
    async fn run(self, client: &Client) -> Result<()> {
        let mut builder = client.stream(&self.name);
        macro_rules! pass_on {
            ($($option:ident),*) => {$(
                if let Some(value) = &self.$option {
                    builder = builder.$option(value.clone());
                }
            )*};
        }
        pass_on!(partitions, partitioner, max_bytes, max_age, segment_bytes);
        pass_on!(durability, compression, replicas);
        let stream = builder.create().await?;

        let partitions = counted(stream.partitions().into(), "partition");
        terminal::say(format_args!("Stream {:?} is ready, with {partitions}.", self.name));
        for flag in self.unapplied(&stream.describe().await?) {
            terminal::say(format_args!("warning: the stream existed, and keeps its own {flag}"));
        }
        Ok(())
    }

    /// Storage settings count only when the stream is new.
    fn unapplied(&self, info: &StreamInfo) -> impl Iterator<Item = &'static str> {
        fn differs<T: Copy + PartialEq>(asked: Option<T>, actual: Option<T>) -> bool {
            asked.is_some() && asked != actual
        }
        let millis = |age: Duration| age.as_millis();
        let asked_age = self.max_age.map(|age| millis(age.into()));
        let flags = [
            ("--max-bytes", differs(self.max_bytes, info.max_bytes().map(Into::into))),
            ("--max-age", differs(asked_age, info.max_age().map(millis))),
            ("--segment-bytes", differs(self.segment_bytes, info.segment_bytes().map(Into::into))),
            ("--durability", differs(self.durability, info.durability())),
            ("--compression", differs(self.compression, info.compression())),
        ];
        flags.into_iter().filter_map(|(flag, differs)| differs.then_some(flag))
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub(crate) struct Alter {
    /// The stream
    name: String,
    /// Remove a partition's oldest events above this size, such as 5GB
    #[arg(long, value_name = "SIZE|none", group = "change")]
    max_bytes: Option<Limit<ByteSize>>,
    /// Remove events older than this, such as 7d
    #[arg(long, value_name = "AGE|none", group = "change")]
    max_age: Option<Limit<Age>>,
    /// The size of the files that are still to be written
    #[arg(long, value_name = "SIZE", group = "change")]
    segment_bytes: Option<ByteSize>,
    /// Confirm a lower limit, which can remove events at once
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

impl<T: FromStr> FromStr for Limit<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        (text != "none").then(|| text.parse()).transpose().map(Self)
    }
}

impl Alter {
    async fn run(self, client: &Client) -> Result<()> {
        fn is_lower<T: Ord>(wanted: Option<Limit<T>>, now: Option<T>) -> bool {
            matches!(wanted, Some(Limit(Some(wanted))) if now.is_none_or(|now| wanted < now))
        }
        let stream = client.stream(&self.name).open().await?;
        let now = stream.describe().await?;
        let removes = is_lower(self.max_bytes, now.max_bytes().map(ByteSize::from))
            || is_lower(self.max_age, now.max_age().map(<Age as From<Duration>>::from));
        if removes && !self.yes {
            let warning = "a lower limit removes whole segments at once, read or not; add --yes";
            return Err(Usage(warning.into()).into());
        }
        let mut change = stream.change_retention();
        if let Some(Limit(size)) = self.max_bytes {
            change = change.max_bytes(size);
        }
        if let Some(Limit(age)) = self.max_age {
            change = change.max_age(age);
        }
        if let Some(size) = self.segment_bytes {
            change = change.segment_bytes(size);
        }
        change.apply().await?;
        print(&self.name, &stream.describe().await?)
    }
}

async fn look_up(client: &Client, name: &str) -> anabranch::Result<StreamInfo> {
    client.stream(name).open().await?.describe().await
}

/// A stream that cannot be read does not hide the others; it fails the command after them.
async fn list(client: &Client, as_json: bool) -> Result<()> {
    let (mut streams, mut outcome) = (Vec::new(), Ok(()));
    for name in client.streams().await? {
        match look_up(client, &name).await {
            Ok(info) => streams.push((name, info)),
            Err(deleted) if deleted.kind() == ErrorKind::NotFound => {}
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    let printed = if as_json {
        output::json(&streams.iter().map(|(name, info)| to_json(name, info)).collect::<Value>())
    } else {
        let rows = streams.into_iter().map(|(name, info)| {
            let bytes: Option<u64> = info.partitions().iter().map(PartitionInfo::bytes).sum();
            [name, info.partitions().len().to_string(), events(&info).to_string(), size(bytes)]
        });
        output::table(["STREAM", "PARTITIONS", "EVENTS", "SIZE"], rows)
    };
    outcome?;
    printed
}

fn events(info: &StreamInfo) -> u64 {
    info.partitions().iter().map(PartitionInfo::events).sum()
}

fn size(bytes: Option<u64>) -> String {
    or_dash(bytes.map(ByteSize::from))
}

pub(crate) fn to_json(name: &str, info: &StreamInfo) -> Value {
    let partitions = info.partitions().iter().map(|partition| {
        json!({
            "partition": partition.partition(),
            "first_offset": partition.first_offset(),
            "last_offset": partition.last_offset(),
            "events": partition.events(),
            "bytes": partition.bytes(),
        })
    });
    json!({
        "name": name,
        "partitioner": info.partitioner(),
        "max_bytes": info.max_bytes(),
        "max_age_seconds": info.max_age().map(|age| age.as_secs_f64()),
        "segment_bytes": info.segment_bytes(),
        "durability": info.durability().map(|durability| durability.to_string()),
        "compression": info.compression().map(|compression| compression.to_string()),
        "partitions": partitions.collect::<Value>(),
    })
}

fn print(name: &str, info: &StreamInfo) -> Result<()> {
    let settings = [
        ("Stream", name.to_owned()),
        ("Partitioner", info.partitioner().to_owned()),
        ("Durability", or_dash(info.durability())),
        ("Compression", or_dash(info.compression())),
        ("Max bytes", size(info.max_bytes())),
        ("Max age", or_dash(info.max_age().map(Age::from))),
        ("Segment bytes", size(info.segment_bytes())),
    ];
    output::line(settings.map(|(label, value)| format!("{label:15}{value}\n")).concat())?;
    let rows = info.partitions().iter().map(|partition| {
        [
            partition.partition().to_string(),
            or_dash(partition.first_offset()),
            or_dash(partition.last_offset()),
            partition.events().to_string(),
            size(partition.bytes()),
        ]
    });
    output::table(["PARTITION", "FIRST", "LAST", "EVENTS", "SIZE"], rows)
}

async fn delete(client: &Client, name: &str, is_confirmed: bool) -> Result<()> {
    if !is_confirmed {
        let stream = client.stream(name).open().await?;
        let events = counted(events(&stream.describe().await?), "event");
        let groups = counted(stream.groups().await?.len() as u64, "group");
        let warning = format!("stream {name:?} has {events} and {groups}; add --yes to delete it");
        return Err(Usage(warning).into());
    }
    client.delete_stream(name).await?;
    terminal::say(format_args!("Deleted stream {name:?}."));
    Ok(())
}
