//! The contents that cannot run anything. Whatever is not known to be harmless is not.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::base::files;
use crate::git::Entry;

/// For each section, the harmless names. `*` stands for all of a section that names no program.
const SETTINGS: &[(&str, &str)] = &[
    ("advice", "*"),
    ("am", "keepcr threeway"),
    ("author", "name email"),
    ("blame", "coloring date ignorerevsfile"),
    ("branch", "merge rebase description sort autosetupmerge autosetuprebase"),
    ("checkout", "*"),
    ("color", "*"),
    ("column", "*"),
    ("commit", "gpgsign verbose cleanup status"),
    ("committer", "name email"),
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks \
        autocrlf eol safecrlf whitespace quotepath commentchar abbrev compression longpaths sparsecheckout \
        sparsecheckoutcone untrackedcache preloadindex commitgraph multipackindex sharedrepository trustctime",
    ),
    (
        "diff",
        "algorithm renames renamelimit colormoved context noprefix mnemonicprefix ignoresubmodules submodule",
    ),
    ("extensions", "objectformat worktreeconfig partialclone preciousobjects relativeworktrees"),
    ("feature", "*"),
    ("fetch", "prune prunetags parallel recursesubmodules writecommitgraph"),
    ("gc", "auto autodetach autopacklimit pruneexpire reflogexpire reflogexpireunreachable"),
    ("http", "postbuffer version lowspeedlimit lowspeedtime"),
    ("index", "*"),
    ("init", "defaultbranch"),
    ("lfs", "repositoryformatversion access locksverify fetchinclude fetchexclude"),
    ("log", "date decorate follow abbrevcommit"),
    ("maintenance", "auto strategy"),
    ("merge", "conflictstyle ff log autostash renamelimit"),
    ("pack", "threads window depth compression windowmemory"),
    ("pull", "rebase ff"),
    ("push", "default autosetupremote followtags"),
    ("rebase", "autostash autosquash updaterefs"),
    ("remote", "fetch push mirror tagopt prune promisor partialclonefilter gh-resolved"),
    ("rerere", "*"),
    ("status", "*"),
    ("submodule", "active branch ignore shallow recurse fetchrecursesubmodules"),
    ("tag", "sort gpgsign"),
    ("user", "name email useconfigonly signingkey"),
];

const STRATEGIES: &str = "ort recursive resolve octopus ours subtree";
const EDITORS: &str = "true vi vim nvim nano emacs hx micro";
const PAGERS: &str = "cat less more delta";
/// Commands that an alias may shorten, if it adds no option.
const VERBS: &str =
    "add branch checkout cherry-pick commit diff fetch log merge pull push restore show stash status switch";

fn among(words: &str, word: &[u8]) -> bool {
    words.split_ascii_whitespace().any(|listed| listed.as_bytes() == word)
}

pub fn git_setting(entry: &Entry) -> bool {
    let value = entry.bytes();
    match (entry.section.as_str(), entry.name.as_str()) {
        ("remote" | "submodule" | "lfs", "url" | "pushurl")
        | ("branch", "remote" | "pushremote")
        | ("remote", "pushdefault") => names_no_helper(value),
        // Editors and forge tools keep their notes here. None of git's own names has a hyphen.
        ("branch", name) if name.contains('-') => true,
        ("core", "hookspath") => value == b"/dev/null",
        ("submodule", "update") => among("checkout rebase merge none", value),
        // From git 2.54 this can also say where the refs are.
        ("extensions", "refstorage") => among("files reftable", value),
        ("core", "fsmonitor") => among("true false", value),
        ("core", "editor") => among(EDITORS, value) || value == b"code --wait",
        ("core", "pager") => among(PAGERS, value),
        ("credential", "helper") => among("cache store", value),
        ("alias", _) => among(VERBS, value),
        ("filter", _) => entry.is_lfs_filter(),
        // `sequencer/opts`, which an unfinished cherry-pick leaves.
        ("options", name) => name != "strategy" || strategy(value),
        (section, name) => SETTINGS
            .iter()
            .any(|(listed, names)| *listed == section && (*names == "*" || among(names, name.as_bytes()))),
    }
}

/// Whether a remote's address leaves the transport to git. `x::` and `x://` start `git-remote-x`.
fn names_no_helper(url: &[u8]) -> bool {
    let scheme = url.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
    let (scheme, rest) = url.split_at(scheme);
    !rest.starts_with(b"::") && (!rest.starts_with(b"://") || among("https http ssh git file", scheme))
}

/// The path, if `entry` sends a push to a repository on this machine, whose hooks git then runs.
pub fn local_remote(entry: &Entry) -> Option<&Path> {
    let address = entry.bytes();
    let is_address = match (entry.section.as_str(), entry.name.as_str()) {
        ("remote", "url" | "pushurl") => true,
        ("branch", "remote" | "pushremote") | ("remote", "pushdefault") => address.contains(&b'/'),
        _ => false,
    };
    let names_host = address.iter().find(|byte| b":/".contains(byte)) == Some(&b':');
    let path = address.strip_prefix(b"file://").or((!names_host).then_some(address));
    path.filter(|_| is_address).map(|path| Path::new(OsStr::from_bytes(path)))
}

