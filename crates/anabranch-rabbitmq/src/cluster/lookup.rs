//! Questions that any node answers, whatever the user's permissions.

use anabranch_core::{Error, ErrorKind, Result};

use super::Cluster;
use crate::wire::{Code, Malformed, Placement, Request};

/// Keeps a request within the smallest frame size that a broker is likely to have.
const STREAMS_PER_REQUEST: usize = 100;

impl Cluster {
    /// In the order of `streams`.
    pub(crate) async fn placements(&self, streams: &[String]) -> Result<Vec<Placement>> {
        let (lookup, mut placements) = (self.lookup().await?, Vec::new());
        for streams in streams.chunks(STREAMS_PER_REQUEST) {
            let found = lookup.ask(Request::Metadata { streams }).await?.placements()?;
            for stream in streams {
                let placement = found.get(stream).ok_or(Malformed("it leaves out a stream"))?;
                placement
                    .leader
                    .iter()
                    .chain(&placement.replicas)
                    .for_each(|node| self.learn_of(node));
                placements.push(placement.clone());
            }
        }
        Ok(placements)
    }

    pub(crate) async fn has_stream(&self, stream: &str) -> Result<bool> {
        Ok(self.placements(&[stream.into()]).await?.iter().all(Placement::exists))
    }

    /// `None` if there is no exchange of this name.
    pub(crate) async fn partitions(&self, super_stream: &str) -> Result<Option<Vec<String>>> {
        self.list(super_stream, Request::Partitions { super_stream }).await
    }

    /// The partitions that `key` is bound to.
    pub(crate) async fn route(&self, super_stream: &str, key: &str) -> Result<Option<Vec<String>>> {
        self.list(super_stream, Request::Route { super_stream, key }).await
    }

    async fn list(&self, super_stream: &str, request: Request<'_>) -> Result<Option<Vec<String>>> {
        let lookup = self.lookup().await?;
        let answer = lookup.ask(request).await?;
        if answer.code == Code::NO_SUCH_STREAM {
            return Ok(None);
        }
        lookup.check(answer.code, super_stream, request)?;
        Ok(Some(answer.strings()?))
    }

    /// The broker announces no alarm. But during one it refuses a publisher before it has looked
    /// for the stream, so asking for a stream that is not there tells.
    pub(crate) async fn disk_alarm(&self) -> Option<Error> {
        let stream = self.publishers.ordinary_name();
        let probe = Request::DeclarePublisher { id: 0, reference: "", stream };
        let code = self.lookup().await.ok()?.ask(probe).await.ok()?.code;
        let message =
            "RabbitMQ has a disk alarm, and takes no events until a node has more free space";
        (code == Code::PRECONDITION_FAILED).then(|| Error::new(ErrorKind::DiskFull, message))
    }
}
