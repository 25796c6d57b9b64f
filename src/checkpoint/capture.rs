//! Putting the project's present state in the store, reading only the files that have changed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::import::{self, Commit};
use super::scan::Scan;
use super::snapshot::{Node, Snapshot, Stamp};
use super::store::{Id, REFS, Store, UNDO_MARK};
use super::tracked::{Answers, Tracked};
use crate::bail;
use crate::base::clock::Moment;
use crate::base::unlocked::Unlocked;
use crate::base::{Context, Result, files, text};

const CACHE: &str = "cache-2";
/// Holds on to the tree that the cache describes.
const LATEST: &str = "refs/latest";
pub const GLANCE: &str = "refs/glance";

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A checkpoint, before this command.
    Launch(&'a str),
    /// A checkpoint of what undoing to this one will replace.
    Undo(Id, &'a Snapshot),
    /// To compare with this one.
    Compare(&'a Snapshot),
    /// As `Compare`, without git's objects, which can be large.
    Glance(&'a Snapshot),
}

pub struct Captured {
    pub snapshot: Snapshot,
    pub tree: String,
    /// The checkpoint, or 0 if the purpose was to compare.
    pub id: Id,
}

/// The last capture. Losing it costs only time.
#[derive(Default, Serialize, Deserialize)]
struct Cache<'a> {
    /// In order of path.
    #[serde(borrow)]
    files: Vec<(&'a [u8], Node)>,
    notes: &'a [u8],
    tree: Option<String>,
    /// The launch's checkpoint that it was.
    launch: Option<Id>,
    tracked: Answers,
}

pub fn capture(store: &Store, purpose: Purpose) -> Result<Captured> {
    let bytes = std::fs::read(store.path.join(CACHE)).unwrap_or_default();
    let attempt = |cache| {
        // Whatever is left would block the next attempt, or keep the disk full.
        capture_after(store, purpose, cache).inspect_err(|_| drop(store.clear_debris()))
    };
    // A file may have shrunk while it was read, or a crash may have left the cache ahead of the store.
    match attempt(postcard::from_bytes(&bytes).unwrap_or_default()) {
        Err(error) if error.hint.is_none() => attempt(Cache::default()),
        captured => captured,
    }
}

fn capture_after(store: &Store, purpose: Purpose, cache: Cache) -> Result<Captured> {
    let (start, last) = (Moment::of_next_change()?, store.ids()?.pop());
    let next = last.unwrap_or(0) + 1;
    let (base, id, message) = match purpose {
        Purpose::Launch(command) => (None, next, format!("before {}", text::one_line(command))),
        Purpose::Undo(target, base) => (Some(base), next, format!("{UNDO_MARK} {target}")),
        Purpose::Compare(base) | Purpose::Glance(base) => (Some(base), 0, "present".to_owned()),
    };
    let is_glance = matches!(purpose, Purpose::Glance(_));
    let mut unlocked = Unlocked::default();
    let mut tracked = Tracked { store, earlier: &cache.tracked, answers: Answers::new() };
    let scan = Scan { home: &store.home, project: &store.project, base, with_objects: !is_glance };
    let mut snapshot = scan.run(&mut tracked, &mut unlocked)?;
    let is_new = |path: &OsString| base.is_some_and(|base| !base.nodes.contains_key(path));
    let (mut unread, gone) = reuse(&mut snapshot, &cache.files);
    if base.is_some() {
        super::oversize::shed(&mut snapshot, &mut unread, store.space / 2);
    }
    // A new file counts as a change whatever is in it.
    unread.retain(|path| !(is_glance && is_new(path)));

    let may_reuse = id == 0 || base.is_none() && cache.launch.is_some() && cache.launch == last;
    if let Some(tree) = cache
        .tree
        .as_ref()
        .filter(|_| may_reuse && unread.is_empty() && gone.is_empty() && snapshot.notes() == cache.notes)
    {
        return Ok(Captured { snapshot, tree: tree.clone(), id: id.saturating_sub(1) });
    }
    let bytes = unread.iter().fold(0u64, |sum, path| sum.saturating_add(snapshot.nodes[path].stamp.size));
    if !is_glance || bytes > store.space / 2 {
        check_size(store, &snapshot).hint(|| match base {
            None => {
                "list what is large in .gitignore, raise PIS_CHECKPOINT_SPACE, or start with --no-checkpoint"
            }
            Some(_) => "delete or move what is large, or raise PIS_CHECKPOINT_SPACE",
        })?;
    }
    check_disk(store, bytes).hint(|| {
        let otherwise = if base.is_none() { ", or start with --no-checkpoint" } else { "" };
        format!("free some space there (`pis gc` may help){otherwise}")
    })?;
    let refs = match id {
        0 => vec![if is_glance { GLANCE } else { LATEST }.to_owned()],
        id => vec![LATEST.to_owned(), format!("{REFS}/{id}")],
    };

    let commit = Commit { refs, message, like: cache.tree.as_deref(), unread, gone, bytes };
    let tree = import::import(store, commit, &mut snapshot, base.is_some().then_some(&mut unlocked))?;
    if !is_glance {
        // A file could change again within the same tick of the clock, unnoticed.
        let settled = |node: &Node| Node {
            stamp: if node.stamp.changed < start { node.stamp } else { Stamp::default() },
            ..*node
        };
        let files = snapshot.nodes.iter().filter(|(_, node)| !node.is_dir());
        let cache = Cache {
            files: files.map(|(path, node)| (path.as_bytes(), settled(node))).collect(),
            notes: &snapshot.notes(),
            tree: Some(tree.clone()),
            launch: base.is_none().then_some(id),
            // Only a launch asks the questions that the next launch will.
            tracked: if base.is_none() { tracked.answers } else { cache.tracked.clone() },
        };
        files::write_cache(&store.path.join(CACHE), &postcard::to_stdvec(&cache)?)?;
    }
    Ok(Captured { snapshot, tree, id })
}

/// Fills in the blobs of the files that have not changed. Returns the other files, and the tree
/// paths of those in `earlier` that have gone or changed.
fn reuse(snapshot: &mut Snapshot, earlier: &[(&[u8], Node)]) -> (Vec<OsString>, Vec<Vec<u8>>) {
    let (mut unread, mut gone) = (Vec::new(), Vec::new());
    let mut earlier = earlier.iter().peekable();
    for (path, node) in snapshot.nodes.iter_mut().filter(|(_, node)| !node.is_dir()) {
        gone.extend(std::iter::from_fn(|| earlier.next_if(|(old, _)| *old < path.as_bytes())));
        match earlier
            .next_if(|(old, was)| *old == path.as_bytes() && (was.mode, was.stamp) == (node.mode, node.stamp))
        {
            Some((_, was)) => node.blob = was.blob,
            None => unread.push(path.clone()),
        }
    }
    (
        unread,
        gone.into_iter().chain(earlier).map(|(path, node)| node.tree_path(OsStr::from_bytes(path))).collect(),
    )
}

fn check_size(store: &Store, snapshot: &Snapshot) -> Result<()> {
    let total = snapshot.size().try_into().unwrap_or(u64::MAX);
    // The other half is for the checkpoints before it.
    if total > store.space / 2 {
        let mut tops = BTreeMap::<_, u64>::new();
        for (path, node) in &snapshot.nodes {
            let size = tops
                .entry(Path::new(path).iter().next().filter(|top| *top != "/").unwrap_or(".git".as_ref()))
                .or_default();
            *size = size.saturating_add(node.stamp.size);
        }
        let (top, size) = tops.into_iter().max_by_key(|(_, size)| *size).unwrap_or_default();
        let (total, most, size) = (ByteSize(total), ByteSize(store.space / 2), ByteSize(size));
        bail!(
            "it holds {total}, and one checkpoint may hold {most}; {} has {size} of that",
            text::quoted(top)
        );
    }
    Ok(())
}

fn check_disk(store: &Store, bytes: u64) -> Result<()> {
    let disk = nix::sys::statvfs::statvfs(&store.path)?;
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    if bytes > free && disk.blocks() > 0 {
        bail!(
            "it needs {}, and the disk of {} has {} free",
            ByteSize(bytes),
            store.path.display(),
            ByteSize(free)
        );
    }
    Ok(())
}
