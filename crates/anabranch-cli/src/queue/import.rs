//! `anabranch queue import`.

use std::time::Duration;

use anabranch::{Bytes, Client, Draft, ErrorKind, Producer, Receipt, Stream};
use anyhow::{Context, Result, ensure};
use futures_util::future::{OptionFuture, try_join_all};
use futures_util::stream::Fuse;
use futures_util::{FutureExt, StreamExt};
use indicatif::ProgressBar;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Connection, Consumer};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::broker::{Broker, BrokerUrl, once, short_string};
use super::field_text::{as_bytes, to_text};
use super::properties::to_headers;
use crate::commands::ServeMetrics;
use crate::terminal::{self, counted};

/// With --until-empty, how long no message has to come before the queue is asked for its length.
const SILENCE: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const PARKED_REMINDER_INTERVAL: Duration = Duration::from_mins(1);
const CLOSE_TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(
    after_help = "A message is acknowledged once it is stored. After a crash or a lost connection, up to \
                        --prefetch\nmessages can be stored twice.\n\n\
                        Example: anabranch queue import amqp://rabbit-1 legacy-orders orders"
)]
pub(crate) struct Import {
    #[command(flatten)]
    url: BrokerUrl,
    /// The queue
    #[arg(value_parser = short_string)]
    queue: ShortString,
    /// The stream
    stream: String,
    /// Take the key from this header or property, and not from the routing key
    #[arg(long, value_name = "NAME")]
    key_header: Option<String>,
    /// Stop once the queue is empty
    #[arg(long)]
    until_empty: bool,
    /// How many messages may be delivered and not yet stored
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    prefetch: u16,
    #[command(flatten)]
    metrics: ServeMetrics,
}

impl Import {
    pub(super) async fn run(self, client: &Client, stop: &CancellationToken) -> Result<()> {
        let (broker, stream) = (self.url.parse()?, client.stream(&self.stream).open().await?);
        self.metrics.start(client).await?;
        let mut run = Run {
            import: &self,
            stream,
            stop,
            progress: terminal::progress_bar(None),
            refused: 0,
            has_warned_of_key: false,
        };
        let Some(mut session) =
            stop.run_until_cancelled(self.subscribe(&broker)).await.transpose()?
        else {
            return Ok(());
        };
        terminal::say(format_args!(
            "Importing {:?} at {broker} into {:?}.",
            self.queue.as_str(),
            self.stream
        ));
        loop {
            let ended = run.serve(&mut session).await;
            // Only an orderly close is sure to deliver the last acknowledgements.
            let _ = timeout(CLOSE_TIME_LIMIT, session.connection.close(200, "".into())).await;
            let lost = match ended {
                Ok(()) => break,
                Err(Interruption::Fatal(error)) => {
                    self.park(&error, stop).await;
                    return Err(error);
                }
                Err(Interruption::Disconnected(cause)) => cause,
            };
            let Some(next) = stop.run_until_cancelled(self.subscribe_again(&broker, lost)).await
            else {
                break;
            };
            session = next;
        }
        terminal::say(format_args!("Imported {}.", counted(run.progress.position(), "message")));
        ensure!(
            run.refused == 0,
            "{} could not be stored, and stayed in the queue",
            counted(run.refused.into(), "message")
        );
        Ok(())
    }

    /// Waits for a signal, with no connection. If it exited, a service manager would start it again and again. Each
    /// start counts as a delivery of all prefetched messages, until a quorum queue drops them.
    async fn park(&self, cause: &anyhow::Error, stop: &CancellationToken) {
        while !self.until_empty && !stop.is_cancelled() {
            tracing::error!(
                stream = self.stream,
                "the import is parked; mend the cause, and then restart it: {cause:#}"
            );
            stop.run_until_cancelled(sleep(PARKED_REMINDER_INTERVAL)).await;
        }
    }

    async fn subscribe(&self, broker: &Broker) -> Result<Session> {
        let connection = broker.connect().await?;
        let subscribing = async {
            let channel = connection.create_channel().await?;
            channel.basic_qos(self.prefetch, Default::default()).await?;
            self.consume(&channel).await.map(|messages| (channel, messages))
        };
        let failed = || format!("cannot read the queue {:?} at {broker}", self.queue.as_str());
        let (channel, messages) = subscribing.await.map_err(once).with_context(failed)?;
        Ok(Session { connection, channel, messages })
    }

