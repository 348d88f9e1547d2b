//! Signals, pipes and kills, with real processes on one directory.

use std::io::{BufRead, BufReader, Write};

use rustix::process::Signal;

use crate::shell::{Outcome, Shell, number_of};

fn wait_until_committed(shell: &Shell) {
    shell.wait_until("group describe s g --json", |described| {
        let partitions = described.events()[0]["partitions"].take();
        partitions.as_array().unwrap().iter().all(|partition| partition["lag"] == 0)
    });
}

fn sorted(mut numbers: Vec<u64>) -> Vec<u64> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn a_signal_drains_and_commits() {
    for signal in [Signal::TERM, Signal::INT] {
        let shell = Shell::with_stream(4);
        shell.publish(0..20_000);
        let member = shell.start("consume s --group g");
        let first = member.numbers(1);
        let (status, drained) = member.signal(signal);
        let rest = shell.run("consume s --group g --until-end").succeeds().numbers();
        assert_eq!(status, Some(0));
        assert!(sorted([first, drained, rest].concat()).into_iter().eq(0..20_000));
    }
}

#[test]
fn a_standby_takes_over_from_a_killed_member() {
    let shell = Shell::with_stream(1);
    shell.publish(0..6);
    let active = shell.start("consume s --group g");
    assert_eq!(active.numbers(6), [0, 1, 2, 3, 4, 5]);
    let standby = shell.start("consume s --group g");
    wait_until_committed(&shell);

    assert_eq!(active.signal(Signal::KILL), (None, vec![]));
    shell.publish(6..10);
    assert_eq!(standby.numbers(4), [6, 7, 8, 9]);
    assert_eq!(standby.signal(Signal::TERM), (Some(0), vec![]));
}

#[test]
fn a_closed_pipe_ends_quietly_and_commits_only_what_was_written() {
    let shell = Shell::with_stream(1);
    shell.publish(0..20_000);
    let mut head = shell.command("consume s --group g").spawn().unwrap();
    let first = BufReader::new(head.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(number_of(&first), 0);
    assert_eq!(Outcome::of(head).succeeds().stderr, "");

    // A pipe holds 64 KiB, and a line is longer than 64 bytes.
    let rest = shell.run("consume s --group g --until-end").succeeds().numbers();
    assert!(rest[0] < 2000 && rest.iter().copied().eq(rest[0]..20_000));
}

#[test]
fn each_line_is_sent_as_it_arrives_and_survives_a_kill() {
    let shell = Shell::with_stream(2);
    let (mut publisher, follower) = (shell.start("publish s --key n"), shell.start("consume s"));
    for n in 0..3 {
        writeln!(publisher.child.stdin.as_ref().unwrap(), "{{\"n\":{n}}}").unwrap();
        assert_eq!(follower.numbers(1), [n]);
    }
    publisher.child.kill().unwrap();
    shell.publish(3..4);
    assert_eq!(sorted(shell.run("consume s --until-end").numbers()), [0, 1, 2, 3]);
}
