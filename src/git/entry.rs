//! The settings in one git configuration file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_config::parse::{EventRef, Events};

use crate::base::Result;

/// `section.subsection.name = value`. The section and the name are in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Entry {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
    /// `None` for a name that stands alone, which means true.
    pub value: Option<Vec<u8>>,
}

/// What `git lfs install` sets, with and without `--skip-smudge`.
const LFS_FILTER: &[(&str, &str)] = &[
    ("clean", "git-lfs clean -- %f"),
    ("smudge", "git-lfs smudge -- %f"),
    ("smudge", "git-lfs smudge --skip -- %f"),
    ("process", "git-lfs filter-process"),
    ("process", "git-lfs filter-process --skip"),
    ("required", "true"),
];

impl Entry {
    pub fn new(section: &str, name: &str, value: impl AsRef<OsStr>) -> Self {
        let value = Some(value.as_ref().as_bytes().to_vec());
        Self { section: section.into(), subsection: None, name: name.into(), value }
    }

    /// Every entry in `bytes`, in order. Includes are not followed.
    pub fn parse(bytes: &[u8]) -> Result<Vec<Self>> {
        let mut entries = Vec::new();
        let mut entry = Self::new("", "", "");
        for event in Events::from_bytes(bytes, None)?.iter() {
            match event {
                EventRef::SectionHeader { name, separator, subsection_name } => {
                    // `[a.b "c"]` and `[a "b.c"]` are one section to git.
                    let mut header = name.to_ascii_lowercase();
                    if let Some(subsection) = subsection_name {
                        header.push(b'.');
                        header.extend(subsection.iter());
                    }
                    if separator.is_some_and(|separator| separator == ".") {
                        header.make_ascii_lowercase();
                    }
                    let mut parts = header.splitn(2, |byte| *byte == b'.');
                    entry.section = String::from_utf8_lossy(parts.next().unwrap_or_default()).into();
                    entry.subsection = parts.next().map(Vec::from);
                }
                EventRef::SectionValueName(name) => {
                    (entry.name, entry.value) = (name.to_string().to_ascii_lowercase(), None);
                }
                EventRef::KeyValueSeparator => entry.value = Some(Vec::new()),
                EventRef::ValueNotDone(part) => entry.value.get_or_insert_default().extend(part.iter()),
                EventRef::Value(part) | EventRef::ValueDone(part) => {
                    let whole = entry.value.take().map(|start| [&start[..], part].concat());
                    let value = whole.map(|raw| gix_config::value::normalize(&raw).to_vec());
                    entries.push(Self { value, ..entry.clone() });
                }
                _ => {}
            }
        }
        // Git ends a key at a NUL, so it would see another key than this parser does.
        if entries.iter().any(|entry| entry.subsection.as_ref().is_some_and(|name| name.contains(&0))) {
            crate::bail!("a section's name holds a NUL byte");
        }
        Ok(entries)
    }

    /// A file that holds exactly `entries`.
    pub fn render<'a>(entries: impl IntoIterator<Item = &'a Self>) -> Vec<u8> {
        let mut out = Vec::new();
        // Git allows entries before the first section.
        let mut current = ("", &None);
        for Self { section, subsection, name, value } in entries {
            if std::mem::replace(&mut current, (section, subsection)) != (section, subsection) {
                out.extend(format!("[{section}").bytes());
                out.extend(subsection.iter().flat_map(|subsection| [b" ", &quote(subsection)[..]].concat()));
                out.extend(b"]\n");
            }
            out.extend(format!("\t{name}").bytes());
            out.extend(value.iter().flat_map(|value| [b" = ", &quote(value)[..]].concat()));
            out.push(b'\n');
        }
        out
    }

    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.name == name
    }

    /// As `git config` spells it.
    pub fn key(&self) -> String {
        match &self.subsection {
            Some(middle) => format!("{}.{}.{}", self.section, String::from_utf8_lossy(middle), self.name),
            None => format!("{}.{}", self.section, self.name),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or(b"true")
    }

    pub fn is_true(&self) -> bool {
        let value = self.bytes().to_ascii_lowercase();
        !matches!(&value[..], b"" | b"0" | b"no" | b"off" | b"false")
    }

    /// The value as a path, in which `~` is `home`. It may be relative.
    pub fn path(&self, home: &Path) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(self.bytes()));
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest))
    }

    pub fn is_include(&self) -> bool {
        self.is("include", "path") || self.section == "includeif" && self.name == "path"
    }

    pub fn is_lfs_filter(&self) -> bool {
        self.section == "filter"
            && self.subsection.as_deref() == Some(b"lfs")
            && LFS_FILTER.iter().any(|(name, value)| self.name == *name && self.bytes() == value.as_bytes())
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    let mut out = vec![b'"'];
    for &byte in text {
        match byte {
            b'\n' => out.extend(b"\\n"),
            b'"' | b'\\' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::git::Git;

    /// The entries that real git finds, or `None` if it refuses the file.
    fn as_git_reads(bytes: &[u8]) -> Option<Vec<u8>> {
        Git::at("/").isolated().feed(["config", "--file=-", "--list", "--null"], bytes).ok()
    }

    fn listed(entries: &[Entry]) -> Vec<u8> {
        let line = |entry: &Entry| {
            let value = entry.value.iter().flat_map(|value| [b"\n", &value[..]].concat());
            entry.key().into_bytes().into_iter().chain(value).chain([0]).collect::<Vec<_>>()
        };
        entries.iter().flat_map(line).collect()
    }

    fn keys(listing: &[u8]) -> Vec<&[u8]> {
        listing.split(|byte| *byte == 0).filter_map(|line| line.split(|byte| *byte == b'\n').next()).collect()
    }

    const PIECES: &[&str] = &[
        "\n[Core]",
        "\n[a \"B\"]",
        "\n[a.B]",
        "\n[a.b \"c\\\"\"]",
        "[core]",
        "\nPager = x",
        "\n k=",
        "\nflag\n",
        "\nk = \"a # b\"",
        "pager=y",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "#",
        ";",
        "\\\n",
        "\\\r\n",
        "\\\\",
        "\\n",
        "\"\"",
        "\"",
        "é",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn git_finds_no_key_that_we_miss(pieces in prop::collection::vec(prop::sample::select(PIECES), 0..9)) {
            let text = format!("[user]\nname = a{}", pieces.concat());
            if let (Ok(entries), Some(theirs)) = (Entry::parse(text.as_bytes()), as_git_reads(text.as_bytes())) {
                let ours = listed(&entries);
                prop_assert_eq!(keys(&ours), keys(&theirs));
                prop_assert_eq!(as_git_reads(&Entry::render(&entries)), Some(ours));
            }
        }
    }

    #[test]
    fn a_nul_cannot_disguise_a_key() {
        assert!(Entry::parse(b"[core \"pager\0\"]\nbare = x\n").is_err());
    }
}
