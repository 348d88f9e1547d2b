//! Reuse of batch buffers. Fresh memory costs a page fault per 4 KiB, which is more than the
//! events in it cost to process.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// Keeps spare buffers, up to a total capacity. Clones share them.
#[derive(Clone, Debug)]
pub struct BufferPool(Arc<Mutex<Spares>>);

#[derive(Debug)]
struct Spares {
    buffers: Vec<Vec<u8>>,
    room: usize,
}

impl BufferPool {
    /// A pool that keeps at most `max_bytes`.
    pub fn new(max_bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Spares { buffers: Vec::new(), room: max_bytes })))
    }

    /// A buffer. It keeps its old contents, so a reader can fill it without zeroing it first.
    pub fn take(&self) -> Vec<u8> {
        let mut spares = self.0.lock();
        let buffer = spares.buffers.pop().unwrap_or_default();
        spares.room += buffer.capacity();
        buffer
    }

    /// Shares `buffer`, and takes it back when the last clone or slice is dropped.
    pub fn share(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Lent { buffer, pool: self.clone() })
    }
}

struct Lent {
    buffer: Vec<u8>,
    pool: BufferPool,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut spares = self.pool.0.lock();
        if (1..=spares.room).contains(&self.buffer.capacity()) {
            spares.room -= self.buffer.capacity();
            spares.buffers.push(std::mem::take(&mut self.buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_come_back_up_to_the_limit() {
        let pool = BufferPool::new(150);
        let shared = [pool.share(vec![1; 100]), pool.share(vec![2; 100])];
        assert!(pool.take().is_empty());
        drop(shared);
        assert_eq!(pool.take(), [1; 100]);
        assert!(pool.take().is_empty());
    }
}
