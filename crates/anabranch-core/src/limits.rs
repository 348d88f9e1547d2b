//! Limits that hold on every backend.

/// The most partitions that a stream may have.
pub const MAX_PARTITIONS: u32 = 1000;

/// The most bytes that an event's key, headers and body may take together. Each header counts
/// 8 bytes more than its name and value.
///
/// This is 24 KiB under 1 MiB, the frame size of RabbitMQ, so that any event can move there and
/// still has room for the headers of a dead letter.
pub const MAX_EVENT_BYTES: usize = 1000 * 1024;

/// What a dead letter may take beyond the limit on events. Every backend has room for it.
pub const DEAD_LETTER_ROOM_BYTES: usize = 4 << 10;
