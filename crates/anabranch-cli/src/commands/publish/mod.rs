//! `anabranch publish`.

mod held;
mod key_order;
mod named;
mod producers;
mod sequence;
mod series;

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Client, ProducerTotals};
use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;

use self::named::NamedSender;
use self::producers::Producers;
use self::series::InputChanged;
use crate::input::{self, ByteCounter};
use crate::terminal::{self, counted};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Example: anabranch publish orders orders.csv --key customer")]
pub(crate) struct Publish {
    /// The stream
    stream: String,
    #[command(flatten)]
    input: input::Options,
    /// Number the records under this name, so that sending the same input again adds only what is
    /// missing, and other input is refused
    #[arg(long, value_name = "NAME")]
    producer: Option<String>,
}

#[derive(PartialEq, Eq)]
enum Ending {
    Whole,
    Stopped,
}

impl Publish {
    pub(crate) async fn run(self, client: &Client, stop: &CancellationToken) -> Result<()> {
        self.input.check()?;
        let producers = Arc::new(Producers::new(client.stream(&self.stream).open().await?));
        let (counter, total) = (Arc::<ByteCounter>::default(), self.input.file_bytes());
        let (input, reader_counter) = (self.input, Arc::clone(&counter));
        let reading = match self.producer {
            None => {
                let sender = producers.start(|options| options).await?;
                tokio::task::spawn_blocking(move || {
                    input.read(reader_counter, &mut |record| sender.send(record, None))?;
                    Ok(Ending::Whole)
                })
            }
            Some(name) => {
                let (producers, stop) = (Arc::clone(&producers), stop.clone());
                let mut sender =
                    NamedSender::start(producers, name, input.is_copy_of_stream()).await?;
                tokio::task::spawn_blocking(move || {
                    input.read(reader_counter, &mut |record| sender.send(record))?;
                    // Ctrl-C also ends the program that feeds the pipe.
                    if stop.is_cancelled() {
                        return Ok(Ending::Stopped);
                    }
                    sender.finish().map(|()| Ending::Whole)
                })
            }
        };

        let read = tokio::select! {
            read = reading => read?,
            () = stop.cancelled() => Ok(Ending::Stopped),
            () = show_progress(&producers, &counter, total) => Ok(Ending::Stopped),
        };
        let closed = producers.close().await;
        let summary = summarize(&producers, &self.stream);
        match (closed, read) {
            // A failed send is the real cause, even if it also made the reading fail.
            (Err(error), _) => Err(anyhow!("{error}. {summary}.")),
            (Ok(()), Err(error)) => {
                // Leave out the line number: a change is detected later than the line that changed.
                let changed = error.downcast_ref().map(InputChanged::to_string);
                let cause = changed.unwrap_or_else(|| format!("{error:#}"));
                Err(anyhow!("{cause}. {summary} before that."))
            }
            (Ok(()), Ok(ending)) => {
                let when = if ending == Ending::Stopped { " before the stop" } else { "" };
                terminal::say(format_args!("{summary}{when}."));
                if producers.is_comparing() {
                    terminal::say(
                        "note: the stop came before the input was known to be the same as in the \
                         earlier run; run it again from its start",
                    );
                }
                Ok(())
            }
        }
    }
}

/// Returns only if an event has failed, which must end the command even while the input is idle.
async fn show_progress(producers: &Producers, counter: &ByteCounter, total_bytes: Option<u64>) {
    let bar = terminal::progress_bar(total_bytes);
    while producers.total(ProducerTotals::failed) == 0 {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        bar.set_message(counted(producers.total(ProducerTotals::confirmed), "event"));
        bar.set_position(counter.bytes());
    }
}

fn summarize(producers: &Producers, stream: &str) -> String {
    let events = counted(producers.total(ProducerTotals::confirmed), "event");
    let stored = format!("Stored {events} in stream {stream:?}");
    match producers.total(ProducerTotals::duplicates) {
        // What was skipped is known to be a duplicate only once it has been compared.
        skipped if skipped == 0 || producers.is_comparing() => stored,
        skipped => format!("{stored} and skipped {}", counted(skipped, "duplicate")),
    }
}
