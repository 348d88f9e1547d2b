//! A header's names, and rows as JSON objects under them.

use std::collections::HashSet;
use std::mem::replace;

use anyhow::{Result, bail};

use crate::input::advice::listed;
use crate::terminal;

pub(super) struct Columns {
    columns: Vec<Column>,
    /// How many cells a row must have: up to the last column with a name.
    needed: usize,
    key: Option<usize>,
    /// Each oddity is pointed out once.
    has_met_empty_key: bool,
    has_met_unnamed_value: bool,
}

struct Column {
    /// The quoted name and a colon.
    label: String,
    /// Spreadsheets leave empty columns with no name, and data frames put their index in one.
    is_named: bool,
}

impl Columns {
    pub(super) fn new<'a>(
        header: impl Iterator<Item = &'a str>,
        key: Option<&str>,
    ) -> Result<Self> {
        let names: Vec<_> = header.map(str::trim).collect();
        let (mut columns, mut seen) = (Vec::new(), HashSet::new());
        for (number, &name) in (1..).zip(&names) {
            let is_named = !name.is_empty();
            let name = if is_named { name.to_owned() } else { format!("column_{number}") };
            columns.push(Column { label: serde_json::to_string(&name)? + ":", is_named });
            if let Some(name) = seen.replace(name) {
                bail!("two columns are called {name:?}; rename one, or see --header-line");
            }
        }
        let needed = columns.iter().rposition(|column| column.is_named).map_or(0, |last| last + 1);
        let key = key.map(|key| find_key(&names, key)).transpose()?;
        Ok(Self { columns, needed, key, has_met_empty_key: false, has_met_unnamed_value: false })
    }

    /// Replaces `body`, and returns the key.
    pub(super) fn write_object<'a>(
        &mut self,
        line: u64,
        cells: impl Iterator<Item = &'a str>,
        body: &mut Vec<u8>,
    ) -> Result<Option<&'a str>> {
        body.clear();
        let (mut key, mut count, mut is_too_wide) = (None, 0, false);
        for cell in cells {
            if self.key == Some(count) {
                key = Some(cell);
            }
            match self.columns.get(count) {
                Some(column) if column.is_named || !cell.is_empty() => {
                    if !column.is_named && !replace(&mut self.has_met_unnamed_value, true) {
                        let number = count + 1;
                        terminal::say(format_args!(
                            "note: line {line} has a value in a column with no name, which is \
                             called column_{number}; see --header-line"
                        ));
                    }
                    body.push(if body.is_empty() { b'{' } else { b',' });
                    body.extend_from_slice(column.label.as_bytes());
                    serde_json::to_writer(&mut *body, cell)?;
                }
                Some(_) => {}
                None => is_too_wide |= !cell.is_empty(),
            }
            count += 1;
        }
        if is_too_wide || count < self.needed {
            bail!(
                "the header has {} columns, and this row has {count}; if the header was misread, \
                 see --delimiter and --header-line, and if quotes were, --literal-quotes",
                self.needed
            );
        }
        if key == Some("") && !replace(&mut self.has_met_empty_key, true) {
            terminal::say(format_args!("note: line {line} has an empty key, and is sent with it"));
        }
        body.push(b'}');
        Ok(key)
    }
}

fn find_key(names: &[&str], key: &str) -> Result<usize> {
    if let Some(exact) = names.iter().position(|&name| name == key && !name.is_empty()) {
        return Ok(exact);
    }
    let close: Vec<_> = (0..names.len()).filter(|&index| is_called(names[index], key)).collect();
    match close[..] {
        [only] => Ok(only),
        [] => {
            let names = listed(names.iter().copied());
            bail!("there is no column {key:?} for --key; the columns are {names}")
        }
        _ => bail!("--key {key:?} fits {}", listed(close.iter().map(|&index| names[index]))),
    }
}

/// Compares without regard to case, spaces and underscores.
pub(super) fn is_called(name: &str, key: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|&c| !c.is_whitespace() && c != '_').flat_map(char::to_lowercase)
    }
    letters(name).next().is_some() && letters(name).eq(letters(key))
}
