//! A row's bytes as text. Spreadsheets on Windows save Windows-1252, with nothing to mark it.

use anyhow::{Result, bail};
use encoding_rs::WINDOWS_1252;

use super::rows::Row;
use crate::terminal;

pub(super) struct RowDecoder {
    guess: Guess,
    text: String,
    ends: Vec<usize>,
}

/// The guessed encoding. The first row that is not plain ASCII settles it for the whole file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guess {
    Open,
    Utf8,
    Windows1252,
}

impl RowDecoder {
    pub(super) fn new(may_guess: bool) -> Self {
        let guess = if may_guess { Guess::Open } else { Guess::Utf8 };
        Self { guess, text: String::new(), ends: Vec::new() }
    }

    pub(super) fn decode<'a>(&'a mut self, row: &Row<'a>) -> Result<impl Iterator<Item = &'a str>> {
        let is_whole = |text: &&str| row.ends.iter().all(|&end| text.is_char_boundary(end));
        let (text, ends) = match (str::from_utf8(row.bytes).ok().filter(is_whole), self.guess) {
            (Some(text), _) if text.is_ascii() => (text, row.ends),
            (Some(text), Guess::Open | Guess::Utf8) => {
                self.guess = Guess::Utf8;
                (text, row.ends)
            }
            (None, Guess::Open | Guess::Windows1252) => self.read_as_windows_1252(row),
            (None, Guess::Utf8) => bail!("it is not valid UTF-8; see --encoding"),
            (Some(_), Guess::Windows1252) => {
                bail!("it is UTF-8, and an earlier row is not; see --encoding")
            }
        };
        let starts = std::iter::once(&0).chain(ends);
        Ok(starts.zip(ends).map(move |(&start, &end)| &text[start..end]))
    }

    fn read_as_windows_1252(&mut self, row: &Row<'_>) -> (&str, &[usize]) {
        if std::mem::replace(&mut self.guess, Guess::Windows1252) == Guess::Open {
            terminal::say(format_args!(
                "note: line {} is not UTF-8, so the file is read as Windows-1252; see --encoding",
                row.line
            ));
        }
        self.text.clear();
        self.ends.clear();
        for cell in row.cells() {
            self.text.push_str(&WINDOWS_1252.decode_without_bom_handling(cell).0);
            self.ends.push(self.text.len());
        }
        (&self.text, &self.ends)
    }
}
