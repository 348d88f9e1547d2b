//! Who is in a group. Each member locks a file of its own, whose name sorts by joining order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result, Timestamp, random_u64};

use super::assignment::MemberRank;
use super::{GroupDir, MEMBERS_DIR};
use crate::file::NamedFile;
use crate::format::member;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// A member that has been silent for this long gets no share. It keeps the partitions that it holds.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// This member's file, which stays locked for as long as it is in the group.
pub(super) struct MemberFile {
    group: Arc<GroupDir>,
    dir: PathBuf,
    name: String,
    file: NamedFile,
    last_heartbeat: Timestamp,
}

impl MemberFile {
    pub(super) fn create(group: Arc<GroupDir>) -> Result<Self> {
        let (env, dir, id) = (&group.stream.env, group.path.join(MEMBERS_DIR), random_u64());
        // The file is locked before it gets its name, or others would take it for a dead member's.
        let draft = dir.join(format!(".draft-{id:016x}"));
        let file = env.open_or_create(&draft)?;
        file.lock()?;
        let last_heartbeat = env.clock.now();
        file.write_at(&[&member::encode_heartbeat(last_heartbeat)], 0)?;

        let newest = env.list(&dir)?.iter().filter_map(|name| joining_order(name)).max();
        let name = format!("{:020}-{id:016x}", newest.map_or(0, |order| order.saturating_add(1)));
        env.rename(&draft, &dir.join(&name))?;
        Ok(Self { group, dir, name, file, last_heartbeat })
    }

    /// Sends a heartbeat if one is due, and counts the members.
    pub(super) fn heartbeat_and_rank(&mut self) -> Result<MemberRank> {
        let env = &self.group.stream.env;
        let now = env.clock.now();
        if now < self.last_heartbeat || now.since(self.last_heartbeat) >= HEARTBEAT_INTERVAL {
            self.file.write_at(&[&member::encode_heartbeat(now)], 0)?;
            self.last_heartbeat = now;
        }
        let (mut rank, mut members) = (None, 0);
        for name in env.list(&self.dir)? {
            if name == self.name {
                rank = Some(members);
            } else if joining_order(&name).is_none() || !self.gets_a_share(&name, now)? {
                continue;
            }
            members += 1;
        }
        let rank = rank.ok_or_else(|| Error::new(ErrorKind::NotFound, "the group was deleted"))?;
        Ok(MemberRank { rank, members })
    }

    fn gets_a_share(&self, name: &str, now: Timestamp) -> Result<bool> {
        let (env, path) = (&self.group.stream.env, self.dir.join(name));
        let Some(file) = env.open_if_present(&path)? else { return Ok(false) };
        if !file.is_locked()? {
            // Names are never reused, so nobody can come to hold this lock again.
            env.remove_file(&path)?;
            return Ok(false);
        }
        // A heartbeat that cannot be read is being written.
        let heartbeat = member::decode_heartbeat(&file.read_vec(0, member::HEARTBEAT_BYTES)?);
        Ok(now.since(heartbeat.unwrap_or(now)) < STALE_AFTER)
    }
}

impl Drop for MemberFile {
    fn drop(&mut self) {
        self.file.unlock();
    }
}

fn joining_order(name: &str) -> Option<u64> {
    name.split_once('-')?.0.parse().ok()
}
