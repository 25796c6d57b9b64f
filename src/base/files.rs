//! Reading and writing files without losing data or trusting what a sandbox left behind.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use rustix::fs::{FileType, RawDir};

use super::{Context, Result};
use crate::bail;

/// The largest configuration file that is read.
pub const CONFIG_LIMIT: u64 = 1 << 20;

/// Creates `path` and its parents, open to this user only.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.context(|| format!("cannot create {}", path.display()))
}

/// A user's UTF-8 file without its byte-order mark, or `None` if there is no such file.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    read_bounded(path, file, limit)?.map(|bytes| decode(path, bytes)).transpose()
}

/// `bytes`, read from `path`, as text without a byte-order mark.
pub fn decode(path: &Path, bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes)
        .context(|| format!("{} is not UTF-8 text", path.display()))
        .hint(|| "save it again as UTF-8")?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// The bytes of a regular file that a sandbox could have written, or `None` if there is no such
/// file. `path` must hold no symbolic link anywhere: resolve its trusted part first.
pub fn read_untrusted(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    read_bounded(path, open_unlinked(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK), limit)
}

/// As [`read_untrusted`], where a file that cannot be read counts as empty.
pub fn read_or_empty(path: &Path, limit: u64) -> Vec<u8> {
    read_untrusted(path, limit).ok().flatten().unwrap_or_default()
}

/// Opens `path`, failing if any part of it is a symbolic link.
pub fn open_unlinked(path: &Path, flags: OFlag) -> io::Result<File> {
    let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    Ok(openat2(AT_FDCWD, path, how)?.into())
}

fn read_bounded(path: &Path, file: io::Result<File>, limit: u64) -> Result<Option<Vec<u8>>> {
    let attempt = || format!("cannot read {}", path.display());
    let file = match file {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        file => file.context(attempt)?,
    };
    let metadata = file.metadata().context(attempt)?;
    if !metadata.is_file() {
        bail!("{} is not a regular file", path.display());
    }
    let mut bytes = Vec::with_capacity(metadata.len().min(limit) as usize + 1);
    file.take(limit.saturating_add(1)).read_to_end(&mut bytes).context(attempt)?;
    if bytes.len() as u64 > limit {
        bail!("{} is larger than the limit of {}", path.display(), bytesize::ByteSize(limit));
    }
    Ok(Some(bytes))
}

/// Replaces `path` durably and in one step: a reader or a crash finds the old bytes or the new.
/// The file is open to this user only.
pub fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let write = || -> io::Result<()> {
        let directory = path.parent().ok_or(ErrorKind::InvalidInput)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file whose loss costs only time. A crash can leave a draft beside it, named `tmp_…`.
pub fn write_cache(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::with_prefix_in("tmp_", path.parent().unwrap_or(path))?;
    draft.write_all(bytes)?;
    // Renaming over the old one would make the file system flush the new.
    remove_tree(path)?;
    Ok(draft.persist(path).map(drop)?)
}

/// Removes a tree that a sandbox could have written, even one whose directories it made read-only.
/// No link is followed, and a missing tree counts as removed.
pub fn remove_tree(path: &Path) -> Result<()> {
    let remove = || match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotADirectory => std::fs::remove_file(path),
        removed => removed,
    };
    let unlock_and_remove = |_| {
        let mut pending = vec![path.to_owned()];
        while let Some(directory) = pending.pop() {
            std::fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
            for entry in std::fs::read_dir(&directory)? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    pending.push(entry.path());
                }
            }
        }
        remove()
    };
    remove().or_else(unlock_and_remove).context(|| format!("cannot remove {}", path.display()))
}

/// Copies the directories and regular files below `source`. Links and special files are left out.
pub fn copy_tree(source: &Path, target: &Path) -> Result<()> {
    let copy = |entry: Result<walkdir::DirEntry, walkdir::Error>| -> Result<()> {
        let entry = entry?;
        let target = target.join(entry.path().strip_prefix(source)?);
        if entry.file_type().is_dir() {
            std::fs::create_dir_all(target)?;
        } else if entry.file_type().is_file() {
            std::fs::copy(entry.path(), target)?;
        }
        Ok(())
    };
    let copied = walkdir::WalkDir::new(source).into_iter().try_for_each(copy);
    copied.context(|| format!("cannot copy {} to {}", source.display(), target.display()))
}

/// The absolute `path` with every link resolved, as far as it exists.
pub fn resolve(path: &Path) -> PathBuf {
    if let Ok(resolved) = path.canonicalize() {
        return resolved;
    }
    let mut above =
        path.ancestors().skip(1).filter(|above| above.as_os_str().len() < libc::PATH_MAX as usize);
    let resolved =
        above.find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    normalise(resolved.as_deref().unwrap_or(path))
}

/// `path` without `..`, by its spelling alone: no link is looked at.
pub fn normalise(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part {
            Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
        normal
    })
}

/// `path` as an absolute one: `~` is `home`, and anything else relative starts at `base`.
pub fn expand(path: &Path, home: &Path, base: &Path) -> PathBuf {
    let expanded = path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| home.join(rest));
    expanded.components().collect()
}

/// Whether `path` is `directory` or lies below it. Both are absolute and normalised, which makes
/// this much quicker than [`Path::starts_with`].
pub fn within(path: &Path, directory: &Path) -> bool {
    let directory = directory.as_os_str().as_encoded_bytes();
    let rest = path.as_os_str().as_encoded_bytes().strip_prefix(directory);
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || directory == b"/")
}

/// The paths in `directory`, sorted. A missing directory has none.
pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()),
    };
    let mut paths: Vec<PathBuf> = entries.context(|| format!("cannot list {}", directory.display()))?;
    paths.sort();
    Ok(paths)
}

/// Calls `each` with every entry's name and type, and returns the open directory. No link is followed.
pub fn each_entry(directory: &Path, mut each: impl FnMut(&OsStr, FileType)) -> io::Result<File> {
    let opened = open_unlinked(directory, OFlag::O_RDONLY | OFlag::O_DIRECTORY)?;
    let mut buffer = [MaybeUninit::uninit(); 8 << 10];
    let mut entries = RawDir::new(&opened, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        match entry.file_type() {
            _ if name == "." || name == ".." => {}
            FileType::Unknown => {
                let mode = directory.join(name).symlink_metadata().map(|found| found.mode());
                each(name, mode.map_or(FileType::RegularFile, FileType::from_raw_mode));
            }
            kind => each(name, kind),
        }
    }
    Ok(opened)
}

/// The bytes that a tree takes on the disk.
pub fn size_of(path: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(path).into_iter().flatten();
    entries.filter_map(|entry| entry.path().symlink_metadata().ok()).map(|entry| entry.blocks() * 512).sum()
}

pub fn unused_for(path: &Path, age: Duration) -> bool {
    let changed = path.symlink_metadata().and_then(|entry| entry.modified());
    changed.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
}

/// Whether some process holds the lock on `path` for itself.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_any_length_is_resolved_as_far_as_it_exists() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        std::os::unix::fs::symlink("a/b", root.join("link")).unwrap();
        assert_eq!(resolve(&root.join("link/../c/../d")), root.join("a/d"));
        let deep = "c/".repeat(200_000);
        assert_eq!(resolve(&root.join("link").join(&deep)), root.join("a/b").join(&deep));
    }
}
