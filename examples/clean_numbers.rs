//! Pass on the events that have a number in a field, exactly once, and set the others aside:
//! `cargo run --example clean_numbers URL SOURCE DEST FIELD`
//!
//! Kill it at any moment and run it again: DEST gets each good event once. The bad ones are in
//! `anabranch dead-letters list SOURCE clean-numbers`.

use anabranch::{BoxError, Bytes, Client, Concurrency, Failure};
use serde_json::{Map, Value};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [url, source, dest, field] =
        arguments.try_into().map_err(|_| "usage: clean_numbers URL SOURCE DEST FIELD")?;
    let client = Client::connect(url).await?;
    let (source, dest) = (client.stream(source).open().await?, client.stream(dest).open().await?);

    source
        .group("clean-numbers")
        .concurrency(Concurrency::per_key(256))
        .dead_letters()
        // The bytes go on as they came, so that no digit and no order of fields changes.
        .try_map(move |event| check(&event, &field).map(|()| event.into_inner()))
        .publish(&dest)
        .exactly_once()
        .run_to_end()
        .await?;
    Ok(())
}

fn check(body: &Bytes, field: &str) -> Result<(), Failure> {
    let object: Map<String, Value> = serde_json::from_slice(body).map_err(Failure::reject)?;
    match object.get(field) {
        Some(Value::Number(_)) => Ok(()),
        Some(Value::String(text)) if text.trim().parse().is_ok_and(f64::is_finite) => Ok(()),
        Some(other) => Err(Failure::reject(format!("{field} is {other}, which is no number"))),
        None => Err(Failure::reject(format!("{field} is missing"))),
    }
}
