//! Running the calling test again, in a process with limits of its own. Each of these returns
//! `true` in that process, and `false` outside once the test has passed there.

use std::process::Command;

const INSIDE: &str = "ANABRANCH_TEST_IS_CONFINED";

/// An allocation that takes the test past 512 MiB ends it.
pub fn enter_memory_cap() -> bool {
    is_inside() || run_again(&["env"], "ulimit -d 524288")
}

/// There is only loopback, since a cluster's replication listeners take no address.
pub fn enter_network_namespace() -> bool {
    if is_inside() {
        return true;
    }
    // There is no network in there to install from.
    crate::broker::installation();
    let mut launcher = vec!["unshare", "--net", "--uts"];
    if !Command::new("unshare").args(["--net", "true"]).output().unwrap().status.success() {
        launcher.push("--map-root-user");
    }
    // Replicas dial each other by the machine's name, which must mean loopback.
    run_again(&launcher, "ip link set lo up && hostname localhost")
}

fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

fn run_again(launcher: &[&str], setup: &str) -> bool {
    let output = Command::new(launcher[0])
        .args(&launcher[1..])
        .args(["sh", "-c", &format!(r#"{setup} && exec "$@""#), "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--include-ignored", "--show-output", "--exact"])
        .args(std::thread::current().name())
        .env(INSIDE, "true")
        .output()
        .unwrap();
    let [report, errors] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}{errors}");
    print!("{report}");
    false
}
