//! What the disk does with nothing in the way.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use crate::measure::{Lap, Stopwatch};
use crate::workload::{PARTITIONS, Workload};

const SYNC_BYTES: usize = 1 << 20;

pub(crate) fn write_and_sync(workload: &Workload, dir: &Path) -> Result<Lap> {
    write_and_sync_with(workload, workload.events(), dir, |body, out| out.write_all(body))
}

/// As in the log, an event is 8 bytes of lengths, its key and its body.
pub(crate) fn write_and_sync_with<'a, T>(
    workload: &Workload,
    events: impl Iterator<Item = (&'a [u8], T)>,
    dir: &Path,
    encode: impl Fn(T, &mut Vec<u8>) -> io::Result<()>,
) -> Result<Lap> {
    let create = |number: u32| Ok((File::create(dir.join(number.to_string()))?, Vec::new()));
    let mut files = (0..PARTITIONS).map(create).collect::<io::Result<Vec<_>>>()?;
    let store = |(file, waiting): &mut (File, Vec<u8>)| {
        file.write_all(waiting).and_then(|()| file.sync_data()).map(|()| waiting.clear())
    };
    let (stopwatch, mut count, mut bytes) = (Stopwatch::start(), 0, 0);
    for (key, value) in events {
        let file = &mut files[(xxh3_64(key) % u64::from(PARTITIONS)) as usize];
        let before = file.1.len();
        file.1.extend_from_slice(&key.len().to_le_bytes());
        file.1.extend_from_slice(key);
        encode(value, &mut file.1)?;
        (count, bytes) = (count + 1, bytes + (file.1.len() - before) as u64);
        if file.1.len() >= SYNC_BYTES {
            store(file)?;
        }
    }
    files.iter_mut().try_for_each(store)?;
    let lap = stopwatch.stop();
    let sizes = files.iter().map(|(file, _)| Ok(file.metadata()?.len()));
    ensure!(sizes.sum::<io::Result<u64>>()? == bytes, "not all was written");
    workload.check_count(count).map(|()| lap)
}
