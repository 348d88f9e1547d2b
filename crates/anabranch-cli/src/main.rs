//! The `anabranch` program. It uses only the public library.

mod client;
mod commands;
mod demo;
mod event_line;
mod exit;
mod input;
mod output;
mod terminal;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const DEFAULT_URL: &str = "file:./anabranch-data";

/// Partitioned event streams with consumer groups.
#[derive(Parser)]
#[command(name = "anabranch", version)]
struct Arguments {
    /// Where the streams are: file:PATH or rabbitmq-stream://HOST [default: file:./anabranch-data]
    ///
    /// ANABRANCH_USER and ANABRANCH_PASSWORD log in to RabbitMQ, and keep the password out of the URL.
    // The value may hold a password, so the help does not show it.
    #[arg(long, global = true, env = "ANABRANCH_URL", hide_env_values = true)]
    url: Option<String>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run generated orders through three groups, and check the outcome
    Demo(demo::Demo),
    /// Create, list, describe or delete streams
    #[command(subcommand)]
    Stream(commands::Stream),
    /// Send the records of a file or of standard input to a stream
    Publish(commands::Publish),
    /// Print a stream's events, alone or as a member of a group
    Consume(commands::Consume),
    /// List, describe or reset a stream's consumer groups, or skip an event
    #[command(subcommand)]
    Group(commands::Group),
    /// List or redrive the events that a group has set aside
    #[command(subcommand)]
    DeadLetters(commands::DeadLetters),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    terminal::show_warnings();
    raise_descriptor_limit();
    exit::report(run_on_runtime(arguments))
}

fn run_on_runtime(arguments: Arguments) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let outcome = runtime.block_on(run(arguments));
    // A thread may be waiting on a pipe that never moves.
    runtime.shutdown_background();
    outcome
}

async fn run(Arguments { url, command }: Arguments) -> Result<()> {
    let stop = exit::stop_on_signal();
    let url = url.filter(|url| !url.is_empty());
    let connect = || client::connect(url.as_deref().unwrap_or(DEFAULT_URL));
    match command {
        Command::Demo(demo) => demo.run(url, &stop).await,
        Command::Stream(stream) => stream.run(&connect().await?).await,
        Command::Publish(publish) => publish.run(&connect().await?, &stop).await,
        Command::Consume(consume) => consume.run(&connect().await?, &stop).await,
        Command::DeadLetters(letters) => letters.run(&connect().await?).await,
        Command::Group(group) => group.run(&connect().await?).await,
    }
}

/// A partition takes a few descriptors, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, running out later gives an error that names the limit.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
