//! `publish`, on delimited text whose quotes may be quoting or part of the text.

use std::collections::BTreeMap;

use crate::shell::{Outcome, Shell};

const TITLES: [&str; 4] = ["\"Untitled", "Second", "Single 12\"", "\"Live\" again"];

type Row = BTreeMap<String, String>;

fn publish(text: &str, flags: &str) -> (Outcome, Vec<Row>) {
    let shell = Shell::with_stream(1);
    shell.write("f.tsv", text);
    let outcome = shell.run(format!("publish s f.tsv {flags}").trim_end());
    (outcome, stored_rows(&shell))
}

fn stored_rows(shell: &Shell) -> Vec<Row> {
    shell.stored().iter().map(|(_, body)| serde_json::from_str(body).unwrap()).collect()
}

fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

/// With no quoting. The column `title` has the titles, and every other has a 7.
fn table(columns: &[&str], delimiter: &str, titles: &[&str]) -> String {
    let row = |title| columns.iter().map(move |&name| if name == "title" { title } else { "7" });
    let rows = titles.iter().map(|&title| Vec::from_iter(row(title)).join(delimiter) + "\n");
    columns.join(delimiter) + "\n" + &rows.collect::<String>()
}

#[test]
fn rows_that_quotes_would_merge_are_refused_and_a_flag_reads_them_as_typed() {
    let layouts: [&[&str]; 4] =
        [&["title"], &["id", "title"], &["title", "year"], &["id", "title", "year"]];
    for (columns, delimiter) in layouts.iter().flat_map(|&c| [(c, "\t"), (c, ","), (c, ";")]) {
        let text = table(columns, delimiter, &TITLES);
        let (refused, rows) = publish(&text, "");
        refused.ends_with(1, &["line 2", "lines 2 to 4", "--literal-quotes"]);
        assert_eq!(rows, [], "{text}");

        let (literal, rows) = publish(&text, "--literal-quotes");
        literal.succeeds();
        assert_eq!(column(&rows, "title"), TITLES, "{text}");
    }
}

#[test]
fn a_pipe_is_refused_as_a_file_is() {
    let (shell, text) = (Shell::with_stream(1), table(&["id", "title"], "\t", &TITLES));
    shell.feed("publish s --format csv", &text).ends_with(1, &["line 2", "--literal-quotes"]);
    shell.feed("publish s --format csv --literal-quotes", &text).succeeds();
    assert_eq!(column(&stored_rows(&shell), "title"), TITLES);
}

#[test]
fn no_order_of_the_titles_stores_one_that_was_not_typed() {
    let orders = (0..256_usize).map(|n| [0, 2, 4, 6].map(|shift| TITLES[(n >> shift) & 3]));
    for titles in orders.filter(|titles| TITLES.iter().all(|title| titles.contains(title))) {
        let (outcome, rows) = publish(&table(&["id", "title"], "\t", &titles), "");
        outcome.ends_with(1, &[&format!("line {}", rows.len() + 2), "--literal-quotes"]);
        assert_eq!(column(&rows, "title"), titles[..rows.len()]);
    }
}

#[test]
fn an_unclosed_quote_in_the_header_does_not_make_it_one_column() {
    let text = "id\t\"title\n1\ta\n2\tb\n";
    publish(text, "").0.ends_with(1, &["line 1", "never closed", "--literal-quotes"]);
    assert_eq!(column(&publish(text, "--literal-quotes").1, "\"title"), ["a", "b"]);
}

#[test]
fn a_quote_within_a_value_is_text_with_no_flag() {
    let titles = ["Single 12\"", "The \"Live\" one", "Single 7\""];
    let (outcome, rows) = publish(&table(&["id", "title"], "\t", &titles), "");
    assert!(!outcome.succeeds().stderr.contains("note"));
    assert_eq!(column(&rows, "title"), titles);
}

#[test]
fn quotes_that_are_removed_beside_one_that_is_kept_are_pointed_out() {
    let text = table(&["id", "title"], "\t", &["\"Heroes\"", "Single 12\""]);
    let (outcome, rows) = publish(&text, "");
    outcome.ends_with(0, &["note", "line 2", "line 3", "--literal-quotes"]);
    assert_eq!(column(&rows, "title"), ["Heroes", "Single 12\""]);
}

#[test]
fn well_quoted_values_are_read_whatever_they_hold() {
    let mut random = fastrand::Rng::with_seed(7);
    let parts = ["a", "b c", "\"", "\"\"", ",", ", ", "\t", ";", "\n", "\r\n"];
    for delimiter in [",", "\t", ";"] {
        for quotes_all in [false, true] {
            let mut value = || -> String {
                let count = random.usize(..8);
                (0..count).map(|_| random.choice(parts).unwrap()).collect()
            };
            let values: Vec<_> = (0..300).map(|_| value()).collect();
            let quoted = |value: &String| match quotes_all
                || value.contains(delimiter)
                || value.contains(['"', '\n'])
            {
                true => format!("\"{}\"", value.replace('"', "\"\"")),
                false => value.clone(),
            };
            let cells: Vec<_> = values.iter().map(quoted).collect();
            let cells: Vec<_> = cells.iter().map(String::as_str).collect();
            let (outcome, rows) = publish(&table(&["id", "title", "year"], delimiter, &cells), "");
            outcome.succeeds();
            assert_eq!(column(&rows, "title"), values);
        }
    }
}

#[test]
fn an_address_of_several_lines_is_one_value() {
    for address in ["1 High St\nLeeds,UK", "Flat 2, Mill House\n1 High St, Leeds\nLS1, UK"] {
        let (outcome, rows) = publish(&format!("id,address\n1,\"{address}\"\n2,none\n"), "");
        outcome.succeeds();
        assert_eq!(column(&rows, "address"), [address, "none"]);
    }
}

#[test]
fn a_value_that_looks_like_rows_needs_a_flag_or_a_row_that_shows_quoting() {
    let text = "id,points\n1,\"0\n2,3\n4,5\"\n";
    publish(text, "").0.ends_with(1, &["lines 2 to 4", "--literal-quotes", "--trust-quotes"]);
    assert_eq!(column(&publish(text, "--trust-quotes").1, "points"), ["0\n2,3\n4,5"]);
    let (_, rows) = publish(&format!("{text}2,\"6,7\"\n"), "");
    assert_eq!(column(&rows, "points"), ["0\n2,3\n4,5", "6,7"]);
}

#[test]
fn the_flags_for_quotes_are_only_for_csv() {
    Shell::with_stream(1).run("publish s --literal-quotes").ends_with(2, &["--format csv"]);
}
