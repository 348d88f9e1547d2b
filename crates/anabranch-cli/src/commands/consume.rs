//! `anabranch consume`.

use std::time::{Duration, SystemTime};

use anabranch::{Bytes, Client, Event, Failure, Reader, Start, Stream, StreamBuilder, parse_time};
use anyhow::Result;
use futures_util::FutureExt;
use indicatif::ProgressBar;
use tokio_util::sync::CancellationToken;

use super::ServeMetrics;
use crate::event_line::LineWriter;
use crate::output;
use crate::terminal::{self, counted};

/// The most that goes into one write. Events that are at hand never wait for more.
const EVENTS_PER_WRITE: usize = 1024;
const BODY_BYTES_PER_WRITE: usize = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "Example: anabranch consume orders --from '15m ago' --until-end")]
pub(crate) struct Consume {
    /// The stream
    stream: String,
    /// Join this group: share the partitions with its members, and commit what is printed
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Where to start in each partition; a group's commit wins over this
    #[arg(long, value_name = "first|last|next|OFFSET|TIME", default_value = "first")]
    from: Start,
    /// Read only this partition
    #[arg(long, value_name = "P", conflicts_with = "group")]
    partition: Option<u32>,
    /// Stop after this many events
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Stop after the events that the stream holds now
    #[arg(long)]
    until_end: bool,
    /// Stop after the events stored before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
    /// Take the key of events that have none from this header, such as another client's property
    #[arg(long, value_name = "NAME")]
    key_header: Option<String>,
    /// Take the bytes of a RabbitMQ message that is not AMQP 1.0 as its body
    #[arg(long)]
    allow_non_amqp: bool,
    /// What to print of each event
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    metrics: ServeMetrics,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// A JSON object with its place, key, headers and body
    #[default]
    Events,
    /// Its body, and a line break
    Body,
}

impl Consume {
    pub(crate) async fn run(self, client: &Client, stop: &CancellationToken) -> Result<()> {
        let stream = client.stream(&self.stream);
        let stream = if self.allow_non_amqp { stream.allow_non_amqp() } else { stream };
        let stream = self.key_header.iter().fold(stream, StreamBuilder::key_header).open().await?;
        self.metrics.start(client).await?;
        let printer = Printer::new(self.format);
        match &self.group {
            Some(group) => self.run_in_group(&stream, group, printer, stop).await,
            None => self.run_alone(&stream, &printer, stop).await,
        }
    }

    async fn run_in_group(
        &self,
        stream: &Stream<Bytes>,
        group: &str,
        printer: Printer,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut pipeline = stream.group(group).start(self.from);
        if self.until_end {
            pipeline = pipeline.until_end();
        }
        if let Some(time) = self.until {
            pipeline = pipeline.until(time);
        }
        if let Some(events) = self.limit {
            pipeline = pipeline.limit(events);
        }
        let on_failure = stop.clone();
        let consumer = pipeline.for_each_batch(EVENTS_PER_WRITE, Duration::ZERO, move |events| {
            let (printer, stop) = (printer.clone(), on_failure.clone());
            // All partitions share the output, so its failure ends the member.
            async move {
                printer.print(events).await.inspect_err(|_| stop.cancel()).map_err(Failure::reject)
            }
        });
        Ok(consumer.run_until(stop.cancelled()).await?)
    }

    async fn run_alone(
        &self,
        stream: &Stream<Bytes>,
        printer: &Printer,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut reader = stream.reader(self.from);
        if self.until_end {
            reader = reader.until_end();
        }
        if let Some(time) = self.until {
            reader = reader.until(time);
        }
        if let Some(partition) = self.partition {
            reader = reader.partition(partition);
        }
        let (mut reader, mut left) = (reader.await?, self.limit.unwrap_or(u64::MAX));
        while left > 0 {
            let Some(Some(first)) = stop.run_until_cancelled(reader.next()).await else { break };
            let mut events = vec![first?];
            let gathered = gather(&mut reader, &mut events, left);
            left -= events.len() as u64;
            printer.print(events).await?;
            gathered?;
        }
        Ok(())
    }
}

/// Adds the events that are at hand, up to `limit` in all.
fn gather(reader: &mut Reader<Bytes>, events: &mut Vec<Event<Bytes>>, limit: u64) -> Result<()> {
    let mut bytes = 0;
    while (events.len() as u64) < limit.min(EVENTS_PER_WRITE as u64)
        && bytes < BODY_BYTES_PER_WRITE
        && let Some(event) = reader.next().now_or_never().flatten().transpose()?
    {
        bytes += event.len();
        events.push(event);
    }
    Ok(())
}

#[derive(Clone)]
struct Printer {
    format: Format,
    progress: ProgressBar,
}

impl Printer {
    fn new(format: Format) -> Self {
        // On a terminal, the events themselves are the progress.
        let is_shown = !output::is_terminal();
        let progress = if is_shown { terminal::progress_bar(None) } else { ProgressBar::hidden() };
        Self { format, progress }
    }

    async fn print(&self, events: Vec<Event<Bytes>>) -> Result<()> {
        let (mut lines, mut writer, count) = (Vec::new(), LineWriter::default(), events.len());
        for event in events {
            match self.format {
                Format::Events => writer.write(&event, &[], &mut lines)?,
                Format::Body => {
                    lines.extend_from_slice(&event);
                    lines.push(b'\n');
                }
            }
        }
        output::write_in_background(lines).await?;
        self.progress.inc(count as u64);
        self.progress.set_message(counted(self.progress.position(), "event"));
        Ok(())
    }
}
