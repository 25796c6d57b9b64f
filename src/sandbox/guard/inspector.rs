//! Deciding whose each guarded file is, and setting aside what the sandbox planted.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::ledger::Ledger;
use super::reach::Reach;
use super::rules::{self, Kind};
use super::trail::{Origin, Role, Spot, Trail, Visitor};
use super::vault::Vault;
use super::{Survey, verdict};
use crate::base::clock::Moment;
use crate::base::files::{self, within};
use crate::base::unlocked::Unlocked;

/// The largest file, and the most bytes in all, that are remembered so as to be put back.
const LARGEST_REMEMBERED: u64 = 256 << 10;
const MEMORY: usize = 4 << 20;

/// One state of a file or a link.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Version {
    inode: u64,
    changed: Moment,
    /// With the file's type.
    pub mode: u32,
    pub content: Option<Vec<u8>>,
}

impl Version {
    pub fn of(spot: &Spot, metadata: &Metadata) -> Self {
        let content = (metadata.len() <= LARGEST_REMEMBERED).then(|| spot.content()).flatten();
        Self {
            inode: metadata.ino(),
            changed: Moment::changed(metadata),
            mode: metadata.mode(),
            content: content.map(Into::into),
        }
    }

    fn is(&self, spot: &Spot, metadata: &Metadata) -> bool {
        match &self.content {
            // Making a hook executable switches it on.
            Some(content) => {
                spot.content() == Some(content) && metadata.mode() & !0o666 == self.mode & !0o666
            }
            None => (metadata.ino(), Moment::changed(metadata)) == (self.inode, self.changed),
        }
    }
}

/// Holding the file open keeps its inode number from being used again.
struct Seal {
    path: PathBuf,
    inode: u64,
    _file: File,
}

pub struct Inspector {
    pub reach: Arc<Reach>,
    pub activity: Activity,
    pub vault: Vault,
    pub ledger: Ledger,
    pub unlocked: Unlocked,
    /// Whether every sandboxed process has gone.
    pub is_over: bool,
    /// For each place that matters, the directories whose inspection led there.
    pub leads: HashMap<PathBuf, BTreeSet<PathBuf>>,
    /// Since these were last taken: the files that were looked at, and new git directories.
    pub files: Vec<PathBuf>,
    pub new_git_dirs: Vec<PathBuf>,
    git_dirs: HashMap<PathBuf, Origin>,
    links: BTreeSet<PathBuf>,
    seals: Vec<Seal>,
    /// Each file as it was before the launch, and as the user has since left it.
    original: HashMap<PathBuf, Version>,
    edited: HashMap<PathBuf, Version>,
    /// The names and contents of the originals. A copy, as in a new worktree, is no plant.
    copies: HashSet<(OsString, Vec<u8>)>,
    remembered: usize,
    directory: PathBuf,
}

impl Inspector {
    pub fn new(survey: Survey, activity: Activity) -> Self {
        let seal = |(path, inode): (OsString, u64)| {
            let file = files::open_unlinked(path.as_ref(), OFlag::O_PATH).ok()?;
            (file.metadata().ok()?.ino() == inode).then(|| Seal { path: path.into(), inode, _file: file })
        };
        let mut inspector = Self {
            vault: Vault::new(survey.vault.into(), survey.reach.project.clone().into()),
            reach: Arc::new(survey.reach),
            seals: survey.sealed.into_iter().filter_map(seal).collect(),
            activity,
            unlocked: Unlocked::default(),
            is_over: false,
            leads: HashMap::new(),
            files: Vec::new(),
            new_git_dirs: Vec::new(),
            git_dirs: HashMap::new(),
            links: BTreeSet::new(),
            ledger: Ledger::new(survey.ledger.into()),
            original: HashMap::new(),
            edited: HashMap::new(),
            copies: HashSet::new(),
            remembered: 0,
            directory: PathBuf::new(),
        };
        for (path, version) in survey.known {
            inspector.remember(path.into(), version);
        }
        inspector
    }

