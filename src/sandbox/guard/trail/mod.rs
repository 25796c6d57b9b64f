//! Everything that programs on the host read from one directory, wherever links and settings lead.

mod repository;

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use rustix::fs::FileType;

use super::listing::Listing;
use super::mentions;
use super::reach::Reach;
use super::rules::{self, Kind};
use super::vault::INERT;
use crate::base::clock::Moment;
use crate::base::files::{self, CONFIG_LIMIT, within};

/// The kernel's own limit on links in one path.
const MOST_LINKS: usize = 40;
/// How far a chain of includes, scripts and directories is followed. Git stops at ten includes.
const DEEPEST: usize = 64;

/// A place that a program reads.
pub struct Spot<'a> {
    /// Free of links, but for its last part.
    pub path: &'a Path,
    /// `None` if nothing is there yet.
    pub metadata: Option<&'a Metadata>,
    pub role: Role,
    /// When it, or the way that leads to it, last changed.
    pub changed: Moment,
    content: OnceCell<Option<Vec<u8>>>,
}

impl Spot<'_> {
    /// A file's bytes or a link's target. `None` if it is too large or cannot be read.
    pub fn content(&self) -> Option<&[u8]> {
        let read = || match self.metadata?.is_symlink() {
            true => Some(self.path.read_link().ok()?.into_os_string().into_encoded_bytes()),
            false => files::read_untrusted(self.path, CONFIG_LIMIT).ok()?,
        };
        self.content.get_or_init(read).as_deref()
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Role {
    pub kind: Kind,
    pub reader: &'static str,
    /// Whether it can be read-only without getting in the way of ordinary work.
    pub bind: bool,
}

pub trait Visitor {
    /// Sees each spot within the sandbox's reach, and says whether to follow what it leads to.
    fn visit(&mut self, spot: &Spot) -> bool;

    /// Sees each directory that git accepts as a repository.
    fn repository(&mut self, _git_dir: &Origin) {}

    /// May make `directory` readable, before a second try.
    fn unlock(&mut self, _directory: &Path) {}
}

/// A directory that relative paths start from.
#[derive(Debug, Clone)]
pub struct Origin {
    pub path: PathBuf,
    /// When it came to be read this way, if that may be recent.
    pub changed: Moment,
}

impl Origin {
    pub fn old(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), changed: Moment::default() }
    }

    fn parent(&self) -> Self {
        Self { path: self.path.parent().unwrap_or(&self.path).to_owned(), changed: self.changed }
    }
}

pub struct Trail<'a> {
    reach: &'a Reach,
    visitor: &'a mut dyn Visitor,
    /// Where the commands that are found would run.
    work_tree: Option<Origin>,
    seen: HashSet<(PathBuf, Kind, Option<PathBuf>)>,
    depth: usize,
    has_read_user_configs: bool,
}

impl<'a> Trail<'a> {
    pub fn new(reach: &'a Reach, visitor: &'a mut dyn Visitor) -> Self {
        Self { reach, visitor, work_tree: None, seen: HashSet::new(), depth: 0, has_read_user_configs: false }
    }

    /// Visits what is read from `directory`.
    pub fn directory(&mut self, directory: &Path) {
        let origin = Origin::old(directory);
        let listing = self.retrying(directory, || Listing::of(directory)).unwrap_or_default();
        for name in &listing.named {
            self.work_tree = Some(origin.clone());
            let Some(rule) = rules::rule_for(&rules::fold(name)) else {
                self.dot_git(&origin, name.as_ref());
                continue;
            };
            if !self.reach.is_among_dependencies(directory) {
                let role = Role { kind: rule.kind, reader: rule.reader, bind: true };
                self.some_of(&origin, name.as_ref(), role, rule.only, rule.whole);
            }
        }
        if listing.landmarks.is_inspected() {
            self.git_dir(directory, None);
        }
        if directory == self.reach.project {
            self.surroundings();
        }
    }

