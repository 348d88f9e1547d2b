//! Routing a connection's incoming frames to the requests and channels that wait for them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anabranch_core::Error;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::address::Address;
use crate::retry::unavailable;
use crate::wire::{Answer, Code, Command, Inbound, Request};

/// A connection has 256 ids. Some stay free and they are used in rotation, so that a late frame for
/// a closed channel does not reach a new one.
const MAX_CHANNELS: usize = 200;

/// The most that a channel queues. Credit counts only chunks, and those may suddenly grow in size.
const MAX_QUEUED_BYTES: usize = 8 << 20;

/// An outgoing frame in two parts, so that events are not copied again to put a prefix in front.
pub(super) type Frame = [Bytes; 2];

pub(super) struct Multiplexer {
    address: Address,
    state: Mutex<State>,
    pub(super) closed: CancellationToken,
    /// Rises whenever a part of a frame arrives that is no heartbeat.
    pub(super) progress: AtomicU64,
}

struct State {
    outbox: mpsc::UnboundedSender<Frame>,
    failure: Option<Error>,
    last_correlation: u32,
    pending: HashMap<u32, PendingRequest>,
    last_id: u8,
    /// A channel that has ended is `None` until the broker has freed its id too.
    channels: HashMap<u8, Option<ChannelSender>>,
}

struct PendingRequest {
    answer_sender: oneshot::Sender<Answer>,
    frees: Option<u8>,
}

impl Multiplexer {
    pub(super) fn new(address: Address) -> (Arc<Self>, mpsc::UnboundedReceiver<Frame>) {
        let (outbox, unsent) = mpsc::unbounded_channel();
        let (pending, channels) = Default::default();
        let state =
            State { outbox, failure: None, last_correlation: 0, pending, last_id: 0, channels };
        (
            Arc::new(Self {
                address,
                state: Mutex::new(state),
                closed: CancellationToken::new(),
                progress: AtomicU64::new(0),
            }),
            unsent,
        )
    }

    /// Once the connection is closed this does nothing; whoever waits for an effect learns why.
    pub(super) fn send(&self, frame: Frame) {
        let _ = self.state.lock().outbox.send(frame);
    }

    pub(super) fn tell(&self, command: Command<'_>) {
        self.send([command.encode(), Bytes::new()]);
    }

    /// Sends a request. The channel `frees` gets no more notifications, and the answer frees its
    /// id.
    pub(super) fn ask(&self, request: Request<'_>, frees: Option<u8>) -> oneshot::Receiver<Answer> {
        let (answer_sender, answer) = oneshot::channel();
        let mut state = self.state.lock();
        if state.failure.is_none() {
            state.last_correlation = state.last_correlation.wrapping_add(1);
            let correlation = state.last_correlation;
            state.pending.insert(correlation, PendingRequest { answer_sender, frees });
            state.channels.extend(frees.map(|id| (id, None)));
            let _ = state.outbox.send([request.encode(correlation), Bytes::new()]);
        }
        answer
    }

    /// `None` if the connection is full or closed.
    pub(super) fn register(&self, sender: ChannelSender) -> Option<u8> {
        let mut state = self.state.lock();
        if state.failure.is_some() || state.channels.len() >= MAX_CHANNELS {
            return None;
        }
        let mut ids = (1..=u8::MAX).map(|step| state.last_id.wrapping_add(step));
        let id = ids.find(|id| !state.channels.contains_key(id))?;
        state.channels.insert(id, Some(sender));
        state.last_id = id;
        Some(id)
    }

    pub(super) fn has_room(&self) -> bool {
        self.state.lock().channels.len() < MAX_CHANNELS
    }

    /// Ends all channels and requests, and returns their error. Only the first call's reason
    /// counts.
    pub(super) fn close(&self, reason: &str) -> Error {
        let mut state = self.state.lock();
        let lost = || unavailable(format!("the connection to {} was lost: {reason}", self.address));
        let failure = state.failure.get_or_insert_with(lost).clone();
        self.closed.cancel();
        // End the channels first, so that a lease knows of its loss when one of its requests fails.
        let senders = state.channels.drain().filter_map(|(_, sender)| sender);
        senders.for_each(|sender| sender.end(failure.clone()));
        state.pending.clear();
        failure
    }

