//! An option that knows whether the user has set it.

/// An option's value. One that the user has set counts as given, even if it equals the default.
#[derive(Clone, Copy)]
pub(crate) enum Setting<T> {
    Default(T),
    Given(T),
}

impl<T: Copy> Setting<T> {
    #[inline]
    pub(crate) fn get(self) -> T {
        let (Self::Default(value) | Self::Given(value)) = self;
        value
    }

    pub(crate) fn is_given(self) -> bool {
        matches!(self, Self::Given(_))
    }

    /// Itself if it is given, and otherwise `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        if self.is_given() { self } else { other }
    }
}
