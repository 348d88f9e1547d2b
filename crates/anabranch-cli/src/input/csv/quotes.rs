//! How one row uses quotes. The parser accepts any use, and does not tell which it met.

use super::rows::is_break;

#[derive(Default)]
pub(super) struct Quotes {
    /// `"a"`
    pub(super) has_quoted_value: bool,
    /// `"a ""b"""`
    pub(super) has_doubled_quote: bool,
    /// `Single 12"`, which the parser keeps as it is.
    pub(super) has_bare_quote: bool,
    /// `"Live" again`, whose quotes the parser drops.
    pub(super) has_text_after_quote: bool,
    /// The line breaks within quotes. A CRLF counts once.
    pub(super) line_breaks: u64,
    /// The delimiters within quotes.
    pub(super) delimiters: usize,
    /// Whether a space follows one of those, as it follows a comma in a sentence.
    pub(super) has_punctuation: bool,
}

#[derive(Clone, Copy)]
enum State {
    CellStart,
    Unquoted,
    Quoted,
    /// Just after a quote that either closes the value or is the first of two.
    AfterQuote,
    Closed,
}

impl Quotes {
    /// `None` if the row has no quote.
    pub(super) fn of(raw: &[u8], delimiter: u8) -> Option<Self> {
        if !raw.contains(&b'"') {
            return None;
        }
        let (mut quotes, mut state) = (Self::default(), State::CellStart);
        for (at, &byte) in raw.iter().enumerate() {
            state = match (state, byte) {
                (State::Quoted, b'"') => State::AfterQuote,
                (State::Quoted, _) => {
                    if byte == delimiter {
                        quotes.delimiters += 1;
                        quotes.has_punctuation |= raw.get(at + 1) == Some(&b' ');
                    } else if is_break(&byte) && !raw[at..].starts_with(b"\r\n") {
                        quotes.line_breaks += 1;
                    }
                    State::Quoted
                }
                _ if byte == delimiter || is_break(&byte) => State::CellStart,
                (State::CellStart, b'"') => {
                    quotes.has_quoted_value = true;
                    State::Quoted
                }
                (State::CellStart | State::Unquoted, _) => {
                    quotes.has_bare_quote |= byte == b'"';
                    State::Unquoted
                }
                (State::AfterQuote, b'"') => {
                    quotes.has_doubled_quote = true;
                    State::Quoted
                }
                // People align columns, and leave spaces at the ends of lines.
                (State::AfterQuote | State::Closed, b' ' | b'\t') => State::Closed,
                (State::AfterQuote | State::Closed, _) => {
                    quotes.has_text_after_quote = true;
                    break;
                }
            };
        }
        Some(quotes)
    }
}

/// How many cells each of a row's lines would have if quotes were text. Blank lines are left out.
pub(super) fn cells_per_line(raw: &[u8], delimiter: u8) -> impl Iterator<Item = usize> {
    let lines = raw.split(is_break).filter(|line| !line.trim_ascii().is_empty());
    lines.map(move |line| line.split(|&byte| byte == delimiter).count())
}
