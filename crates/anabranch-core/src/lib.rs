//! The types and traits that anabranch's library and backends share.
//!
//! This crate is internal: any release may change it. Use the `anabranch` crate instead.

pub mod backend;
mod batch;
mod choice;
mod error;
mod headers;
mod inspection;
mod limits;
mod name;
mod options;
mod outgoing;
mod partitioner;
mod poll_timer;
mod pool;
mod position;
mod random;
pub mod record;
mod rfc3339;
mod stamp;
mod timestamp;
mod units;

pub use batch::{Batch, Flaw, Span};
pub use error::{BoxError, Error, ErrorKind, Result, panic_message};
pub use headers::{HeaderIter, Headers, encode_header};
pub use inspection::{Finding, Inspection};
pub use limits::{DEAD_LETTER_ROOM_BYTES, MAX_EVENT_BYTES, MAX_PARTITIONS};
pub use name::{COMPANION_SEPARATOR, MAX_NAME_BYTES, NameKind, is_stream_or_companion_name};
pub use options::{
    Compression, Durability, NewLimits, StorageSettings, StreamLayout, StreamOptions,
};
pub use outgoing::{BatchBuilder, BodyWriter, OutgoingBatch, PushError};
pub use partitioner::{Partitioner, PartitionerId, partition_of_sequence};
pub use poll_timer::PollTimer;
pub use pool::BufferPool;
pub use position::{Bounds, Commit, Start};
pub use random::random_u64;
pub use rfc3339::{format_rfc3339, parse_rfc3339};
pub use stamp::StampWatch;
pub use timestamp::Timestamp;
pub use units::{Age, ByteSize, parse_time};
