//! The wording of errors in one line of JSON.

use anyhow::anyhow;

/// Rewords an error in a single line, leaving out the parser's misleading "line 1".
#[expect(clippy::needless_pass_by_value, reason = "it is an argument to map_err")]
pub(crate) fn json_error(error: serde_json::Error) -> anyhow::Error {
    let complaint = error.to_string().replace(" at line 1 column ", " at column ");
    if error.is_data() { anyhow!(complaint) } else { anyhow!("malformed JSON: {complaint}") }
}
