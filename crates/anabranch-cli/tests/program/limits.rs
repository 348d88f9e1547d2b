//! The program with little memory, few descriptors and a full disk.

use crate::shell::Shell;

const MEMORY_CAP: &str = "ulimit -d 524288";

#[test]
fn a_line_of_2_gb_is_refused_under_a_memory_cap_also_if_it_is_compressed() {
    let (shell, line) = (Shell::with_stream(1), "head -c 2G /dev/zero | tr '\\0' x");
    for format in ["jsonl", "csv", "events", "lines"] {
        for input in [line.into(), format!("{line} | gzip -1")] {
            let script = format!("{MEMORY_CAP}; {input} | anabranch publish s --format {format}");
            shell.bash(&[], &script).ends_with(1, &["line 1", "runs past"]);
        }
    }
    assert_eq!(shell.stored(), []);
}

#[test]
fn json_that_is_nested_100_000_deep_passes_as_text() {
    let shell = Shell::with_stream(1);
    let body = format!("{{\"a\":{}{},\"k\":1}}", "[".repeat(100_000), "]".repeat(100_000));
    shell.write("deep.jsonl", &body);
    shell.bash(&[], &format!("{MEMORY_CAP}; anabranch publish s --key k <deep.jsonl")).succeeds();
    assert!(shell.stored() == [("1".into(), body)]);
}

#[test]
fn a_stream_of_128_partitions_needs_under_1024_descriptors_and_says_when_it_has_too_few() {
    let shell = Shell::with_stream(128);
    let publish = "seq 2000 | sed 's/.*/{\"n\":&}/' | anabranch publish s --key n";
    let consume = "anabranch consume s --until-end --group";
    let enough = shell.bash(&[], &format!("ulimit -n 1024; {publish} && {consume} g"));
    let mut numbers = enough.succeeds().numbers();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=2000));
    for work in [publish.into(), format!("{consume} h")] {
        shell.bash(&[], &format!("ulimit -n 100; {work}")).ends_with(1, &["ulimit -n"]);
    }
}

#[test]
#[ignore = "mounts a tmpfs in a namespace of its own"]
fn a_disk_that_fills_up_keeps_what_was_confirmed_and_takes_the_rest_later() {
    let script = r#"
        mkdir small && mount -t tmpfs -o size=2m tmpfs small || exit 9
        export ANABRANCH_URL='file:small?min_free=0'
        publish() { seq 100000 | sed 's/.*/{"n":&}/' | anabranch publish s --key n --producer p; }
        anabranch stream create s --partitions 1
        head -c 1500K /dev/zero >small/ballast
        publish && exit 9
        anabranch consume s --until-end >before && anabranch stream verify s >&2 || exit 9
        mount -o remount,size=16m small
        publish && anabranch consume s --until-end
    "#;
    let shell = Shell::new();
    let outcome = shell.bash(&["unshare", "--map-root-user", "--mount"], script);
    let outcome = outcome.ends_with(0, &["free"]);
    assert_eq!(outcome.numbers(), Vec::from_iter(1..=100_000));
    let before = std::fs::read_to_string(shell.0.path().join("before")).unwrap();
    assert!(outcome.stdout.starts_with(&before) && before.len() < outcome.stdout.len());
}
