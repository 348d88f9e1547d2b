//! Text in another encoding as UTF-8. Ready-made readers replace bad bytes, and so lose them.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

pub(super) struct Transcoder<R> {
    bytes: R,
    decoder: Decoder,
    state: State,
}

enum State {
    Reading,
    Malformed,
    Ended,
}

impl<R> Transcoder<R> {
    pub(super) fn new(bytes: R, encoding: &'static Encoding) -> Self {
        Self { bytes, decoder: encoding.new_decoder(), state: State::Reading }
    }
}

impl<R: BufRead> Read for Transcoder<R> {
    /// `text` must have room for a whole character, as a `BufReader`'s buffer has.
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        while let State::Reading = self.state {
            let bytes = self.bytes.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, used, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            self.bytes.consume(used);
            match result {
                DecoderResult::Malformed(..) => self.state = State::Malformed,
                DecoderResult::InputEmpty if is_last => self.state = State::Ended,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
            // The text before a fault is delivered first.
            if written > 0 {
                return Ok(written);
            }
        }
        let State::Malformed = self.state else { return Ok(0) };
        let message = format!("it is not valid {}; see --encoding", self.decoder.encoding().name());
        Err(io::Error::new(io::ErrorKind::InvalidData, message))
    }
}
