//! Response codes.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub(crate) u16);

impl Code {
    pub(crate) const OK: Self = Self(1);
    pub(crate) const NO_SUCH_STREAM: Self = Self(2);
    pub(crate) const ALREADY_EXISTS: Self = Self(5);
    pub(crate) const LOOPBACK_ONLY: Self = Self(11);
    pub(crate) const ACCESS_REFUSED: Self = Self(16);
    pub(crate) const PRECONDITION_FAILED: Self = Self(17);
    pub(crate) const NO_OFFSET: Self = Self(19);
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match self.0 {
            2 => "no such stream",
            5 => "it exists already",
            6 => "not available on this node",
            13 => "unknown frame",
            14 => "frame too large",
            15 => "internal error",
            16 => "access refused",
            17 => "precondition failed",
            18 => "no such publisher",
            _ => "refused",
        };
        write!(f, "{meaning} (code {})", self.0)
    }
}
