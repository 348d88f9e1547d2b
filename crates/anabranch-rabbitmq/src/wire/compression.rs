//! The codecs of packed entries, in the framings that RabbitMQ's Java and Go clients use.

use std::io::{self, Read, Write};

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

use super::Malformed;

/// Far more than any client packs, and little enough to hold.
const MAX_UNPACKED_BYTES: u32 = 64 << 20;

/// Zstandard sizes a buffer by the window that a frame states, which could otherwise be 128 MiB.
const ZSTD_MAX_WINDOW_LOG: u32 = 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub(crate) const ALL: [(&str, Self); 5] = [
        ("none", Self::None),
        ("gzip", Self::Gzip),
        ("snappy", Self::Snappy),
        ("lz4", Self::Lz4),
        ("zstd", Self::Zstd),
    ];

    pub(crate) fn from_code(code: u8) -> Result<Self, Malformed> {
        let known = Self::ALL.get(usize::from(code)).map(|&(_, codec)| codec);
        known.ok_or(Malformed("its packed entry has an unknown compression codec"))
    }

    /// `None` if that saves nothing.
    pub(super) fn compress(self, plain: &[u8]) -> Option<Vec<u8>> {
        fn fill<W: Write>(mut encoder: W, plain: &[u8]) -> Option<W> {
            encoder.write_all(plain).ok().map(|()| encoder)
        }
        let compressed = match self {
            Self::None => return None,
            Self::Gzip => {
                let level = flate2::Compression::fast();
                fill(flate2::write::GzEncoder::new(Vec::new(), level), plain)?.finish().ok()?
            }
            Self::Snappy => {
                fill(snap::write::FrameEncoder::new(Vec::new()), plain)?.into_inner().ok()?
            }
            Self::Lz4 => {
                let blocks = FrameInfo::new().block_size(BlockSize::Max64KB);
                fill(FrameEncoder::with_frame_info(blocks, Vec::new()), plain)?.finish().ok()?
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).ok()?,
        };
        (compressed.len() < plain.len()).then_some(compressed)
    }

    /// Replaces `plain` with what `payload` holds, which is said to take `size`.
    pub(crate) fn decompress(
        self,
        payload: &[u8],
        size: u32,
        plain: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        if size > MAX_UNPACKED_BYTES {
            return Err(Malformed("its packed entry takes more than 64 MiB when unpacked"));
        }
        plain.clear();
        let read = self
            .decoder(payload)
            .and_then(|decoder| decoder.take(u64::from(size) + 1).read_to_end(plain));
        match read {
            Ok(read) if read == size as usize => Ok(()),
            _ => Err(Malformed("its packed entry does not decompress to the size that it states")),
        }
    }

    fn decoder(self, payload: &[u8]) -> io::Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::None => Box::new(payload),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(payload)),
            Self::Snappy => Box::new(snap::read::FrameDecoder::new(payload)),
            Self::Lz4 => Box::new(FrameDecoder::new(payload)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(payload)?;
                decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}
