//! Where RabbitMQ is installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The environment that `scripts/install-rabbitmq` makes. It has Python and pika too.
pub fn installation() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/install-rabbitmq");
        let output = Command::new(script).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    });
    &PREFIX
}
