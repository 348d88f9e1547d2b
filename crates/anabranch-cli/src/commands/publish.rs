//! `anabranch publish`.

use std::sync::Arc;
use std::time::Duration;

use anabranch::{Bytes, Client, Producer, ProducerTotals};
use anyhow::{Result, anyhow, ensure};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::input::{self, Meter, Record};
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
    /// missing
    #[arg(long, value_name = "NAME")]
    producer: Option<String>,
}

impl Publish {
    pub(crate) async fn run(self, client: &Client, stop: &CancellationToken) -> Result<()> {
        self.input.check()?;
        let stream = client.stream(&self.stream).open().await?;
        let producer = match &self.producer {
            Some(name) => stream.producer().name(name).await?,
            None => stream.producer().await?,
        };
        let mut sender = Sender {
            producer: producer.clone(),
            runtime: Handle::current(),
            partitions: stream.partitions(),
            is_numbered: self.producer.is_some(),
            records: 0,
        };
        let (meter, total) = (Arc::<Meter>::default(), self.input.file_bytes());
        let (input, metered) = (self.input, Arc::clone(&meter));
        let reading = tokio::task::spawn_blocking(move || {
            input.read(metered, &mut |record| sender.send(record))
        });

        let read = tokio::select! {
            read = reading => read?.map(|()| Ending::Whole),
            () = stop.cancelled() => Ok(Ending::Stopped),
            () = show_progress(&producer, &meter, total) => Ok(Ending::Stopped),
        };
        let closed = producer.close().await;
        let summary = summarize(&producer.totals(), &self.stream);
        match (closed, read) {
            // A send that failed is the cause, whatever it made the reading say.
            (Err(error), _) => Err(anyhow!("{error}. {summary}.")),
            (Ok(()), Err(error)) => Err(anyhow!("{error:#}. {summary} before that.")),
            (Ok(()), Ok(ending)) => {
                let when = if ending == Ending::Stopped { " before the stop" } else { "" };
                terminal::say(format_args!("{summary}{when}."));
                Ok(())
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum Ending {
    Whole,
    Stopped,
}

/// Sends from the thread that reads.
struct Sender {
    producer: Producer<Bytes>,
    runtime: Handle,
    partitions: u32,
    is_numbered: bool,
    records: u64,
}

impl Sender {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        ensure!(self.producer.totals().failed() == 0, "an earlier event was not stored");
        self.records += 1;
        let mut event = self.producer.event(record.body);
        match (record.key, record.partition) {
            (Some(key), _) => event = event.key(key),
            // Keyless events keep their order by staying together.
            (None, Some(partition)) => event = event.partition(partition % self.partitions),
            (None, None) => {}
        }
        for (name, value) in record.headers {
            event = event.header(name, value);
        }
        if self.is_numbered {
            event = event.sequence(self.records);
        }
        self.runtime.block_on(event.send())?;
        Ok(())
    }
}

/// Returns only if an event has failed, which must end the command even while the input is idle.
async fn show_progress(producer: &Producer<Bytes>, meter: &Meter, total_bytes: Option<u64>) {
    let bar = terminal::progress_bar(total_bytes);
    while producer.totals().failed() == 0 {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        bar.set_message(counted(producer.totals().confirmed(), "event"));
        bar.set_position(meter.bytes());
    }
}

fn summarize(totals: &ProducerTotals, stream: &str) -> String {
    let stored = format!("Stored {} in stream {stream:?}", counted(totals.confirmed(), "event"));
    match totals.duplicates() {
        0 => stored,
        skipped => format!("{stored} and skipped {}", counted(skipped, "duplicate")),
    }
}
