//! The files that a command, a hook or Pi's settings go on to run.
//!
//! This reads shell text without running it, so it finds the usual ways to start a script and
//! cannot find them all.

use std::path::{Path, PathBuf};

use super::rules;
use crate::base::json;
use crate::git::Entry;

/// Words whose first argument is run.
const INTERPRETERS: &[&str] = &[
    ".",
    "source",
    "source_env",
    "source_env_if_exists",
    "sh",
    "bash",
    "dash",
    "zsh",
    "node",
    "tsx",
    "python",
    "python3",
    "ruby",
    "perl",
    "php",
];

/// Words that a command can follow.
const PREFIXES: &[&str] = &["exec", "env", "command", "if", "then", "else", "elif", "do", "while", "!", "{"];

/// A word in a script, and the files that the tool behind it takes its commands from.
const MANAGERS: &[(&str, &[&str])] = &[
    ("pre_commit", &[".pre-commit-config.yaml"]),
    (
        "lefthook",
        &[
            "lefthook.yml",
            "lefthook.yaml",
            "lefthook.toml",
            ".lefthook.yml",
            "lefthook-local.yml",
            ".lefthook",
        ],
    ),
    ("lint-staged", &[".lintstagedrc", ".lintstagedrc.json", ".lintstagedrc.js", "lint-staged.config.js"]),
    ("use flake", &["flake.nix"]),
    ("use nix", &["shell.nix"]),
];

/// The git settings, in any section, whose value is a command.
const COMMANDS: &[&str] = &[
    "alternaterefscommand",
    "askpass",
    "clean",
    "cmd",
    "command",
    "defaultkeycommand",
    "difffilter",
    "driver",
    "editor",
    "external",
    "fsmonitor",
    "gitproxy",
    "helper",
    "pager",
    "process",
    "program",
    "receivepack",
    "recentobjectshook",
    "smudge",
    "sshcommand",
    "textconv",
    "update",
    "uploadpack",
];

pub fn in_git_setting(entry: &Entry) -> Vec<PathBuf> {
    let is_tool = matches!(entry.section.as_str(), "difftool" | "mergetool" | "lfs") && entry.name == "path";
    if is_tool
        || matches!(entry.section.as_str(), "alias" | "pager")
        || COMMANDS.contains(&entry.name.as_str())
    {
        in_script(entry.bytes().strip_prefix(b"!").unwrap_or(entry.bytes()))
    } else {
        Vec::new()
    }
}

/// The paths may be relative to the working directory or to the script.
pub fn in_script(script: &[u8]) -> Vec<PathBuf> {
    let script = String::from_utf8_lossy(script);
    let is_shell = |first: &str| !first.starts_with("#!") || first.contains("sh");
    if script.contains('\0') || !script.lines().next().is_some_and(is_shell) {
        return Vec::new();
    }
    let mut paths = Vec::new();
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    for line in Vec::from_iter(lines).join("\n").replace("\\\n", " ").lines() {
        let managed = MANAGERS.iter().filter(|(word, _)| line.contains(word));
        paths.extend(managed.flat_map(|(_, files)| files.iter().map(PathBuf::from)));
        paths.extend(commands(line).iter().flat_map(|command| started_by(command)));
    }
    // An installed tool is replaced at each install, and is as much the project's as its tests are.
    paths.retain(|path| !path.iter().any(rules::is_dependency));
    paths.sort();
    paths.dedup();
    paths
}

/// The simple commands in `line`. A substitution is one too, and leaves `$` in its place.
fn commands(line: &str) -> Vec<String> {
    let (mut done, mut command, mut quote) = (Vec::new(), String::new(), None);
    // For each open substitution: what closes it, and the command and the quote that it interrupts.
    let mut open: Vec<(char, String, Option<char>)> = Vec::new();
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        let is_literal = quote == Some('\'');
        if let Some((_, outer, outer_quote)) = open.pop_if(|(end, ..)| *end == c && quote.is_none()) {
            done.push(std::mem::replace(&mut command, outer + "$"));
            quote = outer_quote;
        } else if !is_literal && (c == '`' || c == '$' && chars.next_if_eq(&'(').is_some()) {
            open.push((if c == '`' { c } else { ')' }, std::mem::take(&mut command), quote.take()));
        } else if quote.is_none() && ";|&()".contains(c) {
            done.push(std::mem::take(&mut command));
        } else {
            command.push(c);
            match c {
                '\\' if !is_literal => command.extend(chars.next()),
                '"' | '\'' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
                _ => {}
            }
        }
    }
    done.into_iter().chain([command]).collect()
}

