//! Fuzz targets for profiles and host patterns.

use super::{EXAMPLE, Host, HostPattern, document};
use crate::base::fuzz::{Target, assert_names_a_line};

pub const TARGETS: &[Target] = &[
    Target { name: "profile", seeds: &[EXAMPLE], check: profile },
    Target {
        name: "host-pattern",
        seeds: &[
            "*.Example.com.:443",
            "[::ffff:127.0.0.1]:80",
            "0x7f.1:80",
            "bücher.example",
            "localhost:1",
            "fe80::1",
        ],
        check: host_pattern,
    },
];

fn profile(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Err(error) = document::parse("file", &text) {
        assert_names_a_line(&error, &text);
    }
}

fn host_pattern(input: &[u8]) {
    let Ok(pattern) = String::from_utf8_lossy(input).parse::<HostPattern>() else { return };
    assert_eq!(pattern.to_string().parse(), Ok(pattern.clone()));
    assert!(pattern.port.is_some() || !pattern.host.is_loopback());
    let port = pattern.port.unwrap_or(443);
    assert_eq!(pattern.matches(&pattern.host, port), !pattern.wildcard);
    assert!(pattern.port.is_none() || !pattern.matches(&pattern.host, port ^ 1));
    for (start, end, matches) in [("a.", "", pattern.wildcard), ("a", "", false), ("", "-a", false)] {
        if let Ok(other) = format!("{start}{}{end}", pattern.host).parse::<Host>() {
            assert_eq!(pattern.matches(&other, port), matches, "{other}");
        }
    }
}
