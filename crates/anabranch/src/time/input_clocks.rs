//! The clocks of the partitions that feed a later step.

/// By partition of the step before. One that has sent no clock yet is at `i64::MIN`, so it holds
/// time back.
#[derive(Default)]
pub(crate) struct InputClocks(pub(crate) Vec<i64>);

impl InputClocks {
    pub(crate) fn new(partitions: u32) -> Self {
        Self(vec![i64::MIN; partitions as usize])
    }

    /// A replay sends earlier clocks again, which change nothing.
    pub(crate) fn advance(&mut self, partition: u16, clock: i64) {
        if let Some(known) = self.0.get_mut(usize::from(partition)) {
            *known = clock.max(*known);
        }
    }

    /// The least clock, which is the watermark, and its partition.
    pub(crate) fn slowest(&self) -> Option<(i64, u32)> {
        self.0.iter().copied().zip(0..).min()
    }
}
