//! The directories that the last sweep saw, so that the next lists only those that may matter.
//!
//! A directory's change time moves whenever an entry is added, removed or renamed. One that held
//! nothing to inspect, and whose time is still the same, holds nothing now.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::sys::statfs::{self, FsType};
use rustix::fs::{AtFlags, statat};
use serde::{Deserialize, Serialize};

use super::listing::{Listing, Stamp};
use super::reach::Reach;
use super::rules;
use crate::base::{Result, Settings, files, parallel};

/// The file systems that are known to keep that promise. A network's or a FUSE one may not.
const FAITHFUL: [FsType; 6] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::F2FS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
];

/// Holds a file for each project. Losing one costs only time.
pub fn directory(settings: &Settings) -> PathBuf {
    settings.data_dir.join("atlas-1")
}

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    /// The names that made a directory worth inspecting.
    notable: Vec<&'a str>,
    #[serde(borrow)]
    directories: Vec<(&'a [u8], Option<Stamp>)>,
}

#[derive(Default)]
pub struct Atlas {
    file: PathBuf,
    /// With a stamp, a directory held nothing to inspect, and each of its subdirectories is here too.
    directories: BTreeMap<OsString, Option<Stamp>>,
    /// Those that could not be listed.
    lost: Vec<PathBuf>,
    /// `None` if its times cannot be relied on.
    project: Option<Project>,
    has_news: bool,
}

struct Project {
    /// With a slash at its end.
    path: Vec<u8>,
    opened: File,
    device: u64,
}

impl Project {
    fn open(path: &OsStr) -> Option<Self> {
        let opened = files::open_unlinked(path.as_ref(), OFlag::O_PATH).ok()?;
        let (kind, device) =
            (statfs::fstatfs(&opened).ok()?.filesystem_type(), opened.metadata().ok()?.dev());
        FAITHFUL.contains(&kind).then(|| Self { path: [path.as_bytes(), b"/"].concat(), opened, device })
    }
}

impl Atlas {
    pub fn load(file: &Path, reach: &Reach) -> Self {
        let bytes = std::fs::read(file).unwrap_or_default();
        let fits = |stored: &Stored| {
            let is_in_reach = |path: &[u8]| reach.root_of(OsStr::from_bytes(path).as_ref()).is_some();
            stored.notable.iter().copied().eq(rules::notable())
                && stored.directories.iter().all(|(path, _)| is_in_reach(path))
        };
        let stored = postcard::from_bytes(&bytes).ok().filter(fits);
        let directories = stored.into_iter().flat_map(|stored| stored.directories);
        Self {
            directories: directories.map(|(path, stamp)| (OsStr::from_bytes(path).into(), stamp)).collect(),
            file: file.to_owned(),
            project: Project::open(&reach.project),
            ..Self::default()
        }
    }

    /// The subdirectories of `directory`, if it is known to hold nothing else that matters.
    pub fn recall(&self, directory: &Path) -> Option<Vec<PathBuf>> {
        let stamp = (*self.directories.get(directory.as_os_str())?)?;
        let below = self.directories.range(below(directory)).map(|(path, _)| path);
        let is_child = |path: &&OsString| !path.as_bytes()[directory.as_os_str().len() + 1..].contains(&b'/');
        (self.stamp(directory.as_os_str()) == Some(stamp))
            .then(|| below.filter(is_child).map(Into::into).collect())
    }

    /// Lists, parents first, every directory in `reach` that may hold something to inspect. `take_in`
    /// gets each attempt, and returns the listing if there is one.
    pub fn sweep(
        mut self,
        reach: &Reach,
        mut take_in: impl FnMut(&Path, io::Result<Listing>) -> Option<Listing>,
    ) {
        let mut level = Vec::from_iter(
            reach.roots().filter(|root| !reach.holds(root) && !self.has(root)).map(Into::into),
        );
        level.extend(self.doubtful());
        while !level.is_empty() {
            let mut next = Vec::new();
            for (directory, listing) in level.iter().zip(parallel::map(&level, |path| Listing::of(path))) {
                let listing = take_in(directory, listing);
                self.note(directory, listing.as_ref(), reach);
                next.extend(
                    listing
                        .into_iter()
                        .flat_map(|listing| listing.directories)
                        .filter(|below| !self.has(below)),
                );
            }
            level = next;
        }
        // With a full disk, the next sweep lists more.
        let _ = self.save();
    }

    fn stamp(&self, path: &OsStr) -> Option<Stamp> {
        let (project, path) = (self.project.as_ref()?, path.as_bytes());
        // Most of the time goes into finding each part of the path.
        let short = path.strip_prefix(&project.path[..]).unwrap_or(path);
        statat(&project.opened, short, AtFlags::SYMLINK_NOFOLLOW).ok().map(Into::into)
    }

    fn has(&self, directory: &Path) -> bool {
        self.directories.contains_key(directory.as_os_str())
    }

    /// Those of its directories that have to be listed, parents first.
    fn doubtful(&self) -> Vec<PathBuf> {
        let all = Vec::from_iter(&self.directories);
        let batches = Vec::from_iter(all.chunks(16));
        let doubtful = parallel::map(&batches, |batch| {
            let changed = batch.iter().filter(|(path, stamp)| stamp.is_none() || self.stamp(path) != **stamp);
            Vec::from_iter(changed.map(|(path, _)| PathBuf::from(path)))
        });
        doubtful.concat()
    }

