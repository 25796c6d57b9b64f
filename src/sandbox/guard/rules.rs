//! The names that make a program on the host run code.

use std::ffi::OsStr;

/// How a program reads a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A file, or any file in a directory, that is run or says what to run.
    Code,
    /// As `Code`, and the scripts that it starts count too.
    Script,
    /// As `Code`, and the paths in a `settings.json` count too.
    Pi,
    GitConfig,
    /// A `.git` file.
    GitFile,
    CommonDir,
    /// What an unfinished rebase has left to do.
    RebaseTodo,
    /// The merge strategy of an unfinished rebase, which names a program.
    RebaseStrategy,
    /// A symbolic link among git's own files, which git would write through.
    GitLink,
}

impl Kind {
    pub fn is_tree(self) -> bool {
        matches!(self, Self::Code | Self::Script | Self::Pi)
    }
}

/// A name that counts in any directory. Names are in lower case, and may start or end with `*`.
pub struct Rule {
    pub name: &'static str,
    /// For a directory, the entries that count. If empty, all of it does.
    pub only: &'static [&'static str],
    /// Whether the whole directory is bound read-only, which also keeps new entries out.
    pub whole: bool,
    pub kind: Kind,
    pub reader: &'static str,
}

const fn all(name: &'static str, kind: Kind, reader: &'static str) -> Rule {
    Rule { name, only: &[], whole: true, kind, reader }
}

