//! Jobs of several steps over a stream of flights, each exactly once:
//! `cargo run --example flights URL JOB FLIGHTS WEATHER DEST [--close] [--follow]`
//!
//! A job runs as the group JOB to the end of its inputs, and writes to DEST. With `--close` it then closes
//! what is still open, and with `--follow` it runs until a signal. Flights and readings of the weather are
//! JSON under any key, and those that cannot be read are in `anabranch dead-letters list FLIGHTS JOB`:
//!
//! ```json
//! {"id":0,"time":"2013-01-01T10:15:00Z","tailnum":"N14228","carrier":"UA","origin":"EWR","dest":"IAH","delay":2}
//! {"origin":"EWR","time":"2013-01-01T06:00:00Z","temp":39.02}
//! ```

mod busiest;
mod carriers;
mod delays;
mod flight;
mod nearby;
mod silent;
mod weather;

use anabranch::{BoxError, Client, Consumer, shutdown_signal};

const USAGE: &str = "usage: flights URL delays|busiest|silent|weather|nearby|carriers FLIGHTS WEATHER DEST [--close] [--follow]";

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut arguments: Vec<_> = std::env::args().skip(1).collect();
    let [closes, follows] = ["--close", "--follow"]
        .map(|flag| arguments.extract_if(.., |argument| argument == flag).count() > 0);
    let [url, job, flights, weather, dest] = arguments.try_into().map_err(|_| USAGE)?;

    let client = Client::connect(url).await?;
    let (flights, dest) = (client.stream(flights).json().open().await?, client.stream(dest));
    let weather = client.stream(weather).json();
    let mut job: Consumer = match job.as_str() {
        "delays" => delays::job(&flights, &dest.json().open().await?).into(),
        "busiest" => busiest::job(&flights, &dest.json().open().await?)?.into(),
        "silent" => silent::job(&flights, &dest.json().open().await?).into(),
        "weather" => {
            weather::job(&flights, &weather.open().await?, &dest.json().open().await?).into()
        }
        "nearby" => {
            nearby::job(&flights, &weather.open().await?, &dest.json().open().await?).into()
        }
        "carriers" => carriers::job(&flights),
        _ => return Err(USAGE.into()),
    };
    if closes {
        job = job.close_at_end();
    }
    match follows {
        true => Ok(job.run_until(shutdown_signal()).await?),
        false => Ok(job.run_to_end().await?),
    }
}
