//! What a backup costs the writers of a log of 0.5 GB and of one of 5 GB, beside a plain copy.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anabranch::{Bytes, Producer};
use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::shared::{median, scratch_dir};
use crate::size::{BODY, fill};
use crate::{Level, connect, process, report};

/// The word that makes this program take a backup, and print its peak memory.
pub(crate) const TAKE: &str = "take-backup";

const SIZES: [(&str, u64); 2] = [("0.5 GB", 500), ("5 GB", 5000)];
const ROUNDS: usize = 5;
const PAUSE_BETWEEN_SENDS: Duration = Duration::from_millis(1);
const FIGURES: [&str; 3] =
    ["Seconds", "Longest confirm, synced, ms", "Longest confirm, buffered, ms"];

struct Round {
    copy: [f64; FIGURES.len()],
    backup: [f64; FIGURES.len()],
    peak_mib: f64,
}

pub(crate) async fn compare() -> Result<()> {
    let (mut table, mut peaks) = (Table::new(), Vec::new());
    table.load_style(presets::ASCII_MARKDOWN).set_header(["", "", "cp", "Backup", "Ratio"]);
    for (size, megabytes) in SIZES {
        let (log, mut rounds) = (scratch_dir()?, Vec::new());
        fill(log.path(), megabytes).await?;
        for _ in 0..ROUNDS {
            rounds.push(run_round(log.path()).await?);
        }
        for (at, name) in FIGURES.into_iter().enumerate() {
            let copy = median(rounds.iter().map(|round| round.copy[at]));
            let backup = median(rounds.iter().map(|round| round.backup[at]));
            let figures = [copy, backup, backup / copy].map(|figure| format!("{figure:.2}"));
            table.add_row([size.to_owned(), name.to_owned()].into_iter().chain(figures));
        }
        peaks.push(median(rounds.iter().map(|round| round.peak_mib)));
    }
    println!("{table}\n");
    let name = "A backup, peak MiB";
    let memory = Level { name, before: peaks[0], after: peaks[1], most_ratio: 2.0 };
    report(SIZES.map(|(size, _)| size), &[memory])
}

async fn run_round(log: &Path) -> Result<Round> {
    let mut copying = Command::new("sh");
    copying.args(["-c", r#"cp -r "$0" "$1" && sync"#]);
    let (copy, _) = beside_writers(log, copying).await?;
    let mut backing_up = Command::new(std::env::current_exe()?);
    backing_up.arg(TAKE);
    let (backup, printed) = beside_writers(log, backing_up).await?;
    Ok(Round { copy, backup, peak_mib: printed.trim().parse()? })
}

/// Runs `command` on the log and a new folder. Gives the figures, and what it printed.
async fn beside_writers(log: &Path, mut command: Command) -> Result<([f64; 3], String)> {
    let (client, destination) = (connect(log).await?, scratch_dir()?);
    let synced = client.stream("synced").create().await?.producer().await?;
    let buffered = client.stream("bench").open().await?.producer().await?;
    command.arg(log).arg(destination.path());
    // Removing the last round's copy must not count against this one.
    rustix::fs::sync();

    let (began, running) = (Instant::now(), spawn_blocking(move || command.output()));
    let (synced, buffered) =
        tokio::try_join!(longest_confirm(&synced, &running), longest_confirm(&buffered, &running))?;
    let (seconds, output) = (began.elapsed().as_secs_f64(), running.await??);
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(([seconds, synced, buffered], String::from_utf8(output.stdout)?))
}

/// In milliseconds, of events that are sent one at a time while `running` lasts.
async fn longest_confirm<T>(producer: &Producer<Bytes>, running: &JoinHandle<T>) -> Result<f64> {
    let mut longest = Duration::ZERO;
    while !running.is_finished() {
        let began = Instant::now();
        producer.send("key", BODY).await?.confirmed().await?;
        longest = longest.max(began.elapsed());
        tokio::time::sleep(PAUSE_BETWEEN_SENDS).await;
    }
    producer.close().await?;
    Ok(longest.as_secs_f64() * 1e3)
}

pub(crate) async fn take(log: &Path, destination: &Path) -> Result<()> {
    let backup = connect(log).await?.backup(destination).await?;
    ensure!(backup.events() > 0 && backup.damage().is_empty(), "{backup:?}");
    println!("{}", process::peak_resident_mib()?);
    Ok(())
}
