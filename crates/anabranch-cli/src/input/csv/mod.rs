//! CSV: each row below the header becomes a JSON object of strings.

mod columns;
mod layout;
mod quotes;
mod rows;
mod stray_quotes;
mod text;

use anyhow::{Context, Result};

use self::columns::Columns;
use self::layout::Layout;
use self::stray_quotes::StrayQuotes;
use self::text::RowDecoder;
use super::options::Options;
use super::record::{Emit, Record};
use super::source::Source;
use crate::terminal;

pub(super) fn read(mut source: Source, options: &Options, emit: Emit<'_>) -> Result<()> {
    let layout = Layout::find(&mut source, options)?;
    let has_quoting = !options.literal_quotes;
    let mut rows = layout.rows(source.into_reader(), layout.header_line, has_quoting)?;
    if layout.has_title {
        terminal::say(format_args!(
            "note: line {} is taken as the header, and what is above it as a title; see \
             --header-line",
            layout.header_line
        ));
    }
    let mut decoder = RowDecoder::new(options.encoding.is_none());
    let (mut columns, mut body) = (None, Vec::new());
    let mut stray_quotes = has_quoting.then(|| StrayQuotes::new(layout, options));
    while let Some(row) = rows.next()? {
        let mut take_row = || {
            if let Some(stray_quotes) = &mut stray_quotes {
                stray_quotes.check(&row)?;
            }
            let cells = decoder.decode(&row)?;
            let Some(columns) = &mut columns else {
                columns = Some(Columns::new(cells, options.key.as_deref())?);
                return Ok(());
            };
            let key = Columns::write_object(columns, row.line, cells, &mut body)?;
            emit(&Record { key: key.map(str::as_bytes), body: &body, ..Record::default() })
        };
        take_row().with_context(|| format!("line {}", row.line))?;
    }
    Ok(())
}