    /// It tries whatever the cause, since a broker whose node is down answers that the queue is missing.
    async fn subscribe_again(&self, broker: &Broker, mut cause: anyhow::Error) -> Session {
        let mut last_warning = String::new();
        loop {
            let warning = format!("{cause:#}; trying again");
            if warning != last_warning {
                tracing::warn!(stream = self.stream, "{warning}");
            }
            sleep(RETRY_DELAY).await;
            match self.subscribe(broker).await {
                Ok(session) => return session,
                Err(next) => (cause, last_warning) = (next, warning),
            }
        }
    }

    async fn consume(&self, channel: &Channel) -> lapin::Result<Fuse<Consumer>> {
        channel
            .basic_consume(self.queue.clone(), "".into(), Default::default(), FieldTable::default())
            .await
            .map(StreamExt::fuse)
    }
}

struct Session {
    connection: Connection,
    channel: Channel,
    /// It tells of its end only once, which a batch may have seen.
    messages: Fuse<Consumer>,
}

enum Interruption {
    /// The broker delivers again what was not acknowledged.
    Disconnected(anyhow::Error),
    Fatal(anyhow::Error),
}

impl From<lapin::Error> for Interruption {
    fn from(error: lapin::Error) -> Self {
        // Each new connection would fail in the same way, and count against a quorum queue's delivery limit.
        if let lapin::ErrorKind::ParsingError(_) = error.kind() {
            return Self::Fatal(anyhow::anyhow!(
                "a message cannot be read, as when a property, a header's name or the routing key is not \
                 UTF-8; it stays in the queue, and another client has to take it out"
            ));
        }
        Self::Disconnected(once(error).context("the connection to the queue is lost"))
    }
}

struct Run<'a> {
    import: &'a Import,
    stream: Stream<Bytes>,
    stop: &'a CancellationToken,
    /// It counts the messages that are stored.
    progress: ProgressBar,
    /// How many messages this connection holds that cannot be stored.
    refused: u16,
    has_warned_of_key: bool,
}

