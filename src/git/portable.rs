//! The part of the user's git configuration that a sandbox gets.

use std::path::{Path, PathBuf};

use super::Entry;
use super::config::{self, Config};

/// Each section's settings that hold no credential and name no program or file.
const CARRIED: &[(&str, &[&str])] = &[
    ("core", &["autocrlf", "eol", "safecrlf", "whitespace", "quotepath", "commentchar", "abbrev"]),
    ("init", &["defaultbranch"]),
    ("diff", &["algorithm", "renames"]),
    ("merge", &["conflictstyle", "ff"]),
    ("pull", &["rebase", "ff"]),
    ("rebase", &["autostash", "autosquash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("safe", &["directory", "barerepository"]),
];

/// What keeps ordinary commands from writing where a sandbox cannot.
const ADDED: &[(&str, &str, &str)] = &[
    // Tracking is recorded in the repository's configuration.
    ("branch", "autosetupmerge", "false"),
    // These reach into other worktrees, whose checkouts look missing from inside.
    ("gc", "worktreepruneexpire", "never"),
    ("gc", "reflogexpire", "never"),
    ("gc", "reflogexpireunreachable", "never"),
    // A detached collection would be killed, locks held, when the sandbox ends.
    ("gc", "autodetach", "false"),
];

/// The text of a global configuration file for a sandbox.
pub fn portable_config(config: &Config, home: &Path) -> String {
    String::from_utf8_lossy(&Entry::render(&portable(config, home))).into_owned()
}

fn portable(config: &Config, home: &Path) -> Vec<Entry> {
    let identity = ["user", "author", "committer"]
        .into_iter()
        .flat_map(|section| ["name", "email"].map(|name| config.get(section, name)));
    let is_carried = |entry: &&Entry| {
        entry.is_lfs_filter()
            || CARRIED.iter().any(|(section, names)| names.iter().any(|name| entry.is(section, name)))
    };
    let mut entries: Vec<_> =
        identity.flatten().chain(config.global.iter().filter(is_carried)).cloned().collect();
    entries.extend(global_ignores(config, home).map(|path| Entry::new("core", "excludesfile", path)));
    entries.extend(ADDED.iter().map(|(section, name, value)| Entry::new(section, name, value)));
    entries
}

/// The user's own ignore file, free of links, if there is one.
pub fn global_ignores(config: &Config, home: &Path) -> Option<PathBuf> {
    let named = config::last(&config.global, "core", "excludesfile").map(|entry| entry.path(home));
    let path = named.unwrap_or_else(|| config::user_directory(home).join("ignore"));
    (path.is_absolute() && path.is_file()).then(|| path.canonicalize().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identity_and_habits_are_carried_but_no_secret_or_command() {
        let global = br#"
            [user]
            name = "A \"B\" C"
            email = own@example.com
            signingKey = left-out
            [core]
            autocrlf = input
            sshCommand = left-out
            [filter "lfs"]
            process = git-lfs filter-process
            clean = left-out
            [url "https://left-out@example.com/"]
            insteadOf = https://example.com/
            [http]
            extraHeader = left-out
            [alias]
            x = !left-out
        "#;
        let local = b"[user]\nemail = work@example.com\n[core]\neol = left-out";
        let config = Config { global: Entry::parse(global).unwrap(), local: Entry::parse(local).unwrap() };
        let text = String::from_utf8(Entry::render(&portable(&config, Path::new("/absent")))).unwrap();
        for kept in [r#""A \"B\" C""#, "work@example.com", "input", "git-lfs filter-process"] {
            assert!(text.contains(kept), "{kept} is not in {text}");
        }
        assert!(!text.contains("left-out") && !text.contains("own@"), "{text}");
    }
}
