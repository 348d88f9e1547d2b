//! Records that wait to be stored until the input is known not to have changed.

use std::io::{BufReader, BufWriter, IntoInnerError, Seek};

use anyhow::{Context, Result};
use bincode::config::standard;
use bincode::serde::{decode_from_std_read, encode_into_std_write};
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::sequence::Sequence;
use crate::input::Record;

/// Records beyond this size go to a temporary file. A crash loses no more than a producer's buffer
/// of 16 MiB, so a rerun with the same input seldom needs one.
const MEMORY_BYTES: usize = 32 << 20;

const FILE_FAILURE: &str = "cannot keep records in a temporary file while the input is compared \
                            with the earlier run; set TMPDIR to a folder with room";

pub(super) struct HeldRecords {
    file: BufWriter<SpooledTempFile>,
    count: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct HeldRecord {
    pub(super) series: usize,
    pub(super) sequence: Sequence,
    key: Option<Vec<u8>>,
    headers: Vec<(String, String)>,
    partition: Option<u32>,
    body: Vec<u8>,
}

impl HeldRecords {
    pub(super) fn new() -> Self {
        Self::with_memory(MEMORY_BYTES)
    }

    fn with_memory(bytes: usize) -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(bytes)), count: 0 }
    }

    pub(super) fn push(
        &mut self,
        series: usize,
        sequence: Sequence,
        record: &Record<'_>,
    ) -> Result<()> {
        let held = HeldRecord {
            series,
            sequence,
            key: record.key.map(Vec::from),
            headers: record.headers.into(),
            partition: record.partition,
            body: record.body.into(),
        };
        encode_into_std_write(held, &mut self.file, standard()).context(FILE_FAILURE)?;
        self.count += 1;
        Ok(())
    }

    /// The records, oldest first.
    pub(super) fn into_records(self) -> Result<impl Iterator<Item = Result<HeldRecord>>> {
        let written = self.file.into_inner().map_err(IntoInnerError::into_error);
        let mut file = BufReader::new(written.context(FILE_FAILURE)?);
        file.rewind().context(FILE_FAILURE)?;
        let next = move |_| decode_from_std_read(&mut file, standard()).context(FILE_FAILURE);
        Ok((0..self.count).map(next))
    }
}

impl HeldRecord {
    pub(super) fn record(&self) -> Record<'_> {
        let Self { key, headers, partition, body, .. } = self;
        Record { key: key.as_deref(), headers, partition: *partition, body }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_whole_and_in_order_from_the_temporary_file() {
        let (headers, body) = ([("trace".into(), "4bf9".into())], vec![0xff; 20_000]);
        let records = [
            Record { key: Some(b""), headers: &headers, partition: Some(5), body: &body },
            Record { key: Some(b"ada"), body: &body, ..Record::default() },
            Record::default(),
        ];
        let mut held = HeldRecords::with_memory(30_000);
        for (series, record) in records.iter().enumerate() {
            held.push(series, Sequence(7), record).unwrap();
        }
        assert!(held.file.get_ref().is_rolled());

        let read: Vec<_> = held.into_records().unwrap().map(Result::unwrap).collect();
        assert_eq!(read.len(), records.len());
        for (series, (read, record)) in read.iter().zip(records).enumerate() {
            assert!(
                (read.series, read.sequence) == (series, Sequence(7)) && read.record() == record
            );
        }
    }
}
