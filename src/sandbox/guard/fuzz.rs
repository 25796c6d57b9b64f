//! Fuzz targets for the guard's reading of what a sandbox wrote.

use super::{harmless, mentions};
use crate::base::fuzz::Target;
use crate::git::{Entry, Git};

pub const TARGETS: &[Target] = &[
    Target {
        name: "harmless-config",
        seeds: &[
            "[core]\n\tbare = false\n\tpager = \"less\" # a\r\n[remote \"o\"] url = a:\\\nb\n[alias]\nst = status\n",
            "[user]\nname = a\\\n[core] fsmonitor = x\n[color.A]\nb\n;[core] pager = x\n",
        ],
        check: harmless_config,
    },
    Target {
        name: "mentions",
        seeds: &[
            "#!/bin/sh\n. \"$(dirname -- \"$0\")/a\"; A=1 python3 -u 'b c' | `${X}/d` # e\nuse flake",
            r#"{"extensions": ["+../a/*.ts"], "packages": [{"source": "b"}], "shellPath": "c"}"#,
            "continued \\",
        ],
        check: mentions,
    },
];

/// Whatever we call harmless is so too as git itself reads it.
fn harmless_config(input: &[u8]) {
    if !Entry::parse(input).is_ok_and(|entries| entries.iter().all(harmless::git_setting)) {
        return;
    }
    let listed = Git::at("/").isolated().feed(["config", "--file=-", "--list", "--null"], input);
    for line in listed.unwrap_or_default().split(|byte| *byte == 0).filter(|line| !line.is_empty()) {
        let mut parts = line.splitn(2, |byte| *byte == b'\n');
        let (key, value) = (String::from_utf8_lossy(parts.next().unwrap()), parts.next().map(Vec::from));
        let (start, name) = key.rsplit_once('.').unwrap_or(("", &key));
        let (section, subsection) =
            start.split_once('.').map_or((start, None), |(one, rest)| (one, Some(rest.into())));
        let entry = Entry { section: section.into(), subsection, name: name.into(), value };
        assert!(harmless::git_setting(&entry), "git reads {entry:?}");
    }
}

/// Nothing in a script hides the lines after the next blank one.
fn mentions(input: &[u8]) {
    let found = mentions::in_script(&[b"#!/bin/sh\n", input, b"\n\n./last"].concat());
    assert!(found.contains(&"./last".into()) || input.contains(&0));
    for path in found.into_iter().chain(mentions::in_pi_settings(input)) {
        assert!(!path.as_os_str().is_empty() && !path.to_string_lossy().contains('*'), "{path:?}");
    }
}
