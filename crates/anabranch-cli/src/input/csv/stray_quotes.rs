//! Noticing quotes that are part of the text, which the parser would drop or merge rows at.
//!
//! Many programs write delimited text with no quoting. If one value there starts with a quote and a
//! later one ends with a quote, the file is valid CSV in which all between them is one value. Only
//! the shape of those lines, and how the other rows use quotes, can tell the two apart.

use std::io::BufRead;
use std::mem::replace;

use anyhow::{Result, bail};

use super::layout::Layout;
use super::quotes::{Quotes, cells_per_line};
use super::rows::{Row, UnclosedQuote};
use crate::input::advice::LITERAL_ADVICE;
use crate::input::options::Options;
use crate::terminal;

pub(super) struct StrayQuotes<'a> {
    layout: Layout,
    options: &'a Options,
    /// How many cells the header has.
    columns: Option<usize>,
    /// Whether some row has quotes that only a writer who quotes would put there.
    is_quoting_proven: bool,
    /// Whether some row has a quote that such a writer would not.
    has_stray_quote: bool,
    has_looked_ahead: bool,
    /// The first lines with a bare quote and with a quoted value.
    bare_line: Option<u64>,
    quoted_line: Option<u64>,
    /// Each oddity is pointed out once.
    has_noted_mixture: bool,
    noted_merge: Merge,
}

/// Whether a row is several rows that quotes have merged, to judge by its lines alone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Merge {
    Unlikely,
    Possible,
    Likely,
}

impl<'a> StrayQuotes<'a> {
    pub(super) fn new(layout: Layout, options: &'a Options) -> Self {
        Self {
            layout,
            options,
            columns: None,
            is_quoting_proven: options.trust_quotes,
            has_stray_quote: false,
            has_looked_ahead: false,
            bare_line: None,
            quoted_line: None,
            has_noted_mixture: false,
            noted_merge: Merge::Unlikely,
        }
    }

    /// Refuses a row that was misread, and points out one that may have been. The header comes first.
    pub(super) fn check(&mut self, row: &Row<'_>) -> Result<()> {
        let is_header = self.columns.is_none();
        self.columns.get_or_insert(row.ends.len());
        let Some(quotes) = Quotes::of(row.raw, self.layout.delimiter) else { return Ok(()) };
        if quotes.has_text_after_quote {
            let on_line = match quotes.line_breaks {
                0 => String::new(),
                breaks => format!(" on line {}", row.line + breaks),
            };
            bail!("text follows a closing quote{on_line}; {LITERAL_ADVICE}");
        }
        let merge = self.observe(row, &quotes);
        // Column names seldom contain quotes, so a quoted name shows that the writer quotes.
        self.is_quoting_proven |= is_header && quotes.has_quoted_value && merge == Merge::Unlikely;
        if merge == Merge::Unlikely || self.options.trust_quotes {
            self.note_mixture(row.line, &quotes);
            return Ok(());
        }
        if !self.is_quoting_proven && !replace(&mut self.has_looked_ahead, true) {
            self.look_ahead(row);
        }
        let (first, last) = (row.line, row.line + quotes.line_breaks);
        if !self.is_quoting_proven && (self.has_stray_quote || merge == Merge::Likely) {
            bail!(
                "quotes make one row of lines {first} to {last}, which look like rows of their \
                 own; {LITERAL_ADVICE}, and if it is one row, --trust-quotes"
            );
        }
        if merge > self.noted_merge {
            self.noted_merge = merge;
            terminal::say(format_args!(
                "note: quotes make one row of lines {first} to {last}, and may do so further on; \
                 {LITERAL_ADVICE}"
            ));
        }
        Ok(())
    }

    /// Adds the row to what is known of the file's quoting.
    fn observe(&mut self, row: &Row<'_>, quotes: &Quotes) -> Merge {
        let merge = self.merge(row, quotes);
        let needs_quotes = quotes.delimiters > 0 || quotes.line_breaks > 0;
        let is_proof = quotes.has_doubled_quote || (needs_quotes && merge == Merge::Unlikely);
        let is_stray = quotes.has_bare_quote || quotes.has_text_after_quote;
        self.is_quoting_proven |= is_proof && !is_stray;
        self.has_stray_quote |= is_stray;
        merge
    }

    fn merge(&self, row: &Row<'_>, quotes: &Quotes) -> Merge {
        if quotes.line_breaks == 0 {
            return Merge::Unlikely;
        }
        let (mut lines, mut whole_rows) = (0, 0);
        for cells in cells_per_line(row.raw, self.layout.delimiter) {
            lines += 1;
            whole_rows += usize::from(Some(cells) == self.columns || cells == row.ends.len());
        }
        // One delimiter in the right place is easily chance, as in "1 High St\nLeeds,UK".
        if whole_rows == lines && quotes.delimiters > 1 && !quotes.has_punctuation {
            Merge::Likely
        } else if whole_rows > 1 || self.columns == Some(1) {
            Merge::Possible
        } else {
            Merge::Unlikely
        }
    }

    /// Observes later rows now, so that a refusal comes before `row` is sent. A pipe is not waited
    /// for, since its next row may never come.
    fn look_ahead(&mut self, row: &Row<'_>) {
        // The real reading reports any other fault when it gets there.
        match self.options.reopen() {
            Some(file) => {
                let observed = self.observe_rows(file.into_reader(), row.line);
                self.has_stray_quote |= observed.is_err_and(|fault| fault.is::<UnclosedQuote>());
            }
            None => drop(self.observe_rows(row.following, 1)),
        }
    }

    fn observe_rows(&mut self, input: impl BufRead, first_line: u64) -> Result<()> {
        let mut rows = self.layout.rows(input, first_line, true)?;
        while !self.is_quoting_proven
            && let Some(row) = rows.next()?
        {
            if let Some(quotes) = Quotes::of(row.raw, self.layout.delimiter) {
                self.observe(&row, &quotes);
            }
        }
        Ok(())
    }

    /// Where `Single 12"` is written bare, the quotes of `"Heroes"` may be text too.
    fn note_mixture(&mut self, line: u64, quotes: &Quotes) {
        self.bare_line = self.bare_line.or(quotes.has_bare_quote.then_some(line));
        self.quoted_line = self.quoted_line.or(quotes.has_quoted_value.then_some(line));
        if let Some((bare, quoted)) = self.bare_line.zip(self.quoted_line)
            && !self.is_quoting_proven
            && !replace(&mut self.has_noted_mixture, true)
        {
            terminal::say(format_args!(
                "note: the quotes around a value on line {quoted} are removed, while line {bare} \
                 has a quote as text; {LITERAL_ADVICE}"
            ));
        }
    }
}
