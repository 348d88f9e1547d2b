//! `anabranch dead-letters`.

use anabranch::Client;
use anyhow::Result;

use crate::event_line::LineWriter;
use crate::output::{self, BYTES_PER_WRITE};
use crate::terminal::{self, counted};

#[derive(clap::Subcommand)]
pub(crate) enum DeadLetters {
    /// Print a group's dead letters that have not been redriven, one JSON object each
    ///
    /// Each has its event's place, key, headers and body, and the headers anabranch-error and
    /// anabranch-attempts. One of a step after a repartition also has anabranch-step.
    #[command(after_help = "Example: anabranch dead-letters list orders billing")]
    List {
        /// The stream
        stream: String,
        /// The group
        group: String,
    },
    /// Send a group's dead letters back to it, and to no other group
    #[command(after_help = "Example: anabranch dead-letters redrive orders billing")]
    Redrive {
        /// The stream
        stream: String,
        /// The group
        group: String,
        /// Only those of this step after a repartition
        #[arg(long, value_name = "NAME")]
        step: Option<String>,
    },
}

impl DeadLetters {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { stream, group } => list(client, &stream, &group).await,
            Self::Redrive { stream, group, step } => redrive(client, &stream, &group, step).await,
        }
    }
}

async fn list(client: &Client, stream: &str, group: &str) -> Result<()> {
    let mut letters = client.stream(stream).open().await?.read_dead_letters(group).await?;
    let (mut lines, mut writer) = (Vec::new(), LineWriter::default());
    let listing = async {
        while let Some(letter) = letters.next().await.transpose()? {
            let attempts = letter.attempts().to_string();
            let added = [("anabranch-error", letter.error()), ("anabranch-attempts", &attempts)];
            let added = Vec::from_iter(
                added.into_iter().chain(letter.step().map(|step| ("anabranch-step", step))),
            );
            writer.write(letter.event(), &added, &mut lines)?;
            if lines.len() >= BYTES_PER_WRITE {
                output::write(&std::mem::take(&mut lines))?;
            }
        }
        Ok(())
    };
    let listed: Result<()> = listing.await;
    listed.and(output::write(&lines))
}

async fn redrive(client: &Client, stream: &str, group: &str, step: Option<String>) -> Result<()> {
    let stream = client.stream(stream).open().await?;
    let count = match step {
        None => stream.redrive(group).await?,
        Some(step) => stream.redrive_step(group, &step).await?,
    };
    match count {
        0 => terminal::say(format_args!("Group {group:?} has no dead letters.")),
        count => terminal::say(format_args!(
            "Sent {} back to group {group:?}. Its members handle them now, or when they start.",
            counted(count, "dead letter")
        )),
    }
    Ok(())
}
