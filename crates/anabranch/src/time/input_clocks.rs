//! The clocks of the partitions that feed a later step.

use crate::codec::step_record::Sender;

#[derive(Default)]
pub(crate) struct InputClocks {
    /// By partition, first of the left step and then of the right. One that has sent no clock yet is at
    /// `i64::MIN`, so it holds time back.
    pub(crate) times: Vec<i64>,
    left_partitions: usize,
}

impl InputClocks {
    /// `senders` has the number of partitions of each step that feeds this one.
    pub(crate) fn new(senders: &[u32]) -> Self {
        let times = vec![i64::MIN; senders.iter().sum::<u32>() as usize];
        Self { times, left_partitions: senders.first().map_or(0, |&left| left as usize) }
    }

    /// A replay sends earlier clocks again, which change nothing.
    pub(crate) fn advance(&mut self, Sender { is_right, partition }: Sender, clock: i64) {
        let first = if is_right { self.left_partitions } else { 0 };
        if let Some(known) = self.times.get_mut(first + usize::from(partition)) {
            *known = clock.max(*known);
        }
    }

    /// The least clock, which is the watermark, and whose it is.
    pub(crate) fn slowest(&self) -> Option<(i64, Sender)> {
        let (time, index) = self.times.iter().copied().zip(0_usize..).min()?;
        let on_right = index.checked_sub(self.left_partitions);
        Some((
            time,
            Sender { is_right: on_right.is_some(), partition: on_right.unwrap_or(index) as u16 },
        ))
    }
}