    pub fn inspect(&mut self, directory: &Path) {
        // Setting one thing aside can bring another into play.
        for _ in 0..4 {
            let before = self.vault.count();
            self.directory = directory.to_owned();
            Trail::new(&self.reach.clone(), self).directory(directory);
            if self.vault.count() == before {
                break;
            }
        }
    }

    /// Sets aside the links to directories that a sandbox can fill unguarded, where git would run
    /// what it finds if the user changed into one. Build tools use such links until the end.
    pub fn inspect_ways_out(&mut self) {
        for link in std::mem::take(&mut self.links) {
            let is_way_out = |to: PathBuf| to.is_dir() && self.reach.is_unguarded(&to);
            if link.is_symlink() && link.canonicalize().is_ok_and(is_way_out) {
                self.unlock(link.parent().unwrap_or(&link));
                let reason = "it leads into a sandbox's private home, where nothing is guarded".into();
                self.vault.set_aside(&link, rules::GIT, reason, None);
            }
        }
    }

    /// Inspects `path` if it is a link among a repository's own files, and notes any other link.
    pub fn inspect_link(&mut self, path: &Path) {
        let Ok(target) = path.read_link() else { return };
        // `git init` makes `tXXXXXX -> testing` for a moment, to see whether links work. It leads no
        // further than a neighbour, which is inspected in its own right.
        let is_trial = |name: &std::ffi::OsStr| name.len() == 7 && name.as_encoded_bytes().starts_with(b"t");
        if target == Path::new("testing") && path.file_name().is_some_and(is_trial) {
            return;
        } else if !self.reach.is_among_dependencies(path) {
            self.links.insert(path.to_owned());
        }
        let is_gits_own = |git_dir: &&Origin| {
            let below = path.strip_prefix(&git_dir.path).unwrap_or(path);
            path.parent() == Some(&git_dir.path)
                || below.iter().next().is_some_and(|name| rules::any_matches(rules::GIT_SUBDIRECTORIES, name))
        };
        let git_dir = path.ancestors().skip(1).filter_map(|above| self.git_dirs.get(above)).find(is_gits_own);
        if let Some(git_dir) = git_dir.cloned() {
            self.directory = git_dir.path.clone();
            let role = Role { kind: Kind::GitLink, reader: rules::GIT, bind: false };
            Trail::new(&self.reach.clone(), self).follow(&git_dir, path, role);
        }
    }

    /// Whether a read-only bind still covers `path`. One vanishes when the host replaces its file.
    pub fn is_sealed(&self, path: &Path) -> bool {
        let root = self.reach.root_of(path).unwrap_or(path);
        let mut above = self.seals.iter().filter(|seal| within(path, &seal.path) && within(&seal.path, root));
        above.any(|seal| seal.path.symlink_metadata().is_ok_and(|now| now.ino() == seal.inode))
    }

    pub fn sealed_configs(&self) -> Vec<PathBuf> {
        self.seals.iter().map(|seal| seal.path.clone()).filter(|path| path.ends_with("config")).collect()
    }

    fn remember(&mut self, path: PathBuf, mut version: Version) {
        self.remembered += version.content.as_ref().map_or(0, Vec::len);
        version.content.take_if(|_| self.remembered > MEMORY);
        if let (Some(name), Some(content)) = (path.file_name(), &version.content) {
            self.copies.insert((name.to_owned(), content.clone()));
        }
        self.original.insert(path, version);
    }

