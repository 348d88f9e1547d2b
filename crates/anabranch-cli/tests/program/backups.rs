//! `backup`, and going on from one.

use anabranch_testkit::{broker, numbers};

use crate::shell::Shell;

#[test]
fn a_group_goes_on_from_a_backup_where_it_was_then() {
    let shell = Shell::with_stream(1);
    shell.publish(0..10);
    shell.run("consume s --group g --limit 4").succeeds();
    shell.run("backup copy").ends_with(0, &["Backed up 1 stream with 10 events"]);
    shell.publish(10..20);
    shell.run("consume s --group g --until-end").succeeds();
    shell.run("backup copy").ends_with(2, &["not empty"]);
    shell.run("backup copy/../anabranch-data/streams/copy").ends_with(2, &["own streams"]);

    let restored = shell.run("--url file:copy consume s --group g --until-end").succeeds();
    assert_eq!(restored.numbers(), numbers(4..10));
}

#[test]
fn one_that_was_cut_off_is_no_log() {
    let shell = Shell::with_stream(1);
    shell.publish(0..5000);
    // The kernel kills it when a file passes 10 KiB.
    assert_ne!(shell.bash(&[], "ulimit -c 0 -f 10; anabranch backup copy").status, Some(0));
    for command in ["stream list", "stream create t", "consume s --until-end", "backup again"] {
        shell.run(&format!("--url file:copy {command}")).ends_with(1, &["cut off"]);
    }
}

#[test]
fn damage_in_the_copy_is_a_failure() {
    let shell = Shell::with_stream(1);
    shell.publish(0..100);
    let harm = "printf harm | dd conv=notrunc bs=1 seek=500 of=$(find . -name '*.segment')";
    shell.bash(&[], harm).succeeds();
    shell.run("backup copy").ends_with(1, &["damaged in 1 place", "keep the older backups"]);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_broker_is_refused_with_advice() {
    let shell = Shell::new();
    shell
        .run(&format!("--url {} backup copy", broker::shared_url()))
        .ends_with(1, &["on RabbitMQ"]);
    assert!(!shell.0.path().join("copy").exists());
}
