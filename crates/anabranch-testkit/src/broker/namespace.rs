//! A cluster's replication listeners take no address, so its tests run where there is only loopback.

use std::process::Command;

const INSIDE: &str = "ANABRANCH_TEST_IN_NAMESPACE";

/// `true` inside. Outside, it runs the calling test again in a network namespace of its own.
pub fn enter() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    // There is no network in there to install from.
    super::installation();
    let is_privileged =
        Command::new("unshare").args(["--net", "true"]).output().unwrap().status.success();
    // Replicas dial each other by the machine's name, which must mean loopback.
    let setup = r#"ip link set lo up && hostname localhost && exec "$@""#;
    let output = Command::new("unshare")
        .args(if is_privileged { None } else { Some("--map-root-user") })
        .args(["--net", "--uts", "sh", "-c", setup, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--show-output", "--exact", std::thread::current().name().unwrap()])
        .env(INSIDE, "true")
        .output()
        .unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && report.contains("1 passed"), "{report}{errors}");
    print!("{report}");
    false
}
