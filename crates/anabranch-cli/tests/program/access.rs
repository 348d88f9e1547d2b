//! A log that may only be read, or that belongs to another user.

use anabranch_testkit::numbers;

use crate::shell::Shell;

/// Every command but the last only looks.
const LOOK: &str = r#"
    anabranch stream list >&2 && anabranch stream verify s >&2 || exit 9
    anabranch group describe s g >&2 && anabranch dead-letters list s g >&2 || exit 9
    anabranch consume s --until-end && anabranch backup "$(mktemp -d -p copies)" || exit 9
    echo '{}' | anabranch publish s
"#;

fn shell_with_group() -> Shell {
    let shell = Shell::with_stream(1);
    shell.publish(0..10);
    shell.run("consume s --group g --limit 4").succeeds();
    shell.bash(&[], "mkdir --mode 777 copies").succeeds();
    shell
}

#[track_caller]
fn assert_only_looks(shell: &Shell, launcher: &[&str], setup: &str) {
    let sums = || shell.bash(&[], "find anabranch-data -type f | sort | xargs cksum").stdout;
    let before = sums();
    let outcome = shell.bash(launcher, &format!("{setup}; {LOOK}"));
    let outcome = outcome.ends_with(1, &["Backed up", "this has to write, and may only read here"]);
    assert_eq!(outcome.numbers(), numbers(0..10));
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
    assert_eq!(sums(), before);
}

#[test]
fn read_only_in_the_url_allows_looking_and_nothing_else() {
    let shell = shell_with_group();
    assert_only_looks(&shell, &[], "export ANABRANCH_URL='file:anabranch-data?read_only=true'");
    shell.run("--url file:anabranch-data?read_only=yes stream list").ends_with(2, &["read_only"]);
}

#[test]
#[ignore = "mounts in a namespace of its own"]
fn so_does_a_read_only_mount() {
    let mount = "mount --bind --read-only anabranch-data anabranch-data || exit 8";
    assert_only_looks(&shell_with_group(), &["unshare", "--map-root-user", "--mount"], mount);
}

mod as_root {
    use super::*;

    /// From here on, `anabranch` runs as a user who is not root. The build's folder may be closed to it.
    const BECOME_SERVICE: &str = r#"
        cp "$0" program && chmod 755 . program
        anabranch() { setpriv --reuid 4242 --regid 4242 --clear-groups ./program "$@"; }
        true"#;

    #[test]
    #[ignore = "needs root"]
    fn a_user_who_may_only_read_can_look() {
        let shell = shell_with_group();
        shell.bash(&[], "chmod -R a+rX anabranch-data").succeeds();
        let setup = format!("{BECOME_SERVICE}; mktemp() {{ echo copies/new; }}");
        assert_only_looks(&shell, &[], &setup);
    }

    #[test]
    #[ignore = "needs root"]
    fn what_root_writes_belongs_to_the_directorys_owner() {
        let shell = Shell::with_stream(1);
        let as_service = |script: &str| shell.bash(&[], &format!("{BECOME_SERVICE}; {script}"));
        // As on a volume that is mounted for any user.
        let setup = "chmod 777 anabranch-data; chown -R 4242:4242 anabranch-data/streams";
        shell.bash(&[], setup).succeeds();
        let as_root = r#"
            set -e; umask 077
            anabranch stream create t --segment-bytes 1KiB
            seq 500 | anabranch publish t --format lines
            anabranch stream alter s --max-age 30d --yes
            seq 0 9 | sed 's/.*/{"n":&}/' | anabranch publish s --key n --producer p
            anabranch consume s --group g --limit 6
            anabranch group reset s g --to 4 --yes
            anabranch group skip s g --partition 0 --offset 5
            anabranch backup copy
        "#;
        shell.bash(&[], as_root).succeeds();

        let foreign =
            shell.bash(&[], "find anabranch-data/streams copy ! -uid 4242 -o ! -gid 4242");
        assert_eq!(foreign.succeeds().stdout, "");
        for url in ["file:anabranch-data", "file:copy"] {
            let joined =
                as_service(&format!("anabranch --url {url} consume s --group g --until-end"));
            assert_eq!(joined.succeeds().numbers(), [4, 6, 7, 8, 9]);
        }
    }
}