    /// Visits what leads into the sandbox's reach from outside it.
    fn surroundings(&mut self) {
        let reach = self.reach;
        let above = Path::new(&reach.project).ancestors().skip(1);
        if let Some(work_tree) = above.into_iter().find(|path| path.join(".git").exists()) {
            self.dot_git(&Origin::old(work_tree), ".git".as_ref());
        }
        if !self.has_read_user_configs {
            self.work_tree = None;
            self.user_configs();
        }
        for directory in &reach.agent_dirs {
            let role = Role { kind: Kind::Pi, reader: rules::PI, bind: true };
            self.some_of(
                &self.above(directory.as_ref()),
                directory.as_ref(),
                role,
                &["settings.json", "mcp.json", "extensions"],
                false,
            );
        }
        for directory in &reach.program_dirs {
            let role = Role { kind: Kind::Code, reader: "your shell", bind: true };
            self.some_of(&self.above(directory.as_ref()), directory.as_ref(), role, rules::PROGRAMS, false);
        }
    }

    /// Where to start on the absolute `path`. The home directory is known to be free of links.
    fn above(&self, path: &Path) -> Origin {
        let home = Path::new(&self.reach.home);
        Origin::old(if path.starts_with(home) { home } else { Path::new("/") })
    }

    /// Visits `path`, and whatever it leads to.
    pub fn follow(&mut self, from: &Origin, path: &Path, role: Role) {
        self.some_of(from, path, role, &[], true);
    }

    /// As [`Trail::follow`], but of a directory only the entries in `only`, unless that is empty.
    fn some_of(&mut self, from: &Origin, path: &Path, role: Role, only: &[&str], whole: bool) {
        let Some((found, metadata)) = self.resolve(from, path, role) else { return };
        // A rule that makes this very path writable is the user's decision.
        let is_granted = self.reach.root_of(&found.path) == Some(&found.path);
        let is_mute = is_granted && role.kind != Kind::GitConfig;
        let key = (found.path.clone(), role.kind, self.work_tree.as_ref().map(|tree| tree.path.clone()));
        if self.depth > DEEPEST
            || !only.is_empty() && metadata.as_ref().is_some_and(Metadata::is_file)
            || is_mute && (whole || self.reach.holds(&found.path))
            || !self.seen.insert(key)
        {
            return;
        }
        let is_directory = metadata.as_ref().is_some_and(Metadata::is_dir);
        let bind = role.bind && !is_granted && (whole || !is_directory);
        let spot = spot(&found, metadata.as_ref(), Role { bind, ..role });
        if !self.visit(&spot) || metadata.is_none() {
            return;
        }
        self.depth += 1;
        if is_directory && role.kind.is_tree() {
            self.entries(&found, role, only);
        } else if !is_directory {
            self.file(&spot, &found.parent());
        }
        self.depth -= 1;
    }

    fn entries(&mut self, directory: &Origin, role: Role, only: &[&str]) {
        // Out of reach only a link matters, and nobody keeps one deep down.
        if self.depth > 2 && self.reach.root_of(&directory.path).is_none() {
            return;
        }
        // Only a file is inert by its name: Pi loads any directory that holds an `index.ts`.
        let is_inert = |name: &OsStr| {
            rules::any_matches(&[INERT], name)
                || directory.path.ends_with("hooks") && rules::any_matches(&["*.sample"], name)
        };
        let list = || {
            let mut names = Vec::new();
            files::each_entry(&directory.path, |name, kind| {
                // Git cannot run a directory that is named like a hook.
                let is_skipped = match kind {
                    FileType::RegularFile => is_inert(name),
                    FileType::Directory => only == rules::HOOKS,
                    _ => false,
                };
                if !is_skipped && (only.is_empty() || rules::any_matches(only, name)) {
                    names.push(name.to_owned());
                }
            })?;
            Ok(names)
        };
        for name in self.retrying(&directory.path, list).unwrap_or_default() {
            // Another Pi holds such a lock for a moment, and must be able to remove it.
            let bind = role.bind && !rules::any_matches(&["*.json.lock"], &name);
            self.follow(directory, name.as_ref(), Role { bind, ..role });
        }
    }

