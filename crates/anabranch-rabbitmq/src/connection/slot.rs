//! A publisher or a subscription on a connection.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use anabranch_core::{Error, Result};
use tokio::sync::{mpsc, oneshot};

use super::switchboard::Switchboard;
use super::{Connection, Role, unavailable};
use crate::wire::{Answer, Command, Entries, Position, Request};

/// Credit counts chunks, and a chunk may have any size. This bounds them in bytes, should they
/// suddenly grow.
const MAX_QUEUED_BYTES: usize = 8 << 20;

/// What the broker has for a slot, in the order in which it came.
#[derive(Debug)]
pub(crate) enum Notice {
    /// Up to this publishing id.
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
    board: Weak<Switchboard>,
    correlation: u32,
}

impl StepDown {
    pub(super) fn new(board: Weak<Switchboard>, correlation: u32) -> Self {
        Self { board, correlation }
    }
}

impl Drop for StepDown {
    fn drop(&mut self) {
        if let Some(board) = self.board.upgrade() {
            board.tell(Command::AnswerConsumerUpdate { correlation: self.correlation });
        }
    }
}

/// The connection's end of a slot.
pub(super) struct Listener {
    pub(super) stream: String,
    pub(super) notices: mpsc::UnboundedSender<Notice>,
    ending: oneshot::Sender<Error>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Listener {
    pub(super) fn end(self, cause: Error) {
        let _ = self.ending.send(cause);
    }

    pub(super) fn deliver(slot: &mut Option<Self>, frame: Vec<u8>) {
        let Some(Self { notices, queued_bytes, .. }) = slot else { return };
        if queued_bytes.fetch_add(frame.len(), Ordering::Relaxed) < MAX_QUEUED_BYTES {
            let _ = notices.send(Notice::Chunk(frame));
        } else {
            let _ = notices.send(Notice::Overflowed);
            *slot = None;
        }
    }
}

/// Dropping it deletes the publisher or ends the subscription.
pub(crate) struct Slot {
    pub(crate) connection: Arc<Connection>,
    id: u8,
    stream: String,
    notices: mpsc::UnboundedReceiver<Notice>,
    ending: oneshot::Receiver<Error>,
    queued_bytes: Arc<AtomicUsize>,
    is_given_up: bool,
}

impl Connection {
    pub(crate) fn has_room(&self) -> bool {
        self.board.has_room()
    }

    /// `None` if the connection is full or closed.
    pub(crate) fn reserve(self: &Arc<Self>, stream: &str) -> Option<Slot> {
        let ((sender, notices), (ender, ending)) = (mpsc::unbounded_channel(), oneshot::channel());
        let queued_bytes = Arc::<AtomicUsize>::default();
        let id = self.board.reserve(Listener {
            stream: stream.into(),
            notices: sender,
            ending: ender,
            queued_bytes: Arc::clone(&queued_bytes),
        })?;
        let (connection, stream) = (Arc::clone(self), stream.into());
        Some(Slot { connection, id, stream, notices, ending, queued_bytes, is_given_up: false })
    }
}

impl Slot {
    pub(crate) async fn declare_publisher(&self, reference: &str) -> Result<()> {
        let (id, stream) = (self.id, &*self.stream);
        let request = Request::DeclarePublisher { id, reference, stream };
        self.connection.ask_about(stream, request).await.map(drop)
    }

    pub(crate) fn publish(&self, entries: &Entries) {
        self.connection.board.send(entries.frame(self.id));
    }

    /// The broker holds chunks back until credit is above half of the first grant. With 0 or 1
    /// here, every later credit counts at once.
    pub(crate) async fn subscribe(
        &self,
        position: Position,
        wants_chunk: bool,
        properties: &[(&str, &str)],
    ) -> Result<()> {
        let (id, stream, credit) = (self.id, &*self.stream, wants_chunk.into());
        let request = Request::Subscribe { id, stream, position, credit, properties };
        self.connection.ask_about(stream, request).await.map(drop)
    }

    pub(crate) fn grant(&self, chunks: u16) {
        self.connection.tell(Command::Credit { id: self.id, chunks });
    }

    /// An error means that the slot has ended. It is cancel-safe.
    pub(crate) async fn next(&mut self) -> Result<Notice> {
        let notice = self.notices.recv().await;
        self.hand_out(notice)
    }

    /// What has arrived already.
    pub(crate) fn try_next(&mut self) -> Result<Option<Notice>> {
        match self.notices.try_recv() {
            Err(mpsc::error::TryRecvError::Empty) => Ok(None),
            notice => self.hand_out(notice.ok()).map(Some),
        }
    }

    fn hand_out(&mut self, notice: Option<Notice>) -> Result<Notice> {
        if let Some(Notice::Chunk(frame)) = &notice {
            self.queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
        }
        let ended = |_| unavailable(format!("the broker has let go of {:?}", self.stream));
        notice.ok_or_else(|| self.ending.try_recv().unwrap_or_else(ended))
    }

    /// As dropping it, but waits until the broker has done so or cannot be asked.
    pub(crate) async fn close(mut self) {
        let answer = self.give_up();
        let _ = self.connection.wait(self.connection.terms.time_limit, answer).await;
    }

    /// Also for a slot that has ended, since the broker's notice does not say that it is gone.
    fn give_up(&mut self) -> oneshot::Receiver<Answer> {
        self.notices.close();
        while self.notices.try_recv().is_ok() {}
        self.is_given_up = true;
        let request = match self.connection.terms.role {
            Role::Publish => Request::DeletePublisher { id: self.id },
            _ => Request::Unsubscribe { id: self.id },
        };
        self.connection.board.ask(request, Some(self.id))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.is_given_up {
            drop(self.give_up());
        }
    }
}
