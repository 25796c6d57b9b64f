//! Finding what a checkpoint holds. No link is followed, and no file's content is read.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::stat::lstat;

use super::entries::{entries, node};
use super::ignore::Ignores;
use super::snapshot::{Node, Snapshot};
use super::tracked::Tracked;
use crate::bail;
use crate::base::unlocked::Unlocked;
use crate::base::{Context, Result, files, parallel};
use crate::git::Repository;

/// The largest ignored file that is held.
const LARGEST_IGNORED: u64 = 10 << 20;
/// Of one directory's ignored files this many are held, in this many bytes: those with
/// names such as `.env` first, then the smallest.
const IGNORED_IN_A_DIRECTORY: (usize, u64) = (4096, 32 << 20);
const MOST_PATHS: usize = 1_000_000;
/// Paths longer or deeper than this are left out, since git and the kernel have limits not far above.
const LONGEST_PATH: usize = 3800;
const DEEPEST: usize = 400;

pub struct Scan<'a> {
    pub home: &'a Path,
    pub project: &'a Path,
    /// The checkpoint that the result will be compared with. What that holds is held, and what it
    /// left out is left out, whatever has since become of the ignore rules.
    pub base: Option<&'a Snapshot>,
    pub with_objects: bool,
}

/// A directory to list.
#[derive(Clone)]
struct Place {
    path: OsString,
    depth: usize,
    ignores: Ignores,
    repository: Option<Arc<Repository>>,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Ordinary,
    /// It is listed only because something in it is wanted.
    Ignored,
    /// No ignore rule applies in a git directory.
    Git,
    /// Nor in a directory that an undo would have to remove to make room for a file.
    InTheWay,
}

#[derive(Default)]
struct Found {
    held: Vec<(OsString, Node)>,
    left_out: Vec<(OsString, bool)>,
    /// Ignored, but perhaps tracked all the same.
    doubtful: Vec<(Place, Node)>,
    below: Vec<Place>,
}

