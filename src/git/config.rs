//! Git's configuration as git reads it, with no subprocess.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_glob::wildmatch::Mode;

use super::{Entry, Repository};
use crate::base::files::{self, CONFIG_LIMIT};

/// Git's own limit.
const INCLUDE_DEPTH: usize = 10;
const FILE_LIMIT: usize = 256;

/// Later entries outrank earlier ones.
#[derive(Debug, Default)]
pub struct Config {
    /// From the system's and the user's files.
    pub global: Vec<Entry>,
    /// From the repository's files, which a sandbox may have written.
    pub local: Vec<Entry>,
}

impl Config {
    /// What applies in `repository`. A file that cannot be read adds nothing.
    pub fn load(home: &Path, repository: Option<&Repository>) -> Self {
        Self::load_from(&global_files(home), home, repository)
    }

    fn load_from(global: &[PathBuf], home: &Path, repository: Option<&Repository>) -> Self {
        let mut loader = Loader { home, repository, files: 0 };
        let mut config = Self::default();
        for file in global {
            loader.load(file, 0, &mut config.global);
        }
        if let Some(repository) = repository {
            loader.load(&repository.common_dir.join("config"), 0, &mut config.local);
            if last(&config.local, "extensions", "worktreeconfig").is_some_and(Entry::is_true) {
                loader.load(&repository.git_dir.join("config.worktree"), 0, &mut config.local);
            }
        }
        config
    }

    pub fn get(&self, section: &str, name: &str) -> Option<&Entry> {
        last(&self.local, section, name).or_else(|| last(&self.global, section, name))
    }
}

pub fn last<'a>(entries: &'a [Entry], section: &str, name: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.is(section, name))
}

/// The system's and the user's files, in git's order. They need not exist.
pub fn global_files(home: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let no_system = variable("GIT_CONFIG_NOSYSTEM");
    if !no_system.is_some_and(|value| Entry::new("", "", value).is_true()) {
        paths.push(variable("GIT_CONFIG_SYSTEM").unwrap_or_else(|| "/etc/gitconfig".into()));
    }
    match variable("GIT_CONFIG_GLOBAL") {
        Some(path) => paths.push(path),
        None => paths.extend([user_directory(home).join("config"), home.join(".gitconfig")]),
    }
    paths
}

pub(super) fn user_directory(home: &Path) -> PathBuf {
    variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")).join("git")
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

/// The entries of one file, or none if it cannot be read. Includes are not followed.
pub fn read(path: &Path) -> Vec<Entry> {
    let bytes = files::read_untrusted(path, CONFIG_LIMIT)
        .or_else(|_| files::read_untrusted(&files::resolve(path), CONFIG_LIMIT));
    bytes.ok().flatten().and_then(|bytes| Entry::parse(&bytes).ok()).unwrap_or_default()
}

struct Loader<'a> {
    home: &'a Path,
    repository: Option<&'a Repository>,
    files: usize,
}

impl Loader<'_> {
    fn load(&mut self, file: &Path, depth: usize, entries: &mut Vec<Entry>) {
        self.files += 1;
        if depth > INCLUDE_DEPTH || self.files > FILE_LIMIT {
            return;
        }
        let directory = file.parent().unwrap_or(file);
        for entry in read(file) {
            if !entry.is_include() {
                entries.push(entry);
            } else if entry.subsection.as_ref().is_none_or(|condition| self.holds(condition, directory)) {
                self.load(&directory.join(entry.path(self.home)), depth + 1, entries);
            }
        }
    }

    /// Whether an `includeIf` condition, written in `directory`, holds.
    fn holds(&self, condition: &[u8], directory: &Path) -> bool {
        let Some(repository) = self.repository else { return false };
        let in_git_dir = |pattern: &[u8], mode| {
            let pattern = match pattern {
                [b'~', b'/', ..] => [self.home.as_os_str().as_bytes(), &pattern[1..]].concat(),
                [b'.', b'/', ..] => {
                    [files::resolve(directory).as_os_str().as_bytes(), &pattern[1..]].concat()
                }
                [b'/', ..] => pattern.to_vec(),
                _ => [b"**/", pattern].concat(),
            };
            matches(&pattern, repository.git_dir.as_os_str().as_bytes(), mode)
        };
        if let Some(pattern) = condition.strip_prefix(b"gitdir:") {
            in_git_dir(pattern, Mode::empty())
        } else if let Some(pattern) = condition.strip_prefix(b"gitdir/i:") {
            in_git_dir(pattern, Mode::IGNORE_CASE)
        } else if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            let head = files::read_or_empty(&repository.git_dir.join("HEAD"), CONFIG_LIMIT);
            let branch = head.trim_ascii().strip_prefix(b"ref: refs/heads/");
            branch.is_some_and(|branch| matches(pattern, branch, Mode::empty()))
        } else if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
            let is_url = |entry: &&Entry| entry.section == "remote" && entry.name == "url";
            let entries = read(&repository.common_dir.join("config"));
            entries.iter().filter(is_url).any(|url| matches(pattern, url.bytes(), Mode::empty()))
        } else {
            false
        }
    }
}

fn matches(pattern: &[u8], text: &[u8], mode: Mode) -> bool {
    let pattern = [pattern, if pattern.ends_with(b"/") { b"**" } else { b"" }].concat();
    gix_glob::wildmatch(pattern[..].into(), text.into(), mode | Mode::NO_MATCH_SLASH_LITERAL)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::Git;

    #[test]
    fn includes_apply_exactly_when_git_says_so() {
        let scratch = tempfile::tempdir().unwrap();
        let home = &scratch.path().canonicalize().unwrap();
        let (global, project) = (home.join(".gitconfig"), home.join("Work/app"));
        std::fs::create_dir_all(&project).unwrap();
        std::fs::write(home.join("more"), "\u{feff}[User]\r\n\tEmail = work@example.com\r\n").unwrap();
        let git = Git::at(&project).isolated().env("GIT_CONFIG_GLOBAL", &global).env("HOME", home);
        git.run(["init", "--initial-branch=topic/one"]).unwrap();
        git.run(["remote", "add", "origin", "https://example.com/team/app"]).unwrap();
        let repository = Repository::discover(&project);

        for (condition, email) in [
            ("gitdir:~/Work/", "work"),
            ("gitdir:./Work/", "work"),
            ("gitdir:app/.git", "work"),
            ("gitdir:~/work/", "own"),
            ("gitdir/i:~/work/", "work"),
            ("onbranch:topic/", "work"),
            ("onbranch:main", "own"),
            ("hasconfig:remote.*.url:https://example.com/team/**", "work"),
            ("hasconfig:remote.*.url:https://example.com/*", "own"),
        ] {
            let text = format!("[user]\nemail = own@example.com\n[includeIf \"{condition}\"]\npath = more\n");
            std::fs::write(&global, text).unwrap();
            let config = Config::load_from(std::slice::from_ref(&global), home, repository.as_ref());
            let email = format!("{email}@example.com");
            assert_eq!(config.get("user", "email").unwrap().bytes(), email.as_bytes(), "{condition}");
            assert_eq!(git.text(["config", "user.email"]).unwrap(), email, "{condition}");
        }
    }
}
