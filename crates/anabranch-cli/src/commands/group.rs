//! `anabranch group`.

use std::time::Duration;

use anabranch::{Age, Client, GroupPartition};
use anyhow::Result;
use serde_json::{Value, json};

use crate::output::{self, or_dash};

#[derive(clap::Subcommand)]
pub(crate) enum Group {
    /// List a stream's groups with their lag
    #[command(after_help = "Example: anabranch group list orders")]
    List {
        /// The stream
        stream: String,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
    /// Show a group's commit and lag on each partition
    #[command(after_help = "Example: anabranch group describe orders billing")]
    Describe {
        /// The stream
        stream: String,
        /// The group
        group: String,
        /// Print JSON instead of a table
        #[arg(long)]
        json: bool,
    },
}

impl Group {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { stream, json } => list(client, &stream, json).await,
            Self::Describe { stream, group, json } => describe(client, &stream, &group, json).await,
        }
    }
}

async fn list(client: &Client, stream_name: &str, as_json: bool) -> Result<()> {
    let stream = client.stream(stream_name).open().await?;
    let mut groups = Vec::new();
    for name in stream.groups().await? {
        let partitions = stream.describe_group(&name).await?;
        groups.push((name, partitions));
    }
    if as_json {
        let groups = groups.iter().map(|(name, partitions)| to_json(stream_name, name, partitions));
        return output::json(&groups.collect::<Value>());
    }
    let rows = groups.into_iter().map(|(name, partitions)| {
        let lag: u64 = partitions.iter().map(GroupPartition::lag).sum();
        let oldest = partitions.iter().map(GroupPartition::lag_time).max();
        [name, lag.to_string(), whole_seconds(oldest.unwrap_or_default())]
    });
    output::table(["GROUP", "LAG", "BEHIND BY"], rows)
}

async fn describe(client: &Client, stream: &str, group: &str, as_json: bool) -> Result<()> {
    let partitions = client.stream(stream).open().await?.describe_group(group).await?;
    if as_json {
        return output::json(&to_json(stream, group, &partitions));
    }
    let rows = partitions.iter().map(|partition| {
        [
            partition.partition().to_string(),
            or_dash(partition.committed()),
            partition.lag().to_string(),
            whole_seconds(partition.lag_time()),
        ]
    });
    output::table(["PARTITION", "COMMITTED", "LAG", "BEHIND BY"], rows)
}

fn whole_seconds(time: Duration) -> String {
    Age::from(Duration::from_secs(time.as_secs())).to_string()
}

fn to_json(stream: &str, group: &str, partitions: &[GroupPartition]) -> Value {
    let partitions = partitions.iter().map(|partition| {
        json!({
            "partition": partition.partition(),
            "committed": partition.committed(),
            "lag": partition.lag(),
            "lag_seconds": partition.lag_time().as_secs_f64(),
        })
    });
    json!({ "stream": stream, "group": group, "partitions": partitions.collect::<Value>() })
}
