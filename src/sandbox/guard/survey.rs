//! Before a launch: what to bind read-only, and what the watch needs to know.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::inspector::Version;
use super::reach::Reach;
use super::rules;
use super::trail::{Spot, Trail, Visitor};
use super::{atlas, ledger, vault};
use crate::base::clock::Moment;
use crate::base::files::{self, within};
use crate::base::{Project, Result, Settings};
use crate::git::config;
use crate::git::{self, Entry, Repository};
use crate::profile::{Access, Policy};

/// Each bind adds to the launch. Past these, the watch alone does the guarding.
const MOST_SUBMODULES: usize = 8;
const MOST_WORKTREES: usize = 8;
const MOST_SPOTS: usize = 256;

/// The three lists are for the mount plan, and are not sent to the watch.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// Outside the policy, but needed for ordinary git: a linked worktree's git directories.
    #[serde(skip)]
    pub writable: Vec<PathBuf>,
    /// These exist and are free of links.
    #[serde(skip)]
    pub read_only: Vec<PathBuf>,
    /// Directories to bind onto themselves, writable, so that they cannot be renamed.
    #[serde(skip)]
    pub pinned: Vec<PathBuf>,
    pub(super) reach: Reach,
    /// Each read-only path, with its inode number.
    pub(super) sealed: Vec<(OsString, u64)>,
    /// The guarded files as they are now, less those in a read-only directory.
    pub(super) known: Vec<(OsString, Version)>,
    pub(super) vault: OsString,
    pub(super) ledger: OsString,
    pub(super) atlas: OsString,
}

pub fn survey(settings: &Settings, policy: &Policy) -> Result<Survey> {
    let repository = Repository::at(&policy.project)
        .filter(|repository| policy.access(&policy.project) == Access::Write && repository.is_acknowledged());
    let writable = repository.as_ref().map(|repository| git_dirs(policy, repository)).unwrap_or_default();
    let reach = reach(settings, policy, &writable)?;

    let mut surveyor = Surveyor { read_only: BTreeSet::new(), known: Vec::new(), spots: 0, open: Vec::new() };
    if let Some(repository) = &repository {
        surveyor.read_only.extend(other_worktrees(&reach, repository));
        surveyor.submodules(&reach, repository);
    }
    surveyor.look(&reach);

    let is_sealed = |path: &Path| {
        let root = reach.root_of(path).unwrap_or(path);
        path.ancestors()
            .skip(1)
            .take_while(|above| *above != root)
            .any(|above| surveyor.read_only.contains(above))
    };
    let read_only: Vec<_> = surveyor.read_only.iter().filter(|path| !is_sealed(path)).cloned().collect();
    let parents =
        read_only.iter().flat_map(|path| path.ancestors().skip(1).take_while(|above| reach.holds(above)));
    let pinned: BTreeSet<_> =
        parents.filter(|above| !is_sealed(above) && !surveyor.read_only.contains(*above)).collect();
    let unwritable = policy.paths.iter().map(|rule| &rule.value.path);
    let unwritable = unwritable.filter(|path| reach.holds(path) && policy.access(path) != Access::Write);
    let inode = |path: &PathBuf| Some((path.into(), path.symlink_metadata().ok()?.ino()));
    Ok(Survey {
        pinned: pinned.into_iter().map(Into::into).collect(),
        sealed: read_only.iter().chain(unwritable).filter_map(inode).collect(),
        known: surveyor.known.iter().filter(|(path, _)| !is_sealed(path.as_ref())).cloned().collect(),
        ledger: ledger::directory(settings).into(),
        atlas: atlas::directory(settings).join(Project::at(&policy.project).key).into(),
        vault: vault::directory(settings, &policy.project).into(),
        writable,
        read_only,
        reach,
    })
}

/// The git directories of a linked worktree or a submodule, unless a rule speaks of them.
fn git_dirs(policy: &Policy, repository: &Repository) -> Vec<PathBuf> {
    if policy.rule_for(&repository.common_dir).is_some() {
        return Vec::new();
    }
    BTreeSet::from([&repository.common_dir, &repository.git_dir]).into_iter().cloned().collect()
}

