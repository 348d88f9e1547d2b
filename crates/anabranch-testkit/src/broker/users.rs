//! The users and vhosts of every test broker.

use regex::Regex;
use serde_json::json;

/// A user of the vhost `/`. Each permission is a pattern for the names of streams and exchanges.
pub(crate) struct User {
    name: &'static str,
    /// `None` logs in with a certificate.
    password: Option<&'static str>,
    configure: &'static str,
    write: &'static str,
    read: &'static str,
}

const ALL: &str = ".*";
const NONE: &str = "^$";
const TESTS: &str = "^test-";

/// A test's stream and two partitions, but no third partition and no companion.
const EXACT: &str = "^test-[0-9a-f]+(-0|-1|-west|-east)?$";

/// Partitions, but not the exchange of their super stream.
const PARTITIONS: &str = "^test-[0-9a-f]+-[0-9]+$";

const fn user(name: &'static str, [configure, write, read]: [&'static str; 3]) -> User {
    User { name, password: Some(name), configure, write, read }
}

const USERS: [User; 10] = [
    user("guest", [ALL, ALL, ALL]),
    User { password: None, ..user("client", [ALL, ALL, ALL]) },
    User { password: Some("p@ss/w:rd"), ..user("worker", [NONE, TESTS, TESTS]) },
    user("owner", [TESTS, TESTS, TESTS]),
    user("sender", [NONE, TESTS, NONE]),
    user("exact-sender", [NONE, EXACT, NONE]),
    user("exact-reader", [NONE, NONE, EXACT]),
    user("partitions-only", [NONE, PARTITIONS, PARTITIONS]),
    user("lister", [NONE, NONE, "^(test-|anabranch~catalog$)"]),
    user("exact-lister", [NONE, NONE, "^(test-[0-9a-f]+(-0)?|anabranch~catalog)$"]),
];

impl User {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        USERS.iter().find(|user| user.name == name)
    }

    pub(crate) fn may_write(&self, name: &str) -> bool {
        Regex::new(self.write).unwrap().is_match(name)
    }

    pub(crate) fn may_read_or_write(&self, name: &str) -> bool {
        Regex::new(self.read).unwrap().is_match(name) || self.may_write(name)
    }
}

/// What a node imports when it starts.
pub(super) fn definitions() -> String {
    let users = USERS.map(|User { name, password, .. }| match password {
        Some(password) => {
            let tags: &[_] = if name == "guest" { &["administrator"] } else { &[] };
            json!({"name": name, "password": password, "tags": tags})
        }
        None => json!({"name": name, "password_hash": "", "tags": []}),
    });
    let grants = USERS.iter().map(|user| (user, "/")).chain([(&USERS[0], "other/vhost")]);
    let permissions = grants.map(|(User { name, configure, write, read, .. }, vhost)| {
        json!({"user": name, "vhost": vhost, "configure": configure, "write": write, "read": read})
    });
    let (vhosts, permissions) =
        (json!([{"name": "/"}, {"name": "other/vhost"}]), permissions.collect::<Vec<_>>());
    json!({"vhosts": vhosts, "users": users, "permissions": permissions}).to_string()
}
