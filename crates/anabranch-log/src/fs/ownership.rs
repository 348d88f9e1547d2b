//! What root creates in another user's directory becomes that user's. Otherwise one `sudo anabranch`
//! would leave a file that the service can no longer open.
//!
//! An entry is made under a draft's name, and gets its real name only once it has its owner. So
//! neither a running service nor a crash ever finds it as root's.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::{LazyLock, Once};

use rustix::fs::{Mode, OFlags};
use rustix::process::{getegid, geteuid};

use super::draft_name;

const GROUP_MAY_WRITE: u32 = 0o020;
/// The sticky bit marks a directory that belongs to nobody in particular, such as `/tmp`.
const STICKY: u32 = 0o1000;
const FILE_BITS: u32 = 0o666;
const DIR_BITS: u32 = 0o2777;
const OWNER_BITS: u32 = 0o700;

static IS_ROOT: LazyLock<bool> = LazyLock::new(|| geteuid().is_root());

/// If root is about to create `path` in another user's directory, creates it empty for that user.
pub(super) fn prepare_file(path: &Path) {
    if !*IS_ROOT || path.exists() {
        return;
    }
    let Some(parent) = foreign_parent(path) else { return };
    let draft = path.with_file_name(draft_name());
    // If this fails, creating the file itself does too, and says why.
    let Ok(file) = File::create_new(&draft) else { return };
    // Unlike a rename, a link never replaces a file that another process has just made.
    let linked =
        set_owner_and_mode(&file, &parent, FILE_BITS).and_then(|()| fs::hard_link(&draft, path));
    let _ = fs::remove_file(&draft);
    if let Some(error) = linked.err().filter(|error| error.kind() != io::ErrorKind::AlreadyExists) {
        warn(path, &error);
    }
}

/// As [`fs::create_dir`], but in another user's directory root gives the new one to that user.
pub(super) fn create_dir(path: &Path) -> io::Result<()> {
    let Some(parent) = foreign_parent(path).filter(|_| !path.exists()) else {
        return fs::create_dir(path);
    };
    let draft = path.with_file_name(draft_name());
    fs::create_dir(&draft)?;
    let placed = open_dir(&draft).and_then(|dir| set_owner_and_mode(&dir, &parent, DIR_BITS));
    let placed = placed.and_then(|()| rename_unless_taken(&draft, path));
    placed.or_else(|error| {
        let _ = fs::remove_dir(&draft);
        fs::create_dir(path).inspect(|()| warn(path, &error))
    })
}

pub(super) fn copy_owner_and_mode(original: &Path, copy: &Path) -> io::Result<()> {
    let (model, dir) = (fs::metadata(original)?, open_dir(copy)?);
    dir.set_permissions(Permissions::from_mode(model.mode() & DIR_BITS | OWNER_BITS))?;
    if *IS_ROOT { fchown(&dir, Some(model.uid()), Some(model.gid())) } else { Ok(()) }
}

/// The directory above `path`, if this process is root and another user writes there.
fn foreign_parent(path: &Path) -> Option<Metadata> {
    let parent = fs::metadata(path.parent().filter(|_| *IS_ROOT)?).ok()?;
    let is_shared = parent.mode() & GROUP_MAY_WRITE != 0 && parent.gid() != getegid().as_raw();
    ((parent.uid() != 0 || is_shared) && parent.mode() & STICKY == 0).then_some(parent)
}

/// The mode follows the directory's too, since root's umask may shut its group out.
fn set_owner_and_mode(entry: &File, parent: &Metadata, bits: u32) -> io::Result<()> {
    entry.set_permissions(Permissions::from_mode((parent.mode() | OWNER_BITS) & bits))?;
    fchown(entry, Some(parent.uid()), Some(parent.gid()))
}

/// Follows no link, since the parent's owner could have replaced `path` with a link to any file.
fn open_dir(path: &Path) -> io::Result<File> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// This is only a warning, since root in a container may be allowed to write but not to `chown`.
fn warn(path: &Path, error: &io::Error) {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "cannot give {path:?} to the owner of its directory, who may not be able to use what \
             this process creates: {error}"
        );
    });
}