impl Run<'_> {
    async fn serve(
        &mut self,
        Session { channel, messages, .. }: &mut Session,
    ) -> Result<(), Interruption> {
        // It lasts as long as the connection, so that readiness fails while there is none.
        let producer =
            self.stream.producer().await.map_err(|error| Interruption::Fatal(error.into()))?;
        let (import, mut is_cancelled) = (self.import, false);
        self.refused = 0;
        loop {
            let first = tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                first = messages.next() => first.transpose()?,
                () = sleep(SILENCE), if import.until_empty && !is_cancelled => {
                    // Messages that are on their way do not count in the queue's length.
                    channel.basic_cancel(messages.get_ref().tag(), Default::default()).await?;
                    is_cancelled = true;
                    continue;
                }
            };
            let Some(first) = first else {
                if !std::mem::take(&mut is_cancelled) {
                    return Err(Interruption::Disconnected(anyhow::anyhow!(
                        "the broker has ended the subscription"
                    )));
                }
                let passive = QueueDeclareOptions { passive: true, ..Default::default() };
                if channel
                    .queue_declare(import.queue.clone(), passive, FieldTable::default())
                    .await?
                    .message_count()
                    == 0
                {
                    break;
                }
                *messages = import.consume(channel).await?;
                continue;
            };
            // Half, so that the broker sends the other half while these are stored.
            let mut batch = vec![first];
            while batch.len() < usize::from(import.prefetch / 2)
                && let Some(Some(next)) = messages.next().now_or_never()
            {
                batch.push(next?);
            }
            let Some(stored) = self.store(&producer, batch).await.map_err(Interruption::Fatal)?
            else {
                break;
            };
            self.acknowledge(&stored).await?;
        }
        producer.close().await.or_else(|error| {
            if is_outage(&error) { Ok(()) } else { Err(Interruption::Fatal(error.into())) }
        })
    }

    /// Returns the messages that it has stored, or `None` if a stop came during an outage.
    ///
    /// It keeps them through an outage. Giving them back would count against a quorum queue's limit on
    /// deliveries, past which the broker drops them.
    async fn store(
        &mut self,
        producer: &Producer<Bytes>,
        mut batch: Vec<Delivery>,
    ) -> Result<Option<Vec<Delivery>>> {
        let mut stored = Vec::new();
        loop {
            match self.try_to_store(producer, &mut batch, &mut stored).await {
                Ok(()) => return Ok(Some(stored)),
                Err(error) if error.downcast_ref().is_some_and(is_outage) => {
                    tracing::warn!(stream = self.import.stream, "{error}; trying again");
                }
                Err(error) => return Err(error),
            }
            if self.stop.run_until_cancelled(sleep(RETRY_DELAY)).await.is_none() {
                return Ok(None);
            }
        }
    }

    /// Leaves in `batch` only the messages that need another try.
    async fn try_to_store(
        &mut self,
        producer: &Producer<Bytes>,
        batch: &mut Vec<Delivery>,
        stored: &mut Vec<Delivery>,
    ) -> Result<()> {
        let (mut sent, mut outcome) = (Vec::new(), Ok(()));
        while outcome.is_ok()
            && let Some(message) = batch.get(sent.len())
        {
            match self.send(producer, message).await {
                Ok(receipt) => sent.push(receipt),
                Err(error) => match error.downcast_ref().map(anabranch::Error::kind) {
                    None | Some(ErrorKind::TooLarge | ErrorKind::InvalidInput) => {
                        self.refuse(&batch.remove(sent.len()), &error)?;
                    }
                    Some(_) => outcome = Err(error),
                },
            }
        }
        let mut receipts = sent.into_iter();
        for message in std::mem::take(batch) {
            match OptionFuture::from(receipts.next().as_ref().map(Receipt::confirmed)).await {
                Some(Ok(())) => stored.push(message),
                failed => {
                    outcome = outcome.and(failed.unwrap_or(Ok(())).map_err(Into::into));
                    batch.push(message);
                }
            }
        }
        outcome
    }

    fn refuse(&mut self, message: &Delivery, cause: &anyhow::Error) -> Result<()> {
        tracing::error!(
            stream = self.import.stream,
            "a message with the routing key {:?} stays in the queue, until any delivery limit there drops \
             it: {cause:#}",
            message.routing_key.as_str()
        );
        self.refused += 1;
        ensure!(
            self.refused < self.import.prefetch,
            "{} that cannot be stored fill the prefetch",
            counted(self.refused.into(), "message")
        );
        Ok(())
    }

    async fn send(&mut self, producer: &Producer<Bytes>, message: &Delivery) -> Result<Receipt> {
        let headers = to_headers(message)?;
        let key = match &self.import.key_header {
            None => {
                Some(message.routing_key.as_str().into()).filter(|key: &Vec<u8>| !key.is_empty())
            }
            Some(name) => key_in(message, &headers, name),
        };
        if let (None, Some(name)) = (&key, &self.import.key_header)
            && !std::mem::replace(&mut self.has_warned_of_key, true)
        {
            tracing::warn!(
                stream = self.import.stream,
                "a message has no header {name:?}; such messages are stored with no key"
            );
        }
        let event = key.iter().fold(producer.event(&message.data), Draft::key);
        Ok(headers
            .iter()
            .fold(event, |event, (name, value)| event.header(name, value))
            .send()
            .await?)
    }

    async fn acknowledge(&self, stored: &[Delivery]) -> lapin::Result<()> {
        self.progress.inc(stored.len() as u64);
        self.progress.set_message(counted(self.progress.position(), "message"));
        // One acknowledgement covers all earlier messages, also those that were refused.
        let multiple = self.refused == 0;
        let last = stored.iter().map(|message| message.delivery_tag).max();
        let acknowledged =
            stored.iter().filter(|message| !multiple || Some(message.delivery_tag) == last);
        try_join_all(acknowledged.map(|message| message.ack(BasicAckOptions { multiple })))
            .await
            .map(drop)
    }
}

fn is_outage(error: &anabranch::Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::DiskFull)
}

/// A header that is not text keeps its bytes.
fn key_in(message: &Delivery, headers: &[(&str, String)], name: &str) -> Option<Vec<u8>> {
    match message.properties.headers().as_ref().and_then(|table| table.inner().get(name)) {
        Some(lapin::types::AMQPValue::Void) => None,
        Some(value) => Some(as_bytes(value).map_or_else(|| to_text(value).into(), Vec::from)),
        None => {
            headers.iter().find(|(other, _)| *other == name).map(|(_, text)| text.as_str().into())
        }
    }
}
