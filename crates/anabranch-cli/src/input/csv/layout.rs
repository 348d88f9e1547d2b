//! Working out a CSV file's delimiter and header from its first rows.

use std::io::BufRead;

use anyhow::{Result, bail};

use super::columns::is_called;
use super::quotes::cells_per_line;
use super::rows::{Rows, is_break};
use crate::input::options::Options;
use crate::input::source::Source;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 50;

/// More rows than this above a header are data, not a title.
const MAX_TITLE_ROWS: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) delimiter: u8,
    pub(super) header_line: u64,
    /// Whether the guess passes over lines that are not blank.
    pub(super) has_title: bool,
    /// Whether the header has a space after every delimiter.
    pub(super) is_padded: bool,
}

/// What matters of a row when it is split at one delimiter.
struct RowShape {
    line: u64,
    cells: usize,
    /// How many cells are not blank, and the number of the last of those.
    filled: usize,
    last_filled: usize,
    /// The cells on each of its lines, if there are several lines and they agree.
    cells_per_line: Option<usize>,
    names_key: bool,
    is_padded: bool,
}

/// How well a layout explains the rows. The fields are in order of weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Score {
    names_key: bool,
    suits_most_rows: bool,
    has_columns: bool,
    suits_all_rows: bool,
    has_no_title: bool,
}

impl Layout {
    pub(super) fn find(source: &mut Source, options: &Options) -> Result<Self> {
        // No record is whole before a header and a row have arrived, so this wait delays nothing.
        let lines = options.header_line.unwrap_or(1).saturating_add(1);
        let has_rows = |seen: &[u8]| {
            let ended =
                seen.split_inclusive(is_break).filter(|line| line.last().is_some_and(is_break));
            ended.filter(|line| !line.trim_ascii().is_empty()).count() as u64 >= lines
        };
        let mut sample = source.peek(has_rows)?.to_vec();
        if let Some(last_break) =
            sample.iter().rposition(is_break).filter(|_| !source.is_all_seen())
        {
            sample.truncate(last_break);
        }
        // Excel's way to name the delimiter.
        let declared = match sample.split(is_break).next().unwrap_or_default() {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter]
            | [b'"', b's', b'e', b'p', b'=', delimiter, b'"'] => Some(*delimiter),
            _ => None,
        };
        let first_line = options.header_line.unwrap_or(if declared.is_some() { 2 } else { 1 });
        let named = options.delimiter.or(declared);

        let mut guesses = Vec::new();
        for &delimiter in named.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref) {
            let split = |has_quoting| {
                shapes(&sample, delimiter, has_quoting, first_line, options.key.as_deref())
            };
            let mut rows = split(!options.literal_quotes);
            let header = if options.header_line.is_some() { 0 } else { find_header(&rows) };
            if rows.is_empty() {
                // An unclosed quote in the header must not hide the delimiter.
                rows = split(false);
            }
            // A single column looks the same under every delimiter, so only the first guess may
            // have one.
            let headers = [header, 0].into_iter().filter(|&header| header < rows.len());
            let is_first = guesses.is_empty();
            guesses.extend(headers.filter(|&header| is_first || rows[header].cells > 1).map(
                |header| {
                    let layout = Self {
                        delimiter,
                        header_line: rows[header].line,
                        has_title: header > 0,
                        is_padded: rows[header].is_padded,
                    };
                    (score(&rows, header), layout)
                },
            ));
        }
        let best = guesses.iter().map(|(score, _)| *score).max();
        guesses.retain(|(score, _)| Some(*score) == best);
        guesses.dedup_by_key(|(_, layout)| layout.delimiter);
        match guesses[..] {
            [] => Ok(Self {
                delimiter: named.unwrap_or(b','),
                header_line: first_line,
                has_title: false,
                is_padded: false,
            }),
            [(_, only)] => Ok(only),
            [(_, one), (_, other), ..] => bail!(
                "its columns could be separated by {:?} or by {:?}; choose with --delimiter",
                char::from(one.delimiter),
                char::from(other.delimiter)
            ),
        }
    }

    /// The rows of `input`, from the line `first_line` on.
    pub(super) fn rows<R: BufRead>(
        self,
        input: R,
        first_line: u64,
        has_quoting: bool,
    ) -> Result<Rows<R>> {
        let mut rows = Rows::new(input, self.delimiter, has_quoting);
        rows.skip_to_line(first_line)?;
        if self.is_padded {
            rows.skip_padding();
        }
        Ok(rows)
    }
}

/// The shapes of the sample's rows, up to the first malformed one. If this delimiter is chosen, the
/// real reading reports that row.
fn shapes(
    sample: &[u8],
    delimiter: u8,
    has_quoting: bool,
    first_line: u64,
    key: Option<&str>,
) -> Vec<RowShape> {
    let (mut rows, mut shapes) = (Rows::new(sample, delimiter, has_quoting), Vec::new());
    let _ = rows.skip_to_line(first_line);
    while shapes.len() < SAMPLE_ROWS
        && let Ok(Some(row)) = rows.next()
    {
        let filled = || (1..).zip(row.cells()).filter(|(_, cell)| !cell.trim_ascii().is_empty());
        let is_key = |cell| key.is_some_and(|key| is_called(&String::from_utf8_lossy(cell), key));
        let lines: Vec<_> = cells_per_line(row.raw, delimiter).collect();
        let do_lines_agree = lines.len() > 1 && lines.iter().all(|&cells| cells == lines[0]);
        shapes.push(RowShape {
            line: row.line,
            cells: row.ends.len(),
            filled: filled().count(),
            last_filled: filled().last().map_or(0, |(number, _)| number),
            cells_per_line: do_lines_agree.then(|| lines[0]),
            names_key: row.cells().any(is_key),
            is_padded: row.cells().skip(1).all(|cell| cell.starts_with(b" ")),
        });
    }
    shapes
}

/// The first row that names the key, if all above it have fewer cells. Or else the first with more
/// than one cell.
fn find_header(rows: &[RowShape]) -> usize {
    let top = &rows[..rows.len().min(MAX_TITLE_ROWS + 1)];
    let is_widest_yet = |&at: &usize| top[..at].iter().all(|above| above.filled < top[at].filled);
    let with_key = top.iter().position(|row| row.names_key).filter(is_widest_yet);
    with_key.or_else(|| top.iter().position(|row| row.last_filled > 1)).unwrap_or(0)
}

fn score(rows: &[RowShape], header_at: usize) -> Score {
    let (header, below) = (&rows[header_at], &rows[header_at + 1..]);
    let suits = |row: &&RowShape| {
        // Rows that stray quotes have merged still speak for this delimiter.
        let is_merged = row.cells_per_line == Some(header.cells);
        is_merged || (row.cells >= header.last_filled && row.last_filled <= header.cells)
    };
    let suited = below.iter().filter(suits).count();
    Score {
        names_key: header.names_key,
        // A header with nothing below it is no reason to pass over the rows above it.
        suits_most_rows: 2 * suited > below.len() || (below.is_empty() && header_at == 0),
        has_columns: header.filled > 1,
        suits_all_rows: suited == below.len(),
        has_no_title: header_at == 0,
    }
}
