//! How many partitions a member should hold.

/// A member's rank among those that get partitions, in the order in which they joined.
#[derive(Clone, Copy, Debug)]
pub(super) struct MemberRank {
    pub(super) rank: usize,
    pub(super) members: usize,
}

impl MemberRank {
    /// How many partitions this member should hold. Members give up only those over their quota,
    /// and take only free ones. So assignment is even, and no partition moves without need.
    pub(super) fn quota(self, partitions: u32) -> usize {
        let partitions = partitions as usize;
        partitions / self.members + usize::from(self.rank < partitions % self.members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quotas(partitions: u32, members: usize) -> Vec<usize> {
        (0..members).map(|rank| MemberRank { rank, members }.quota(partitions)).collect()
    }

    #[test]
    fn the_oldest_members_take_the_remainder() {
        assert_eq!(quotas(4, 2), [2, 2]);
        assert_eq!(quotas(4, 3), [2, 1, 1]);
        assert_eq!(quotas(2, 3), [1, 1, 0]);
        assert_eq!(quotas(10, 4), [3, 3, 2, 2]);
    }
}
