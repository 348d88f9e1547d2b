//! The entries of a checkpoint, with no I/O. This is a stored format; numbers are little-endian.
//!
//! ```text
//! entry | key length: u32 | key | cells: u32 | cell...                          no cell removes the key
//! cell  | start: i64 | end: i64 | value length: u32 | value |
//! extra | name length: u32 | name | 0xffffffff | value length: u32 | value |    no value removes it
//! ```

use bytes::{Buf, BufMut};

use super::format::{Unreadable, get_sized, put_sized};

/// An entry with this many cells is an extra.
const EXTRA_MARKER: u32 = u32::MAX;

/// What an entry with one cell takes beside its key and its value.
pub(super) const ENTRY_OVERHEAD_BYTES: usize = 28;

/// Its cells follow.
pub(super) fn put_entry(out: &mut Vec<u8>, key: &[u8], cells: usize) {
    put_sized(out, key);
    out.put_u32_le(cells as u32);
}

/// An empty `value` removes the extra.
pub(super) fn put_extra(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    put_entry(out, name, EXTRA_MARKER as usize);
    put_sized(out, value);
}

/// `write_value` must keep within the range of a `u32`.
pub(super) fn put_cell<E>(
    out: &mut Vec<u8>,
    (start, end): (i64, i64),
    write_value: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
) -> Result<(), E> {
    out.put_i64_le(start);
    out.put_i64_le(end);
    out.put_u32_le(0);
    let value_at = out.len();
    write_value(out)?;
    let length = (out.len() - value_at) as u32;
    out[value_at - 4..value_at].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

pub(super) enum Entry<'a> {
    Key(&'a [u8], StoredCells<'a>),
    /// Its name and its value.
    Extra(&'a [u8], &'a [u8]),
}

/// Gives each cell's start, end and value.
pub(crate) struct StoredCells<'a>(&'a [u8]);

impl<'a> Iterator for StoredCells<'a> {
    type Item = (i64, i64, &'a [u8]);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let cells = &mut self.0;
        Some((cells.try_get_i64_le().ok()?, cells.try_get_i64_le().ok()?, get_sized(cells).ok()?))
    }
}

/// Puts entries together from parts, which may end at any byte.
#[derive(Default)]
pub(super) struct EntryBuffer {
    bytes: Vec<u8>,
    taken: usize,
}

impl EntryBuffer {
    pub(super) fn push(&mut self, part: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(part);
    }

    /// The next entry and its size, if all of it has come.
    #[inline]
    pub(super) fn next(&mut self) -> Option<(Entry<'_>, usize)> {
        let whole = &self.bytes[self.taken..];
        let mut rest = whole;
        let entry = match (get_sized(&mut rest).ok()?, rest.try_get_u32_le().ok()?) {
            (name, EXTRA_MARKER) => Entry::Extra(name, get_sized(&mut rest).ok()?),
            (key, count) => {
                let mut cells = StoredCells(rest);
                (0..count).try_for_each(|_| cells.next().map(drop))?;
                Entry::Key(key, StoredCells(rest.split_off(..rest.len() - cells.0.len())?))
            }
        };
        let size = whole.len() - rest.len();
        self.taken += size;
        Some((entry, size))
    }

    /// Fails if the last entry was cut short.
    pub(super) fn finish(self) -> Result<(), Unreadable> {
        if self.taken == self.bytes.len() { Ok(()) } else { Err(Unreadable::Broken) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_whole_wherever_the_parts_end() {
        let mut bytes = Vec::new();
        put_entry(&mut bytes, b"a", 2);
        for value in [&b"one"[..], b""] {
            put_cell(&mut bytes, (1, 2), |out| std::io::Write::write_all(out, value)).unwrap();
        }
        put_extra(&mut bytes, b"b", b"two");
        put_entry(&mut bytes, b"c", 0);
        for part_bytes in 1..=bytes.len() {
            let (mut buffer, mut read) = (EntryBuffer::default(), Vec::new());
            for part in bytes.chunks(part_bytes) {
                buffer.push(part);
                while let Some((entry, _)) = buffer.next() {
                    read.push(match entry {
                        Entry::Key(key, cells) => {
                            [key, &cells.flat_map(|cell| cell.2.to_vec()).collect::<Vec<_>>()]
                                .concat()
                        }
                        Entry::Extra(name, value) => [name, value].concat(),
                    });
                }
            }
            assert_eq!(
                (read, buffer.finish()),
                (vec![b"aone".to_vec(), b"btwo".into(), b"c".into()], Ok(()))
            );
        }
        let mut cut = EntryBuffer::default();
        cut.push(&bytes[..10]);
        assert!(cut.next().is_none() && cut.finish().is_err());
    }
}
