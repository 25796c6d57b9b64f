//! Git's ignore rules, as they apply in one directory.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_glob::Pattern;
use gix_glob::pattern::Case;
use gix_glob::wildmatch::Mode;

use crate::base::files::{self, CONFIG_LIMIT};
use crate::git::config::Config;
use crate::git::{self, Repository};

/// What counts as ignored where there is no repository to say.
const WITHOUT_GIT: &[u8] = b"node_modules/\ntarget/\n.venv/\n.tox/\n__pycache__/\n.cache/\n";

#[derive(Clone, Default)]
pub struct Ignores(Option<Arc<Layer>>);

struct Layer {
    directory: PathBuf,
    patterns: Vec<Pattern>,
    outer: Ignores,
}

impl Ignores {
    /// The rules that reach `project` from above it.
    pub fn above(home: &Path, project: &Path, repository: Option<&Repository>) -> Self {
        let Some(repository) = repository else { return Self::default().with(project, WITHOUT_GIT) };
        let between =
            project.ancestors().skip(1).take_while(|above| files::within(above, &repository.work_tree));
        let between: Vec<_> = between.collect();
        between
            .into_iter()
            .rev()
            .fold(Self::of(home, repository), |ignores, directory| ignores.entering(directory))
    }

    /// The rules that a repository starts with.
    pub fn of(home: &Path, repository: &Repository) -> Self {
        let users = git::global_ignores(&Config::load(home, Some(repository)), home);
        let files = users.into_iter().chain([repository.common_dir.join("info/exclude")]);
        files.fold(Self::default(), |ignores, file| ignores.with(&repository.work_tree, &read(&file)))
    }

    /// These rules and those of the `.gitignore` in `directory`.
    pub fn entering(self, directory: &Path) -> Self {
        self.with(directory, &read(&directory.join(".gitignore")))
    }

    fn with(self, directory: &Path, text: &[u8]) -> Self {
        let patterns: Vec<_> = gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).collect();
        if patterns.is_empty() {
            return self;
        }
        Self(Some(Arc::new(Layer { directory: directory.to_owned(), patterns, outer: self })))
    }

    /// `path` is absolute.
    pub fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let verdict = |layer: &Layer| {
            let below = path.strip_prefix(&layer.directory).ok()?.as_os_str().as_bytes();
            let name = below.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1);
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            let matches = |pattern: &&Pattern| {
                pattern.matches_repo_relative_path(below.into(), name, Some(is_dir), Case::Sensitive, mode)
            };
            layer.patterns.iter().rfind(matches).map(|pattern| !pattern.is_negative())
        };
        std::iter::successors(self.0.as_deref(), |layer| layer.outer.0.as_deref()).find_map(verdict)
            == Some(true)
    }
}

fn read(file: &Path) -> Vec<u8> {
    files::read_or_empty(file, CONFIG_LIMIT)
}
