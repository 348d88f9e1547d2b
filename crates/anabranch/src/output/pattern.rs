//! The matching rules of RabbitMQ's exchanges.

use anabranch_core::Headers;

/// A test of an event's key or headers, which needs no decoding. It chooses streams in a
/// [`Router`](crate::Router), and events in [`Pipeline::matching`](crate::Pipeline::matching).
///
/// An event with no key counts as one with an empty key.
///
/// ```
/// use anabranch::Pattern;
///
/// let european = Pattern::topic("orders.*.eu.#");
/// let urgent = Pattern::any_header([("priority", Some("high")), ("deadline", None)]);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Rule);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Rule {
    Key(Vec<u8>),
    Topic(Vec<Word>),
    AllHeaders(Vec<Condition>),
    AnyHeader(Vec<Condition>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Word {
    Exact(Vec<u8>),
    One,
    Any,
}

/// A header's name, and its value unless any will do.
type Condition = (String, Option<String>);

impl Pattern {
    /// The key is exactly this, as with a direct exchange.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self(Rule::Key(key.as_ref().into()))
    }

    /// The key is words with dots between them, as with a topic exchange. In `pattern`, the word
    /// `*` stands for one word, and `#` for any number, none included.
    pub fn topic(pattern: impl AsRef<[u8]>) -> Self {
        let word = |word: &[u8]| match word {
            b"*" => Word::One,
            b"#" => Word::Any,
            _ => Word::Exact(word.into()),
        };
        Self(Rule::Topic(words(pattern.as_ref()).map(word).collect()))
    }

    /// The event has each of these headers, as with a headers exchange and `all-with-x`. A value of
    /// `None` stands for any.
    pub fn all_headers<'a>(
        headers: impl IntoIterator<Item = (&'a str, impl Into<Option<&'a str>>)>,
    ) -> Self {
        Self(Rule::AllHeaders(conditions(headers)))
    }

    /// The event has at least one of these headers, as with `any-with-x`.
    pub fn any_header<'a>(
        headers: impl IntoIterator<Item = (&'a str, impl Into<Option<&'a str>>)>,
    ) -> Self {
        Self(Rule::AnyHeader(conditions(headers)))
    }

    /// Whether an event with this key and these headers matches.
    ///
    /// ```
    /// # use anabranch::*;
    /// # async fn example(order: Event<u64>) -> Result<()> {
    /// let euro_gift = Pattern::all_headers([("currency", Some("EUR")), ("gift", None)]);
    /// let is_wrapped = euro_gift.matches(order.key(), order.headers());
    /// # Ok(())
    /// # }
    /// ```
    pub fn matches(&self, key: Option<&[u8]>, headers: Headers<'_>) -> bool {
        let key = key.unwrap_or_default();
        let holds = |(name, value): &Condition| {
            headers
                .iter()
                .any(|(have, has)| have == name && value.as_ref().is_none_or(|value| value == has))
        };
        match &self.0 {
            Rule::Key(wanted) => key == wanted,
            Rule::Topic(pattern) => matches_topic(pattern, key),
            Rule::AllHeaders(conditions) => conditions.iter().all(holds),
            Rule::AnyHeader(conditions) => conditions.iter().any(holds),
        }
    }
}

fn conditions<'a>(
    headers: impl IntoIterator<Item = (&'a str, impl Into<Option<&'a str>>)>,
) -> Vec<Condition> {
    headers.into_iter().map(|(name, value)| (name.into(), value.into().map(String::from))).collect()
}

/// An empty text has no word, but one dot has two empty ones.
fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    text.split(|&byte| byte == b'.').skip(text.is_empty().into())
}

/// On a mismatch only the latest `#` takes one more word, so no pattern takes exponential time.
fn matches_topic(mut pattern: &[Word], key: &[u8]) -> bool {
    let (mut rest, mut fallback) = (words(key), None);
    loop {
        if let [Word::Any, after @ ..] = pattern {
            (pattern, fallback) = (after, Some((after, rest.clone())));
            continue;
        }
        match (pattern, rest.next()) {
            (_, None) => return pattern.is_empty(),
            ([Word::One, after @ ..], Some(_)) => pattern = after,
            ([Word::Exact(wanted), after @ ..], Some(word)) if wanted == word => pattern = after,
            _ => {
                let Some((after, from)) = &mut fallback else { return false };
                from.next();
                (pattern, rest) = (after, from.clone());
            }
        }
    }
}
