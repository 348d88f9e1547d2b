//! Telling from a cheap stamp, such as a directory's change time, whether something has to be read again.

/// A stamp can miss the second of two changes that come close together. So one more reading follows
/// each that a change has called for.
#[derive(Debug, Default)]
pub struct StampWatch([Option<u64>; 2]);

impl StampWatch {
    /// Takes the stamp of one poll. With `None` there is no telling, and the answer is `true`.
    pub fn may_have_changed(&mut self, stamp: Option<u64>) -> bool {
        let earlier = self.0;
        self.0 = [earlier[1], stamp];
        stamp.is_none() || earlier != [stamp, stamp]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_change_calls_for_two_readings() {
        let mut watch = StampWatch::default();
        let stamps = [Some(1), Some(1), Some(1), Some(2), Some(2), Some(2), None, None, None];
        let readings = stamps.map(|stamp| watch.may_have_changed(stamp));
        assert_eq!(readings, [true, true, false, true, true, false, true, true, true]);
    }
}
