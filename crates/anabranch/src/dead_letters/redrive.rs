//! How far a group's dead letters have been redriven, and how far they are to be.

use std::ops::Range;

use anabranch_core::backend::Note;
use anabranch_core::{Error, Result};

use crate::stream::SharedStream;

pub(crate) async fn redriven_up_to(
    letters: &SharedStream,
    group: &str,
    partition: u32,
) -> Result<u64> {
    Ok(letters.backend.note(group, partition, Note::Redriven).await?.unwrap_or(0))
}

/// The offsets of the dead letters that are ordered to be redriven, and have not been.
pub(crate) async fn pending_redrive(
    letters: &SharedStream,
    group: &str,
    partition: u32,
) -> Result<Range<u64>> {
    let start = redriven_up_to(letters, group, partition).await?;
    Ok(start..letters.backend.note(group, partition, Note::RedriveEnd).await?.unwrap_or(0))
}

/// A replay would not meet the dead letters at the same point, so its outputs would differ.
pub(crate) fn redrive_refusal() -> Error {
    Error::invalid(
        "a pipeline with state and exactly-once output cannot redrive; publish its dead letters to \
         the stream again",
    )
}