pub fn strategy(name: &[u8]) -> bool {
    among(STRATEGIES, name.trim_ascii())
}

/// Whether a line of a rebase's list of steps runs a command.
pub fn is_exec(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.starts_with(b"x") || line.starts_with(b"exec")
}

/// Whether `content` is one of the hooks that Git LFS installs by itself. Its message varies with
/// the version, and may be any text that the shell does not expand.
pub fn lfs_hook(content: &[u8]) -> bool {
    let check = || {
        let text = str::from_utf8(content).ok()?;
        let rest = text.strip_prefix("#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ")?;
        let rest = rest.strip_prefix("echo >&2 \"").or(rest.strip_prefix("printf >&2 \"\\n%s\\n\\n\" \""))?;
        let (message, rest) = rest.split_once("\"; exit 2; }\ngit lfs ")?;
        let hook = rest.trim_end_matches('\n').strip_suffix(" \"$@\"")?;
        let is_plain = !message.contains(['"', '$', '`']) && !message.ends_with('\\');
        Some(is_plain && among("pre-push post-checkout post-commit post-merge", hook.as_bytes()))
    };
    check() == Some(true)
}

/// Whether an editor's `settings.json` only says how text looks and which files are shown.
pub fn editor_settings(content: &[u8]) -> bool {
    const LOOKS: &[&str] = &["editor.", "files.", "search.", "explorer.", "workbench.color", "cSpell.words"];
    fn only_looks(settings: &serde_json::Value) -> bool {
        settings.as_object().is_some_and(|settings| {
            settings.iter().all(|(key, value)| {
                LOOKS.iter().any(|start| key.starts_with(start)) || key.starts_with('[') && only_looks(value)
            })
        })
    }
    // Whatever else the parser can allow, the editor would read differently.
    let notation = jsonc_parser::ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    let Ok(text) = files::decode("settings.json".as_ref(), content.to_vec()) else { return false };
    // For the editor these end a comment too.
    !text.contains(['\u{2028}', '\u{2029}'])
        && jsonc_parser::parse_to_serde_value(&text, &notation).is_ok_and(|settings| only_looks(&settings))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(text: &str) -> bool {
        git_setting(&Entry::parse(text.as_bytes()).unwrap()[0])
    }

    #[test]
    fn settings_that_can_start_a_program_are_not_harmless() {
        for text in [
            "[Core] FSMonitor = ./x",
            "[core] hooksPath = x",
            "[core] editor = vim -c !x",
            "[core] worktree = /",
            "[extensions] refStorage = files:///x",
            "[alias] st = !x",
            "[alias] r = rebase -x x",
            "[include] path = x",
            "[includeIf \"gitdir:/\"] path = x",
            "[filter \"lfs\"] clean = git-lfs clean -- %f && x",
            "[diff \"a\"] textconv = x",
            "[remote \"a\"] url = ext::x",
            "[remote \"a\"] uploadpack = x",
            "[branch \"a\"] remote = x://y",
            "[branch \"a\"] mergeoptions = -s x/y",
            "[submodule \"a\"] update = !x",
            "[lfs \"customtransfer.a\"] path = x",
            "[gc] recentObjectsHook = x",
            "[hook \"a\"] command = x",
            "[options] strategy = x/y",
        ] {
            assert!(!setting(text), "{text}");
        }
        for text in [
            "[core] bare",
            "[alias] st = status",
            "[branch \"a\"] github-pr-owner-number = a#b#1",
            "[remote \"a\"] url = ssh://git@[::1]/x",
            "[remote \"a\"] url = git@example.com:a/b",
            "[filter \"lfs\"] process = git-lfs filter-process",
        ] {
            assert!(setting(text), "{text}");
        }
    }

    #[test]
    fn an_lfs_hook_with_more_in_it_is_not_harmless() {
        let hook = |message: &str, tail: &str| {
            let start = "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { echo >&2";
            lfs_hook(format!("{start} \"{message}\"; exit 2; }}\ngit lfs pre-push \"$@\"\n{tail}").as_bytes())
        };
        assert!(hook("\\nInstall 'git-lfs'.\\n", ""));
        assert!(!hook("$(x)", "") && !hook("\"; }; x; { \"", "") && !hook("", "x \"$@\"\n"));
    }

    #[test]
    fn editor_settings_may_not_name_tools() {
        assert!(editor_settings(br#"{"editor.tabSize": 2, "[rust]": {"editor.rulers": [100]}}"#));
        assert!(editor_settings("\u{feff}{ // narrow\r\n\"editor.tabSize\": 2,\r\n}".as_bytes()));
        assert!(!editor_settings("{ // \u{2028}\"git.path\": \"./x\"\n}".as_bytes()));
        assert!(!editor_settings(&[b'['; 100_000]));
        assert!(!editor_settings(br#"{"[php]": {"php.validate.executablePath": "./x"}}"#));
    }
}
