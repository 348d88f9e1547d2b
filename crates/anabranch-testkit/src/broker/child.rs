//! A process that cannot outlive this one, even if this one is killed.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

/// Runs its arguments, and signals that process by its id when told to. If its input ends first,
/// this process is gone, so it cleans up as well.
const GUARD: &str = r#"
trap '' INT
"$@" </dev/null >>"$SCRATCH/output" 2>&1 &
pid=$!
read -r signal
kill -s "${signal:-KILL}" "$pid" 2>/dev/null
wait "$pid" 2>/dev/null
[ -n "$signal" ] || rm -rf "$SCRATCH" 2>/dev/null
"#;

/// How to end a node.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// SIGTERM.
    Stop,
    /// SIGKILL.
    Kill,
}

/// Dropping it kills it.
pub struct Child(std::process::Child);

impl Child {
    /// The command for [`spawn`](Self::spawn). The output goes to a file in `scratch`.
    pub fn command(program: &Path, scratch: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", GUARD, "guard"]).arg(program).env("SCRATCH", scratch);
        command
    }

    /// Starts it.
    pub fn spawn(mut command: Command) -> Self {
        Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Waits until it has ended.
    pub(super) fn end(&mut self, signal: Signal) {
        if let Some(mut input) = self.0.stdin.take() {
            let _ = writeln!(input, "{}", if let Signal::Stop = signal { "TERM" } else { "KILL" });
            let _ = self.0.wait();
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end(Signal::Kill);
    }
}
