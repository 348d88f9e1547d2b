//! A broker's version, and what is known to differ in the older ones.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u32, u32, u32);

impl Version {
    /// The first version whose protocol can create super streams. Older brokers are refused.
    pub(super) const SUPER_STREAMS: Self = Self(3, 13, 0);

    /// The first version that replaces a single active consumer which is lost while it steps down.
    /// 4.1.2 does so if only its connection is lost, but not if its node is.
    pub(super) const RELIABLE_GROUPS: Self = Self(4, 2, 4);

    /// The first version whose metadata has `stream.advertised_tls_host`, as the answer to Open
    /// always had.
    pub(super) const TLS_HOST_IN_METADATA: Self = Self(4, 1, 4);

    /// Ignores a suffix, as in `4.1.0-rc.1`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let (major, minor) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let patch = parts.next().and_then(|rest| rest.split(['-', '+']).next()?.parse().ok());
        Some(Self(major, minor, patch.unwrap_or(0)))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_ignored_and_parts_compare_as_numbers() {
        assert_eq!(Version::parse("4.2.4+3.gabc"), Some(Version::RELIABLE_GROUPS));
        assert_eq!(Version::parse("4.1.4-rc.1"), Some(Version::TLS_HOST_IN_METADATA));
        assert_eq!(Version::parse("3.13"), Some(Version::SUPER_STREAMS));
        assert!(Version::parse("4.1.10") > Some(Version::TLS_HOST_IN_METADATA));
        assert_eq!(Version::parse("tanzu+rabbitmq.v4.1"), None);
    }
}
