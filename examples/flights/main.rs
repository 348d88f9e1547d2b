//! Jobs of several steps over a stream of flights, each exactly once:
//! `cargo run --example flights URL JOB FLIGHTS WEATHER DEST [--close] [--follow]`
//!
//! A job runs as the group JOB to the end of FLIGHTS, and writes to DEST. With `--close` it then closes
//! what is still open, and with `--follow` it runs until a signal. No job reads WEATHER yet. Flights are
//! JSON under any key, and those that cannot be read are in `anabranch dead-letters list FLIGHTS JOB`:
//!
//! ```json
//! {"id":0,"time":"2013-01-01T10:15:00Z","tailnum":"N14228","carrier":"UA","origin":"EWR","dest":"IAH","delay":2}
//! ```

mod busiest;
mod delays;
mod flight;
mod silent;

use anabranch::{BoxError, Client, shutdown_signal};

const USAGE: &str =
    "usage: flights URL delays|busiest|silent FLIGHTS WEATHER DEST [--close] [--follow]";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    let [closes, follows] = ["--close", "--follow"]
        .map(|flag| arguments.extract_if(.., |argument| argument == flag).count() > 0);
    let [url, job, flights, _weather, dest] = arguments.try_into().map_err(|_| USAGE)?;

    let client = Client::connect(url).await?;
    let (flights, dest) = (client.stream(flights).json().open().await?, client.stream(dest));
    let mut relay = match job.as_str() {
        "delays" => delays::job(&flights, &dest.json().open().await?),
        "busiest" => busiest::job(&flights, &dest.json().open().await?)?,
        "silent" => silent::job(&flights, &dest.json().open().await?),
        _ => return Err(USAGE.into()),
    };
    if closes {
        relay = relay.close_at_end();
    }
    match follows {
        true => Ok(relay.run_until(shutdown_signal()).await?),
        false => Ok(relay.run_to_end().await?),
    }
}
