//! What one directory holds.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{FileStat, fstatat};

use super::snapshot::{Node, Stamp};
use crate::base::clock::Moment;
use crate::base::files;

/// The files, links and directories in `directory`, by name. Sockets, pipes and devices hold no data.
pub fn entries(directory: &Path) -> io::Result<Vec<(OsString, Node)>> {
    let mut names = Vec::new();
    let opened = files::each_entry(directory, |name, _| names.push(name.to_owned()))?;
    names.sort_unstable();
    let mut entries = Vec::with_capacity(names.len());
    for name in names {
        match fstatat(&opened, name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW) {
            Ok(status)
                if matches!(status.st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFLNK | libc::S_IFDIR) =>
            {
                entries.push((name, node(&status)));
            }
            Ok(_) | Err(Errno::ENOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(entries)
}

pub fn node(status: &FileStat) -> Node {
    let node = Node { mode: status.st_mode, ..Node::default() };
    let changed = Moment::stamped(status.st_ctime, status.st_ctime_nsec);
    let stamp = Stamp { size: status.st_size as u64, inode: status.st_ino, changed };
    if node.is_dir() { node } else { Node { stamp, ..node } }
}