fn reach(settings: &Settings, policy: &Policy, git_dirs: &[PathBuf]) -> Result<Reach> {
    let roots: BTreeSet<_> = policy.writable().chain(git_dirs.iter().map(PathBuf::as_path)).collect();
    let in_a_root = |path: &PathBuf| roots.iter().any(|root| within(path, root));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let agent_dirs = [settings.agent_dir.clone(), settings.home.join(".pi/agent")];
    Ok(Reach {
        start: Moment::of_next_change()?,
        home: settings.home.clone().into(),
        project: policy.project.clone().into(),
        unguarded: [&settings.homes_dir, &settings.sessions_dir].map(Into::into),
        git_configs: config::global_files(&settings.home).into_iter().map(Into::into).collect(),
        agent_dirs: agent_dirs.into_iter().map(Into::into).collect(),
        program_dirs: std::env::split_paths(&path).filter(in_a_root).map(Into::into).collect(),
        roots: roots.into_iter().map(Into::into).collect(),
    })
}

/// The directories that belong to checkouts which the sandbox cannot write. Git inside would take
/// those checkouts for deleted, and prune them.
fn other_worktrees(reach: &Reach, repository: &Repository) -> Vec<PathBuf> {
    let is_directory =
        |path: &PathBuf| reach.holds(path) && path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let [worktrees, modules] = ["worktrees", "modules"].map(|name| repository.common_dir.join(name));
    if repository.git_dir != repository.common_dir {
        let mut beside = repository.inner_checkouts();
        beside.retain(|checkout| !within(&repository.work_tree, checkout));
        return [worktrees, modules].into_iter().chain(beside).filter(is_directory).collect();
    }
    let is_foreign = |entry: &PathBuf| {
        let file = entry.join("gitdir");
        let content = files::read_or_empty(&file, files::CONFIG_LIMIT);
        let checkout = entry.join(git::pointer(&file, &content)).canonicalize();
        is_directory(entry) && checkout.is_ok_and(|checkout| !reach.holds(&checkout))
    };
    let entries = Some(&worktrees).filter(|path| is_directory(path)).and_then(|path| path.read_dir().ok());
    let entries = entries.into_iter().flatten().flatten().map(|entry| entry.path());
    let foreign: Vec<_> = entries.filter(is_foreign).take(MOST_WORKTREES + 1).collect();
    if foreign.len() > MOST_WORKTREES { vec![worktrees] } else { foreign }
}

struct Surveyor {
    read_only: BTreeSet<PathBuf>,
    known: Vec<(OsString, Version)>,
    spots: usize,
    /// The configuration files that `git submodule` has to write, which are watched instead.
    open: Vec<PathBuf>,
}

impl Surveyor {
    fn submodules(&mut self, reach: &Reach, repository: &Repository) {
        let names = |file: &Path| -> BTreeSet<_> {
            let is_url = |entry: &Entry| entry.section == "submodule" && entry.name == "url";
            config::read(file).into_iter().filter(is_url).filter_map(|entry| entry.subsection).collect()
        };
        let (declared, config) =
            (names(&repository.work_tree.join(".gitmodules")), repository.git_dir.join("config"));
        if !declared.is_empty() && !declared.is_subset(&names(&config)) {
            self.open.push(config);
        }
        for name in declared.iter().take(MOST_SUBMODULES) {
            let name = Path::new(std::ffi::OsStr::from_bytes(name));
            let git_dir = repository.git_dir.join("modules").join(name);
            if name.components().all(|part| matches!(part, Component::Normal(_))) {
                self.open.push(git_dir.join("config"));
                Trail::new(reach, self).directory(&git_dir);
            }
        }
    }

    fn look(&mut self, reach: &Reach) {
        for root in reach.roots() {
            self.spots = 0;
            Trail::new(reach, self).directory(root);
        }
    }
}

impl Visitor for Surveyor {
    fn visit(&mut self, spot: &Spot) -> bool {
        let Some(metadata) = spot.metadata else { return false };
        self.spots += 1;
        if spot.role.bind
            && (metadata.is_file() || metadata.is_dir())
            && !self.open.iter().any(|open| open == spot.path)
        {
            self.read_only.insert(spot.path.to_owned());
        }
        if !metadata.is_dir() {
            self.known.push((spot.path.into(), Version::of(spot, metadata)));
            return true;
        }
        self.spots < MOST_SPOTS && !spot.path.file_name().is_some_and(rules::is_dependency)
    }
}
