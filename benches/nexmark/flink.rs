//! Flink in a JVM of its own, which stays up from query to query. `flink/Nexmark.java` is its side.

use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::answer::Digest;
use crate::events::CLOSED_BY_MILLIS;
use crate::shared::cores;

pub(crate) struct Flink {
    jvm: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl Flink {
    /// `None` if there is no JDK.
    pub(crate) fn start(files: &Path) -> Result<Option<Self>> {
        if !Command::new("javac").arg("-version").output().is_ok_and(|run| run.status.success()) {
            return Ok(None);
        }
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/install-flink");
        let installed = Command::new(script).stderr(Stdio::inherit()).output()?;
        ensure!(installed.status.success(), "scripts/install-flink has failed");
        let mut jvm = Command::new("java")
            // The collector that is meant for throughput.
            .args(["-XX:+UseParallelGC", "-Xms6g", "-Xmx6g", "-cp"])
            .args([str::from_utf8(&installed.stdout)?.trim_end(), "Nexmark"])
            .arg(files)
            .args([cores().to_string(), CLOSED_BY_MILLIS.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let replies = BufReader::new(jvm.stdout.take().context("it has no output")?).lines();
        Ok(Some(Self { jvm, replies }))
    }

    pub(crate) fn answer(&mut self, query: &str) -> Result<Digest> {
        let (rows, checksums) = serde_json::from_str(&self.ask("answer", query)?)?;
        Ok(Digest { rows, checksums })
    }

    /// The job's net run time, which leaves out planning and the cluster's start.
    pub(crate) fn seconds(&mut self, query: &str) -> Result<f64> {
        Ok(self.ask("time", query)?.parse::<f64>()? / 1000.0)
    }

    fn ask(&mut self, verb: &str, query: &str) -> Result<String> {
        writeln!(self.jvm.stdin.as_ref().context("it has no input")?, "{verb} {query}")?;
        Ok(self.replies.next().context("Flink has ended")??)
    }
}

impl Drop for Flink {
    /// Waiting closes its input, at which it ends.
    fn drop(&mut self) {
        let _ = self.jvm.wait();
    }
}