    /// Records what became of listing `directory`. Each of its subdirectories must follow, or be here.
    fn note(&mut self, directory: &Path, listing: Option<&Listing>, reach: &Reach) {
        let Some(listing) = listing else {
            self.has_news |= self.has(directory);
            return self.lost.push(directory.to_owned());
        };
        // A later change could get the same time as a recent one.
        let is_settled = |stamp: &Stamp| {
            self.project.as_ref().is_some_and(|project| project.device == stamp.device)
                && stamp.changed < reach.start
        };
        let is_plain = !listing.needs_inspection() && listing.links.is_empty();
        let stamp = Some(listing.stamp).filter(|stamp| is_plain && is_settled(stamp));
        self.has_news |= self.directories.insert(directory.into(), stamp) != Some(stamp);
    }

    fn save(mut self) -> Result<()> {
        if !self.has_news || self.project.is_none() {
            return Ok(());
        }
        for lost in &self.lost {
            self.directories.extract_if(below(lost), |_, _| true).for_each(drop);
            self.directories.remove(lost.as_os_str());
            if let Some(parent) =
                lost.parent().and_then(|parent| self.directories.get_mut(parent.as_os_str()))
            {
                *parent = None;
            }
        }
        let directories = self.directories.iter().map(|(path, stamp)| (path.as_bytes(), *stamp)).collect();
        let bytes = postcard::to_stdvec(&Stored { notable: rules::notable().collect(), directories })?;
        self.file.parent().into_iter().try_for_each(files::create_private_dir)?;
        files::write_cache(&self.file, &bytes)
    }
}

/// The paths below `directory`, in the order of their bytes.
fn below(directory: &Path) -> Range<OsString> {
    // `0` comes right after `/`.
    let [start, end] = ["/", "0"].map(|next| OsString::from_iter([directory.as_os_str(), next.as_ref()]));
    start..end
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    use proptest::prelude::*;

    use super::*;
    use crate::base::clock::Moment;

    /// The directories that a sweep lists, each with whether it matters.
    fn swept(atlas: &Path, root: &Path) -> BTreeMap<PathBuf, bool> {
        let reach = Reach {
            roots: vec![root.into()],
            start: Moment::of_next_change().unwrap(),
            home: root.into(),
            project: root.into(),
            unguarded: Default::default(),
            git_configs: Vec::new(),
            agent_dirs: Vec::new(),
            program_dirs: Vec::new(),
        };
        let mut listed = BTreeMap::new();
        let atlas = Atlas::load(atlas, &reach);
        for directory in walkdir::WalkDir::new(root).into_iter().flatten() {
            if let Some(recalled) = atlas.recall(directory.path()) {
                let found = Listing::of(directory.path()).unwrap().directories;
                assert_eq!(BTreeSet::from_iter(recalled), BTreeSet::from_iter(found));
            }
        }
        atlas.sweep(&reach, |directory, listing| {
            let listing = listing.ok()?;
            listed.insert(directory.to_owned(), listing.needs_inspection() || !listing.links.is_empty());
            Some(listing)
        });
        listed
    }

    fn scratch() -> (tempfile::TempDir, PathBuf, PathBuf) {
        let scratch = tempfile::tempdir().unwrap();
        let [atlas, root] = ["atlas", "root"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        fs::create_dir(&root).unwrap();
        (scratch, atlas, root)
    }

    #[test]
    fn a_directory_is_listed_again_only_once_it_has_changed() {
        let (_scratch, atlas, root) = scratch();
        fs::create_dir_all(root.join("a/b/c")).unwrap();
        assert_eq!(swept(&atlas, &root).len(), 4);
        // Before Linux 6.13, a change counts as recent until the clock's next tick.
        assert!((0..10_000).any(|_| swept(&atlas, &root).is_empty()));
        fs::write(root.join("a/b/.envrc"), "").unwrap();
        assert_eq!(swept(&atlas, &root), [(root.join("a/b"), true)].into());
        fs::write(&atlas, "damaged").unwrap();
        assert_eq!(swept(&atlas, &root).len(), 4);
    }

    fn path() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(vec!["a", "a-b", "b"]), 1..4)
            .prop_map(|parts| parts.join("/"))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_sweep_finds_what_a_whole_walk_does(steps in prop::collection::vec((0..10u8, path(), path()), 0..40)) {
            let (_scratch, atlas, root) = scratch();
            for (step, one, other) in steps.into_iter().chain([(9, String::new(), String::new())]) {
                let (one, other) = (root.join(one), root.join(other));
                let _ = match step {
                    0..3 => fs::create_dir_all(one),
                    3 => fs::write(one.join(".envrc"), ""),
                    4 => fs::remove_dir_all(one),
                    5 => fs::remove_file(&one).and(fs::rename(other, one)),
                    6 => fs::rename(one, other),
                    7 => fs::rename(&one, &other).and_then(|()| std::os::unix::fs::symlink(other, one)),
                    _ => {
                        let entries = walkdir::WalkDir::new(&root).into_iter().flatten();
                        let notable = entries.filter(|entry| entry.path_is_symlink() || entry.file_name() == ".envrc");
                        let expected = BTreeSet::from_iter(notable.map(|entry| entry.path().parent().unwrap().to_owned()));
                        let found = swept(&atlas, &root).into_iter().filter_map(|(path, matters)| matters.then_some(path));
                        prop_assert_eq!(BTreeSet::from_iter(found), expected);
                        Ok(())
                    }
                };
            }
        }
    }
}
