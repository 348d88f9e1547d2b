//! Standard output, which carries only data.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::escape::printable;

/// A long listing gathers so much before it writes.
pub(crate) const BYTES_PER_WRITE: usize = 64 << 10;

const CANNOT_WRITE: &str = "cannot write to standard output";

static IS_CLOSED: AtomicBool = AtomicBool::new(false);
static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

/// Whether the reader of the pipe has gone. That is no failure, so no more warnings are shown.
pub(crate) fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

/// Whether `error` is a write to a closed pipe. It compares text, since that is all that a
/// pipeline's error keeps of its cause.
pub(crate) fn is_for_closed_pipe(error: &anyhow::Error) -> bool {
    is_closed() && format!("{error:#}").contains(CANNOT_WRITE)
}

pub(crate) fn is_terminal() -> bool {
    *IS_TERMINAL
}

/// Writes whole lines, and returns once the operating system has them.
pub(crate) fn write(lines: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    let written = match is_terminal() {
        true => stdout.write_all(printable(&String::from_utf8_lossy(lines)).as_bytes()),
        false => stdout.write_all(lines),
    };
    let flushed = written.and_then(|()| stdout.flush());
    if flushed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        IS_CLOSED.store(true, Ordering::Relaxed);
    }
    flushed.context(CANNOT_WRITE)
}

/// [`write`] for callers that must not block while the pipe is full.
pub(crate) async fn write_in_background(lines: Vec<u8>) -> Result<()> {
    tokio::task::spawn_blocking(move || write(&lines)).await?
}

pub(crate) fn line(text: impl std::fmt::Display) -> Result<()> {
    write(format!("{text}\n").as_bytes())
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string(value)?)
}

/// Prints a table whose first column is aligned left, and the others right.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    // A broker takes any name for a stream, and a cell must not break its row.
    let in_one_line = |cell: String| printable(&cell).replace('\n', "\\n").replace('\t', "\\t");
    let (mut table, rows) = (Table::new(), rows.into_iter().map(|row| row.map(in_one_line)));
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index > 0 {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    line(table.trim_fmt())
}

/// A table's cell for a value that may be missing.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}
