//! Making any text safe to show on a terminal.

use std::fmt::Write;

/// Escapes, as JSON does, the characters that a terminal would act on instead of showing.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        let hostile = "a\u{1b}[2J\u{9b}1m\r\u{7f}\té\n";
        assert_eq!(printable(hostile), "a\\u001b[2J\\u009b1m\\u000d\\u007f\té\n");
    }
}
