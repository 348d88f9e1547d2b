//! Running the program in a scratch folder.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Only a test that is failing waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) struct Shell(pub(crate) TempDir);

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the stream `s`.
    pub(crate) fn with_stream(partitions: u32) -> Self {
        let shell = Self::new();
        shell.run(&format!("stream create s --partitions {partitions}")).succeeds();
        shell
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), contents).unwrap();
    }

    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_anabranch"));
        command.args(words.split(' ')).current_dir(&self.0).env_remove("ANABRANCH_URL");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, words: &str) -> Outcome {
        self.feed(words, "")
    }

    pub(crate) fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Outcome {
        let mut child = self.command(words).spawn().unwrap();
        // The program may refuse before it has read everything.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        Outcome::of(child)
    }

    /// Runs `script` in bash, which is started by the words of `launcher`.
    pub(crate) fn bash(&self, launcher: &[&str], script: &str) -> Outcome {
        let script = format!("anabranch() {{ \"$0\" \"$@\"; }}; {script}");
        let mut command = Command::new("env");
        command.args(launcher).args(["bash", "-c", &script, env!("CARGO_BIN_EXE_anabranch")]);
        command.current_dir(&self.0).env_remove("ANABRANCH_URL");
        Outcome::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Publishes `{"n":0}` and so on, keyed by the number.
    pub(crate) fn publish(&self, numbers: std::ops::Range<u64>) {
        let lines: String = numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect();
        self.feed("publish s --key n", lines).succeeds();
    }

    pub(crate) fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(words).succeeds().stdout).unwrap()
    }

    /// The key and body of every event of `s`.
    pub(crate) fn stored(&self) -> Vec<(Value, String)> {
        let events = self.run("consume s --until-end").succeeds().events();
        let pair = |event: &Value| (event["key"].clone(), event["body"].as_str().unwrap().into());
        events.iter().map(pair).collect()
    }

    pub(crate) fn start(&self, words: &str) -> Running {
        Running::of(self.command(words).stderr(Stdio::inherit()).spawn().unwrap())
    }

    pub(crate) fn start_with_log(&self, words: &str) -> (Running, Log) {
        let mut child = self.command(words).spawn().unwrap();
        let log = Log(lines_of(child.stderr.take().unwrap()));
        (Running::of(child), log)
    }

    pub(crate) fn wait_until(&self, words: &str, holds: impl Fn(&Outcome) -> bool) {
        wait_for(words, || holds(&self.run(words)));
    }
}

#[track_caller]
pub(crate) fn wait_for(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

impl Outcome {
    pub(crate) fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(String::from_utf8);
        Self { status: output.status.code(), stdout: stdout.unwrap(), stderr: stderr.unwrap() }
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.ends_with(0, &[])
    }

    /// Asserts the exit status, and that standard error has each of `parts`.
    #[track_caller]
    pub(crate) fn ends_with(self, status: i32, parts: &[&str]) -> Self {
        let says_all = parts.iter().all(|part| self.stderr.contains(part));
        assert!(self.status == Some(status) && says_all, "{:?}: {}", self.status, self.stderr);
        self
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The numbers of the events that [`Shell::publish`] made.
    pub(crate) fn numbers(&self) -> Vec<u64> {
        self.stdout.lines().map(number_of).collect()
    }
}

pub(crate) fn number_of(line: &str) -> u64 {
    serde_json::from_str::<Value>(line).unwrap()["key"].as_str().unwrap().parse().unwrap()
}

/// A process in the background. Dropping it kills it.
pub(crate) struct Running {
    pub(crate) child: Child,
    lines: Receiver<String>,
}

impl Running {
    fn of(mut child: Child) -> Self {
        Self { lines: lines_of(child.stdout.take().unwrap()), child }
    }

    pub(crate) fn numbers(&self, count: usize) -> Vec<u64> {
        (0..count).map(|_| number_of(&self.lines.recv_timeout(PATIENCE).unwrap())).collect()
    }

    /// Returns the exit status, and the numbers that were still to be read.
    pub(crate) fn signal(mut self, signal: Signal) -> (Option<i32>, Vec<u64>) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        let status = self.child.wait().unwrap().code();
        (status, self.lines.iter().map(|line| number_of(&line)).collect())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The standard error of a process in the background.
pub(crate) struct Log(Receiver<String>);

impl Log {
    /// The next line that has `text`.
    pub(crate) fn wait_for(&self, text: &str) -> String {
        std::iter::from_fn(|| self.0.recv_timeout(PATIENCE).ok())
            .find(|line| line.contains(text))
            .expect(text)
    }
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = channel();
    std::thread::spawn(move || {
        BufReader::new(pipe).lines().try_for_each(|line| sender.send(line.unwrap()))
    });
    lines
}