    /// Follows what a file in `directory` names.
    fn file(&mut self, spot: &Spot, directory: &Origin) {
        // What it names is judged by its own age, not by that of the file's neighbours.
        let directory = &Origin::old(&directory.path);
        match spot.role.kind {
            Kind::GitConfig => self.settings(spot.content().unwrap_or_default(), directory),
            Kind::Script => {
                for path in mentions::in_script(spot.content().unwrap_or_default()) {
                    self.script(directory, &path, spot.role.reader);
                    self.work_tree.clone().inspect(|tree| self.script(tree, &path, spot.role.reader));
                }
            }
            Kind::Pi if spot.path.ends_with("settings.json") => {
                for path in mentions::in_pi_settings(spot.content().unwrap_or_default()) {
                    let path = files::expand(&path, self.reach.home.as_ref(), &directory.path);
                    self.follow(directory, &path, Role { kind: Kind::Code, ..spot.role });
                }
            }
            _ => {}
        }
    }

    fn script(&mut self, from: &Origin, path: &Path, reader: &'static str) {
        let path = files::expand(path, self.reach.home.as_ref(), &from.path);
        if !path.is_dir() {
            self.follow(from, &path, Role { kind: Kind::Script, reader, bind: true });
        }
    }

    /// Where `path` leads, visiting each link on the way. `None` if one is not to be followed.
    fn resolve(&mut self, from: &Origin, path: &Path, role: Role) -> Option<(Origin, Option<Metadata>)> {
        let mut here = from.clone();
        let mut rest = path.strip_prefix(&from.path).unwrap_or(path).to_owned();
        let mut links = 0;
        loop {
            let mut parts = rest.components();
            let Some(part) = parts.next() else {
                let metadata = here.path.symlink_metadata().ok();
                return Some((here, metadata));
            };
            let mut after = parts.as_path().to_owned();
            match part {
                Component::RootDir => here.path = "/".into(),
                Component::ParentDir => drop(here.path.pop()),
                Component::Normal(name) => {
                    let next = here.path.join(name);
                    let Ok(metadata) = self.retrying(&here.path, || next.symlink_metadata()) else {
                        return Some((Origin { path: next, ..here }, None));
                    };
                    if self.reach.holds(&next) && !within(&from.path, &next) {
                        here.changed = here.changed.max(self.arrival(&here.path, &metadata));
                    }
                    let next = Origin { path: next, changed: here.changed };
                    if metadata.is_symlink() {
                        links += 1;
                        if links > MOST_LINKS || !self.visit(&spot(&next, Some(&metadata), role)) {
                            return None;
                        }
                        after = next.path.read_link().ok()?.join(after);
                    } else if after.components().next().is_none() {
                        return Some((next, Some(metadata)));
                    } else {
                        here = next;
                    }
                }
                _ => {}
            }
            rest = after;
        }
    }

    /// When an entry of `parent` last changed or, for a directory, can have been moved there. That leaves
    /// its contents looking old, and changes its own time and its parent's. A new entry changes only its own.
    fn arrival(&self, parent: &Path, entry: &Metadata) -> Moment {
        let changed = Moment::changed(entry);
        if !entry.is_dir() || changed < self.reach.start {
            return changed;
        }
        parent.symlink_metadata().map_or(changed, |parent| changed.min(Moment::changed(&parent)))
    }

    fn visit(&mut self, spot: &Spot) -> bool {
        !self.reach.holds(spot.path) || self.visitor.visit(spot)
    }

    fn retrying<T>(&mut self, directory: &Path, read: impl Fn() -> io::Result<T>) -> io::Result<T> {
        read().or_else(|error| {
            if error.kind() != ErrorKind::PermissionDenied {
                return Err(error);
            }
            self.visitor.unlock(directory);
            read()
        })
    }
}

fn spot<'a>(found: &'a Origin, metadata: Option<&'a Metadata>, role: Role) -> Spot<'a> {
    Spot { path: &found.path, metadata, role, changed: found.changed, content: OnceCell::new() }
}