    /// Whether the file is as it was, or the sandbox cannot have been the one to change it.
    fn is_users(&mut self, spot: &Spot, metadata: &Metadata) -> bool {
        let known = [&self.original, &self.edited].map(|versions| versions.get(spot.path));
        let is_first_sight = known.iter().all(Option::is_none);
        if known[1].is_some_and(|edited| edited.is(spot, metadata)) {
            return true;
        } else if known[0].is_some_and(|original| original.is(spot, metadata)) {
            self.edited.remove(spot.path);
            return true;
        }
        let version = Version::of(spot, metadata);
        // The time is taken again, since the sandbox may have written between the look and the read.
        let Ok(after) = spot.path.symlink_metadata() else { return false };
        let mut changed = spot.changed.max(Moment::changed(&after));
        let is_sealed =
            self.is_sealed(spot.path) && (metadata.nlink() == 1 || version.changed < self.reach.start);
        if !is_sealed && changed < self.reach.start {
            changed = changed.max(self.ledger.arrival(&self.reach, &self.directory, spot.path, metadata));
        }
        if is_first_sight && (changed < self.reach.start || is_sealed) {
            self.remember(spot.path.to_owned(), version);
        } else if is_sealed || self.activity.has_slept_since(changed) {
            self.edited.insert(spot.path.to_owned(), version);
        } else {
            return false;
        }
        true
    }

    fn accept(&mut self, spot: &Spot, metadata: &Metadata) -> bool {
        if self.is_over {
            self.ledger.accept(spot.path, metadata);
        }
        true
    }

    fn is_copy(&self, spot: &Spot, metadata: &Metadata) -> bool {
        let Some((name, content)) = spot.path.file_name().zip(spot.content()) else { return false };
        spot.role.kind.is_tree()
            && metadata.is_file()
            && !self.original.contains_key(spot.path)
            && self.copies.contains(&(name.to_owned(), content.to_vec()))
    }
}

impl Visitor for Inspector {
    fn visit(&mut self, spot: &Spot) -> bool {
        for above in spot.path.ancestors().take_while(|above| !within(&self.directory, above)) {
            if !self.leads.entry(above.to_owned()).or_default().insert(self.directory.clone()) {
                break;
            }
        }
        let Some(metadata) = spot.metadata else { return false };
        if metadata.is_dir() {
            return !(spot.path.file_name().is_some_and(rules::is_dependency) && self.is_sealed(spot.path));
        }
        self.files.extend(metadata.is_file().then(|| spot.path.to_owned()));
        if self.is_users(spot, metadata) || self.is_copy(spot, metadata) {
            return self.accept(spot, metadata);
        }
        // `git rebase --exec` inside is entitled to its steps for as long as it runs.
        if spot.role.kind == Kind::RebaseTodo
            && metadata.is_file()
            && !self.is_over
            && self.activity.may_run_git()
        {
            return false;
        }
        let users = self.edited.get(spot.path).or(self.original.get(spot.path));
        let trusted = users.and_then(|version| version.content.as_deref());
        let Some(planted) = verdict::judge(&self.reach, spot, trusted.unwrap_or_default(), self.is_over)
        else {
            return self.accept(spot, metadata);
        };
        let replacement = match planted.remainder {
            Some(content) => Some((metadata.mode(), content)),
            None => users.and_then(|version| Some((version.mode, version.content.clone()?))),
        };
        self.unlock(spot.path.parent().unwrap_or(spot.path));
        self.vault.set_aside(spot.path, spot.role.reader, planted.reason, replacement);
        false
    }

    fn repository(&mut self, git_dir: &Origin) {
        let is_new = git_dir.changed >= self.reach.start;
        if self.git_dirs.insert(git_dir.path.clone(), git_dir.clone()).is_none() && is_new {
            self.new_git_dirs.push(git_dir.path.clone());
        }
    }

    /// A sandbox can take away the right to list or change a directory, and leave git the right to
    /// read what is in it.
    fn unlock(&mut self, directory: &Path) {
        let above: Vec<_> =
            directory.ancestors().take_while(|path| self.reach.root_of(path).is_some()).collect();
        above.into_iter().rev().for_each(|path| self.unlocked.unlock(path, 0o700));
    }
}
