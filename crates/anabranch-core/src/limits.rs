//! Limits that hold on every backend.

/// The most partitions that a stream may have.
///
/// ```
/// # use anabranch::*;
/// # async fn example(client: Client, members: u32) -> Result<()> {
/// client.stream("orders").partitions((4 * members).min(MAX_PARTITIONS)).create().await?;
/// # Ok(())
/// # }
/// ```
pub const MAX_PARTITIONS: u32 = 1000;

/// The most bytes that an event's key, headers and body may take together. Each header counts
/// 8 bytes more than its name and value.
///
/// This is 24 KiB under 1 MiB, the frame size of RabbitMQ, so that any event can move there and
/// still has room for the headers of a dead letter.
///
/// ```
/// # use anabranch::*;
/// # async fn example(key: &str, body: &[u8]) -> Result<()> {
/// let fits = key.len() + body.len() <= MAX_EVENT_BYTES;
/// # Ok(())
/// # }
/// ```
pub const MAX_EVENT_BYTES: usize = 1000 * 1024;

/// What a dead letter may take beyond the limit on events. Every backend has room for it.
pub const DEAD_LETTER_ROOM_BYTES: usize = 4 << 10;
