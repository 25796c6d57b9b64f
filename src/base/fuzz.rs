//! What a fuzz target is, and those for settings, JSON and text.

use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Error, json, settings, text};

pub struct Target {
    pub name: &'static str,
    /// Typical inputs, and each that has ever failed.
    pub seeds: &'static [&'static str],
    /// Panics if a property does not hold for the input.
    pub check: fn(&[u8]),
}

pub const TARGETS: &[Target] = &[
    Target {
        name: "settings",
        seeds: &["# a\nexport PIS_IMAGE=\"a b\" # c\r\npis_cpus = 2 # d\nPIS_NODE='x'\nPIS_CPUS=\n"],
        check: settings,
    },
    Target {
        name: "json",
        seeds: &[r#"{"a": [1.5e3, -0, null, "\ud83d\ude00 \\ \" //"]}"#, r#"["\uD83D", -1e999]"#],
        check: json,
    },
    Target { name: "text", seeds: &["a 'b' \"c\"\n\u{1b}[2J\u{9b}\u{202e}$(d)"], check: text },
];

/// Requires that `error` begins with `file:` and a line that `text` has.
pub fn assert_names_a_line(error: &Error, text: &str) {
    let line: usize =
        error.message.strip_prefix("file:").unwrap().split(':').next().unwrap().parse().unwrap();
    assert!((1..=text.split(['\n', '\r']).count()).contains(&line), "{error}");
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn settings(input: &[u8]) {
    let (text, parse) =
        (String::from_utf8_lossy(input), |text: &str| settings::parse(Path::new("file"), text));
    let parsed = parse(&text);
    assert_eq!(parse(&text.replace('\n', "\r\n")), parsed);
    for (key, value) in parsed.inspect_err(|error| assert_names_a_line(error, &text)).unwrap_or_default() {
        let written = value.text.to_str().unwrap();
        assert!(!written.is_empty() && text.contains(written) && !written.contains(['\r', '\n']));
        if !written.contains('\'') {
            assert_eq!(parse(&format!("{key}='{written}'")).unwrap()[&key].text, value.text);
        }
    }
}

fn json(input: &[u8]) {
    fn count(value: &Value) -> usize {
        let members = value.as_object().into_iter().flat_map(|object| object.values());
        1 + value.as_array().into_iter().flatten().chain(members).map(count).sum::<usize>()
    }
    let text = String::from_utf8_lossy(input);
    let commented = json::parse_commented(&text);
    // Skipping a value checks just the grammar, which is all that JavaScript does.
    if serde_json::from_str::<IgnoredAny>(&text).is_err() || text.matches(['[', '{']).count() > 100 {
        return;
    }
    commented.unwrap();
    assert!(count(&json::parse(&text).unwrap()) <= json::most_values(&text));
    if let Ok(exact) = serde_json::from_str::<Value>(&text) {
        assert_eq!(json::parse::<Value>(&format!("[{text}, 1e999]")).unwrap()[0], exact);
    }
}

fn text(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (printable, line) = (text::printable(&text), text::one_line(&text));
    assert!(!printable.contains(|c: char| c.is_control() && c != '\n' && c != '\t' || c == '\u{202e}'));
    assert!(!line.contains(char::is_control));
    assert_eq!((text::printable(&printable), text::one_line(&printable)), (printable.clone(), line));
    let json = text::printable_json(&Value::from(&*text).to_string());
    assert!(json == text::one_line(&json) && serde_json::from_str::<String>(&json).unwrap() == text);
    if !text.contains('\0') {
        assert_eq!(shlex::split(&text::quoted(&*text)).unwrap(), [text]);
    }
}
