//! Finding out whether file locks exclude at all. Some shared folders grant every lock.

use std::path::Path;

use anabranch_core::Result;

use crate::env::Env;

/// Tries to lock `file` twice, so nothing else may ever lock it. This only warns, because a single
/// process is safe without locks.
pub(crate) fn warn_unless_locks_exclude(env: &Env, file: &Path) {
    // Whoever needs a file that cannot be opened or locked gets that error.
    if grants_two_locks(env, file).unwrap_or(false) {
        tracing::warn!(
            "file locks do not exclude each other on the file system of {file:?}; two processes \
             that write there, or two clients in one, will damage the log. Move it to a local \
             file system, such as a Docker volume in place of a bind mount"
        );
    }
}

fn grants_two_locks(env: &Env, file: &Path) -> Result<bool> {
    let handles = [env.open(file)?, env.open(file)?];
    let granted = handles.each_ref().map(|handle| handle.try_lock().unwrap_or(false));
    handles.iter().zip(granted).filter(|&(_, is_held)| is_held).for_each(|(held, _)| held.unlock());
    Ok(granted == [true, true])
}
