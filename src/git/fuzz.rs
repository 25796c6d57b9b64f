//! The fuzz target for git's configuration files.

use super::Entry;
use crate::base::fuzz::Target;

pub const TARGETS: &[Target] = &[Target {
    name: "git-config",
    seeds: &[
        "[Core] bare\n\tPager = \"a # b\" c\\\n d\\n ; e\r\n[a.B]\nk=\n[remote \"o\\\"r\"]url=x",
        "before = any section\n",
    ],
    check: config,
}];

fn config(input: &[u8]) {
    if let Ok(entries) = Entry::parse(input) {
        assert_eq!(Entry::parse(&Entry::render(&entries)), Ok(entries));
    }
}
