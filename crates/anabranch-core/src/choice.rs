//! Parsing one of a few names.

use std::fmt;

use crate::{Error, Result};

/// The one of `choices` that prints as `text`.
pub(crate) fn choose<T: Clone + fmt::Display>(text: &str, what: &str, choices: &[T]) -> Result<T> {
    choices.iter().find(|choice| choice.to_string() == text).cloned().ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(T::to_string).collect();
        Error::invalid(format!("unknown {what} {text:?}; use one of: {}", names.join(", ")))
    })
}