const fn editor(name: &'static str, only: &'static [&'static str]) -> Rule {
    Rule { name, only, whole: true, kind: Kind::Code, reader: EDITOR }
}

const fn agent(name: &'static str, only: &'static [&'static str]) -> Rule {
    Rule { name, only, whole: false, kind: Kind::Code, reader: AGENT }
}

pub const GIT: &str = "git";
pub const PI: &str = "Pi";
const EDITOR: &str = "an editor";
const AGENT: &str = "a coding agent";

const MISE: &[&str] = &["config.toml", "config.local.toml", "conf.d"];

const RULES: &[Rule] = &[
    // Pi needs room for a lock beside its settings, even to read them.
    Rule { name: ".pi", only: &["*"], whole: false, kind: Kind::Pi, reader: PI },
    all(".pis.toml", Kind::Code, "pis"),
    all(".envrc", Kind::Script, "direnv"),
    Rule { name: ".direnv", only: &["*.rc"], whole: false, kind: Kind::Code, reader: "direnv" },
    all("mise.toml", Kind::Code, "mise"),
    all(".mise.toml", Kind::Code, "mise"),
    all("mise.local.toml", Kind::Code, "mise"),
    all(".mise.local.toml", Kind::Code, "mise"),
    Rule { name: "mise", only: MISE, whole: false, kind: Kind::Code, reader: "mise" },
    Rule { name: ".mise", only: MISE, whole: false, kind: Kind::Code, reader: "mise" },
    editor(".vscode", &["tasks.json", "launch.json", "settings.json", "mcp.json"]),
    editor(".theia", &["tasks.json", "launch.json", "settings.json"]),
    editor(".zed", &["tasks.json", "debug.json", "settings.json"]),
    editor(".helix", &["config.toml", "languages.toml"]),
    editor(".idea", &["workspace.xml", "startup.xml", "watchertasks.xml", "runconfigurations", "tools"]),
    // Other programs keep their sockets and process ids in a directory of this name.
    Rule { whole: false, ..editor(".run", &["*.run.xml"]) },
    all("*.code-workspace", Kind::Code, EDITOR),
    all("*.sublime-project", Kind::Code, EDITOR),
    all(".exrc", Kind::Code, EDITOR),
    all(".nvimrc", Kind::Code, EDITOR),
    all(".nvim.lua", Kind::Code, EDITOR),
    all(".lazy.lua", Kind::Code, EDITOR),
    all(".lvimrc", Kind::Code, EDITOR),
    all(".dir-locals*", Kind::Code, EDITOR),
    all(".mcp.json", Kind::Code, AGENT),
    all("opencode.json*", Kind::Code, AGENT),
    agent(".opencode", &["opencode.json*", "plugin*", "tool*"]),
    agent(".claude", &["settings.json", "settings.local.json", "hooks"]),
    agent(".codex", &["config.toml", "hooks.json"]),
    agent(".cursor", &["mcp.json", "hooks.json", "hooks"]),
    agent(".gemini", &["settings.json"]),
];

/// Other people's packages, and build output. Nobody opens an editor or starts Pi there, so only
/// git's own files count below these.
const DEPENDENCIES: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "vendor",
    "target",
    "Pods",
    "_deps",
    ".venv",
    "venv",
    ".tox",
    ".cache",
    ".cargo",
    ".gradle",
    ".terraform",
    ".pnpm-store",
    ".yarn",
    ".build",
];

/// From githooks(5).
pub const HOOKS: &[&str] = &[
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-*",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];

/// The programs that must not be shadowed from a writable directory on the user's `PATH`.
pub const PROGRAMS: &[&str] = &["git", "git-lfs", "ssh", "gh", "direnv", "tmux", "pi", "pis", "piedpiper"];

/// The directories that git writes in, below its own.
pub const GIT_SUBDIRECTORIES: &[&str] = &[
    "info",
    "lfs",
    "logs",
    "modules",
    "objects",
    "rebase-apply",
    "rebase-merge",
    "refs",
    "reftable",
    "rr-cache",
    "sequencer",
    "worktrees",
];

/// `name` as a file system that ignores letter case compares it.
pub fn fold(name: &OsStr) -> String {
    let name = name.to_string_lossy();
    if name.is_ascii() { name.to_ascii_lowercase() } else { name.to_uppercase().to_lowercase() }
}

pub fn matches(pattern: &str, folded: &str) -> bool {
    // This runs for every rule and file of a project, so most names are ruled out by one byte.
    let name = folded.as_bytes();
    match pattern.as_bytes() {
        [b'*'] => true,
        [b'*', end @ ..] => name.last() == end.last() && name.ends_with(end),
        [start @ .., b'*'] => name.first() == start.first() && name.starts_with(start),
        whole => name.first() == whole.first() && name == whole,
    }
}

pub fn any_matches(patterns: &[&str], name: &OsStr) -> bool {
    let folded = fold(name);
    patterns.iter().any(|pattern| matches(pattern, &folded))
}

pub fn rule_for(folded: &str) -> Option<&'static Rule> {
    RULES.iter().find(|rule| matches(rule.name, folded))
}

pub fn is_dependency(name: &OsStr) -> bool {
    DEPENDENCIES.iter().any(|dependency| name == *dependency)
}

/// Which of a git directory's usual entries a directory has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Landmarks(u8);

impl Landmarks {
    pub const NAMES: [&str; 8] =
        ["HEAD", "commondir", "objects", "refs", "config", "hooks", "info", "description"];

    pub fn with(self, folded: &str) -> Self {
        let index = Self::NAMES.iter().position(|name| name.eq_ignore_ascii_case(folded));
        Self(self.0 | index.map_or(0, |index| 1 << index))
    }

    /// Whether git would accept the directory.
    pub fn is_repository(self) -> bool {
        self.0 & 0b0011 == 0b0011 || self.0 & 0b1101 == 0b1101
    }

    /// Whether the directory is inspected as a repository. Some that git would not yet accept are
    /// too, so that one cannot be prepared in one run and finished in the next: a directory whose
    /// *old* entries pass this test has been inspected before, or is the user's.
    pub fn is_inspected(self) -> bool {
        self.is_repository() || self.0.count_ones() >= 3
    }
}

/// The patterns of the names that can change what is read from a directory.
pub fn notable() -> impl Iterator<Item = &'static str> {
    [".git"].into_iter().chain(Landmarks::NAMES).chain(RULES.iter().map(|rule| rule.name))
}

/// Whether a new entry called `folded` can change what is read from its directory.
pub fn is_notable(folded: &str) -> bool {
    notable().any(|pattern| matches(pattern, folded) || pattern.eq_ignore_ascii_case(folded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_count_in_any_letter_case() {
        for name in [".VSCode", ".ENVRC", "App.Code-Workspace", ".v\u{17f}code", ".GIT", "head"] {
            assert!(is_notable(&fold(name.as_ref())), "{name}");
        }
        for name in [".envrc.example", ".github", ".pip", "vscode"] {
            assert!(!is_notable(&fold(name.as_ref())), "{name}");
        }
    }
}
