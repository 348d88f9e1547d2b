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
    /// anabranch-attempts. One of a later step also has anabranch-step.
    #[command(after_help = "Example: anabranch dead-letters list orders billing")]
    List {
        /// The stream
        stream: String,
        /// The group
        group: String,
        #[command(flatten)]
        only: OnlyStep,
    },
    /// Send a group's dead letters back to it, and to no other group
    #[command(after_help = "Example: anabranch dead-letters redrive orders billing")]
    Redrive {
        /// The stream
        stream: String,
        /// The group
        group: String,
        #[command(flatten)]
        only: OnlyStep,
    },
}

#[derive(clap::Args)]
pub(crate) struct OnlyStep {
    /// Only those of this step of a pipeline with a repartition, a join or a merge
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    /// Only those of the first step, which has no name
    #[arg(long, conflicts_with = "step")]
    first_step: bool,
}

impl OnlyStep {
    fn is_given(&self) -> bool {
        self.first_step || self.step.is_some()
    }
}

impl DeadLetters {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { stream, group, only } => list(client, &stream, &group, &only).await,
            Self::Redrive { stream, group, only } => redrive(client, &stream, &group, &only).await,
        }
    }
}

async fn list(client: &Client, stream: &str, group: &str, only: &OnlyStep) -> Result<()> {
    let stream = client.stream(stream).open().await?;
    let mut letters = match only.is_given() {
        true => stream.read_dead_letters_in_step(group, only.step.as_deref()).await?,
        false => stream.read_dead_letters(group).await?,
    };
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

async fn redrive(client: &Client, stream: &str, group: &str, only: &OnlyStep) -> Result<()> {
    let stream = client.stream(stream).open().await?;
    let count = match only.is_given() {
        true => stream.redrive_in_step(group, only.step.as_deref()).await?,
        false => stream.redrive(group).await?,
    };
    match count {
        0 if only.is_given() => {
            terminal::say(format_args!("Group {group:?} has no dead letters in that step."));
        }
        0 => terminal::say(format_args!("Group {group:?} has no dead letters.")),
        count => terminal::say(format_args!(
            "Sent {} back to group {group:?}. Its members handle them now, or when they start.",
            counted(count, "dead letter")
        )),
    }
    Ok(())
}
