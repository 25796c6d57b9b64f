//! Files that have grown too large to checkpoint. Writing one must not block an undo.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::changes::Change;
use super::snapshot::{self, Node, Snapshot};

/// Leaves room for the ending within a name's 255 bytes.
const LONGEST_STEM: usize = 200;

/// Takes the largest of the `unread` files out until the rest fit in `most` bytes.
pub fn shed(snapshot: &mut Snapshot, unread: &mut Vec<OsString>, most: u64) {
    let mut total = snapshot.size();
    if total <= most.into() {
        return;
    }
    let mut by_size: Vec<_> = unread.iter().map(|path| (snapshot.nodes[path].stamp.size, path)).collect();
    by_size.sort_unstable();
    while let Some((size, path)) = by_size.pop().filter(|_| total > most.into()) {
        total -= u128::from(size);
        snapshot.oversize.extend(snapshot.nodes.remove_entry(path));
    }
    unread.retain(|path| !snapshot.oversize.contains_key(path));
}

/// Whether the checkpoint has something else where `path` is, or a file where it has a directory.
pub fn is_in_the_way(path: &OsStr, checkpoint: &Snapshot) -> bool {
    let held = |path: &Path| checkpoint.nodes.get(path.as_os_str());
    held(path.as_ref()).is_some() || Path::new(path).ancestors().filter_map(held).any(|node| !node.is_dir())
}

/// Each oversize file among `changes`, and the free name that it gets instead of being overwritten.
/// That is beside it, unless its directory is git's or is to be removed.
pub fn new_names(project: &Path, checkpoint: &Snapshot, changes: &[Change]) -> Vec<(OsString, OsString)> {
    let mut taken = HashSet::new();
    let mut name = |path: &Path| {
        let lasts = |above: &&Path| {
            let above = above.as_os_str();
            !snapshot::is_gits(above) && checkpoint.nodes.get(above).is_some_and(Node::is_dir)
        };
        let directory = path.ancestors().skip(1).find(lasts).unwrap_or("".as_ref());
        let stem = path.file_name().unwrap_or_default().as_bytes();
        let stem = OsStr::from_bytes(&stem[..stem.len().min(LONGEST_STEM)]);
        let endings = ["too-large".to_owned()].into_iter().chain((2u64..).map(|n| format!("too-large-{n}")));
        let mut names = endings.map(|ending| directory.join([stem, ending.as_ref()].join(OsStr::new("."))));
        names.find(|name| {
            project.join(name).symlink_metadata().is_err()
                && !checkpoint.nodes.contains_key(name.as_os_str())
                && taken.insert(name.clone())
        })
    };
    let oversize = changes.iter().filter(|change| change.is_oversize);
    oversize.filter_map(|change| Some((change.path.clone(), name(change.path.as_ref())?.into()))).collect()
}
