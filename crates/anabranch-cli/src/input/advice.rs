//! The parts of error messages that tell the user what to try.

pub(super) const EVENTS_ADVICE: &str = "the input looks like what `consume` prints, and \
    --format events reads each event's key, headers and body from that";

pub(super) const LITERAL_ADVICE: &str = "if the quotes are part of the text, add --literal-quotes";

/// Up to ten names, for an error that says what there is to choose from.
pub(super) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.take(11).map(|name| format!("{:?}", shortened(name))).collect();
    if let Some(eleventh) = names.get_mut(10) {
        *eleventh = "…".into();
    }
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into(),
    }
}