impl Scan<'_> {
    /// With a base, directories that cannot be read are opened up in `unlocked`.
    pub fn run(&self, tracked: &mut Tracked, unlocked: &mut Unlocked) -> Result<Snapshot> {
        let repository = Repository::discover(self.project);
        let outside = self.outside(repository.as_ref());
        let holder = repository.as_ref().filter(|_| self.base.is_none() && !outside.is_empty());
        let checkouts = holder.map(Repository::inner_checkouts).unwrap_or_default();
        let ignores = Ignores::above(self.home, self.project, repository.as_ref());
        let top = Place {
            path: OsString::new(),
            depth: 0,
            ignores,
            repository: repository.map(Arc::new),
            standing: Standing::Ordinary,
        };
        let mut all = Found::default();
        for path in outside.iter().filter(|path| Path::new(path).is_dir()).chain([&top.path]) {
            let status = lstat(&self.project.join(path))
                .context(|| format!("cannot read {}", self.project.join(path).display()))?;
            let standing = if path.is_empty() { Standing::Ordinary } else { Standing::Git };
            all.hold(Place { path: path.clone(), standing, ..top.clone() }, node(&status));
        }

        let mut wanted = HashSet::new();
        while !all.below.is_empty() {
            let mut level = std::mem::take(&mut all.below);
            let is_checkout = |place: &mut Place| checkouts.iter().any(|checkout| *checkout == place.path);
            all.left_out.extend(level.extract_if(.., is_checkout).map(|place| (place.path, true)));
            for (place, found) in level.iter().zip(parallel::map(&level, |place| self.list(place, &wanted))) {
                let found = found.or_else(|error| self.list_again(place, &wanted, error, unlocked));
                all.absorb(
                    found.context(|| format!("cannot read {}", self.project.join(&place.path).display()))?,
                );
            }
            if all.held.len() > MOST_PATHS {
                bail!("it has more than {MOST_PATHS} files"; "list its large directories in .gitignore, or start with --no-checkpoint");
            } else if all.below.is_empty() {
                self.settle(&mut all, &mut wanted, tracked)?;
            }
        }
        let mut snapshot = Snapshot {
            nodes: all.held.into_iter().collect(),
            left_out: all.left_out.into_iter().collect(),
            outside,
            ..Snapshot::default()
        };
        snapshot.left_out.keys().for_each(|path| _ = snapshot.nodes.remove(path));
        Ok(snapshot)
    }

    /// The git directory of a linked worktree or a submodule, which its sandbox can write too.
    fn outside(&self, repository: Option<&Repository>) -> std::collections::BTreeSet<OsString> {
        if let Some(base) = self.base {
            return base.outside.clone();
        }
        let is_own = |repository: &&Repository| {
            repository.work_tree == self.project
                && !files::within(&repository.common_dir, self.project)
                && repository.is_acknowledged()
        };
        repository.filter(is_own).map(|repository| repository.common_dir.clone().into()).into_iter().collect()
    }

    /// Holds the doubtful paths that git tracks, and leaves out the rest.
    fn settle(&self, all: &mut Found, wanted: &mut HashSet<OsString>, tracked: &mut Tracked) -> Result<()> {
        let mut questions: BTreeMap<&Path, (&Repository, Vec<PathBuf>)> = BTreeMap::new();
        for (place, _) in &all.doubtful {
            if let Some(repository) = place.repository.as_deref() {
                let question = questions.entry(&repository.work_tree).or_insert((repository, Vec::new()));
                question.1.push(self.project.join(&place.path));
            }
        }
        for (repository, ignored) in questions.into_values() {
            for path in tracked.among(repository, &ignored)? {
                let path = Path::new(&path).strip_prefix(self.project).into_iter().flat_map(Path::ancestors);
                wanted.extend(path.map(Into::into));
            }
        }
        for (place, node) in std::mem::take(&mut all.doubtful) {
            match wanted.contains(&place.path) {
                true => all.hold(place, node),
                false => all.left_out.push((place.path, node.is_dir())),
            }
        }
        Ok(())
    }

    fn list_again(
        &self,
        place: &Place,
        wanted: &HashSet<OsString>,
        error: io::Error,
        unlocked: &mut Unlocked,
    ) -> io::Result<Found> {
        let left_out = || Found { left_out: vec![(place.path.clone(), true)], ..Found::default() };
        match error.kind() {
            ErrorKind::PermissionDenied if self.base.is_some() => {
                unlocked.unlock(&self.project.join(&place.path), 0o500);
                Ok(self.list(place, wanted).unwrap_or_else(|_| left_out()))
            }
            ErrorKind::PermissionDenied => Ok(left_out()),
            // It went, or became something else, after its parent was listed.
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(Found::default()),
            _ if error.raw_os_error() == Some(libc::ELOOP) => Ok(Found::default()),
            _ => Err(error),
        }
    }

    fn list(&self, place: &Place, wanted: &HashSet<OsString>) -> io::Result<Found> {
        let directory =
            if place.path.is_empty() { self.project.to_owned() } else { self.project.join(&place.path) };
        let mut entries = entries(&directory)?;
        let has = |name: &str| entries.iter().any(|(found, _)| found == name);
        let mut place = place.clone();
        if matches!(place.standing, Standing::Ordinary | Standing::Ignored) {
            if let Some(nested) =
                (place.depth > 0 && has(".git")).then(|| Repository::at(&directory)).flatten()
            {
                (place.ignores, place.standing) = (Ignores::of(self.home, &nested), Standing::Ordinary);
                place.repository = Some(Arc::new(nested));
            }
            if has(".gitignore") {
                place.ignores = place.ignores.entering(&directory);
            }
        }
        // Small ignored files are held, so most files need no matching.
        let (mut room, mut space) = IGNORED_IN_A_DIRECTORY;
        let is_crowded =
            entries.len() > room || entries.iter().map(|(_, node)| node.stamp.size).sum::<u64>() > space;
        if is_crowded {
            entries.sort_by_key(|(name, node)| (!name.as_bytes().starts_with(b"."), node.stamp.size));
        }

        let mut found = Found::default();
        for (name, node) in entries {
            let (path, size) = (join(&place.path, &name), node.stamp.size);
            let before = self.base.and_then(|base| base.nodes.get(&path));
            let in_git = place.standing == Standing::Git;
            let is_ignored = || match place.standing {
                Standing::Ordinary => {
                    name != ".git" && place.ignores.ignores(&directory.join(&name), node.is_dir())
                }
                standing => standing == Standing::Ignored,
            };
            let is_ignored = (node.is_dir() || size > LARGEST_IGNORED || is_crowded) && is_ignored();
            let fits = !node.is_dir() && room > 0 && size <= space.min(LARGEST_IGNORED);
            if is_ignored && fits {
                (room, space) = (room - 1, space - size);
            }
            if in_git && self.base.is_none() && !node.is_dir() && name.as_bytes().ends_with(b".lock") {
                // It belongs to a git that is running now, and would block every later one.
            } else if path.len() + self.project.as_os_str().len() > LONGEST_PATH
                || place.depth >= DEEPEST
                || self.base.is_some_and(|base| base.left_out.get(&path) == Some(&node.is_dir()))
                || in_git && !self.with_objects && name == "objects"
            {
                found.left_out.push((path, node.is_dir()));
            } else if !node.is_dir() && (!is_ignored || fits) {
                found.held.push((path, node));
            } else {
                let standing = match before {
                    _ if name == ".git" => Standing::Git,
                    Some(before) if !before.is_dir() && !in_git => Standing::InTheWay,
                    _ if is_ignored => Standing::Ignored,
                    _ => place.standing,
                };
                let child = Place {
                    path,
                    standing,
                    depth: place.depth + 1,
                    ignores: place.ignores.clone(),
                    repository: place.repository.clone(),
                };
                match is_ignored && before.is_none() && !wanted.contains(&child.path) {
                    true if place.standing == Standing::Ignored => {
                        found.left_out.push((child.path, node.is_dir()))
                    }
                    true => found.doubtful.push((child, node)),
                    false => found.hold(child, node),
                }
            }
        }
        Ok(found)
    }
}

impl Found {
    fn hold(&mut self, place: Place, node: Node) {
        self.held.push((place.path.clone(), node));
        self.below.extend(node.is_dir().then_some(place));
    }

    fn absorb(&mut self, other: Self) {
        self.held.extend(other.held);
        self.left_out.extend(other.left_out);
        self.doubtful.extend(other.doubtful);
        self.below.extend(other.below);
    }
}

fn join(directory: &OsStr, name: &OsStr) -> OsString {
    let mut path = OsString::with_capacity(directory.len() + 1 + name.len());
    path.extend([directory, if directory.is_empty() { "" } else { "/" }.as_ref(), name]);
    path
}
