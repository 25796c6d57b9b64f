//! How git spells paths in its input and output.

/// The parts of `bytes` that are separated with NUL.
pub fn records(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| *byte == 0).filter(|record| !record.is_empty())
}

/// `path` in quotes, with the C escapes that git reads.
pub fn quoted(path: &[u8]) -> String {
    let mut out = String::from('"');
    for &byte in path {
        match byte {
            b' '..=b'~' if byte != b'"' && byte != b'\\' => out.push(byte.into()),
            _ => out.push_str(&format!("\\{byte:03o}")),
        }
    }
    out + "\""
}