    pub(super) fn dispatch(self: &Arc<Self>, frame: Inbound) {
        match frame {
            Inbound::Answer { correlation, answer } => {
                let mut state = self.state.lock();
                if let Some(PendingRequest { answer_sender, frees }) =
                    state.pending.remove(&correlation)
                {
                    frees.inspect(|id| drop(state.channels.remove(id)));
                    let _ = answer_sender.send(answer);
                }
            }
            Inbound::Confirm { publisher, highest } => {
                self.notify(publisher, Notification::Confirmed(highest));
            }
            Inbound::Deliver { subscription, frame } => {
                if let Some(channel) = self.state.lock().channels.get_mut(&subscription) {
                    ChannelSender::deliver(channel, frame);
                }
            }
            // Answer here and at once: the broker closes the connection if no answer comes, and the
            // channel may be gone. A lease's subscription reads nothing, so there is no position to
            // look up.
            Inbound::ConsumerUpdate { correlation, subscription, is_active: true } => {
                self.tell(Command::AnswerConsumerUpdate { correlation });
                self.notify(subscription, Notification::Activated);
            }
            Inbound::ConsumerUpdate { correlation, subscription, is_active: false } => {
                let step_down = StepDown { mux: Arc::downgrade(self), correlation };
                self.notify(subscription, Notification::StepDown(step_down));
            }
            Inbound::PublishError { publisher, code } => {
                self.end_channels(&self.refusal_of_events(code), |id, _| id == publisher);
            }
            Inbound::MetadataUpdate { stream } => {
                let what = format!("says that {stream:?} has lost its leader or was deleted");
                self.end_channels(&self.transient_failure(&what), |_, sender| {
                    sender.stream == stream
                });
            }
            Inbound::Close { code, reason } => {
                self.close(&format!("the broker closed it: {code}, {reason:?}"));
            }
            Inbound::Tune { .. } | Inbound::Ignored => {}
        }
    }

    fn notify(&self, id: u8, notification: Notification) {
        // Send with the lock released: a failed send drops a `StepDown`, whose answer takes the
        // lock.
        let notifications = self
            .state
            .lock()
            .channels
            .get(&id)
            .and_then(|channel| Some(channel.as_ref()?.notifications.clone()));
        if let Some(notifications) = notifications {
            let _ = notifications.send(notification);
        }
    }

    /// A packed entry that is refused must not be sent again. The broker may have stored a later
    /// one, so a node with a higher limit would drop this one as a duplicate, and confirm it.
    fn refusal_of_events(&self, code: Code) -> Error {
        if code != Code::PRECONDITION_FAILED {
            return self.transient_failure(&format!("refused events: {code}"));
        }
        Error::invalid(format!(
            "the broker at {} refused packed events; raise its \
             stream.max_uncompressed_sub_entry_batch_size to 1048576 or more, or take packed and \
             compression out of the URL",
            self.address
        ))
    }

    fn transient_failure(&self, what: &str) -> Error {
        unavailable(format!("the broker at {} {what}", self.address))
    }

    fn end_channels(&self, cause: &Error, is_ended: impl Fn(u8, &ChannelSender) -> bool) {
        for (&id, channel) in &mut self.state.lock().channels {
            if let Some(sender) = channel.take_if(|sender| is_ended(id, sender)) {
                sender.end(cause.clone());
            }
        }
    }
}

/// What the broker sends to a channel, in the order in which it came.
#[derive(Debug)]
pub(crate) enum Notification {
    /// The events up to this publishing id are confirmed.
    Confirmed(u64),
    Chunk(Vec<u8>),
    /// Too much was waiting, so the chunks from here on were dropped.
    Overflowed,
    Activated,
    StepDown(StepDown),
}

/// The broker's request to give a partition up. Dropping it is the answer, for which the next
/// member waits.
#[derive(Debug)]
pub(crate) struct StepDown {
    mux: Weak<Multiplexer>,
    correlation: u32,
}

impl Drop for StepDown {
    fn drop(&mut self) {
        if let Some(mux) = self.mux.upgrade() {
            mux.tell(Command::AnswerConsumerUpdate { correlation: self.correlation });
        }
    }
}

/// The connection's end of a channel.
pub(super) struct ChannelSender {
    pub(super) stream: String,
    pub(super) notifications: mpsc::UnboundedSender<Notification>,
    pub(super) end_cause: oneshot::Sender<Error>,
    pub(super) queued_bytes: Arc<AtomicUsize>,
}

impl ChannelSender {
    fn end(self, cause: Error) {
        let _ = self.end_cause.send(cause);
    }

    fn deliver(channel: &mut Option<Self>, frame: Vec<u8>) {
        let Some(Self { notifications, queued_bytes, .. }) = channel else { return };
        if queued_bytes.fetch_add(frame.len(), Ordering::Relaxed) < MAX_QUEUED_BYTES {
            let _ = notifications.send(Notification::Chunk(frame));
        } else {
            let _ = notifications.send(Notification::Overflowed);
            *channel = None;
        }
    }
}
