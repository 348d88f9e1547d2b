//! AMQP's decimals, which are IEEE 754's in its binary integer encoding.
//!
//! ```text
//! | sign |    | exponent | coefficient |
//! | sign | 11 | exponent | the coefficient's low bits; its high bits are 100 |
//! | sign | 11110 infinity, 11111 NaN |
//! ```

/// With more places after the point than this, a number is written with an exponent.
const MAX_PLACES: usize = 34;

/// The digits of a decimal of 4, 8 or 16 bytes, with its trailing zeros: `12.50`.
pub(super) fn to_text(bytes: &[u8]) -> String {
    let (exponent_bits, bias, precision) = match bytes.len() {
        4 => (8, 101, 7),
        8 => (10, 398, 16),
        _ => (14, 6176, 34),
    };
    let bits = bytes.iter().fold(0_u128, |bits, &byte| bits << 8 | u128::from(byte));
    let field = |from: usize, width: usize| bits >> from & ((1 << width) - 1);
    let sign_at = 8 * bytes.len() - 1;
    let sign = if field(sign_at, 1) == 1 { "-" } else { "" };
    let (exponent_at, high_bits) = match field(sign_at - 5, 5) {
        0b11111 => return "NaN".into(),
        0b11110 => return format!("{sign}inf"),
        0b11000.. => (sign_at - 2 - exponent_bits, 0b100),
        _ => (sign_at - exponent_bits, 0),
    };
    let exponent = field(exponent_at, exponent_bits) as i32 - bias;
    let coefficient = high_bits << exponent_at | field(0, exponent_at);
    // The standard reads a coefficient with too many digits as zero.
    let coefficient = if coefficient < 10_u128.pow(precision) { coefficient } else { 0 };
    match usize::try_from(-exponent) {
        Ok(0) => format!("{sign}{coefficient}"),
        Ok(places @ ..=MAX_PLACES) => {
            let unit = 10_u128.pow(places as u32);
            format!("{sign}{}.{:0places$}", coefficient / unit, coefficient % unit)
        }
        _ => format!("{sign}{coefficient}e{exponent}"),
    }
}