fn started_by(command: &str) -> Vec<PathBuf> {
    let words = shlex::split(command).unwrap_or_default();
    let is_inline = words.iter().any(|word| word == "-c");
    let mut words = words.iter().filter(|word| !word.starts_with('-') && !word.contains('='));
    let Some(program) = words.find(|word| !PREFIXES.contains(&word.as_str())) else { return Vec::new() };
    let path = match (program.rsplit('/').next().unwrap_or_default(), words.next()) {
        ("sh" | "bash" | "dash" | "zsh", Some(script)) if is_inline => return in_script(script.as_bytes()),
        // Direnv exports what this file sets, which can be `PROMPT_COMMAND`.
        ("dotenv" | "dotenv_if_exists", file) if !command.contains(" -") => {
            file.map_or(".env", String::as_str)
        }
        (name, Some(script)) if INTERPRETERS.contains(&name) => script,
        (name, _) if program.contains('/') && !INTERPRETERS.contains(&name) => program,
        _ => return Vec::new(),
    };
    // A leading variable nearly always holds the project's directory, or the script's.
    let path = match path.strip_prefix('$').and_then(|path| path.rsplit_once("}/").or(path.split_once('/'))) {
        Some((_, rest)) => rest,
        None => path,
    };
    let is_plain = !path.is_empty() && !path.ends_with('/') && !path.contains(['$', '*', '<', '>']);
    Vec::from_iter(is_plain.then(|| path.into()))
}

/// The local extensions, packages and programs that a Pi `settings.json` names.
pub fn in_pi_settings(settings: &[u8]) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(settings);
    let settings: serde_json::Value = json::parse(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    let listed = ["extensions", "packages"].iter().filter_map(|key| settings.get(key)?.as_array()).flatten();
    let sources = listed
        .chain(settings.get("shellPath"))
        .filter_map(|item| item.get("source").unwrap_or(item).as_str());
    // A pattern stands for the directory that it searches.
    let fixed_part = |source: &str| -> PathBuf {
        let parts = Path::new(source.trim_start_matches('+')).iter();
        parts.take_while(|part| !part.as_encoded_bytes().contains(&b'*')).collect()
    };
    let local = sources.filter(|source| !source.contains(':') && !source.starts_with(['!', '-']));
    local.map(fixed_part).filter(|path| !path.as_os_str().is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_script_starts_is_found_and_what_it_only_reads_is_not() {
        let script = br#"#!/bin/sh
            # ./commented
            . "$(dirname -- "$0")/lib.sh"
            CI=1 ./scripts/check src/main.rs && /usr/bin/python3 -u 'tools/a b.py' < input.txt
            version=$("${ROOT}/bin/version")
            grep -E '^(src/a.js|src/b.js)' \
                src/index.js | node_modules/.bin/eslint && echo "don't (see docs/a.md)"; `tools/c`
            sh -c "true && ./d x"; dotenv
        "#;
        let found = in_script(script);
        for path in ["lib.sh", "./scripts/check", "tools/a b.py", "bin/version", "tools/c", "./d", ".env"] {
            assert!(found.contains(&path.into()), "{path} is not in {found:?}");
        }
        assert_eq!(found.len(), 7, "{found:?}");
    }

    #[test]
    fn pi_settings_name_local_code() {
        let settings =
            br#"{"extensions": ["../tools/*.ts", "-x"], "packages": ["npm:a", {"source": "../b"}], "a": "\ud83d"}"#;
        assert_eq!(in_pi_settings(settings), [PathBuf::from("../tools"), "../b".into()]);
    }
}
