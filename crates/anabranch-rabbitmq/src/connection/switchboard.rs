//! What a connection's users share with its task: who waits for which frame.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anabranch_core::Error;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::slot::{Listener, Notice, StepDown};
use super::unavailable;
use crate::address::Address;
use crate::wire::{Answer, Code, Command, Inbound, Request};

/// Of 256 ids. They are given out in turn, so that a late frame for an old holder finds no new one.
const MAX_SLOTS: usize = 200;

/// In two parts, so that events are not copied once more to put a lead in front.
pub(super) type Frame = [Bytes; 2];

pub(super) struct Switchboard {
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
    questions: HashMap<u32, Question>,
    last_id: u8,
    /// `None` for one that has ended, until the broker has let go of its id too.
    slots: HashMap<u8, Option<Listener>>,
}

struct Question {
    asker: oneshot::Sender<Answer>,
    frees: Option<u8>,
}

impl Switchboard {
    pub(super) fn new(address: Address) -> (Arc<Self>, mpsc::UnboundedReceiver<Frame>) {
        let (outbox, unsent) = mpsc::unbounded_channel();
        let (questions, slots) = Default::default();
        let state =
            State { outbox, failure: None, last_correlation: 0, questions, last_id: 0, slots };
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

    /// The slot `frees` hears nothing more from now on, and its id is free after the answer.
    pub(super) fn ask(&self, request: Request<'_>, frees: Option<u8>) -> oneshot::Receiver<Answer> {
        let (asker, answer) = oneshot::channel();
        let mut state = self.state.lock();
        if state.failure.is_none() {
            state.last_correlation = state.last_correlation.wrapping_add(1);
            let correlation = state.last_correlation;
            state.questions.insert(correlation, Question { asker, frees });
            state.slots.extend(frees.map(|id| (id, None)));
            let _ = state.outbox.send([request.encode(correlation), Bytes::new()]);
        }
        answer
    }

    /// `None` if the connection is full or closed.
    pub(super) fn reserve(&self, listener: Listener) -> Option<u8> {
        let mut state = self.state.lock();
        if state.failure.is_some() || state.slots.len() >= MAX_SLOTS {
            return None;
        }
        let mut ids = (1..=u8::MAX).map(|step| state.last_id.wrapping_add(step));
        let id = ids.find(|id| !state.slots.contains_key(id))?;
        state.slots.insert(id, Some(listener));
        state.last_id = id;
        Some(id)
    }

    pub(super) fn has_room(&self) -> bool {
        self.state.lock().slots.len() < MAX_SLOTS
    }

    /// Returns the failure. The first reason stands.
    pub(super) fn close(&self, reason: &str) -> Error {
        let mut state = self.state.lock();
        let lost = || unavailable(format!("the connection to {} was lost: {reason}", self.address));
        let failure = state.failure.get_or_insert_with(lost).clone();
        self.closed.cancel();
        // Slots first: a lease should know of its loss when one of its requests fails.
        let listeners = state.slots.drain().filter_map(|(_, listener)| listener);
        listeners.for_each(|listener| listener.end(failure.clone()));
        state.questions.clear();
        failure
    }

    pub(super) fn dispatch(self: &Arc<Self>, frame: Inbound) {
        match frame {
            Inbound::Answer { correlation, answer } => {
                let mut state = self.state.lock();
                if let Some(Question { asker, frees }) = state.questions.remove(&correlation) {
                    frees.inspect(|id| drop(state.slots.remove(id)));
                    let _ = asker.send(answer);
                }
            }
            Inbound::Confirm { publisher, highest } => {
                self.notify(publisher, Notice::Confirmed(highest));
            }
            Inbound::Deliver { subscription, frame } => {
                if let Some(slot) = self.state.lock().slots.get_mut(&subscription) {
                    Listener::deliver(slot, frame);
                }
            }
            // A lease's subscription reads nothing, so there is no position to look up first. The
            // broker would close the connection over an answer that nobody is left to give.
            Inbound::ConsumerUpdate { correlation, subscription, is_active: true } => {
                self.tell(Command::AnswerConsumerUpdate { correlation });
                self.notify(subscription, Notice::Activated);
            }
            Inbound::ConsumerUpdate { correlation, subscription, is_active: false } => {
                let step_down = StepDown::new(Arc::downgrade(self), correlation);
                self.notify(subscription, Notice::StepDown(step_down));
            }
            Inbound::PublishError { publisher, code } => {
                self.end_slots(&self.refusal_of_events(code), |id, _| id == publisher);
            }
            Inbound::MetadataUpdate { stream } => {
                let what = format!("says that {stream:?} has lost its leader or was deleted");
                self.end_slots(&self.passing_failure(&what), |_, listener| {
                    listener.stream == stream
                });
            }
            Inbound::Close { code, reason } => {
                self.close(&format!("the broker closed it: {code}, {reason:?}"));
            }
            Inbound::Tune { .. } | Inbound::Ignored => {}
        }
    }

    fn notify(&self, id: u8, notice: Notice) {
        // Dropping a step-down answers it, which takes the lock.
        let notices =
            self.state.lock().slots.get(&id).and_then(|slot| Some(slot.as_ref()?.notices.clone()));
        if let Some(notices) = notices {
            let _ = notices.send(notice);
        }
    }

    /// A packed entry that is refused must not be sent again. The broker may have stored a later
    /// one, so a node with a higher limit would drop this one as a duplicate, and confirm it.
    fn refusal_of_events(&self, code: Code) -> Error {
        if code != Code::PRECONDITION_FAILED {
            return self.passing_failure(&format!("refused events: {code}"));
        }
        Error::invalid(format!(
            "the broker at {} refused packed events; raise its \
             stream.max_uncompressed_sub_entry_batch_size to 1048576 or more, or take packed and \
             compression out of the URL",
            self.address
        ))
    }

    fn passing_failure(&self, what: &str) -> Error {
        unavailable(format!("the broker at {} {what}", self.address))
    }

    fn end_slots(&self, cause: &Error, is_ended: impl Fn(u8, &Listener) -> bool) {
        for (&id, slot) in &mut self.state.lock().slots {
            if let Some(listener) = slot.take_if(|listener| is_ended(id, listener)) {
                listener.end(cause.clone());
            }
        }
    }
}
