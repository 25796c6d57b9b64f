//! JSON as JavaScript reads it. That allows two things which Rust cannot hold: half a character, as
//! left by cutting a string, and a number so large that it is infinite.

use serde::de::DeserializeOwned;

pub fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_str(text).or_else(|_| serde_json::from_str(&representable(text)))
}

/// As [`parse`], with comments and trailing commas. No error quotes the text.
pub fn parse_commented(text: &str) -> Result<serde_json::Value, jsonc_parser::errors::ParseError> {
    let parse = |text: &str| jsonc_parser::parse_to_serde_value(text, &Default::default());
    parse(text).or_else(|_| parse(&representable(text)))
}

/// How many values `text` can hold at most. Each takes far more memory than its spelling does.
pub fn most_values(text: &str) -> usize {
    1 + tokens(text).filter(|token| matches!(*token, "," | "[" | "{")).count()
}

/// `text` with U+FFFD for each half character, and the largest power of ten for each infinity.
fn representable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for token in tokens(text) {
        if token.starts_with('"') {
            push_whole_characters(token, &mut out);
        } else if token.starts_with(|c: char| c.is_ascii_digit()) && token.parse() == Ok(f64::INFINITY) {
            out.push_str("1e308");
        } else {
            out.push_str(token);
        }
    }
    out
}

fn push_whole_characters(mut string: &str, out: &mut String) {
    let unit = |escape: &str| u16::from_str_radix(escape.strip_prefix("\\u")?.get(..4)?, 16).ok();
    while let Some(at) = string.find('\\') {
        let (before, escape) = string.split_at(at);
        let (length, replacement) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
            (Some(0xd800..0xe000), _) => (6, Some("\\ufffd")),
            _ => (escape.ceil_char_boundary(2), None),
        };
        out.extend([before, replacement.unwrap_or(&escape[..length])]);
        string = &escape[length..];
    }
    out.push_str(string);
}

/// Cuts `text` into strings, unsigned numbers, `//` comments and single characters.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match text.as_bytes() {
            [] => return None,
            [b'"', ..] => string_length(text.as_bytes()),
            [b'/', b'/', ..] => text.find('\n'),
            [b'0'..=b'9', ..] => text.find(|c| !matches!(c, '0'..='9' | '.' | 'e' | 'E' | '+' | '-')),
            _ => Some(text.ceil_char_boundary(1)),
        };
        let token;
        (token, text) = text.split_at(length.unwrap_or(text.len()));
        Some(token)
    })
}

fn string_length(text: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_what_rust_cannot_hold_is_replaced() {
        let text = r#"{"\uDC00": ["\ud83d\ud83d\ude00\\ud83d \"1e999", 1e999, -1E+999, 1e-999, 12.5]}"#;
        let expected = json!({"\u{fffd}": ["\u{fffd}😀\\ud83d \"1e999", 1e308, -1e308, 0.0, 12.5]});
        assert_eq!(parse::<Value>(text).unwrap(), expected);
        assert_eq!(parse_commented(&format!("// a 5\" disk\n{text}")).unwrap(), expected);
    }
}
