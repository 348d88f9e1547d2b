//! A producer or a member that works until SIGTERM: `chaos-actor URL HISTORY ROLE`.

#![allow(clippy::unwrap_used, reason = "all of this is test code")]

mod member;
mod producer;

use anabranch::Client;
use anabranch_chaos::{Fact, History};
use rustix::process::{Signal, set_parent_process_death_signal};

#[tokio::main(worker_threads = 2)]
async fn main() {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let stop = anabranch::shutdown_signal();
    let [_, url, history, role] = Vec::from_iter(std::env::args()).try_into().unwrap();
    let history = History::open(history.as_ref());
    record_panics(history.clone());
    let acting = async {
        let client = Client::connect(url).await?;
        match role.as_str() {
            "member" => member::run(&client, &history, stop).await,
            "unnamed" => producer::run(&client, &history, None, stop).await,
            number => producer::run(&client, &history, Some(number.parse().unwrap()), stop).await,
        }
    };
    if let Err(error) = acting.await {
        history.record(&Fact::failed(&role, &error));
    }
}

/// A runtime would swallow a task's panic.
fn record_panics(history: History) {
    std::panic::set_hook(Box::new(move |panic| {
        history.record(&Fact::Failed { is_outage: false, cause: panic.to_string() });
    }));
}
